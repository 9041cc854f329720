"""Zones and direction on real footage. The windows are model-labelled, from frames of the clips."""

import functools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from fakes import Storyboard, scripted
from stories import Run

from llmcam import watch
from llmcam.vision.camera import Camera
from llmcam.vision.zones import Zone

pytestmark = pytest.mark.full

SECONDS = {"entry": 72, "bottles": 40, "square": 55}
ZONES = {
    "mat": [(0.48, 0.72), (0.70, 0.72), (0.72, 0.95), (0.46, 0.95)],  # entry: the floor in front of the table
    "corner": [(0, 0.55), (0.25, 0.55), (0.15, 1), (0, 1)],  # entry: floor that nobody steps on
    "exit": [(0.75, 0), (0.75, 1)],
    "high exit": [(0.75, 0), (0.75, 0.15)],
    "left slot": [(0.02, 0.7), (0.28, 0.7), (0.28, 1), (0.02, 1)],  # bottles
    "lawn": [(0, 0.52), (0.3, 0.58), (1, 0.98), (0, 1)],  # square: the grass in front
    "gate": [(0.72, 0.25), (0.72, 0.8)],
}
# entry: three people in turn come up from the bottom, stand at the table, and go out to the right.
WALKS_IN = [(6, 9), (22.5, 26), (50.5, 54)]
WALKS_OFF = [(18, 20.5), (43, 45.5), (68, 70.5)]
IS_GONE = [(19, 24), (44, 49), (69, 72)]


@functools.cache
def recording(path):
    with Camera(path, realtime=False) as camera:
        scenes = []
        while (scene := camera.step()) and scene.t <= SECONDS[path.stem] + 1:
            scenes.append(replace(scene, frame=None))
        return scenes, camera.labels


def replay(path, until=None, **trigger):
    scenes, labels = recording(path)
    camera = Storyboard(scenes, {name: Zone(name, points) for name, points in ZONES.items()})
    camera.labels = labels
    return Run(camera, {"labels": ["bottle" if path.stem == "bottles" else "person"], **trigger}, duration=until)


def assert_within(times, windows):
    assert len(times) == len(windows) and all(a <= t <= b for t, (a, b) in zip(times, windows, strict=True)), times


def case(clip, event, windows, **fields):
    return pytest.param(
        clip, {"event": event, **fields}, windows, id="-".join(map(str, [clip, event, *fields.values()]))
    )


@pytest.mark.parametrize(
    ("clip", "trigger", "windows"),
    [
        case("entry", "appears", WALKS_IN, zone="mat"),
        case("entry", "leaves", WALKS_OFF, zone="mat"),
        case("entry", "stays", [(37, 40), (65, 68)], zone="mat", seconds=14),
        case("entry", "appears", [], zone="corner"),
        case("entry", "appears", WALKS_IN, zone="right half"),
        case("entry", "appears", [], zone="top left"),
        case("entry", "appears", WALKS_OFF, zone="exit"),
        case("entry", "appears", WALKS_OFF, zone="exit", direction="right"),
        case("entry", "appears", [], zone="exit", direction="left"),
        case("entry", "appears", [], zone="high exit"),
        case("entry", "appears", WALKS_IN, direction="up"),
        case("entry", "appears", WALKS_OFF, direction="right"),
        case("entry", "appears", [], direction="left"),
        case("entry", "leaves", IS_GONE, direction="right"),
        case("entry", "leaves", [], direction="left"),
        # The left bottle is away from 7 to 12 s and 18 to 28 s, the middle one 18 to 23 s, the right one 32 to 36 s.
        case("bottles", "leaves", [(6, 10.5), (17, 21.5)], zone="left slot"),
        case("bottles", "appears", [(11, 14), (27, 30)], zone="left slot"),
        case("bottles", "absent", [(24, 27)], zone="left slot", seconds=8),
        case("bottles", "count", [(17, 22)], zone="centre", op="==", number=0),
        # In the first 10 s one person crosses the gate, then a pair, and a fourth stays to the right of it.
        case("square", "appears", [(1, 2.5), (4, 5.5), (4.5, 6)], zone="gate", until=10, direction="left"),
        case("square", "appears", [], zone="gate", until=10, direction="right"),
        # Everyone keeps to the road, and away from the van, until a pair comes onto the lawn from below.
        case("square", "appears", [(50, 54.5), (50, 54.5)], zone="lawn"),
        case("square", "appears", [], zone="truck"),
    ],
)
def test_alerts_come_where_the_footage_shows_them(footage, clip, trigger, windows):
    assert_within(replay(footage / f"{clip}.mp4", **trigger).times, windows)


def test_an_object_that_comes_and_goes_is_a_zone_while_it_is_there(footage):
    """The detector takes an arm for a person, and its box holds the bottle on some of its seven visits."""
    in_hand = [(5.5, 7.5), (11, 14), (16, 18), (22, 25), (27, 29.5), (31, 32.5), (34.5, 37)]
    times = replay(footage / "bottles.mp4", event="appears", zone="person").times
    visits = [next((window for window in in_hand if window[0] <= t <= window[1]), None) for t in times]
    assert None not in visits and len(set(visits)) >= 3, times


def test_an_unknown_place_is_the_whole_picture_and_the_plan_says_so(footage):
    run = replay(footage / "entry.mp4", event="appears", zone="porch")
    assert "whole picture" in str(run.plan)
    assert_within(run.times, WALKS_IN)


def test_a_cameras_own_zone_is_named_in_the_alert_and_drawn_on_its_snapshot(footage):
    model = scripted({"event": "appears", "labels": ["person"], "zone": "the Mat"}, max_notifications=1)
    with Camera(footage / "entry.mp4", realtime=False, zones=ZONES) as camera:
        running = watch("Say so if anyone steps on the mat.", camera, model=model)
        assert running.wait(120)
        plain = camera.latest.frame.image
    (alert,) = running.notifications
    assert_within([alert.t], WALKS_IN[:1])
    assert "'mat'" in alert.message
    change = np.abs(cv2.imread(str(alert.snapshot)).astype(int) - plain).mean(axis=2)
    height, width = change.shape
    mat, elsewhere = (change[int(0.85 * height) : int(0.93 * height), int(x * width) :][:, :10] for x in (0.68, 0.2))
    assert mat.mean() > 10 > 2 * elsewhere.mean()
