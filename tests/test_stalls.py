"""A camera whose detector hangs, or whose wall clock jumps."""

import threading
from datetime import datetime, timedelta

import pytest
from cameras import EMPTY, VISITED, Magenta
from fakes import scripted
from receivers import until

from llmcam import Camera, watch
from llmcam.core.reports import Status
from llmcam.vision.drawing import jpeg


class Hanging(Magenta):
    def __init__(self):
        super().__init__()
        self.working, self.stuck = threading.Event(), threading.Event()
        self.working.set()

    def find(self, image, size):
        if not self.working.is_set():
            self.stuck.set()
            self.working.wait(120)
        return super().find(image, size)


@pytest.fixture
def detector(monkeypatch):
    for module in "camera", "pipeline":
        monkeypatch.setattr(f"llmcam.vision.{module}.STALL", 2, raising=False)
    yield (detector := Hanging())
    detector.working.set()


@pytest.fixture
def drop(tmp_path):
    (folder := tmp_path / "drop").mkdir()
    (folder / "0.jpg").write_bytes(jpeg(EMPTY))
    return folder


def test_a_hanging_detector_makes_the_camera_blind_until_it_returns(detector, drop):
    reports, scenes = [], []
    with (
        Camera(drop, weights=detector) as camera,
        watch("Tell me when someone comes.", camera, model=scripted(), on_report=reports.append) as running,
    ):
        camera.subscribe(scenes.append)
        until(lambda: running.plan and camera.look().usable)
        detector.working.clear()
        (drop / "1.jpg").write_bytes(jpeg(VISITED))
        until(lambda: running.state == "blind", 30)
        assert camera.detect_objects() == {"blind": "the detector does not answer"}
        seen, count = camera.latest.seen, len(scenes)
        detector.working.set()
        until(lambda: running.notifications and running.state == "watching")
    notices = [report for report in reports if isinstance(report, Status)]
    assert notices[0].state == "blind" and "detector" in notices[0].message
    assert next(scene for scene in scenes[count:] if scene.usable).seen - seen < 2
    assert (times := [scene.t for scene in scenes if scene]) == sorted(times)


def test_no_old_counts_are_given_before_the_camera_is_called_blind(detector, drop):
    with Camera(drop, weights=detector) as camera:
        camera.look()
        detector.working.clear()
        (drop / "1.jpg").write_bytes(jpeg(VISITED))
        assert detector.stuck.wait(60) and not detector.working.wait(1.1)
        assert "blind" in camera.detect_objects()


def test_a_recording_waits_for_its_detector_and_misses_nothing(detector):
    with Camera([EMPTY] * 10 + [VISITED] * 10, weights=detector, realtime=False) as camera:
        scenes = [camera.step() for _ in range(10)]
        detector.working.clear()
        until(lambda: scenes.append(camera.step()) or scenes[-1].blind)
        detector.working.set()
        scenes += iter(camera.step, None)
    assert [scene.t for scene in scenes if not scene.blind] == [n / 5 for n in range(20)]
    assert scenes[-1].counts() == {"person": 1}


def test_cameras_that_share_a_hanging_detector_all_recover_and_can_be_closed(detector, drop):
    detector._slots._timeout = 0.1
    detector.working.clear()
    with Camera(drop, weights=detector) as first, Camera(drop, weights=detector) as second:
        assert first.look().blind and second.look().blind
        first.close()
        detector.working.set()
        until(lambda: second.latest.usable)
        assert not (first.failed or second.failed)


@pytest.mark.parametrize("jump", [timedelta(hours=-1), timedelta(days=40)])
@pytest.mark.parametrize("live", [True, False])
def test_only_the_time_of_day_follows_the_wall_clock(drop, monkeypatch, jump, live):
    class Jumped(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime.now(zone) + jump

    (drop / "1.jpg").write_bytes(jpeg(VISITED))
    with Camera(drop if live else [VISITED] * 999, weights=Magenta()) as camera:
        before = camera.look()
        monkeypatch.setattr("llmcam.vision.camera.datetime", Jumped)
        frames = camera.frames
        after = until(lambda: camera.frames > frames + 3 and camera.latest)
    assert abs(after.time - before.time - jump) < timedelta(minutes=2)
    assert 0 < after.t - before.t < 120 and 0 < after.seen - before.seen < 120 and not after.blind
    assert [(thing.id, thing.since) for thing in after.things] == [(thing.id, thing.since) for thing in before.things]
