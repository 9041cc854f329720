"""Cameras as they come: wrong timestamps, odd shapes, busy servers, certificates and deep folders."""

import io
import itertools
import os
import sys
import threading
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from cameras import EMPTY, VISITED, HttpCamera, Magenta, RtspCamera, ffmpeg, make_certificate
from fakes import scripted
from receivers import until
from test_failover import nodes  # noqa: F401

from llmcam import Camera, LLMCamError, resume, watch
from llmcam.app.doctor import checkup
from llmcam.base.settings import config
from llmcam.vision.drawing import jpeg
from llmcam.vision.sources import streams
from llmcam.vision.sources.opening import open_source


def encoded(form, count=40, stamp=lambda n: n, keys=10, stretch=None):
    """A video of ten frames a second, in which frame `n` has the shade `5 * n` and is stamped `stamp(n)` tenths."""
    with av.open(file := io.BytesIO(), "w", form) as output:
        options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(keys), "qp": "5"}
        stream = output.add_stream("libx264", 10, options, width=64, height=48)
        if stretch:
            stream.codec_context.sample_aspect_ratio = stretch
        for n in range(count):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 5 * n % 250, np.uint8), "bgr24")
            for packet in stream.encode(frame):
                packet.time_base, packet.dts, packet.pts = Fraction(1, 10), n, stamp(n)
                output.mux(packet)
    return file.getvalue()


def number(image):
    return round((image.mean() + 1.5) / 5)  # Video comes out a little darker


def configure(home, source, *lines):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text("\n".join(["[cameras.door]", f"source = '{source}'", *lines]))


def shape(source="door", **options):
    with Camera(source, **{"weights": Magenta(), "realtime": False} | options) as camera:
        camera.subscribe(lambda scene: None)
        return until(lambda: (scene := camera.step() if camera.stepped else camera.latest) and scene.frame).image.shape


@pytest.mark.parametrize(
    "form, stamp",
    [
        ("mpegts", lambda n: n + 360_000 * (n % 7 == 6)),
        ("mpegts", lambda n: n + 50 * (n % 7 == 3)),
        ("mpegts", lambda n: n + 360_000 * (n % 10 in (4, 5, 6))),
        ("mpegts", lambda n: n + 360_000 * (n >= 20)),
        ("h264", lambda n: n),
    ],
    ids=["spikes", "small spikes", "runs of spikes", "a jump", "no stamps"],
)
def test_a_file_plays_at_its_true_pace_whatever_its_stamps(tmp_path, form, stamp, caplog):
    (path := tmp_path / f"export.{form}").write_bytes(encoded(form, stamp=stamp))
    with closing(open_source(path)) as video:
        assert [number(video.read(n / 10)) for n in range(40)] == list(range(40))
        with pytest.raises(EOFError, match="the file ended$"):
            video.read(4)
    assert not caplog.text


@pytest.mark.parametrize("form", ["mp4", "mpegts"])
def test_a_tag_stretches_the_picture_and_the_setting_wins(home, tmp_path, form):
    (path := tmp_path / "squeezed").write_bytes(encoded(form, 5, stretch=Fraction(2)))
    configure(home, path, 'aspect = "2:1"')
    assert (shape(path), shape()) == ((48, 128, 3), (48, 96, 3))


@pytest.mark.parametrize("degrees", [90, 180, 270, -90])
def test_rotate_is_clockwise(home, tmp_path, degrees):
    cv2.imwrite(tmp_path / "a.png", np.rot90(VISITED, degrees // 90))
    configure(home, tmp_path / "a.png", f"rotate = {degrees}")
    with Camera("door", weights=Magenta(), realtime=False) as camera:
        assert np.array_equal(camera.step().frame.image, VISITED)


@pytest.mark.parametrize(
    "line, words",
    [
        ("rotate = 45", "90, 180 or 270"),
        ('rotate = "left"', "whole number"),
        ("aspect = 1.78", '"16:9"'),
        ('aspect = "16:0"', '"16:9"'),
        ('aspect = "900:1"', '"16:9"'),
        ('certificate = "missing.pem"', "Cannot read the certificate"),
        ('certificate = "llmcam.toml"', "holds no certificate"),
    ],
)
def test_a_wrong_setting_is_explained(home, line, words):
    configure(home, "demo", line)
    with pytest.raises(LLMCamError, match=words):
        Camera("door", weights=Magenta())


def test_the_settings_apply_on_a_node_and_after_a_restart(home, tmp_path, nodes):  # noqa: F811
    with HttpCamera(certificate=make_certificate(tmp_path / "door.pem")) as server:
        configure(home, server.url("snapshot"), "rotate = 90", 'aspect = "1:2"', 'certificate = "../door.pem"')
        assert shape(weights=None, cluster="x:1") == (270, 540, 3) and "open" in nodes[0].calls
        first = watch("Tell me when someone comes.", "door", model=scripted())
        until(lambda: first.plan)
        first.stop(resumable=True)
        (second,) = resume(model=scripted())
        with second:
            assert until(lambda: second.camera.latest and second.camera.latest.frame).image.shape == (270, 540, 3)


def test_the_doctor_suggests_rotate(home, tmp_path, monkeypatch):
    class Standing(Magenta):
        def find(self, image, size):  # Only with the feet near the floor
            return [found for found in super().find(image, size) if found[1][3] > 0.8]

    def finding():
        return next(finding for finding in checkup() if finding.area == "camera").detail

    monkeypatch.setattr("llmcam.app.doctor.load_detector", lambda weights: Standing())
    cv2.imwrite(tmp_path / "a.png", np.rot90(VISITED, -1))
    for turned in 0, 90:
        configure(home, tmp_path / "a.png", f"rotate = {turned}")
        assert "`rotate = 270` under [cameras.door]" in finding()
    configure(home, tmp_path / "a.png", "rotate = 270")
    assert "960x540" in finding() and "rotate" not in finding() and config().cameras["door"].rotate == 270


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_camera_is_asked_again(status, monkeypatch):
    asked = itertools.count()
    with HttpCamera() as server:
        server.routes["/busy"] = lambda h: h.send(status if next(asked) < 2 else 200, "image/jpeg", jpeg(EMPTY))
        assert shape(server.url("busy")) == EMPTY.shape
        monkeypatch.setattr("llmcam.vision.sources.network.TIMEOUT", 1)
        server.routes["/busy"] = lambda handler: handler.send(status, "text/plain")
        with pytest.raises(LLMCamError, match=f"busy or faulty .HTTP {status}"):
            open_source(server.url("busy"))


def streaming(data, form="video/mp2t", then=b"", gate=None):
    """A route that sends `data`, and `then` once `gate` opens, and stays connected."""

    def route(handler):
        handler.send(200, form, data)
        if gate and gate.wait(60):
            handler.wfile.write(then)
        handler.server.closed.wait(60)

    return route


def test_a_rare_key_frame_is_waited_for(monkeypatch):
    data = encoded("mpegts", 260, keys=200)
    packets = [packet for packet in av.open(io.BytesIO(data)).demux() if packet.size]
    joined, key, gate = packets[5].pos, packets[200].pos, threading.Event()
    with HttpCamera() as server:
        server.routes["/smart"] = streaming(data[joined:key], then=data[key:], gate=gate)
        with closing(open_source(server.url("smart"), patient=True)) as source:
            until(lambda: source._has_video)
            assert source.read(0) is None
            gate.set()
            until(lambda: source.read(0) is not None)
        monkeypatch.setattr("llmcam.vision.sources.decoding.KEY_FRAME_WAIT", 0)
        with pytest.raises(LLMCamError, match="no key frame"):
            open_source(server.url("smart"))


@pytest.mark.parametrize("password", ["Ab3!c@7$d^4", "a|b{c}", "[x]`y", "50%zz", "one#two"])
def test_a_password_in_the_query_is_sent_as_typed(password):
    with HttpCamera() as server:
        path, host = f"/flv?user=admin&password={password}", f"http://127.0.0.1:{server.server_port}"
        server.routes[path] = streaming(encoded("flv", 80), "video/x-flv")
        assert shape(host + path) == (48, 64, 3)
        with pytest.raises(LLMCamError, match="cannot take one with '&'") as refusal:
            open_source(f"{host}/flv?user=admin&password=salt&pepper")
    assert "salt" not in str(refusal.value)


def test_decoding_holds_back_no_frames_of_a_small_stream():
    from llmcam.vision.sources.decoding import Decoder

    decoder = Decoder(io.BytesIO(encoded("flv")), "", live=True)
    packets = []
    next(decoder.frames(lambda: packets.append(1)))
    assert not packets


def test_a_file_behind_a_url_may_keep_its_index_at_the_end():
    def ranged(handler):
        start = int(handler.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        headers = {"Content-Length": len(data) - start, "Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        handler.send(206, "video/mp4", data[start:], headers.items())

    data = encoded("mp4", 10)
    with HttpCamera() as server:
        server.routes["/a.mp4"] = ranged
        with Camera(server.url("a.mp4"), weights=Magenta(), patient=True) as camera:
            camera.subscribe(lambda scene: None)
            assert until(lambda: camera.ended) == "the video ended"


@pytest.mark.parametrize("path", ["snapshot", "mjpeg", "live.ts", "live.m3u8", "file.mp4"])
def test_a_certificate_is_trusted_for_its_camera_alone(home, tmp_path, path, capfd):
    own, other, clip = *(make_certificate(tmp_path / name) for name in ("own.pem", "other.pem")), encoded("mp4", 99)
    (tmp_path / "0.ts").write_bytes(data := encoded("mpegts", 99))
    (tmp_path / "live.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:10\n#EXTINF:9.9,\n0.ts\n#EXT-X-ENDLIST\n")
    with HttpCamera("Digest", tmp_path, certificate=own) as server:
        server.routes["/live.ts"] = streaming(data)
        server.routes["/file.mp4"] = lambda h: h.send(200, "video/mp4", clip, [("Content-Length", len(clip))])
        configure(home, server.url(path), f"certificate = '{own}'")
        assert shape()
        configure(home, server.url(path), f"certificate = '{other}'")
        for source in "door", server.url(path):
            with pytest.raises(LLMCamError, match="not trusted.*`certificate`"):
                shape(source)
    assert "p%40ss" not in str(capfd.readouterr())


def test_a_camera_certificate_that_its_maker_signed(home, tmp_path):
    maker = make_certificate(tmp_path / "maker.pem", "Maker")
    own = make_certificate(tmp_path / "own.pem", "IPC", "-CA", maker, "-CAkey", maker.with_suffix(".key"))
    with HttpCamera(certificate=own) as server:
        for trusted in own, maker:
            configure(home, server.url("snapshot"), f"certificate = '{trusted}'")
            assert shape()


@pytest.mark.full
@pytest.mark.parametrize("named", [False, True])
def test_rtsp_over_tls(home, tmp_path, monkeypatch, named):
    own = make_certificate(tmp_path / "own.pem", "IPC", *["-addext", "subjectAltName=IP:127.0.0.1"] * named)
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=160x90:r=10:d=2", "-pix_fmt", "yuv420p", "-g", 5, tmp_path / "a.mp4")
    for name in "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    server = RtspCamera(tmp_path, own)
    try:
        server.start("-stream_loop", -1, "-i", tmp_path / "a.mp4")
        with pytest.raises(LLMCamError, match="not trusted"):
            shape(server.url())
        configure(home, server.url(), f"certificate = '{own}'")
        assert shape() == (90, 160, 3)
        if named:  # As if it were among the usual roots
            monkeypatch.setattr("llmcam.vision.sources.options.DEFAULT_CA_BUNDLE_PATH", str(own))
            assert shape(server.url()) == (90, 160, 3)
        wrong = {"tls_verify": "1", "ca_file": str(make_certificate(tmp_path / "other.pem")), "verifyhost": "IPC"}
        monkeypatch.setattr("llmcam.vision.sources.network.tls_options", lambda *arguments: wrong)
        with pytest.raises(LLMCamError, match="Cannot open"):  # FFmpeg checks too
            shape()
    finally:
        server.kill()


def test_macos_is_asked_from_the_main_thread_until_it_allows(monkeypatch):
    from test_vision_camera import Webcam

    class Guarded(Webcam):
        def isOpened(self):
            asked.append(threading.current_thread())
            return len(asked) > 1 and not allowed.set()

    asked, allowed = [], threading.Event()
    monkeypatch.setattr(streams, "capture", lambda index: Guarded(allowed))
    monkeypatch.setattr(sys, "platform", "darwin")
    open_source(0).close()
    assert asked == [threading.main_thread()] * 2


def upload(path, n, age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jpeg(np.full((48, 64, 3), 5 * n, np.uint8)))
    os.utime(path, (when := path.stat().st_mtime - age, when))


def shows(folder, n):
    return until(lambda: (image := folder.read(0)) is not None and number(image) == n)


def test_uploads_are_seen_at_any_depth_and_whatever_their_date(tmp_path):
    upload((drop := tmp_path / "drop") / "2030-01-04/001/jpg/23/59/58[M][0@0][0].jpg", 1)
    with closing(open_source(drop)) as folder:
        assert number(folder.read(0)) == 1
        for n, (place, age) in enumerate([("04/001/jpg/23/59", 3600), ("05/001/jpg/00/00", -3e6), ("05/002", 0)], 2):
            upload(last := drop / f"2030-01-{place}/{n}[M][0@0][0].jpg", n, age)
            shows(folder, n)
        upload(last, 9)  # The same file again
        shows(folder, 9)


def test_what_is_no_upload(tmp_path, home):
    with closing(open_source(tmp_path)) as folder:
        for n in 1, 2:
            upload(tmp_path / f"{n}.jpg", n)
            shows(folder, n)
        for place in ".hidden", "@eaDir", home / "snapshots":
            upload(tmp_path / place / "a.jpg", 7)
        (tmp_path / "done").mkdir()
        (tmp_path / "1.jpg").rename(tmp_path / "done/1.jpg")
        (tmp_path / "loop").symlink_to(tmp_path)
        for _ in range(20):
            folder._scan_at = 0
            assert number(folder.read(0)) == 2


def test_an_old_archive_costs_no_more_for_each_look(tmp_path, monkeypatch):
    def cost(days):
        for day, hour, minute in itertools.product(range(days), range(10), range(10)):
            (place := tmp_path / f"{days}/{day:02}/{hour}/{minute}").mkdir(parents=True)
            (place / "0.jpg").touch()
        upload(place / "1.jpg", 1)
        with closing(open_source(tmp_path / str(days))) as folder, monkeypatch.context() as patch:
            calls, stat = [], os.stat
            patch.setattr(os, "stat", lambda *arguments, **options: calls.append(1) or stat(*arguments, **options))
            for look in range(20):
                upload(place.parents[1] / "10/0/0.jpg", 2) if look == 10 else None
                image = folder.read(0)
                folder._scan_at = 0
            patch.undo()
            assert number(image) == 2
            upload(tmp_path / f"{days}/00/0/0/late.jpg", 3)  # Far from the recent ones
            shows(folder, 3)
        return len(calls)

    assert cost(20) < 1.5 * cost(2)
