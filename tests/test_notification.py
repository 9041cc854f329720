"""Nested function calling, as a script would use it: through the `openai` package to a strict server."""

import random
import re
import threading
import time

import pytest

from llmcam import LLMCamError
from llmcam.core import notification
from llmcam.core.fc import complete, form_msgs
from llmcam.core.fn_to_schema import function_schema
from llmcam.core.notification import (
    StreamThread,
    default_stream_starter,
    default_stream_stopper,
    notification_stream_core,
    process_notification_schema,
    stream_thread,
)
from llmcam.llm.model import ModelError, call, text_of
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.camera import Camera

REQUEST = "Could you notify me whenever you generate a number higher than 50? Stop after 10 notifications."
SYSTEM = "You are an administrator with tools. Leave monitoring and notifying to a sub-agent in a notification stream."
HIGH = {"event": "value", "tool": "random_generator", "op": ">", "number": 50, "seconds": 0.001}
TICK = {"event": "every", "seconds": 0.001}
ASKED = form_msgs([("user", "Keep an eye on it.")])


def random_generator():
    """Generate a random whole number from 1 to 100."""
    return random.randint(1, 100)


class Inbox(list):
    def send_notification(self, msg: str):
        """Send a notification"""
        self.append(msg)
        return self


def nested(tools, inbox):
    def start_notification_stream(
        messages: list,  # The conversation so far
    ):
        return notification_stream_core(
            tools,
            messages,
            stream_starter=default_stream_starter,
            send_notification=inbox.send_notification,
            stream_stopper=default_stream_stopper,
        )

    tools.append(process_notification_schema(start_notification_stream))
    return tools


def offered(body):
    return {tool["function"]["name"] for tool in body.get("tools", ())}


def main_agent(body):
    if body["messages"][-1]["role"] == "tool":
        return "It is under way."
    return call("start_notification_stream", messages=[{"role": "user", "content": "A poor retelling."}])


def assert_ten_high_numbers(inbox):
    assert len(inbox) == 10
    assert all(int(re.search(r"\d+", message)[0]) > 50 for message in inbox)


def finished(stream):
    stream.start()
    stream.join(20)
    assert not stream.is_alive()
    return stream.stopped


def test_a_plain_loop_notifies(serve_model):
    def answer(body):
        last = body["messages"][-1]
        if last["role"] == "tool" and last["content"].isdigit() and int(last["content"]) > 50:
            return call("send_notification", msg=f"{last['content']} came up")
        return "Done." if len(inbox) == 10 else call("random_generator")

    inbox, server, messages = Inbox(), serve_model(answer), form_msgs([("user", REQUEST)])
    for _ in range(5):
        complete(messages, tools=[function_schema(random_generator), function_schema(inbox.send_notification)])
    assert_ten_high_numbers(inbox)
    assert not server.rejected


def test_a_conversation_hands_over_to_a_sub_agent(serve_model):
    def answer(body):
        if "wait_for" not in offered(body):
            return main_agent(body)
        prompt = body["messages"][1]["content"]
        assert REQUEST in prompt and "retelling" not in prompt and "start_notification_stream" not in offered(body)
        if "Event: " in prompt:
            return call("send_notification", msg="")
        return call("wait_for", triggers=[HIGH], max_notifications=10)

    inbox, server, messages = Inbox(), serve_model(answer), form_msgs([("system", SYSTEM), ("user", REQUEST)])
    tools = nested([function_schema(random_generator)], inbox)
    assert complete(messages, tools=tools) == ("assistant", "It is under way.")
    stream_thread.join(30)
    assert_ten_high_numbers(inbox)
    assert not stream_thread.is_alive() and not server.rejected
    assert isinstance(notification.stream_thread, StreamThread)
    assert len(server.requests) == 2 + 1 + 10


@pytest.mark.full
def test_the_embedded_model_does_the_same():
    inbox, messages = Inbox(), form_msgs([("system", SYSTEM), ("user", REQUEST)])
    complete(messages, tools=nested([function_schema(random_generator)], inbox))
    stream_thread.join(600)
    assert_ten_high_numbers(inbox)
    assert not stream_thread.is_alive()


@pytest.mark.full
def test_a_stream_polls_a_camera(serve_model, footage):
    def answer(body):
        if "wait_for" not in offered(body):
            return main_agent(body)
        last = body["messages"][-1]
        if last["role"] == "user":
            return call("detect_objects")
        if "person" in last["content"]:
            return [call("send_notification", msg="Somebody is there."), call("default_stream_stopper")]
        return "Nobody yet."

    inbox, server = Inbox(), serve_model(answer)
    with Camera(footage / "entry.mp4") as camera:
        complete(form_msgs([("user", "Say when somebody is there.")]), nested([camera.detect_objects], inbox))
        stream_thread.join(120)
        assert camera.latest.t > 5
    assert inbox == ["Somebody is there."] and not stream_thread.is_alive() and not server.rejected


def test_each_stop_tool_stops_its_own_stream():
    def start(*turns):
        model = ScriptedModel(call("wait_for", triggers=[TICK]), *turns, then=call("let_pass", reason="no"))
        streams = []
        notification_stream_core([], ASKED, lambda t, m: streams.append(StreamThread(1, t, m, model=model)))
        return streams[0]

    others, quitter = [start() for _ in range(5)], start(call("default_stream_stopper"))
    for stream in others:
        stream.start()
    assert finished(quitter).reason == "the sub-agent decided that it is done"
    assert all(stream.is_alive() for stream in others)
    for stream in others:
        stream.stop()
        stream.join(10)
        assert stream.stopped.reason == "it was stopped"


def test_a_stopper_that_joins_its_own_stream_does_not_hang():
    def halt():
        """Stop."""
        streams[0].stop()
        streams[0].join()

    streams, inbox = [], Inbox()
    model = ScriptedModel([call("halt"), call("send_notification", msg="Last words.")])
    start = lambda t, m: streams.append(StreamThread(1, t, m, model=model))  # noqa: E731
    notification_stream_core([], ASKED, start, inbox.send_notification, halt)
    finished(streams[0])
    assert inbox == ["Last words."]


@pytest.mark.parametrize("waiting_for", ["model", "tool", "trigger", "poll"])
def test_stop_interrupts_any_wait(waiting_for):
    reached, release, inbox = threading.Event(), threading.Event(), Inbox()

    def hang(*_):
        """Hang."""
        reached.set()
        release.wait(60)
        return call("send_notification", msg="Too late.")

    turn = {
        "model": hang,
        "tool": call("hang"),
        "trigger": lambda _: reached.set() or call("wait_for", triggers=[{"event": "every", "seconds": 999}]),
        "poll": lambda _: reached.set() or "Nothing yet.",
    }[waiting_for]
    stream = StreamThread(1, [hang, inbox.send_notification], ASKED, model=ScriptedModel(turn), interval=999)
    stream.start()
    assert reached.wait(10)
    stream.stop()
    stream.join(10)
    assert not stream.is_alive()
    release.set()
    time.sleep(0.05)
    assert inbox == []


def test_a_failure_is_reported(caplog):
    stream = StreamThread(1, [], ASKED, model=ScriptedModel(ModelError("The key was refused.")))
    assert finished(stream).failed and stream.stopped.reason == "The key was refused."
    assert "The key was refused" in caplog.text


def test_a_failing_sender_is_reported_and_counts_for_nothing(caplog):
    def send_notification(msg: str):
        """Send."""
        raise OSError("no line")

    turns = call("wait_for", triggers=[TICK], max_notifications=1), call("send_notification", msg=""), "Pity."
    stream = StreamThread(1, [send_notification], ASKED, model=ScriptedModel(*turns, call("stop_stream")))
    assert finished(stream).notifications == 0
    assert "send_notification failed: OSError: no line" in caplog.text


def test_a_model_that_only_talks_does_not_lose_the_event():
    inbox, model = Inbox(), ScriptedModel(call("wait_for", triggers=[TICK], max_notifications=1), then="Well, well.")
    finished(StreamThread(1, [inbox.send_notification], ASKED, model=model))
    assert len(inbox) == 1 and "Not checked" in inbox[0]
    assert text_of(model.prompts[-1][0][-1]) == "Answer with a tool call."


def test_an_async_sender_with_its_own_schema():
    async def push(body):
        inbox.append(body)

    inbox, streams = [], []
    parameters = {"type": "object", "properties": {"body": {"type": "string"}}, "required": ["body"]}
    schema = {"type": "function", "function": {"name": "page", "parameters": parameters}}
    model = ScriptedModel(call("wait_for", triggers=[TICK], max_notifications=2), then=call("page", body="Tick."))
    start = lambda t, m: streams.append(StreamThread(1, t, m, model=model))  # noqa: E731
    notification_stream_core([], ASKED, start, push, send_notification_schema=schema)
    finished(streams[0])
    assert len(inbox) == 2 and inbox[0].startswith("Tick.")


@pytest.mark.parametrize(
    ("tools", "messages", "remedy"),
    [
        ([], [], "no request"),
        ([], "Tell me.", "no request"),
        ([], [{}], "no request"),
        (print, ASKED, "must be a list"),
    ],
)
def test_bad_arguments_are_refused_at_once(tools, messages, remedy):
    with pytest.raises(LLMCamError, match=remedy):
        StreamThread(1, tools, messages, model=ScriptedModel())
    with pytest.raises(LLMCamError, match=remedy):
        notification_stream_core(tools, messages)
