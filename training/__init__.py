"""Makes the adapter of llmcam's embedded model. It is not part of the installed package."""
