"""An alert's clip: its seconds, its format, and its life beside the snapshot."""

import os
import shutil
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from cameras import EMPTY, Magenta, RtspCamera
from fakes import dutiful, scripted
from receivers import until

from llmcam import Camera, watch
from llmcam.agents.chat.forgetting import forget
from llmcam.base.store import Store
from llmcam.delivery.messages import read_history
from llmcam.delivery.outbox import Outbox
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.clips import flush_clips, save_clip
from llmcam.vision.drawing import save_snapshot

ROOM = cv2.resize(EMPTY, (320, 180), interpolation=cv2.INTER_AREA)


@pytest.fixture(autouse=True)
def no_clips():
    """Here they are on."""


def picture(t, comes=11):
    """A room that a visitor crosses for two seconds, above a bar whose length is the time."""
    image = ROOM.copy()
    image[164:], image[164:, : round(10 * t)] = 0, 255
    if comes <= t < comes + 2:
        x = round(100 + 40 * (t - comes))
        image[40:150, x : x + 44] = 255, 0, 255
    return image


def video(path, codec="libx264", seconds=20, comes=11, turn=0, pixels="yuv420p", **options):
    images = [np.ascontiguousarray(np.rot90(picture(n / 10, comes), turn)) for n in range(10 * seconds)]
    with av.open(str(path), "w") as output:
        options = {"threads": "1", "preset": "superfast", "g": "30"} | options
        height, width = images[0].shape[:2]
        stream = output.add_stream(codec, 10, options, width=width, height=height, pix_fmt=pixels)
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        output.mux(stream.encode())
    return path


def shown(clip):
    """The second that each frame shows, once the clip is known to be one that browsers play."""
    data = clip.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(str(clip)) as file:
        frames, codec = list(file.decode()), file.streams[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    images = [frame.to_ndarray(format="bgr24") for frame in frames]
    times = [(image[172, :, 1] > 128).sum() / 10 for image in images]
    assert times == sorted(times) and frames[-1].time == pytest.approx(times[-1] - times[0], abs=1.5)
    return times, any(Magenta().find(image, 0) for image in images)


def first_alert(camera, model=None):
    with watch("The next visitor.", camera, model=model or scripted(max_notifications=1), weights=Magenta()) as w:
        w.wait(120)
    flush_clips(60)
    return w.notifications[0]


def assert_around(alert, rate):
    times, visitor = shown(alert.clip)
    assert visitor and [times[0], times[-1]] == pytest.approx([alert.t - 4, alert.t + 4], abs=0.45)
    assert len(times) == pytest.approx(8 * rate, abs=5)  # The camera's own 10 a second, or the 5 that are checked


def settings(home, text):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text(text)


@pytest.mark.parametrize(
    ("name", "options", "rate"),
    [
        ("b-frames.mp4", {}, 10),
        ("one key frame.mkv", {"g": "250"}, 10),
        ("a.ts", {}, 10),
        ("no stamps.h264", {"bf": "0"}, 10),
        ("no stamps, b-frames.h264", {}, 5),
        ("a.mp4", {"pixels": "yuv444p"}, 5),
        ("a.mp4", {"codec": "libx265", "x265-params": "log-level=none:pools=none"}, 5),
    ],
)
def test_a_recording_gives_the_seconds_around_its_last_alert(tmp_path, name, options, rate):
    assert_around(first_alert(video(tmp_path / name, **options)), rate)


def test_frames_from_python_give_a_private_clip_that_moves_with_the_data_folder(home):
    alert = first_alert([picture(n / 5)[:179, :319] for n in range(100)])
    assert_around(alert, 5)
    assert alert.clip == alert.snapshot.with_suffix(".mp4") and alert.clip.stat().st_mode & 0o777 == 0o600
    moved = shutil.copytree(home, home.with_name("moved"), ignore=shutil.ignore_patterns("*-shm", "*-journal"))
    assert read_history(Store(moved), 9)[0].report.clip == moved / "snapshots" / alert.clip.name


def test_a_rotated_camera_gives_an_upright_clip(home, tmp_path):
    settings(home, f"[cameras.door]\nsource = '{video(tmp_path / 'a.mp4', turn=1)}'\nrotate = 90")
    assert_around(first_alert("door"), 5)


@pytest.mark.parametrize(("limit", "value"), [("_MAX_SECONDS", 5), ("_MAX_BYTES", 4_000_000)])
def test_packets_that_pass_a_limit_give_way_to_frames(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(f"llmcam.vision.sources.buffer.{limit}", value)
    padded = {"x264-params": "nal-hrd=cbr:bitrate=6000:vbv-maxrate=6000:vbv-bufsize=6000"}
    times, visitor = shown(first_alert(video(tmp_path / "a.mp4", g="250", **padded)).clip)
    assert visitor and times[1] - times[0] == pytest.approx(0.2)


def test_a_recording_that_ends_cuts_its_clip_short(tmp_path):
    times, visitor = shown(first_alert(video(tmp_path / "a.mp4", seconds=4, comes=2)).clip)
    assert visitor and (times[0], times[-1]) == (0, 3.9)


def test_a_model_that_decides_long_after_the_event_gets_its_seconds(tmp_path):
    with Camera(video(tmp_path / "a.mp4", seconds=60), realtime=False, weights=Magenta()) as camera:

        def slow(messages):
            while camera.latest and 0 < camera.latest.t < 55:
                camera.step()
            return dutiful(max_notifications=1)(messages)

        assert_around(first_alert(camera, ScriptedModel(then=slow)), 10)


def test_a_setting_turns_them_off(home):
    settings(home, "[snapshots]\nclips = false")
    assert first_alert([picture(n / 5, 2) for n in range(30)]).clip is None and not list(home.glob("snapshots/*.mp4"))


def test_forget_deletes_a_clip_even_before_it_is_written(home):
    frames = [picture(n / 5, 2) for n in range(30)]
    assert first_alert(frames).clip.exists()
    with Camera(frames, realtime=False, weights=Magenta()) as camera:
        assert not first_alert(camera).clip.exists()  # The alert did not wait for it
        forget(before=datetime.now(UTC) + timedelta(days=1))
    flush_clips(60)
    assert not list(home.glob("snapshots/*"))


def test_clips_follow_the_limits_and_leave_room_for_pictures(home):
    settings(home, "[snapshots]\ndays = 5\nmegabytes = 0.01")
    (folder := home / "snapshots").mkdir()
    for name, size in {"1.jpg": 1000, "1.mp4": 4000, "2.jpg": 1000, "2.mp4": 4000, "9.jpg": 1, "9.mp4": 1}.items():
        (folder / name).write_bytes(bytes(size))
        os.utime(folder / name, (time.time() - int(name[0]) * 86400,) * 2)
    (box := Outbox(Store())).start()
    until(lambda: sorted(path.name for path in folder.iterdir()) == ["1.jpg", "1.mp4", "2.jpg"])
    box.close()


def test_only_so_many_clips_wait_and_a_failure_is_a_warning(monkeypatch, caplog):
    monkeypatch.setattr("llmcam.vision.clips._MAX_PENDING", 2)
    with Camera([ROOM] * 9, realtime=False, weights=Magenta()) as camera:
        frames = [camera.step().frame for _ in range(3)]
        first, second, same, none = (save_clip(frames[n], save_snapshot(ROOM)) for n in (0, 1, 0, 2))
        second.mkdir()
    flush_clips(60)
    assert first.read_bytes() == same.read_bytes() and none is None and "clip was not saved" in caplog.text
    assert "llmcam clip" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.full
def test_a_live_clip_is_whole_when_the_program_ends_with_its_alert_and_plays_in_chromium(tmp_path, home):
    sync_api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium on PATH")
    code = """import cameras, fakes, llmcam
print("Ready", flush=True)
sent = lambda alert: print(alert.clip.exists(), flush=True)
model = fakes.scripted(max_notifications=1)
w = llmcam.watch("The next visitor.", input(), model=model, weights=cameras.Magenta(), notify=sent)
w.wait_for_plan()
input()"""
    server, file = RtspCamera(tmp_path), video(tmp_path / "a.mp4", seconds=30, bf="0", g="20")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent, **pipes) as program:
        watchdog = threading.Timer(120, program.kill)
        watchdog.start()
        try:
            program.stdout.readline()
            server.start("-stream_loop", -1, "-i", file)
            print(server.url(), file=program.stdin)
            assert program.stdout.readline() == "False\n"
            program.communicate("\n", 60)
        finally:
            watchdog.cancel()
            program.kill()
            server.kill()
    [clip] = home.glob("snapshots/*.mp4")
    times, visitor = shown(clip)
    assert program.returncode == 0 and visitor and times[0] < 10 and times[-1] > 14 and len(times) > 55

    play = """async () => {
        const video = document.querySelector("video");
        video.muted = true; video.playbackRate = 4; await video.play();
        await new Promise((end, fail) => { video.onended = end; video.onerror = fail; setTimeout(fail, 60000) });
        return [video.videoWidth, video.duration];
    }"""
    with sync_api.sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        page.goto(clip.as_uri())
        assert page.evaluate(play) == pytest.approx([320, times[-1] - times[0]], abs=0.5)
