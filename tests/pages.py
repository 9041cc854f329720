"""The page in headless Chromium, on a desk and on a phone. One browser serves all the files that test it."""

import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from cameras import Magenta
from fakes import dutiful
from playwright.sync_api import expect, sync_playwright

from llmcam.agents.chat.assistant import Assistant
from llmcam.agents.chat.cameras import Served
from llmcam.app.web.server import serving
from llmcam.llm.model import text_of
from llmcam.llm.scripted import ScriptedModel

expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)><b id=made>\"'&amp;</b>"
DEVICES = {
    "desk": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True, "color_scheme": "dark"},
}
_running, _browsers = ExitStack(), []


@pytest.fixture(scope="module")
def browser(request):
    """Playwright's event loop would disturb other tests, so it ends when the next file is not about the page."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    if not _browsers:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        _browsers.append(_running.enter_context(sync_playwright()).chromium.launch(executable_path=path, args=quiet))
    yield _browsers[0]
    files = list(dict.fromkeys(item.path for item in request.session.items))
    if not any(file.name.startswith("test_browser") for file in files[files.index(request.path) + 1 :][:1]):
        _browsers.clear()
        _running.close()


def chatting(reply=lambda messages: text_of(messages[-1]), watching=None):
    """A model that gives `reply` as the assistant, and as a sub-agent reports every person."""
    return lambda messages: (
        reply if "You are llmcam, an assistant" in text_of(messages[0]) else watching or dutiful()
    )(messages)


class Home:
    """A server as `llmcam serve` runs it, and someone at its page."""

    def __init__(self, context, phone):
        self.phone, self.page, self.faults, self.server, self.port = phone, context.new_page(), [], ExitStack(), 0
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("console", lambda line: "Content Security" in line.text and self.faults.append(line.text))
        self.page.on("request", lambda sent: urlsplit(sent.url).port == self.port or self.faults.append(sent.url))

    def serve(self, cameras=(), answer=None, **options):
        """Start the server, or start it again on the same port, and open its link."""
        self.server.close()
        model = ScriptedModel(then=answer or chatting())
        self.assistant = Assistant(Served(cameras), model=model, **{"weights": Magenta()} | options)
        self.service = self.assistant.service
        self.server.callback(self.service.close, resumable=True)
        self.service.resume_stored()
        self.link = self.server.enter_context(serving(self.assistant, port=self.port))
        self.port = urlsplit(self.link).port
        self.page.goto(self.link)
        return self.page

    def press(self, target, within=None):
        """Click or tap something, or the button with this name."""
        if isinstance(target, str):
            target = (within or self.page).get_by_role("button", name=target, exact=True)
        target.tap() if self.phone else target.click()

    def go(self, view):
        """On a desk, all views but the set-up are in sight together."""
        if self.phone or (view == "Set-up") != self.page.url.endswith("#setup"):
            name = view if self.phone or view == "Set-up" else "Done"
            self.press(self.page.get_by_role("link", name=name, exact=True))

    def fill(self, label, text):
        self.page.get_by_label(label, exact=True).locator("visible=true").fill(text)

    def enter(self, label, text):
        self.fill(label, text)
        self.page.keyboard.press("Enter")

    def watch(self, request="Tell me when someone comes."):
        self.go("Watches")
        self.enter("What should I watch for?", request)
        card = self.page.locator(".watch", has_text=request)
        expect(card.locator(".plan")).to_contain_text("Notify")
        return card


@pytest.fixture(params=DEVICES)
def house(request, browser):
    """No script may fail, nothing may come from elsewhere, and nothing may be wider than the screen."""
    with browser.new_context(**DEVICES[request.param], reduced_motion="reduce") as context:
        context.set_default_timeout(30_000)
        home = Home(context, request.param == "phone")
        with home.server:
            yield home
            width = home.page.evaluate("document.documentElement.scrollWidth")
            home.page.close()
    assert not home.faults and width == DEVICES[request.param]["viewport"]["width"]
