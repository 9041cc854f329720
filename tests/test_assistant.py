import json

import pytest
from fakes import PERSON_APPEARS, dutiful
from receivers import until

from llmcam import Assistant, LLMCamError, needs_approval, resume
from llmcam.llm.model import ModelError, call, text_of
from llmcam.llm.scripted import ScriptedModel

TICK = {"event": "every", "seconds": 0.05}


@pytest.fixture
def cameras(tmp_path):
    """Two cameras on which nothing happens."""
    for name in "door", "yard":
        (tmp_path / name).mkdir()
    return {name: tmp_path / name for name in ("door", "yard")}


def agents(sub_agent):
    """The main agent runs the call that the user typed as JSON, and repeats its result."""

    def answer(messages):
        messages = messages["messages"] if isinstance(messages, dict) else messages
        if "You are llmcam" not in text_of(messages[0]):
            return sub_agent(messages)
        if messages[-1]["role"] == "tool":
            return text_of(messages[-1])
        name, arguments = json.loads(text_of(messages[-1]))
        return call(name, **arguments)

    return answer


def do(assistant, name, **arguments):
    return assistant(json.dumps([name, arguments]))


def test_watches_are_started_listed_changed_paused_and_stopped(serve_model, cameras):
    def sub_agent(messages):
        return dutiful(PERSON_APPEARS if "Request: visitors" in text_of(messages[1]) else TICK)(messages)

    server = serve_model(agents(sub_agent))
    with Assistant(cameras) as assistant:
        assert do(assistant, "start_watch", request="pictures", camera="door").startswith(
            "Watch 1 on door: Notify every"
        )
        assert do(assistant, "start_watch", request="visitors", camera="Yard").startswith("Watch 2 on yard")
        first = assistant.watches[0]
        until(lambda: first.sent >= 2)
        assert (
            do(assistant, "change_watch", watch=1, request="visitors")
            == "Watch 1 is changed: Notify when a person appears."
        )
        assert first.sent >= 2 and first.request == "visitors"
        do(assistant, "pause_watch", watch=1)
        do(assistant, "stop_watch", watch=2)
        assert do(assistant, "list_watches").startswith("Watch 1 on door (paused") and assistant.watches[1].stopped
        assert "In view: nothing (door" in do(assistant, "list_alerts")
    assert first.stopped and not server.rejected


def test_a_paused_watch_sends_nothing_until_it_is_resumed(cameras):
    with Assistant(cameras, model=ScriptedModel(then=agents(dutiful({"event": "every", "seconds": 0.3})))) as assistant:
        do(assistant, "start_watch", request="pictures", camera="door")
        [pictures] = assistant.watches
        pictures.pause()
        pictures.wait(0.5)
        before = pictures.sent
        assert pictures.wait(1) is None and pictures.sent == before
        pictures.resume()
        until(lambda: pictures.sent > before)


def test_a_model_reaches_cameras_only_by_name(cameras):
    with Assistant(cameras, model=ScriptedModel(then=agents(dutiful()))) as assistant:
        assert "no camera '/etc/passwd'" in do(assistant, "start_watch", request="x", camera="/etc/passwd")
        assert "Which camera? There are: door, yard" in do(assistant, "start_watch", request="x")
        assert assistant.watches == []


def test_a_declined_request_is_the_reply(cameras):
    with Assistant(
        cameras, model=ScriptedModel(then=agents(lambda _: call("decline", message="No sound.")))
    ) as assistant:
        assert do(assistant, "start_watch", request="barking", camera="yard").endswith(
            "No watch was started. No sound."
        )


@pytest.mark.parametrize("answer", [True, False, None])
def test_a_tool_that_needs_approval_asks_in_the_chat_and_in_a_watch(cameras, answer):
    @needs_approval
    def unlock(door: str):
        """Unlock a door."""
        opened.append(door)

    def sub_agent(messages):
        if "Event: " in text_of(messages[1]):
            return [call("unlock", door="back"), call("send_notification")]
        return call("wait_for", triggers=[TICK], max_notifications=1)

    opened, asked = [], []
    approve = None if answer is None else lambda name, arguments: asked.append((name, arguments)) or answer
    with Assistant(cameras, tools=[unlock], approve=approve, model=ScriptedModel(then=agents(sub_agent))) as assistant:
        assert ("was not run" in do(assistant, "unlock", door="front")) == (not answer)
        do(assistant, "start_watch", request="unlock the back soon", camera="door")
        assistant.watches[0].wait(30)
    assert opened == (["front", "back"] if answer else [])
    assert asked == ([] if answer is None else [("unlock", {"door": "front"}), ("unlock", {"door": "back"})])


def test_a_long_conversation_stays_small_and_valid(serve_model, cameras):
    server = serve_model(agents(None))
    with Assistant(cameras) as assistant:
        for _ in range(60):
            do(assistant, "list_watches")
    assert max(len(json.dumps(body)) for body in server.requests) < 4000 * 3 and not server.rejected


def test_a_failed_turn_leaves_the_assistant_usable(cameras):
    with Assistant(cameras, model=ScriptedModel(ModelError("No credit."), "Hello.")) as assistant:
        with pytest.raises(LLMCamError, match="No credit"):
            assistant("Hi")
        assert assistant("Hi again") == "Hello."


def test_zones_and_watches_come_back_after_a_restart(serve_model, cameras):
    server = serve_model(agents(dutiful({**PERSON_APPEARS, "zone": "mat"})))
    first = Assistant(cameras)
    first.service.cameras.set_zone("door", "mat", [(0, 0), (1, 0), (1, 1)])
    do(first, "start_watch", request="someone on the mat", camera="door")
    first.service.close(resumable=True)
    asked = len(server.requests)
    with Assistant(cameras) as second:
        second.service.resume_stored()
        assert second.service.list_watches().endswith("Notify when a person appears in 'mat'.")
        assert second.watches[0].camera is second.service.cameras.get("door") and len(server.requests) == asked


@pytest.mark.full
def test_a_conversation_with_the_embedded_model(footage):
    with Assistant(
        {"shelf": footage / "bottles.mp4", "hall": footage / "entry.mp4"}, notify=(inbox := []).append
    ) as chat:
        assert "3 bottles" in chat("What can you see on the shelf camera?")
        assert "a dog appears" in chat("Watch the hall and tell me if a dog turns up.")
        assert "a person appears" in chat("Also let me know when somebody comes into the hall.")
        assert chat("What's running?").count("on hall") == 2
        assert chat("Stop the dog watch.") == "Watch 1 on hall is stopped. It was: Notify when a dog appears."
        until(lambda: inbox, 180)
        assert inbox[0].message.startswith("A person appeared") and inbox[0].snapshot.is_file()
        assert "A person appeared" in chat("Has anything happened?")


def test_a_camera_keeps_its_name_when_another_process_resumes_its_watch(serve_model, cameras):
    serve_model(agents(dutiful()))
    assistant = Assistant({"front gate": cameras["door"]})
    do(assistant, "start_watch", request="visitors")
    assistant.service.close(resumable=True)
    assert assistant.watches[0].wait(60)
    [resumed] = resume()
    resumed.stop()
    assert resumed.camera.name == "front gate"
