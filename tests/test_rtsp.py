"""RTSP, from a real server."""

import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from cameras import PASSWORD, RtspCamera, ffmpeg
from fakes import dutiful, scripted
from receivers import until

from llmcam import watch
from llmcam.core.reports import Notification, Status
from llmcam.vision.sources.opening import open_source

pytestmark = pytest.mark.full


@pytest.fixture
def server(tmp_path):
    camera = RtspCamera(tmp_path)
    yield camera
    camera.kill()


def pattern(folder, size):
    path = folder / f"{size}.mp4"
    ffmpeg("-f", "lavfi", "-i", f"testsrc=s={size}:r=10:d=2", "-pix_fmt", "yuv420p", "-g", 5, "-bf", 0, path)
    return "-stream_loop", -1, "-i", path


def shape(source):
    return getattr(source.read(0), "shape", None)


def test_an_outage_loses_no_alert_and_adds_none(server, footage, tmp_path):
    clip, request, reports = footage / "entry.mp4", "Tell me when someone walks in. Stop after 6.", []
    with watch(request, clip, model=scripted(max_notifications=6)) as filed:
        filed.wait(300)
    assert len(filed.notifications) == 6

    (tmp_path / "entry.mp4").symlink_to(clip.resolve())
    lead_in = "file entry.mp4\noutpoint 3\n" * 4  # The empty room, while the watch connects
    (tmp_path / "list.txt").write_text(f"{lead_in}file entry.mp4\n")
    server.start("-f", "concat", "-i", tmp_path / "list.txt")
    with watch(request, server.url(), model=scripted(max_notifications=6), on_report=reports.append) as live:
        until(lambda: len(live.notifications) == 3, 120)
        time.sleep(3)
        server.kill()  # With the third visitor in view
        time.sleep(30)
        server.start("-ss", round(filed.notifications[2].t) + 3, "-i", clip)
        stopped = live.wait(150)

    story = [getattr(report, "state", "alert") for report in reports if isinstance(report, Status | Notification)]
    assert story == ["alert"] * 3 + ["blind", "seeing"] + ["alert"] * 3
    assert stopped.reason == filed.stopped.reason and PASSWORD not in repr(reports)
    words = [[re.sub(r" \([^()]*:\d\d\)", "", alert.message) for alert in w.notifications] for w in (filed, live)]
    assert words[0] == words[1]


def test_a_late_camera_is_waited_for_and_may_change_its_resolution(server, tmp_path):
    with closing(open_source(server.url(), patient=True)) as source:
        assert source.read(0) is None
        server.start(*pattern(tmp_path, "320x180"))
        until(lambda: shape(source) == (180, 320, 3))
        server.kill()
        until(lambda: shape(source) is None)
        server.start(*pattern(tmp_path, "240x320"))
        until(lambda: shape(source) == (320, 240, 3))


def test_cameras_that_stall_while_opening_hold_up_no_other(server, tmp_path, monkeypatch):
    monkeypatch.setattr("llmcam.vision.sources.streams.TIMEOUT", 120)
    server.start(*pattern(tmp_path, "320x180"))
    with ExitStack() as stack:
        mute = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        mute.settimeout(30)
        for _ in range(2):
            stack.callback(open_source(f"rtsp://127.0.0.1:{mute.getsockname()[1]}/", patient=True).close)
            stack.enter_context(mute.accept()[0])
        source = stack.enter_context(closing(open_source(server.url(), patient=True)))
        until(lambda: shape(source))


@pytest.mark.parametrize("state", ["working", "wrong password", "off"])
def test_the_password_shows_nowhere(server, tmp_path, state):
    if state != "off":
        server.start(*pattern(tmp_path, "320x180"))
    code = """import logging, sys, traceback
from llmcam.vision.sources.opening import open_source
logging.basicConfig(level=logging.DEBUG)
try: source = open_source(sys.argv[1]); print("Opened", source, source.name); source.close()
except Exception: traceback.print_exc()"""
    url = server.url(PASSWORD + "x" * (state == "wrong password"))
    result = subprocess.run([sys.executable, "-c", code, url], capture_output=True, text=True, timeout=90)
    output = result.stdout + result.stderr
    assert ("Opened" if state == "working" else f"Cannot open 127.0.0.1:{server.port}.") in output
    assert not re.search("p(@|%40)ss|w%(25)?rd", output)


def test_the_command_and_its_prompts_hold_no_password(server, footage, serve_model):
    model = serve_model(dutiful({"event": "every", "seconds": 1}, max_notifications=1))
    server.start("-i", footage / "entry.mp4")
    command = [Path(sys.executable).with_name("llmcam"), "watch", "Send me one picture in 1 second.", "--json"]
    works, fails = (
        subprocess.run([*command, "--camera", server.url(password)], capture_output=True, text=True, timeout=120)
        for password in (PASSWORD, PASSWORD + "x")
    )
    assert '"notification"' in works.stdout and fails.returncode and "Cannot open" in fails.stdout + fails.stderr
    shown = works.stdout + works.stderr + fails.stdout + fails.stderr + repr(model.requests)
    assert model.requests and not re.search("p(@|%40)ss|w%(25)?rd", shown)
