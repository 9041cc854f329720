"""The conversation and approvals, on the page."""

import threading

import pytest
from pages import browser, chatting, expect, house  # noqa: F401
from test_server import Still

from llmcam import needs_approval
from llmcam.agents.chat.forgetting import EVER, forget
from llmcam.llm.model import ModelError, call, text_of

pytestmark = pytest.mark.full


def test_the_conversation_queues_catches_up_and_lasts_until_it_is_forgotten(house, home):
    go = threading.Event()

    def reply(messages):
        if (said := text_of(messages[-1])) == "Fail.":
            raise ModelError("The model is down.")
        return call("look") if said == "Look." else go.wait(60) and f"Re: {said}"

    page = house.serve({"room": Still()}, chatting(reply))
    turns = page.locator(".turn")
    house.go("Chat")
    house.enter("Message", "One.")
    house.enter("Message", "Look.")
    expect(turns).to_have_text(["One.", "Thinking…", "Look.", "Next in line"])
    page.reload()
    expect(turns).to_have_count(4)
    elsewhere = page.request.post(house.link.partition("?")[0] + "api/chat/queue", data={"message": "Fail."})
    assert elsewhere.ok
    go.set()
    said = ["One.", "Re: One.", "Look.", "Re: In view of room: nothing.", "Fail.", "The model is down."]
    expect(turns).to_have_text(said)

    house.serve({"room": Still()})
    house.go("Chat")
    expect(turns).to_have_text(said)
    assert [message["role"] for message in house.assistant.messages].count("tool") == 1
    house.press(page.locator(".turn .picture"))
    expect(page.locator("#viewer img")).to_have_js_property("naturalWidth", 64)
    house.press("Close")
    forget(before=EVER)
    expect(turns).to_have_count(0)
    assert not list(home.glob("snapshots/*")) and b"Re: One" not in (home / "llmcam.db").read_bytes()


def test_a_tool_asks_for_approval(house):
    opened = []

    def unlock(door: str):
        "Unlock a door."
        return opened.append(door) or "Unlocked."

    def reply(messages):
        return call("unlock", door=text_of(messages[-1])) if messages[-1]["role"] == "user" else text_of(messages[-1])

    page = house.serve({"room": Still()}, chatting(reply), tools=[needs_approval(unlock)])
    house.go("Chat")
    for door, answer, outcome in (
        ("back", "Don\N{RIGHT SINGLE QUOTATION MARK}t allow", "did not"),
        ("shed", "Allow", "Unlocked"),
    ):
        house.enter("Message", door)
        expect(page.locator(".approval")).to_contain_text(f'Allow unlock?door: "{door}"')
        house.press(answer)
        expect(page.locator(".turn").last).to_contain_text(outcome)
    assert opened == ["shed"]
