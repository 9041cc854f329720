"""From the first run to a clip and a message on a phone, with a real RTSP camera and a real receiver."""

import re

import cv2
import numpy as np
import pytest
from cameras import PASSWORD, RtspCamera
from pages import browser, expect, house  # noqa: F401
from receivers import HTTPReceiver, until
from test_clips import no_clips, video  # noqa: F401

pytestmark = pytest.mark.full
PLAYS_THE_VISITOR = """video => {
    const pen = new OffscreenCanvas(32, 18).getContext("2d");
    pen.drawImage(video, 0, 0, 32, 18);
    const magenta = (red, at, all) => at % 4 === 0 && Math.min(red, all[at + 2]) - all[at + 1] > 150;
    return video.currentTime > 0 && pen.getImageData(0, 0, 32, 18).data.some(magenta);
}"""


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    """Someone passes it every six seconds."""
    camera = RtspCamera(folder := tmp_path_factory.mktemp("door"))
    try:
        camera.start("-stream_loop", -1, "-i", video(folder / "door.mp4", seconds=6, comes=3, g="5", bf="0"))
        yield camera
    finally:
        camera.kill()


def test_a_new_household(house, door, caplog):
    page, replies = house.serve(), []
    page.on("requestfinished", lambda sent: "/api/c" in sent.url and "clips" not in sent.url and replies.append(sent))
    expect(page.get_by_role("heading", name="Welcome")).to_be_visible()
    house.fill("Camera name", "Camera 1")
    for address, reason in (__file__, "camera_folders"), (door.url("not-the-password"), "password"):
        house.enter("Address", address)
        expect(page.locator("#add-camera .error")).to_contain_text(reason)
    house.enter("Address", door.url())
    expect(page.locator(".source")).to_contain_class("playing")
    card = house.watch()

    with HTTPReceiver(up=False) as phone:
        house.go("Set-up")
        house.enter("ntfy server", f"http://127.0.0.1:{phone.port}")
        code = cv2.imdecode(np.frombuffer(page.locator("#subscribe canvas").screenshot(), np.uint8), cv2.IMREAD_COLOR)
        topic = page.locator(".topic").inner_text()
        assert cv2.QRCodeDetectorAruco().detectAndDecode(code)[0] == f"http://127.0.0.1:{phone.port}/{topic}"
        dialog = page.locator("#subscribe")
        house.press("Send a test", dialog)
        expect(dialog.locator(".error")).to_contain_text("did not arrive")
        expect(page.locator("#delivery")).to_have_text("Not arriving at My phone")
        phone.up()
        house.press("Send a test", dialog)
        expect(dialog.locator(".done")).to_contain_text("Sent")
        house.press("Done", dialog)
        until(lambda: any(topic in sent.path and sent.body.startswith(b"\xff\xd8") for sent in phone.requests))
        expect(page.locator(".channel .pill")).to_have_text("Works")

        house.go("Alerts")
        expect(page.locator("#delivery")).to_have_text("Also sent to My phone")
        house.press(page.get_by_role("button", name="Play clip").last)
        expect(page.locator("video")).to_have_js_property("videoWidth", 320)
        until(lambda: page.locator("video").evaluate(PLAYS_THE_VISITOR))
        house.press("Close")

        house.go("Set-up")
        house.press("Rename")
        house.enter("New name", "Front door")
        house.press("Rotate", page.locator(".source", has_text="Front door"))
        expect(page.locator(".source")).to_have_attribute("style", re.compile(r"0\.5\d"))
        said = "".join(sent.response().text() for sent in list(replies) if sent.method == "GET") + caplog.text
        assert not any(secret in said for secret in (PASSWORD, "not-the-password", topic))

        house.serve()
        expect(card).to_contain_text("Watch 1 on Front door")
        expect(page.locator(".alert").last).to_contain_text("Front door")
        house.go("Set-up")
        expect(page.locator(".source")).to_have_attribute("style", re.compile(r"0\.5\d"))
        for entry in page.locator(".channel"), page.locator(".source"):
            house.press("Remove", entry)
            house.press("Remove it")
            expect(entry).to_have_count(0)
    expect(page.get_by_role("heading", name="Welcome")).to_be_visible()
    assert house.service.find(1).stopped


def test_a_webcam_and_what_the_settings_give(house, home, monkeypatch):
    asked = []
    monkeypatch.setattr("llmcam.vision.sources.streams.capture", lambda n: asked.append(n) or cv2.VideoCapture())
    with HTTPReceiver() as hook:
        home.mkdir(exist_ok=True)
        (home / "llmcam.toml").write_text(f'notify = "hub"\ncameras.porch = "demo"\nchannels.hub = "{hook.url}"')
        page = house.serve()
        house.go("Set-up")
        for entry in page.locator(".source"), page.locator(".channel"):
            expect(entry).to_contain_text("the settings")
            expect(entry.get_by_role("button", name="Remove")).to_be_hidden()
        house.press("Send a test")
        expect(page.locator(".channel .pill")).to_have_text("Works")
    house.press(page.get_by_label("Webcam", exact=True))
    house.fill("Camera name", "Desk")
    house.enter("Webcam number", "2")
    expect(page.locator("#add-camera .error")).to_contain_text("Cannot open webcam 2")
    assert set(asked) == {2} and len(hook.requests) == 1
