llmcam_format: 1
title: Gate
description: The side gate
keywords:
- latch
- code
body: |
  The gate's code is 0043. It sticks in frost.
history:
- "The code is now 0043. (replaced: The gate's code is 0042.)"
