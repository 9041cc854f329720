"""Watches, zones and the everyday controls, on the page."""

import pytest
from fakes import Storyboard, dutiful, visits
from pages import MARKUP, browser, chatting, expect, house  # noqa: F401
from receivers import HTTPReceiver, until
from test_server import Still

from llmcam.agents.chat.forgetting import EVER, forget
from llmcam.base.states import get_state
from llmcam.llm.model import call, text_of

pytestmark = pytest.mark.full


def ring():
    "Ring the bell."


def test_a_watch_from_its_sentence_to_being_forgotten(house):
    answer = chatting(watching=dutiful(left_out=["call the police"], actions=["ring"]))
    page = house.serve({"porch": Still(), "hall": Still()}, answer, tools=[ring])
    expect(page.locator("#start")).to_be_in_viewport(ratio=1)
    assert "token" not in page.url
    house.enter("What should I watch for?", "Tell me when someone comes into the hall.")
    expect(page.locator("#start .error")).to_contain_text("Which camera")
    page.get_by_label("Camera to watch").select_option("hall")
    house.press("Watch")
    first = page.locator(".watch", has_text="Watch 1 on hall")
    expect(first.locator(".plan")).to_have_text("Notify when a person appears.")
    expect(first.locator(".left-out")).to_have_text("Not checked or done: call the police")
    expect(first.locator(".actions")).to_have_text("Each alert also runs: ring")
    expect(page.get_by_label("Camera to watch")).to_have_value("")

    house.press("Change", first)
    house.enter("New request", "Any visitor.")
    expect(first.locator(".request")).to_have_text("Any visitor.")
    page.get_by_label("Camera to watch").select_option("porch")
    second, summary = house.watch(), page.locator("#summary")
    house.press("Pause", first)
    expect(summary).to_have_text("1 watching, 1 paused")
    house.press("Mute")
    house.press("For 1 hour")
    expect(summary).to_contain_text("Muted until")
    house.press("Unmute")
    expect(summary).to_have_text("1 watching, 1 paused")
    house.press("Away")
    expect(page.get_by_role("button", name="Away")).to_have_attribute("aria-pressed", "true")
    assert get_state("presence") == "away"

    house.press("Stop", second)
    house.press("Cancel")
    house.press("Stop", first)
    house.press("Stop it")
    expect(first.locator(".ending")).to_have_text("Stopped on request.")
    expect(summary).to_have_text("1 watching")

    house.serve({"porch": Still(), "hall": Still()}, answer, tools=[ring])
    house.go("Watches")
    expect(first.locator(".ending")).to_have_text("Stopped on request.")
    house.press("Start again", first)
    expect(summary).to_have_text("2 watching")
    forget(before=EVER)
    expect(first).to_have_count(0)


def test_zones_by_dragging_and_by_keyboard(house):
    page, room = house.serve({"room": (camera := Still())}), camera.zones

    def draw(name, start, end):
        house.press("Draw zone")
        box = page.locator(".pad").bounding_box()
        page.mouse.move(box["x"] + box["width"] * start[0], box["y"] + box["height"] * start[1])
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * end[0], box["y"] + box["height"] * end[1], steps=3)
        page.mouse.up()
        house.enter("Zone name", name)
        expect(page.locator(".label", has_text=name)).to_be_in_viewport(ratio=0.99)
        return room[name]

    expect(page.locator(".veil")).to_be_hidden()
    assert draw("doorstep", (0.25, 0.5), (0.75, 0.9)).box == pytest.approx((0.25, 0.5, 0.75, 0.9), abs=0.01)
    assert draw("the far gate beside the neighbours' garage and their bins", (0.97, 0.9), (0.97, 0.1)).line
    house.press("Remove the zone doorstep")
    expect(page.locator(".label")).to_have_count(1)
    for keys in "Enter", "Space", "ArrowRight", "ArrowDown", "Space", "Enter", *"mat", "Enter":
        page.keyboard.press(keys)
    expect(page.locator(".label")).to_have_count(2)
    assert room["mat"].points == ((0.5, 0.5), (0.55, 0.55))


def test_a_watch_on_the_demo_goes_on_while_its_picture_does(house, monkeypatch):
    monkeypatch.setattr("llmcam.agents.chat.added_cameras.DEMO_SECONDS", 0.5)
    monkeypatch.setattr("llmcam.vision.sources.source.DEMO_SECONDS", 0.5)
    house.serve({"porch": "demo"})
    card = house.watch()
    until(lambda: (scene := house.service.find(1).camera.latest) and scene.t > 1)
    assert not house.service.find(1).stopped
    expect(card.locator(".pill")).to_have_text("Watching")


def test_markup_stays_text(house):
    def sub_agent(messages):
        return call("send_notification", msg=MARKUP) if "Event: " in text_of(messages[1]) else dutiful()(messages)

    page = house.serve({MARKUP: Storyboard(visits(1))}, chatting(watching=sub_agent))
    house.service.cameras.set_zone(MARKUP, MARKUP, [[0, 0], [1, 1]])
    with HTTPReceiver() as hook:
        house.service.destinations.add(MARKUP, hook.url)
        expect(page.locator("#delivery")).to_contain_text(MARKUP)
        house.service.destinations.remove(MARKUP)
    house.watch(MARKUP + "x" * 200)
    house.go("Chat")
    house.enter("Message", MARKUP)
    for place in ".name", ".label", ".zone", ".request", ".turn.user", ".turn.assistant", ".message", ".source h3":
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("#made, img[src=x]").count() == 0


def test_a_lost_server_and_a_wrong_token_are_said(house):
    page = house.serve({"room": Still()})
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    page.context.clear_cookies()
    page.reload()
    expect(page.get_by_role("alert")).to_be_hidden()
    house.enter("Token", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not right")
    assert page.get_by_label("Token").bounding_box()["width"] > 150
    house.enter("Token", house.link.partition("=")[2])
    expect(page.locator(".camera")).to_be_visible()
