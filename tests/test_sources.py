"""Every kind of source but RTSP: odd files, HTTP cameras, folders and iterators."""

import io
import itertools
import logging
import struct
import subprocess
import threading
import time
import zlib
from contextlib import closing, contextmanager
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from cameras import EMPTY, PASSWORD, VISITED, HttpCamera, Magenta, ffmpeg, program
from fakes import scripted
from PIL import Image
from receivers import free_port, until

from llmcam import watch
from llmcam.base.errors import LLMCamError
from llmcam.base.redaction import redact
from llmcam.vision.camera import Camera
from llmcam.vision.drawing import jpeg
from llmcam.vision.sharing import borrow
from llmcam.vision.sources import streams
from llmcam.vision.sources.feeds import Frames
from llmcam.vision.sources.network import Address, _take_jpeg
from llmcam.vision.sources.opening import open_source


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("llmcam.vision.blindness._GRACE", 0.5)


@contextmanager
def watching(source, **options):
    with (
        Camera(source, weights=Magenta(), realtime=False, **options) as camera,
        watch("Tell me when someone comes.", camera, model=scripted()) as running,
    ):
        until(lambda: running.plan)
        yield running


def settle(camera, looks=5):
    first = camera.frames
    until(lambda: camera.frames > first + looks and camera.latest.settled)


def shape(source):
    return getattr(source.read(0), "shape", None)


@pytest.mark.parametrize(
    "name, image, corner",
    [
        ("grey é.jpg", np.full((20, 30), 90, np.uint8), [90] * 3),
        ("deep grey.png", np.full((20, 30), 90 * 257, np.uint16), [90] * 3),
        ("deep colour.PNG", np.full((20, 30, 3), (10 * 257, 20 * 257, 30 * 257), np.uint16), [10, 20, 30]),
        ("deep.tiff", np.full((20, 30), 90 * 257, np.uint16), [90] * 3),
        ("opaque.png", np.full((20, 30, 4), (10, 20, 30, 255), np.uint8), [10, 20, 30]),
        ("clear.png", np.full((20, 30, 4), (10, 20, 30, 0), np.uint8), [255] * 3),
    ],
)
def test_odd_images(tmp_path, name, image, corner):
    path = tmp_path / name
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1])
    for source in path, [image]:
        picture = open_source(source).read(0)
        assert picture.shape == (20, 30, 3) and picture.dtype == np.uint8
        assert np.allclose(picture[0, 0], corner, atol=1)


def test_a_photograph_is_a_short_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jpg").write_bytes(jpeg(VISITED))
    with Camera("a.jpg", weights=Magenta(), realtime=False) as camera:
        assert camera.detect_objects() == {"objects": {"person": 1}}
        until(lambda: not camera.step())
    assert (camera.ended, camera.source, camera.weights) == ("the file ended", str(tmp_path / "a.jpg"), None)


@pytest.mark.parametrize("side", [9000, 12_000, 60_000])
def test_a_huge_image_is_refused_by_its_header(tmp_path, side, recwarn):
    data = bytearray(cv2.imencode(".png", np.zeros((1, 1), np.uint8))[1])
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(LLMCamError, match="64 megapixels"):
        open_source(tmp_path / "huge.png")
    assert not recwarn


@pytest.mark.full
def test_a_phone_video(tmp_path):
    """HEVC in ten bits, on its side, with ten frames a second and then two. It turns white at 3 s."""
    scene = "color=black:s=128x64:r=10:d=5,drawbox=c=white:t=fill:enable='gte(t,3)',select='lt(t,1)+not(mod(n,5))'"
    hevc = "-c:v", "libx265", "-x265-params", "log-level=none", "-pix_fmt", "yuv420p10le"
    ffmpeg("-f", "lavfi", "-i", scene, "-fps_mode", "vfr", *hevc, tmp_path / "flat.mov")
    data = (tmp_path / "flat.mov").read_bytes()
    matrix = data.index(b"tkhd") + 44
    turned = struct.pack(">5i", 0, 65536, 0, -65536, 0)
    (tmp_path / "vidéo 1.mov").write_bytes(data[:matrix] + turned + data[matrix + 20 :])
    with closing(open_source(tmp_path / "vidéo 1.mov")) as video:
        assert shape(video) == (128, 64, 3)
        assert [video.read(t).mean() > 128 for t in (1, 2.8, 3.2, 4)] == [False, False, True, True]


@pytest.mark.parametrize("password", [PASSWORD, "a@b.c@d", "100%", "50%ab", "123#x", "12/x?y", "a:b c", "pässwort"])
@pytest.mark.parametrize("host, path", [("192.0.2.7:554", "/a?mail=me@example.com"), ("cam", "/live"), ("[::1]", "")])
def test_awkward_passwords(password, host, path):
    for spelled in password, quote(password, safe=""):
        address = Address.parse(f"rtsp://admin:{spelled}@{host}{path}")
        assert (address.user, address.password, address.host, address.path) == ("admin", password, host, path)
        assert Address.parse(address.url()) == address and redact(password) == "***"


def test_a_thumbnail_does_not_end_an_mjpeg_frame():
    file = io.BytesIO()
    Image.fromarray(EMPTY).save(file, "JPEG", comment=jpeg(EMPTY, 32))
    assert _take_jpeg(bytearray(file.getvalue() + b"\r\n--frame")) == file.getvalue()


@pytest.mark.parametrize("login", ["Basic", "Digest"])
@pytest.mark.parametrize("path", ["snapshot", "untyped", "mjpeg"])
def test_http_logins(login, path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with HttpCamera(login) as server:
        with closing(open_source(server.url(path))) as source:
            assert shape(source) == EMPTY.shape
        with pytest.raises(LLMCamError, match="refuses the login") as refusal:
            open_source(server.url(path, PASSWORD + "x"))
    assert server.logins == {"", login}
    assert "p@ss" not in (shown := f"{refusal.value}{caplog.text}{capfd.readouterr()}") and "p%40ss" not in shown


def test_what_is_no_http_camera():
    with HttpCamera() as server:
        for path, words in ("", "web page"), ("missing", "HTTP 404"):
            with pytest.raises(LLMCamError, match=words):
                open_source(server.url(path))
    with pytest.raises(LLMCamError, match="does not answer"):
        open_source(server.url("snapshot"))


@pytest.mark.full
@pytest.mark.parametrize("path", ["snapshot", "mjpeg"])
def test_an_http_camera_comes_late_alerts_stalls_and_returns_smaller(path, monkeypatch):
    monkeypatch.setattr("llmcam.vision.sources.network.TIMEOUT", 1)
    port = free_port()
    with watching(f"http://admin:{PASSWORD}@127.0.0.1:{port}/{path}", patient=True) as running:
        camera = running.camera
        until(lambda: camera.latest and camera.latest.blind)
        with HttpCamera("Digest", port=port) as server:
            settle(camera)
            server.image = VISITED
            until(lambda: running.notifications)
            server.flowing.clear()
            assert until(lambda: camera.latest.blind) == "no picture is coming in"
            server.image = cv2.resize(VISITED, (640, 480))
            server.flowing.set()
            until(lambda: camera.latest.usable and camera.latest.frame.image.shape == (480, 640, 3))
            settle(camera)
    assert len(running.notifications) == 1


@pytest.mark.full
def test_hls_plays_the_frames_within_its_segments(tmp_path):
    scene = "color=black:s=64x64:r=10,geq=lum='16+mod(N*5,200)':cb=128:cr=128"
    hls = ["-pix_fmt", "yuv420p", "-tune", "zerolatency", "-g", "20", "-hls_time", "2", tmp_path / "live.m3u8"]
    feeder = subprocess.Popen([program("ffmpeg"), "-nostdin", "-v", "quiet", "-re", "-f", "lavfi", "-i", scene, *hls])
    try:
        until((tmp_path / "live.m3u8").exists)
        with HttpCamera("Basic", tmp_path) as server, closing(open_source(server.url("live.m3u8"))) as source:
            shades = set()
            until(lambda: (image := source.read(0)) is not None and (shades.add(image[0, 0, 0]) or len(shades) > 15))
    finally:
        feeder.kill()
        feeder.wait(30)


@pytest.mark.full
def test_a_video_behind_a_url_ends(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=160x90:r=10:d=2", "-movflags", "faststart", tmp_path / "a.mp4")
    with HttpCamera(folder=tmp_path) as server, Camera(server.url("a.mp4"), weights=Magenta()) as camera:
        camera.subscribe(lambda scene: None)
        assert until(lambda: camera.ended) == "the video ended"


def test_an_idle_folder_is_not_blind_and_its_first_image_is_news(tmp_path):
    (folder := tmp_path / "drop").mkdir()
    with watching(folder) as running:
        settle(running.camera)
        (folder / "notes.txt").write_text("no picture")
        (folder / "1.jpg").write_bytes(jpeg(VISITED)[:-3000])
        settle(running.camera)
        assert not (running.camera.latest.blind or running.camera.latest.frame)
        assert running.camera.detect_objects() == {"blind": "no picture has come yet"}
        (folder / "1.jpg").write_bytes(jpeg(VISITED))
        until(lambda: running.notifications)
    assert len(running.notifications) == 1


def test_a_burst_of_images_hides_no_visit_and_a_lost_folder_is_blind(tmp_path):
    (folder := tmp_path / "drop").mkdir()
    (folder / "0.jpg").write_bytes(jpeg(EMPTY))
    with watching(folder) as running:
        settle(running.camera)
        for name, image in ("1.jpg", VISITED), ("2.jpg", EMPTY):
            (folder / name).write_bytes(jpeg(image))
        until(lambda: running.notifications)
        folder.rename(tmp_path / "away")
        until(lambda: running.camera.latest.blind)
        with Camera(running.camera.source, weights=Magenta(), patient=True) as resumed:
            (tmp_path / "away").rename(folder)
            until(lambda: running.camera.latest.usable and resumed.look().usable)


@pytest.mark.parametrize("kind", [list, iter, np.array])
def test_a_finite_iterator_loses_no_frame(kind):
    frames = [cv2.resize(image, (320, 180)) for image in ([EMPTY] * 25 + [VISITED] * 5) * 3]
    with watching(kind(frames)) as running:
        stopped = running.wait(60)
    assert (stopped.reason, running.camera.frames, len(running.notifications)) == ("the frames ended", 90, 3)
    assert running.camera.source is None


def test_frames_at_a_given_rate():
    with closing(Frames([np.full((8, 8), n, np.uint8) for n in range(60)], fps=30)) as source:
        assert (source.duration, source.read(1)[0, 0, 0]) == (2, 30)


def test_a_live_iterator_builds_no_backlog_and_is_blind_when_it_stalls(monkeypatch):
    monkeypatch.setattr("llmcam.vision.sources.feeds.TIMEOUT", 1)
    stalled, go_on = threading.Event(), threading.Event()

    def frames():
        for n in range(100):
            time.sleep(0.02)
            yield np.full((8, 8), n, np.uint8)
        stalled.set()
        go_on.wait(60)

    with closing(open_source(frames())) as source:
        assert source.live and stalled.wait(60) and source.read(0)[0, 0, 0] == 99
        until(lambda: source.read(0) is None)
        go_on.set()
        with pytest.raises(EOFError, match="the frames ended"):
            until(lambda: source.read(0))


def test_an_endless_iterator_is_read_only_a_little_ahead():
    counter = itertools.count()
    with closing(open_source(np.zeros((8, 8)) for _ in counter)) as source:
        source.read(1)
        assert next(counter) < 50


@pytest.mark.parametrize(
    "frames, words", [(["a.jpg"], "is no frame"), ([np.zeros(3)], "no picture"), ((1 / 0 for _ in "a"), "by zero")]
)
def test_a_bad_iterator_fails_the_camera(frames, words):
    with Camera(frames, weights=Magenta(), realtime=False) as camera:
        assert camera.step() is None and camera.failed and words in camera.ended


def test_configured_cameras_and_weights(home, monkeypatch):
    home.mkdir()
    settings = '[models]\nweights = "filed"\n[cameras.door]\nsource = "demo"\nzones.mat = [[0, 0], [1, 0], [1, 1]]'
    (home / "llmcam.toml").write_text(settings)
    loaded = []
    monkeypatch.setattr("llmcam.vision.detection.weights._load", lambda name: loaded.append(name) or Magenta())
    monkeypatch.delenv("LLMCAM_WEIGHTS", raising=False)
    with borrow("door") as camera:
        assert (camera.name, camera.source, list(camera.zones)) == ("door", "door", ["mat"])
    monkeypatch.setenv("LLMCAM_WEIGHTS", "exported")
    assert [Camera("door", weights=weights).weights for weights in (None, "given")] == [None, "given"]
    assert loaded == ["filed", "exported", "given"]
    with pytest.raises(LLMCamError, match="Did you mean 'door'"):
        Camera("dor")


def test_a_mute_camera_times_out(monkeypatch):
    monkeypatch.setattr(streams, "TIMEOUT", 0.2)
    with HttpCamera() as server:
        server.flowing.clear()
        with pytest.raises(LLMCamError, match="sends no picture"):
            open_source(server.url("snapshot"))


@pytest.mark.full
def test_a_stream_may_change_its_resolution_without_reconnecting(tmp_path):
    for n, scene in enumerate(["black:s=320x180", "white:s=120x160"]):
        clip = "-f", "lavfi", "-i", f"color={scene}:r=10:d=2", "-c:v", "libx264", "-pix_fmt", "yuv420p", "-bf", 0
        ffmpeg(*clip, "-output_ts_offset", 2 * n, tmp_path / f"{n}.ts")
    (tmp_path / "both.ts").write_bytes((tmp_path / "0.ts").read_bytes() + (tmp_path / "1.ts").read_bytes())
    with HttpCamera(folder=tmp_path) as server, closing(open_source(server.url("both.ts"))) as source:
        until(lambda: (image := source.read(0)) is not None and image.min() > 250)
