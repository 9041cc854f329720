"""Looking at alerts, finding old ones and correcting them, on the page."""

from datetime import datetime, timedelta

import pytest
from cameras import VISITED, HttpCamera
from fakes import Storyboard, visits
from pages import browser, expect, house  # noqa: F401
from receivers import until
from test_server import Still

from llmcam.base.store import Store
from llmcam.core.reports import Notification
from llmcam.delivery.messages import StoredMessage, write_entry

pytestmark = pytest.mark.full


def test_a_picture_fills_the_screen_zooms_and_closes(house):
    page = house.serve({"hall": Storyboard(visits(1))})
    viewer, picture = page.locator("#viewer"), page.locator("#viewer img")
    expect(page.locator("#past")).to_contain_text("All quiet")
    house.watch()
    expect(page.locator("nav .unseen")).to_have_text("Alerts")
    house.go("Alerts")
    house.press("Enlarge the picture")
    expect(viewer).to_contain_text("A person appeared")
    assert not house.phone or viewer.bounding_box() == {"x": 0, "y": 0, "width": 390, "height": 844}
    whole = picture.bounding_box()["width"]
    house.press(picture)
    assert picture.bounding_box()["width"] > 2 * whole > 2 * 380
    house.press("Close")
    for _ in range(2):
        expect(viewer).to_be_hidden()
        page.keyboard.press("Enter")
        expect(viewer).to_be_visible()
        page.keyboard.press("Enter")


def test_an_old_alert_is_found_among_ten_thousand_from_twelve_cameras(house):
    store, first = Store(), datetime(2026, 1, 1, 0, 30).astimezone()
    with store.transaction() as db:
        db.executemany("INSERT INTO numbers VALUES (?, ?)", [(100, "w0")])
        for n in range(10_000):
            time = first + timedelta(minutes=30 * n)
            alert = Notification(f"a{n}", 0, time, f"A {'fox' if n == 77 else 'cat'} came, number {n}.")
            write_entry(db, store.folder, StoredMessage(alert.id, time, "w0", f"cam{n % 12}", alert))
    page = house.serve({f"cam{n}": Still() for n in range(12)})
    messages = page.locator(".alert .message")
    expect(page.locator(".camera").first).to_contain_class("playing")
    house.go("Alerts")
    for button, newest in ("Older", 9979), ("Older", 9959), ("Newer", 9979):
        house.press(button)
        expect(messages.first).to_contain_text(f"number {newest}.")
    expect(messages).to_have_count(20)

    house.press("Find")
    page.get_by_label("Only this camera").select_option("cam3")
    house.fill("Only this day", "2026-01-02")
    expect(messages).to_have_text([f"A cat came, number {n}." for n in (87, 75, 63, 51)])
    expect(page.get_by_role("button", name="Older")).to_be_hidden()
    house.press("Clear")
    house.enter("Description", "FOX")
    expect(messages).to_have_text(["A fox came, number 77."])
    house.press("Clear")
    house.service.start("Anyone.", "cam0")
    page.get_by_label("Only this watch").select_option("101")
    expect(page.locator("#past")).to_contain_text("No alert fits")
    assert page.evaluate("document.querySelectorAll('*').length") < 1500


def test_an_alert_is_corrected_and_found_by_its_looks(house, monkeypatch):
    monkeypatch.setenv("LLMCAM_SECOND_LOOK", "colours")
    with HttpCamera() as porch:
        page = house.serve({"porch": porch.url("mjpeg")})
        house.watch()
        camera = house.service.cameras.get()
        camera.look()
        porch.image = VISITED
        house.go("Alerts")
        house.press("Not right?")
        house.press("This is…")
        house.enter("This is", "Max")
        expect(page.locator("#correct .done")).to_contain_text("this is Max")
        house.press("Close")
        house.press("Find")
        for words, found in ("someone in green", "No"), ("someone in magenta", 1):
            house.enter("Description", words)
            expect(page.locator("#found")).to_contain_text(f"{found} picture")
        expect(page.locator("#matches img")).not_to_have_js_property("naturalWidth", 0)
        house.press("Clear")

        house.press("Not right?")
        house.press("Wrong")
        expect(page.locator("#correct .done")).to_contain_text("a false alarm")
        house.press("Close")
        house.go("Set-up")
        expect(page.locator(".example h3")).to_have_text("A person that is a false alarm")
        page.locator(".example").scroll_into_view_if_needed()
        expect(page.locator(".example img")).not_to_have_js_property("naturalWidth", 0)
        house.press("Remove", page.locator(".example"))
        expect(page.locator(".example")).to_have_count(0)

        house.go("Alerts")
        house.press(page.get_by_role("button", name="Not right?").last)
        house.press("Ignore this place")
        house.press("Ignore it")
        expect(page.locator("#correct .done")).to_contain_text("is ignored")
        house.press("Close")
        until(lambda: not camera.latest.things)
        house.go("Cameras")
        expect(page.locator(".label.ignored")).to_have_text("ignored place 1")
        house.press("Remove the zone ignored place 1")
        expect(page.locator(".counts")).to_contain_text("person")
