import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import pytest
from openai_server import error
from receivers import free_port

from llmcam.app import doctor
from llmcam.app.doctor import checkup
from llmcam.base.store import Store
from llmcam.core.reports import Status
from llmcam.delivery.messages import Delivery, StoredMessage, write_entry
from llmcam.llm.model import call
from llmcam.vision.demo import demo_image
from llmcam.vision.detection.detectors import Detector
from llmcam.vision.detection.weights import load_detector


class SeesADog(Detector):
    def find(self, image, size):
        return [(0, (0.1, 0.1, 0.5, 0.5), 0.9)]


def capable(body):
    return call("add", a=17, b=25) if "tools" in body else "A drawing."


def findings(cameras=("demo",), send=False):
    found = {finding.name: finding for finding in checkup(cameras, send)}
    assert all(finding.ok or finding.remedy for finding in found.values())
    assert "hunter2" not in repr(found)
    return found


@pytest.fixture(autouse=True)
def server(home, serve_model, monkeypatch):
    home.mkdir()
    monkeypatch.setattr(doctor, "load_detector", lambda weights: SeesADog("dogs", ["dog"]))
    return serve_model(capable)


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            http.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(http.status)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.posts, http.status, http.url = [], 200, f"json://me:hunter2@127.0.0.1:{http.server_port}/hook"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def test_a_healthy_set_up(home, receiver, server):
    video = cv2.VideoWriter(str(home / "yard.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (320, 180))
    for t in range(5):
        video.write(cv2.resize(demo_image(t), (320, 180)))
    video.release()
    (home / "llmcam.toml").write_text(f"[cameras]\nyard = 'yard.avi'\n[channels]\nhook = '{receiver.url}'")
    found = findings(cameras=())
    assert [name for name, finding in found.items() if not finding.ok] == []
    assert "320x180, with 1 dog" in found["yard"].detail
    assert "called a tool" in found["language"].detail
    assert "takes pictures" in found["vision"].detail
    assert (found["hook"].ok, receiver.posts, server.rejected) == (True, [], [])


@pytest.mark.parametrize("status", [200, 401])
def test_a_test_message_is_sent_on_request(receiver, monkeypatch, status):
    receiver.status = status
    monkeypatch.setenv("LLMCAM_NOTIFY", receiver.url)
    assert findings(send=True)[f"json://127.0.0.1:{receiver.server_port}"].ok == (status == 200)
    assert "test message" in receiver.posts[0]["message"]


def test_one_failure_hides_no_other(home, server, monkeypatch, tmp_path):
    (home / "llmcam.toml").write_text("[channels]\nphone = 'nosuch://me:hunter2@host'")
    (home / "llmcam.db").write_bytes(b"no database" * 100)
    monkeypatch.setenv("LLMCAM_NOTIFY", "fone")
    monkeypatch.setenv("LLMCAM_WEIGHTS", str(tmp_path / "lost.pt"))
    monkeypatch.setattr(doctor, "load_detector", load_detector)
    server.answer = lambda body: (401, error("Incorrect API key provided: sk-loopback-key"))
    found = findings(["lost.mp4", "demo"])
    failed = {name for name, finding in found.items() if not finding.ok}
    assert failed == {"store", "weights", "lost.mp4", "language", "default", "phone"}
    assert "OPENAI_API_KEY" in found["language"].remedy
    assert "sk-loopback-key" not in repr(found)
    assert found["default"].remedy == "Did you mean 'phone'?"
    assert (home / "llmcam.db").read_bytes() == b"no database" * 100


def test_a_model_that_only_chats_fails(server):
    server.answer = lambda body: "42"
    assert "can call tools" in findings()["language"].remedy


def test_embedded_models_are_not_downloaded(server, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub, "snapshot_download", lambda *args, **options: pytest.fail("It downloaded."))
    server.answer = lambda body: capable(body) if "tools" in body else (400, error("Images are not supported."))
    assert "SmolVLM" in findings()["vision"].detail
    monkeypatch.setenv("LLMCAM_MODEL", "local:some/model")
    assert "not downloaded yet" in findings()["language"].detail


def test_undelivered_messages_are_counted():
    delivery = Delivery.to_url("json://me:hunter2@hooks.invalid/a")
    with Store().transaction() as db:
        write_entry(
            db,
            Store().folder,
            StoredMessage("1", datetime.now(UTC), "watch", "door", Status(0, "blind", "Dark."), (delivery,)),
        )
    outbox = findings()["outbox"]
    assert not outbox.ok
    assert "1 message for json://hooks.invalid" in outbox.detail


def test_a_broker_that_is_down(home):
    (home / "llmcam.toml").write_text(f'[mqtt]\nhost = "127.0.0.1"\nport = {free_port()}\npassword = "hunter2"')
    broker = findings()["127.0.0.1"]
    assert (broker.area, broker.ok, broker.remedy) == ("mqtt", False, "Check the broker, and [mqtt].")
