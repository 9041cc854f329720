"""Cameras on other machines, with servers in this process in place of Ray."""

import pickle
import queue
import subprocess
import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from fakes import dutiful, scene, scripted, thing
from test_vision_camera import OneCup

from llmcam import Assistant, Camera, LLMCamError, watch
from llmcam.agents.watch.events import changes
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision import pipeline
from llmcam.vision.cluster import actors, failover
from llmcam.vision.cluster.failover import TrackRelinker
from llmcam.vision.cluster.node import CameraServer, Link, NodeLost
from llmcam.vision.demo import _house, demo_image
from llmcam.vision.detection.detectors import Detector
from llmcam.vision.sources import source as sources


@cache
def _painted_areas(t):
    return np.packbits(cv2.absdiff(demo_image(t), _house()).max(2) > 30)


def painted(t):
    """The demo, with its people in plain blue."""
    image = _house().copy()
    image[np.unpackbits(_painted_areas(t)).reshape(image.shape[:2]) > 0] = 255, 0, 0
    return image


class Figures(Detector):
    """Takes whatever is blue for a person."""

    def __init__(self):
        super().__init__("figures", ["person"])

    def find(self, image, size):
        blue = cv2.inRange(image[::4, ::4], (200, 0, 0), (255, 60, 60))
        _, _, blobs, _ = cv2.connectedComponentsWithStats(cv2.dilate(blue, np.ones((7, 3))))
        scale = blue.shape[::-1] * 2
        return [(0, np.array([x, y, x + w, y + h]) / scale, 0.9) for x, y, w, h, area in blobs[1:] if area > 500]


class Node(Link):
    def __init__(self, name):
        self.name, self.server, self.calls, self.released = name, CameraServer(), [], 0

    def call(self, timeout, method, *arguments):
        if not self.server:
            raise NodeLost("It does not answer.")
        self.calls.append(method)
        result = getattr(self.server, method)(*pickle.loads(pickle.dumps(arguments)))
        return pickle.loads(pickle.dumps(result))

    def release(self):
        self.released += 1


@pytest.fixture
def nodes(monkeypatch):
    both = [Node("first"), Node("second")]
    monkeypatch.delenv("LLMCAM_WEIGHTS", raising=False)
    monkeypatch.setattr(actors, "join", lambda address: SimpleNamespace(candidates=lambda lost: both))
    monkeypatch.setattr(pipeline, "load_detector", lambda weights: Figures())
    monkeypatch.setattr(sources, "demo_image", painted)
    return both


def played(camera, at=None, then=None):
    """All of a stepped camera's scenes. `then` is called after the one at `at` seconds."""
    scenes = []
    with camera:
        while one := camera.step():
            scenes.append(replace(one, time=None, frame=None))
            if one.t == at:
                then()
    return scenes


def comings_and_goings(scenes):
    reports = (report for pair in zip([None, *scenes], scenes, strict=False) for report in changes("door", *pair))
    return [report.event if report.type == "event" else report.state for report in reports]


def test_a_recording_gives_the_same_scenes_and_no_picture_travels_unasked(nodes):
    here, there = Camera("demo", realtime=False), Camera("demo", realtime=False, cluster="x:1")
    assert played(here) == played(there) and here.detector_runs == there.detector_runs > 0
    assert (there.ended, there.failed, there.source) == ("the demo ended", False, "demo")
    assert nodes[0].calls.count("picture") == 1  # That of `latest`, at the end
    assert nodes[0].released == 1 and not nodes[0].server._cameras and not nodes[1].calls


def test_an_event_keeps_its_picture_while_the_model_thinks_and_the_node_dies(nodes):
    with Camera("demo", realtime=False, cluster="x:1") as camera:

        def slowly(messages):
            if camera.frames > 1:
                for _ in range(40):
                    camera.step()
                nodes[0].server = None
            return dutiful(max_notifications=1)(messages)

        pictures = []
        for source, model in ("demo", scripted(max_notifications=1)), (camera, ScriptedModel(then=slowly)):
            running = watch("Visitors.", source, model=model)
            assert running.wait(60)
            pictures.append(running.notifications[0].snapshot.read_bytes())
    assert pictures[0] == pictures[1]


@pytest.mark.parametrize("at", [0.2, 5, 10, 16, 21])
def test_a_move_announces_nobody_twice_and_loses_nobody(nodes, at):
    undisturbed = played(Camera("demo", realtime=False))
    moved = played(Camera("demo", realtime=False, cluster="x:1"), at, lambda: setattr(nodes[0], "server", None))
    told = comings_and_goings(moved)
    assert [word for word in told if word in ("blind", "seeing")] == ["blind", "seeing"]
    assert sorted(told) == sorted(["blind", "seeing", *comings_and_goings(undisturbed)])
    assert told.count("appears") == len({thing.id for one in moved for thing in one.things}) == 3
    assert [one.seen for one in moved] == sorted(one.seen for one in moved)
    assert all(thing.since <= one.seen for one in moved for thing in one.things)
    assert moved[-1].seen < undisturbed[-1].seen


def test_with_no_node_left_a_live_camera_stays_blind_until_one_comes(nodes, tmp_path):
    cv2.imwrite(str(tmp_path / "now.png"), painted(21))
    heard = queue.Queue()

    def until(wanted):
        return next(one for one in (heard.get(timeout=60) for _ in range(600)) if wanted(one))

    with Camera(tmp_path, cluster="x:1") as camera:
        camera.subscribe(heard.put)
        before = until(lambda one: one.settled)
        nodes[0].server = nodes[1].server = None
        assert until(lambda one: one.blind).counts() == {"person": 2}
        assert "node" in camera.detect_objects()["blind"]
        nodes[1].server = CameraServer()
        after = until(lambda one: not one.blind)
        assert after.things == before.things and after.frame.image.shape == (540, 960, 3)
    assert not nodes[1].server._cameras


def test_with_no_node_left_a_recording_fails(nodes, monkeypatch):
    monkeypatch.setattr(failover, "_STEPPED_WAIT", 0.05)
    nodes[1].server = None
    played(camera := Camera("demo", realtime=False, cluster="x:1"), 1, lambda: setattr(nodes[0], "server", None))
    assert camera.failed and "no other could take it" in camera.ended


def test_a_picture_that_died_with_its_node_is_a_plain_error(nodes):
    with Camera("demo", realtime=False, cluster="x:1") as camera:
        last, nodes[0].server = camera.step(), None
        assert camera.step().blind
        with pytest.raises(LLMCamError, match="lost with the node first"):
            last.frame.image.copy()


@pytest.mark.parametrize(
    ("known", "found", "told"),
    [
        ([thing(5, x=0.2)], [thing(1, x=0.8, arrived=False)], {5: True}),  # Walked on meanwhile
        ([], [thing(1, arrived=False)], {10: True}),  # Came meanwhile
        ([], [thing(1, label="chair", arrived=False)], {10: False}),
        ([thing(5, label="car", arrived=False)], [thing(1, label="truck", arrived=False)], {5: False}),
        ([thing(5, label="dog", x=0.2)], [thing(1, x=0.8, arrived=False)], {5: True, 10: True}),
    ],
)
def test_who_is_who_after_a_handover(known, found, told):
    first = scene(1, *found)
    relinked = TrackRelinker(scene(50, *known), first, max_id=9).relink(first)
    assert {each.id: each.arrived for each in relinked.things} == told


def test_a_node_gets_the_weights_file(nodes, monkeypatch, tmp_path):
    monkeypatch.setenv("LLMCAM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "mine.pt").write_bytes(b"weights")
    loaded = []
    monkeypatch.setattr(pipeline, "load_detector", lambda path: loaded.append(path) or Figures())
    Camera("demo", weights=tmp_path / "mine.pt", cluster="x:1").close()
    [path] = loaded
    assert path.is_relative_to(tmp_path / "cache") and (path.name, path.read_bytes()) == ("mine.pt", b"weights")


def test_what_no_node_can_open_is_refused_with_its_cause(nodes, tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"no video")
    with pytest.raises(LLMCamError, match="No node .* On first: Cannot read"):
        Camera(tmp_path / "a.mp4", cluster="x:1")
    assert [node.released for node in nodes] == [1, 1]
    with pytest.raises(LLMCamError, match="^There is no file"):
        Camera("missing.mp4", cluster="x:1")


@pytest.mark.parametrize(("source", "weights"), [([demo_image(0)] * 9, None), ("demo", OneCup())])
def test_what_cannot_travel_stays_and_says_so(nodes, caplog, source, weights):
    with Camera(source, weights=weights, realtime=False, cluster="x:1") as camera:
        assert camera.step() and not nodes[0].calls and "runs here, not on the cluster" in caplog.text


def test_the_setting_and_the_argument(nodes, home, monkeypatch):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text('cluster = "x:1"')
    Camera("demo", cluster="").close()
    assert not nodes[0].calls
    Camera("demo").close()
    (home / "llmcam.toml").unlink()
    Assistant({"door": "demo"}, model=scripted(), cluster="x:1").close()
    monkeypatch.setenv("LLMCAM_CLUSTER", "x:1")
    Camera("demo").close()
    assert nodes[0].calls == ["open", "close"] * 3


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(actors, "_joined", [])
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(LLMCamError, match=r"\[cluster\].* pip install"):
        Camera("demo", cluster="127.0.0.1:1")


@pytest.mark.parametrize("address", ["head", "local", "head:99999", "ray://me:secret@head:10001", "a b:1", "x" * 999])
def test_a_malformed_address_is_refused_and_not_repeated(address):
    with pytest.raises(LLMCamError, match="^A cluster's address is HOST:PORT") as refusal:
        actors._check_address(address)
    assert "secret" not in str(refusal.value)


def test_a_plain_watch_does_not_import_ray():
    code = "from fakes import *; from test_vision_camera import *; import llmcam, llmcam.app.cli"
    code += "\nmodel = scripted({'event': 'appears', 'labels': ['cup']})"
    code += "\nassert llmcam.watch('Cups.', [demo_image(0)] * 9, weights=OneCup(), model=model).wait(60)"
    code += "\nassert 'llmcam.vision.camera' in sys.modules and 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=__file__.rpartition("test_")[0], check=True, timeout=120)
