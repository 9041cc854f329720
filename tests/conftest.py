import contextlib
import os
import weakref
from pathlib import Path

import pytest
from openai_server import OpenAIServer

SHARED = Path(__file__).parent.parent.parent / "shared"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own data folder, and none of the user's keys or settings but the detector's weights."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LLMCAM_")) and name != "LLMCAM_WEIGHTS":
            monkeypatch.delenv(name)
    monkeypatch.setenv("LLMCAM_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LLMCAM_EMBEDDINGS", "none")
    monkeypatch.setenv("LLMCAM_SECOND_LOOK", "none")
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def no_clips(monkeypatch):
    """In this process, an alert has no clip to encode or to wait for. tests/test_clips.py undoes this."""
    monkeypatch.setattr("llmcam.vision.pipeline.footage_of", weakref.WeakKeyDictionary())


@pytest.fixture
def footage(monkeypatch):
    """The folder of real footage, with the weights that its expected alerts were checked against."""
    if not (SHARED / "scenes").is_dir():
        pytest.skip("needs the footage in ../shared/scenes")
    monkeypatch.setenv("LLMCAM_WEIGHTS", str(SHARED / "models" / "yolo11n.pt"))
    return SHARED / "scenes"


@pytest.fixture
def serve_model(monkeypatch):
    """`serve_model(answer)` starts an `OpenAIServer`, and makes it the model that the settings choose."""
    with contextlib.ExitStack() as servers:

        def serve(answer, **options):
            server = servers.enter_context(OpenAIServer(answer, **options))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("OPENAI_API_KEY", "sk-loopback-key")
            return server

        yield serve
