"""The page, in headless Chromium."""

import shutil
from contextlib import ExitStack

import pytest
from fakes import Storyboard, dutiful, visits
from playwright.sync_api import expect, sync_playwright
from test_server import Still, echoing

from llmcam.agents.chat.assistant import Assistant
from llmcam.app.web.server import serving
from llmcam.llm.model import ModelError, call, text_of
from llmcam.llm.scripted import ScriptedModel

pytestmark = pytest.mark.full
expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)><b id=made>\"'&amp;</b>"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def visit(browser):
    """`visit(cameras, answer)` opens an assistant's page. No script may fail, and nothing may come from elsewhere."""
    faults = []
    with ExitStack() as stack:

        def open_page(cameras, answer, width=1440):
            assistant = stack.enter_context(Assistant(cameras, model=ScriptedModel(then=answer)))
            link = stack.enter_context(serving(assistant, port=0))
            page = stack.enter_context(browser.new_context(viewport={"width": width, "height": 900})).new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
            page.on("request", lambda sent: sent.url.startswith(link.partition("?")[0]) or faults.append(sent.url))
            page.goto(link)
            return page, assistant

        yield open_page
    assert not faults


def submit(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def delegating(messages):
    """As the assistant it hands the request over, and repeats what the tool said."""
    if "You are llmcam, an assistant" not in text_of(messages[0]):
        return dutiful()(messages)
    last = messages[-1]
    return call("start_watch", request=text_of(last)) if last["role"] == "user" else text_of(last)


def test_from_a_request_to_an_alert_a_zone_and_a_stop(visit):
    page, assistant = visit({"porch": "demo"}, delegating)
    assert "token" not in page.url
    submit(page, "Message", "Tell me when someone comes.")
    expect(page.locator(".watch .plan")).to_have_text("Notify when a person appears.")
    expect(page.locator(".turn").last).to_contain_text("Watch 1 on porch")
    expect(page.locator(".alert .why").first).to_contain_text("person")
    expect(page.locator(".alert img").first).to_have_js_property("naturalWidth", 960)
    expect(page.locator(".veil")).to_be_hidden()

    page.get_by_role("button", name="Draw zone").click()
    box = page.locator(".pad").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.25, box["y"] + box["height"] * 0.5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + box["height"] * 0.9, steps=3)
    page.mouse.up()
    submit(page, "Zone name", "doorstep")
    expect(page.locator(".label")).to_have_text("doorstep")
    assert assistant.service.cameras.get().zones["doorstep"].box == pytest.approx((0.25, 0.5, 0.75, 0.9), abs=0.01)

    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".watch .ending")).to_contain_text("it was stopped")
    page.reload()
    expect(page.locator(".turn")).to_have_count(2)


def test_markup_stays_text_and_fits_a_phone(visit):
    def answer(messages):
        said = echoing(messages)
        return call("send_notification", msg=MARKUP) if getattr(said, "name", "") == "send_notification" else said

    page, assistant = visit({MARKUP: Storyboard(visits(1))}, answer, width=360)
    assistant.service.cameras.set_zone(MARKUP, MARKUP, [[0, 0], [1, 1]])
    submit(page, "What to watch for", MARKUP + "x" * 200)
    submit(page, "Message", MARKUP)
    for place in ".name", ".label", ".zone", ".request", ".turn.user", ".turn.assistant", ".alert .message":
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("#made, img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_phone_marks_an_alert_that_is_out_of_sight(visit):
    page, _ = visit({"hall": Storyboard(visits(1)), "room": Still(), "yard": Still()}, echoing, width=360)
    expect(page.locator(".camera")).to_have_count(3)
    page.get_by_label("What to watch for").evaluate("input => input.value = 'Anyone.'")
    page.locator("#start").evaluate("form => form.requestSubmit()")
    link = page.get_by_role("link", name="Alerts")
    expect(link).to_have_class("unseen")
    link.click()
    expect(link).not_to_have_class("unseen")
    page.get_by_role("button", name="Enlarge the picture").click()
    expect(page.get_by_role("dialog")).to_contain_text("A person appeared")


def test_the_keyboard_is_enough(visit):
    page, assistant = visit({"room": Still()}, echoing)

    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    expect(page.locator(".camera")).to_be_visible()
    press("Tab Enter Space ArrowRight ArrowDown Space Enter g a t e Enter")
    expect(page.locator(".label")).to_have_text("gate")
    assert assistant.service.cameras.get().zones["gate"].points == ((0.5, 0.5), (0.55, 0.55))
    press("Tab Tab a n y o n e Enter")
    expect(page.locator(".watch .pill")).to_have_text("Watching")
    for keys, state in ("Tab Tab Enter", "Paused"), ("Enter", "Watching"), ("Tab Enter", "Ended"):
        press(keys)
        expect(page.locator(".watch .pill")).to_have_text(state)
        expect(page.locator(".watch")).to_have_attribute("aria-busy", "false")


def test_failures_are_shown_and_lose_no_words(visit):
    page, _ = visit({"room": Still()}, ModelError("The model is down."))
    submit(page, "Message", "Anyone there?")
    expect(page.locator("#say .error")).to_have_text("The model is down.")
    expect(page.get_by_label("Message")).to_have_value("Anyone there?")
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    page.context.clear_cookies()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()
