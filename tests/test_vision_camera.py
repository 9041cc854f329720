"""Cameras, sources and weights: their lives, their faults, and real footage."""

import json
import queue
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from llmcam.base.errors import LLMCamError
from llmcam.vision.camera import Camera
from llmcam.vision.demo import demo_image
from llmcam.vision.detection import weights
from llmcam.vision.detection.conversion import agreement
from llmcam.vision.detection.detectors import Detector, OpenVINODetector, UltralyticsDetector
from llmcam.vision.drawing import save_snapshot
from llmcam.vision.scene import iou
from llmcam.vision.sharing import borrow
from llmcam.vision.sources import streams
from llmcam.vision.sources.source import Video


class OneCup(Detector):
    def __init__(self):
        super().__init__("one cup", ["cup"])

    def find(self, image, size):
        return [(0, (0.4, 0.4, 0.6, 0.6), 0.9)]


@pytest.fixture
def clip(tmp_path):
    path = tmp_path / "café 100%d.avi"
    writer = cv2.VideoWriter(str(tmp_path / "plain.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (320, 180))
    for _ in range(100):
        writer.write(cv2.resize(demo_image(0), (320, 180)))
    writer.release()
    return (tmp_path / "plain.avi").rename(path)


def test_a_stepped_file_gives_five_scenes_a_second_and_one_end(clip):
    heard = []
    with Camera(clip, weights=OneCup(), realtime=False) as camera:
        camera.subscribe(lambda scene: 1 / 0)
        camera.subscribe(heard.append)
        while camera.step():
            pass
    camera.subscribe(heard.append)
    assert [scene and scene.t for scene in heard] == [look / 5 for look in range(20)] + [None, None]
    assert (camera.ended, camera.failed, camera.duration, camera.name) == ("the file ended", False, 4, clip.name)


def test_a_cut_file_gives_what_it_has_and_says_so(clip, caplog):
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    camera = Camera(clip, weights=OneCup(), realtime=False)
    while camera.step():
        pass
    assert camera.frames > 5 and "ended early" in camera.ended and "stops after" in caplog.text


def test_the_tools_of_a_running_camera(home):
    with Camera("demo", weights=OneCup()) as camera:
        assert json.dumps(camera.detect_objects()) == '{"objects": {"cup": 1}}'
        path = Path(camera.capture_frame())
    assert path.parent == home / "snapshots" and path.stat().st_mode & 0o777 == 0o600
    assert not camera._thread.is_alive()


def test_a_listener_may_close_its_camera():
    camera, heard = Camera("demo", weights=OneCup()), queue.Queue()
    camera.subscribe(lambda scene: (heard.put(scene), camera.close()))
    assert heard.get(timeout=30).t < 30 and heard.get(timeout=30) is None


def test_a_failing_detector_ends_the_camera_with_its_reason():
    class Broken(OneCup):
        def find(self, image, size):
            raise RuntimeError("out of memory")

    with Camera("demo", weights=Broken()) as camera, pytest.raises(LLMCamError, match="out of memory"):
        camera.look()
    assert camera.failed


class Webcam:
    "Stands in for `cv2.VideoCapture`, with a plug that can be pulled."

    def __init__(self, plugged):
        self.plugged, self.open = plugged, plugged.is_set()

    def grab(self):
        threading.Event().wait(0.02)
        self.open = self.open and self.plugged.is_set()
        return self.open

    def retrieve(self):
        return True, demo_image(0)

    def release(self):
        self.open = False


def test_an_unplugged_webcam_is_blind_and_comes_back(monkeypatch):
    plugged, heard = threading.Event(), queue.Queue()
    monkeypatch.setattr(streams, "capture", lambda index: Webcam(plugged))
    monkeypatch.setattr(streams.LiveSource, "stale_after", 0.3)
    monkeypatch.setattr("llmcam.vision.blindness._GRACE", 0.3)
    with pytest.raises(LLMCamError, match="Cannot open webcam 0"):
        Camera(0, weights=OneCup())

    def until(wanted):
        return next(scene for scene in (heard.get(timeout=30) for _ in range(150)) if wanted(scene))

    plugged.set()
    with Camera("0", weights=OneCup(), realtime=False) as camera:
        camera.subscribe(heard.put)
        until(lambda scene: scene.things)
        plugged.clear()
        assert until(lambda scene: scene.blind).counts() == {"cup": 1}
        assert camera.detect_objects() == {"blind": "no picture is coming in"}
        plugged.set()
        assert [thing.id for thing in until(lambda scene: scene.usable).things] == [1]


@pytest.mark.parametrize("name, content", [("a.mp4", b""), ("a.mp4", b"\1\2" * 999), ("a.txt", b"some words\n" * 999)])
def test_an_unreadable_file_gets_one_line_and_no_noise(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    code = "import sys, llmcam.vision.camera as c\ntry: c.Camera(sys.argv[1])\nexcept c.LLMCamError as e: print(e)"
    result = subprocess.run([sys.executable, "-c", code, tmp_path / name], capture_output=True, text=True, timeout=60)
    assert result.stdout.startswith("Cannot read") and result.stdout.count("\n") == 1 and not result.stderr


@pytest.mark.parametrize(
    "source", ["", "missing.mp4", "x" * 5000, "a\0b", -1, "9" * 30, "me:secret@cam", "x://secret@", 1.5]
)
def test_a_bad_source_is_refused(source):
    with pytest.raises(LLMCamError) as refusal:
        Camera(source, weights=OneCup())
    assert "secret" not in str(refusal.value) and len(str(refusal.value)) < 300


@pytest.mark.parametrize("shape", [(48, 64), (48, 64, 3)])
def test_one_picture_is_not_taken_for_its_rows(shape):
    with pytest.raises(LLMCamError, match="one picture"):
        Camera(np.zeros(shape, np.uint8), weights=OneCup())
    with Camera(np.zeros((10, *shape), np.uint8), weights=OneCup()) as stack:
        assert stack.duration == 2


def test_a_reopened_camera_is_let_go_while_the_ended_one_is_still_held(tmp_path):
    detector = OneCup()
    with borrow(tmp_path, detector) as first:
        first.close()
        with borrow(tmp_path, detector) as second:
            with borrow(tmp_path, detector) as third:
                assert third is second is not first
            assert not second.ended
        assert second.ended


def test_a_program_that_never_closes_its_webcam_exits_cleanly():
    program = """
import atexit, threading, cv2, numpy as np
atexit.register(lambda: print(threading.active_count()))
from llmcam.vision.sources import opening, streams
streams.Webcam.pictures = lambda *_: (cv2.blur(np.zeros((300, 300, 3), np.uint8), (9, 9)) for _ in iter(int, 1))
opening.open_source(0)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "1", "")


def test_a_snapshot_that_cannot_be_written(home):
    home.mkdir()
    (home / "snapshots").touch()
    with pytest.raises(LLMCamError, match="Cannot save a snapshot"):
        save_snapshot(np.zeros((8, 8, 3), np.uint8))


@pytest.fixture
def release(tmp_path, monkeypatch):
    "An empty cache, and a server on loopback in place of Ultralytics' downloads."
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in files else 404)
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(weights, "_RELEASE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(weights, "_load", weights.once(weights._load.__wrapped__))
        monkeypatch.setenv("LLMCAM_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("LLMCAM_WEIGHTS", raising=False)
        yield files
        server.shutdown()


def test_the_default_weights_are_downloaded_once(release, monkeypatch):
    release["/yolo11n.pt"] = b"PK weights"
    monkeypatch.setattr(weights, "_yolo", Path.read_bytes)
    assert weights.load_detector() == b"PK weights"
    release.clear()
    assert weights.load_detector("yolo11n.pt") is weights.load_detector()


@pytest.mark.parametrize("files", [{}, {"/yolo11n.pt": b"<html>Log in to this network"}])
def test_only_the_default_falls_back(release, files, monkeypatch, caplog):
    pytest.importorskip("transformers")
    release.update(files)
    monkeypatch.setattr(weights, "HubDetector", lambda name, device: name)
    assert weights.load_detector() == weights.load_detector() == "facebook/detr-resnet-50"
    assert len(caplog.records) == 1 and not list(weights.cache().glob("*.pt"))
    with pytest.raises(LLMCamError, match="Cannot download yolo11n.pt"):
        weights.load_detector("yolo11n.pt")


@pytest.mark.full
def test_damaged_weights_get_one_line(release, tmp_path):
    (tmp_path / "best.pt").write_bytes(b"not a checkpoint")
    with pytest.raises(LLMCamError, match="^Cannot load the detector [^\n]*$"):
        weights.load_detector(tmp_path / "best.pt")


@pytest.mark.full
def test_openvino_finds_what_ultralytics_finds(footage):
    path = footage.parent / "models" / "yolo11n.pt"
    detectors = weights.load_detector(path), UltralyticsDetector("plain", path)
    assert isinstance(detectors[0], OpenVINODetector)
    for image in demo_image(21), demo_image(21)[:, 150:450]:
        ours, theirs = (sorted((d.box, d.label) for d in find(image) if d.confidence > 0.6) for find in detectors)
        assert ours and all(a[1] == b[1] and iou(a[0], b[0]) > 0.9 for a, b in zip(ours, theirs, strict=True))


@pytest.mark.full
def test_int8_finds_what_the_unquantised_model_finds_on_footage_it_never_saw(footage):
    folder = weights._export(footage.parent / "models" / "yolo11n.pt")
    about = json.loads((folder / "about.json").read_text())
    if about["file"] != "int8.xml":
        pytest.skip("this processor runs the unquantised model")
    pair = [OpenVINODetector(file, folder, about | {"file": file}) for file in ("model.xml", "int8.xml")]
    for name in "entry", "square", "bottles", "night":
        video = Video(footage / f"{name}.mp4")
        same, sure = agreement(*pair, [video.read(t) for t in np.linspace(0, video.duration - 1, 40)], 640)
        print(name, same, sure)
        assert sure > 20 and same >= 0.97 * sure


def arrivals(source, labels):
    "When each thing with one of `labels` arrived, and the most that were in view together."
    times, most = {}, 0
    with Camera(source, realtime=False) as camera:
        while scene := camera.step():
            things = [thing for thing in scene.things if thing.label in labels]
            times = {thing.id: scene.t for thing in things if thing.arrived} | times
            most = max(most, len(things))
    return sorted(times.values()), most


@pytest.mark.full
@pytest.mark.parametrize("detector", [None, "facebook/detr-resnet-50"])
def test_the_demo_has_three_visits_and_two_together(detector, monkeypatch):
    if detector:
        monkeypatch.setenv("LLMCAM_WEIGHTS", detector)
    times, most = arrivals("demo", {"person"})
    assert (len(times), most) == (3, 2)


@pytest.mark.full
@pytest.mark.parametrize("name", ["visits", "one-second", "night", "dropouts", "infrared-switch", "parked-cars"])
def test_arrivals_on_real_footage(footage, name):
    (case,) = (case for case in json.loads((footage / "cases.json").read_text()) if case["name"] == name)
    times, _ = arrivals(footage / case["clip"], {"car", "truck"} if name == "parked-cars" else {"person"})
    assert all(start <= t <= end for t, (start, end) in zip(times, case["alerts"], strict=True))
