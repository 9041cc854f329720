"""Downloads from a stand-in for the Hugging Face hub, which may stop answering."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

pytest.importorskip("huggingface_hub")
COMMIT = "a" * 40
DOWNLOAD = "from llmcam.llm.local.hub import download; print(*sorted(f.name for f in download('a/b').iterdir()))"
DETECT = "from llmcam.vision.detection.weights import load_detector; print(*load_detector('a/b').labels)"


@pytest.fixture
def hub(tmp_path):
    """Serves `files` unless `silent`. `run(code)` runs Python with this hub and an empty cache."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.asked.append(self.path)
            if hub.silent:
                ended.wait(300)
                return
            about = {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": name} for name in hub.files]}
            name = self.path.rpartition("/")[2]
            body = json.dumps(about).encode() if self.path.startswith("/api/") else hub.files.get(name)
            self.send_response(200 if body else 404)
            for header in {"Content-Length": len(body or ""), "ETag": name, "X-Repo-Commit": COMMIT}.items():
                self.send_header(*map(str, header))
            self.end_headers()
            if body and self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    def run(code):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        env |= {"HF_HUB_ETAG_TIMEOUT": "1" if hub.silent else "60", "LLMCAM_CACHE": str(tmp_path / "cache")}
        hub.asked.clear()
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=180)

    files = {"config.json": b"{}", "model.safetensors": b"weights", "model.bin": b"a pickle"}
    hub = SimpleNamespace(files=files, silent=False, asked=[], run=run, cached=tmp_path / "hub/hub/models--a--b")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        ended.set()
        server.shutdown()


def put_in_cache(hub, **files):
    """As another program would, or an interrupted download."""
    (snapshot := hub.cached / "snapshots" / COMMIT).mkdir(parents=True)
    (hub.cached / "refs").mkdir()
    (hub.cached / "refs" / "main").write_text(COMMIT)
    for name, text in files.items():
        (snapshot / name).write_text(text)
    return snapshot


def test_half_a_download_is_never_taken_for_whole_and_a_whole_one_asks_nothing(hub):
    put_in_cache(hub, **{"config.json": "{}"})
    hub.silent = True
    assert "Could not download a/b (ReadTimeout" in hub.run(DOWNLOAD).stderr
    hub.silent = False
    assert hub.run(DOWNLOAD).stdout == "config.json model.safetensors\n"
    assert (hub.run(DOWNLOAD).stdout, hub.asked) == ("config.json model.safetensors\n", [])


def test_weights_that_another_program_fetched_serve_when_the_hub_is_silent(hub):
    put_in_cache(hub, **{"config.json": "{}", "model.safetensors": "weights"})
    hub.silent = True
    assert hub.run(DOWNLOAD).stdout == "config.json model.safetensors\n"


@pytest.mark.full
def test_a_hub_detector_gives_up_on_a_silent_hub_and_asks_nothing_once_it_is_here(hub):
    transformers = pytest.importorskip("transformers")
    hub.silent = True
    assert "Cannot load the detector a/b (ReadTimeout" in hub.run(DETECT).stderr and len(hub.asked) == 1

    snapshot, options = put_in_cache(hub), {"out_indices": [1, 2, 3, 4]}
    backbone = transformers.TimmBackboneConfig(backbone="resnet10t", **options)
    config = transformers.DetrConfig(backbone_config=backbone, encoder_layers=1, decoder_layers=1, id2label={0: "bee"})
    transformers.DetrForObjectDetection(config).save_pretrained(snapshot)
    transformers.DetrImageProcessor().save_pretrained(snapshot)
    older = {"backbone": "resnet10t", "backbone_config": None, "backbone_kwargs": options, "use_timm_backbone": True}
    (snapshot / "config.json").write_text(json.dumps(json.loads((snapshot / "config.json").read_text()) | older))
    result = hub.run(DETECT)
    assert (result.stdout, hub.asked) == ("bee\n", []), result.stderr
