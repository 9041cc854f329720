import contextvars
import dataclasses
import itertools
import json
import sys
import threading
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai_server import check_messages

from llmcam.base import redaction
from llmcam.base.errors import LLMCamError
from llmcam.base.redaction import redact, remember_secret
from llmcam.core.fc import complete, current_turn, form_msg, form_msgs, print_msgs, run_tool
from llmcam.core.fn_to_schema import function_schema
from llmcam.llm.model import Call, ModelError, call
from llmcam.llm.scripted import ScriptedModel


def add(a: int, b: int):
    return a + b


@pytest.fixture
def messages():
    """A conversation that must be valid when the test ends."""
    conversation = form_msgs([("user", "Go.")])
    yield conversation
    check_messages(conversation)


def results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def result_of(fn, **options):
    messages = form_msgs([("user", "Go.")])
    complete(messages, [function_schema(fn, name="tool")], model=ScriptedModel(call("tool"), "Done."), **options)
    return results(messages)[0]


def test_several_calls_run_in_order(messages):
    model = ScriptedModel([call("add", a=1, b=2), call("add", a=3, b=4)], "Done.")
    assert complete(messages, [add], model=model) == ("assistant", "Done.")
    assert results(messages) == ["3", "7"]


@pytest.mark.parametrize(
    ("request_", "told"),
    [
        (Call("ad"), "Did you mean 'add'?"),
        (Call("add", '{"a": 1,'), "not valid JSON"),
        (Call("add", "[" * 100_000), "not valid JSON"),
        (Call("add", "[1, 2]"), "one JSON object"),
        (Call("add", ""), "a: Field required"),
        (call("add", a="x" * 9999, b=1), "a: Input should be a valid integer"),
        (call("add", a=1, b=2, c=3), "It takes: a, b"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(messages, request_, told):
    complete(messages, [add], model=ScriptedModel([request_, call("add", a=1, b=1)], "Done."))
    bad, good = results(messages)
    assert told in bad
    assert len(bad) < 200
    assert good == "2"


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.builds(Call, st.sampled_from(["add", "other"]), st.text()), min_size=1, max_size=3))
def test_any_calls_leave_the_history_valid(calls):
    messages = form_msgs([("user", "Go.")])
    complete(messages, [add], model=ScriptedModel(calls, "Done."))
    check_messages(messages)
    assert len(results(messages)) == len(calls)


@dataclasses.dataclass
class Frame:
    day: date
    pixels: np.ndarray


@pytest.mark.parametrize(
    ("fn", "text"),
    [
        (lambda: "plain ä", "plain ä"),
        (lambda: None, "null"),
        (lambda: {"n": np.int64(2), "box": np.array([1, 2])}, '{"n": 2, "box": [1, 2]}'),
        (
            lambda: Frame(date(2030, 1, 2), np.zeros((99, 99))),
            '{"day": "2030-01-02", "pixels": "<array of shape (99, 99)>"}',
        ),
        (lambda: b"\xff\xd8", '"<2 bytes>"'),
        (lambda: {(1, 2): 3}, "{(1, 2): 3}"),
        (lambda: itertools.count(), '"count(0)"'),
        (lambda: "\ud800", "?"),
        (lambda: 1 / 0, "Error: ZeroDivisionError: division by zero"),
        (lambda: sys.exit(3), "Error: RuntimeError: tool ended with SystemExit(3)"),
        (lambda: ["rtsp://me:hunter2@cam"], '["rtsp://me:***@cam"]'),
        (lambda: {}["rtsp://me:hunter2@cam"], "Error: KeyError: 'rtsp://me:***@cam'"),
    ],
)
def test_results_as_the_model_reads_them(fn, text):
    assert result_of(fn) == text


def test_a_cut_leaves_no_half_of_a_password():
    text = result_of(lambda: "rtsp://me:" + "hunter2" * 9 + "@cam/" + "x" * 999, max_result=60)
    assert len(text) == 60
    assert "hunter" not in text
    assert "cut from" in text


def test_a_tool_that_timed_out_is_refused_while_it_runs(messages):
    gate, runs = threading.Event(), []

    def slow():
        runs.append(threading.current_thread())
        gate.wait(30)

    complete(messages, [slow], model=ScriptedModel(call("slow"), call("slow"), "Done."), tool_timeout=0.05)
    with pytest.raises(TimeoutError):
        run_tool(function_schema(gate.wait), {}, 0.01)
    gate.set()
    assert "no result in 0.05 s" in results(messages)[0]
    assert "still running" in results(messages)[1]
    assert [thread.daemon for thread in runs] == [True]


def test_steps_are_capped_and_it_is_said(messages):
    model = ScriptedModel(then=call("add", a=1, b=1))
    assert "limit of 3 steps" in complete(messages, [add], model=model, max_steps=3)[1]
    assert len(model.prompts) == 3


def test_done_ends_the_turn_after_all_calls(messages):
    model = ScriptedModel([call("add", a=1, b=1), call("add", a=2, b=2)])
    assert complete(messages, [add], model=model, done=lambda: True) == ("user", "Go.")
    assert complete(messages, [add], model=model, max_steps=1, done=lambda: bool(results(messages))) == ("tool", "4")


def test_a_model_error_propagates(messages):
    with pytest.raises(ModelError, match="down"):
        complete(messages, [add], model=ScriptedModel(call("add", a=1, b=1), ModelError("down")))
    assert results(messages) == ["2"]


def test_an_interrupt_answers_every_call(messages):
    def interrupt():
        raise KeyboardInterrupt

    model = ScriptedModel([call("add", a=1, b=1), call("interrupt"), call("add", a=2, b=2)])
    with pytest.raises(KeyboardInterrupt):
        complete(messages, [add, interrupt], model=model)
    assert [text[:18] for text in results(messages)] == ["2", "Error: Interrupted", "Error: Interrupted"]


def test_a_tool_sees_its_turn_and_may_add_messages(messages):
    who, seen = contextvars.ContextVar("who"), []

    async def look():
        turn = current_turn.get()
        seen.append((who.get(), turn.messages is messages, turn.model, turn.tool.name))
        who.set("tool")
        turn.messages.append(form_msg("user", "A picture."))

    who.set("caller")
    model = ScriptedModel([call("look"), call("look")], "Done.")
    complete(messages, [look], model=model)
    assert seen == [("caller", True, model, "look")] * 2
    assert [message["role"] for message in messages[2:6]] == ["tool", "tool", "user", "user"]
    assert current_turn.get() is None


@pytest.mark.parametrize(
    ("tools", "remedy"),
    [
        ([add, add], "Rename one"),
        ([function_schema(lambda: 1, name=f"t{i}") for i in range(129)], "at most 128"),
        (add, "must be a list"),
        ([json.loads(json.dumps(function_schema(add)))], "no function to run"),
    ],
)
def test_bad_tools_are_refused(messages, tools, remedy):
    with pytest.raises(LLMCamError, match=remedy):
        complete(messages, tools, model=ScriptedModel())


@pytest.mark.parametrize("bad", ["Hello", [], [("user", "Hello")]])
def test_bad_messages_are_refused(bad):
    with pytest.raises(LLMCamError, match="form_msgs"):
        complete(bad, model=ScriptedModel())


def test_print_msgs_shows_only_what_was_said(messages, capsys):
    complete(messages, [add], model=ScriptedModel(call("add", a=1, b=1), "Two."))
    print_msgs(messages)
    assert capsys.readouterr().out == ">> User:\nGo.\n>> Assistant:\nTwo.\n"


@pytest.mark.parametrize("password", ["p@ss", "a#b?c", "100%", "a:b", "12/34", "it's", "p%40ss", "554"])
@pytest.mark.parametrize("user", ["admin", "", "me@example.com"])
def test_any_password_in_a_url_is_hidden(user, password):
    text = "Tried 'rtsp://{0}:{1}@10.0.0.7:554/live',http://{0}:{1}@cam and me@example.com"
    assert redact(text.format(user, password)) == text.format(user, "***")


@pytest.mark.parametrize(
    "text",
    ["http://127.0.0.1:80/@me", "rtsp://admin@cam:554/live", "http://[::1]:80/a@b", "http://cam/?size=2", "a key=1"],
)
def test_harmless_text_is_left_alone(text):
    assert redact(text) == text


def test_keys_and_remembered_secrets_are_hidden(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", set())
    monkeypatch.setenv("OPENAI_API_KEY", "my-own-api-key")
    for secret in ('sä y"/', "1", "", None):
        remember_secret(secret)
    assert redact('1 my-own-api-key sä y"/ s%C3%A4%20y%22%2F ' + json.dumps('sä y"/')) == '1 *** *** *** "***"'
    assert redact("http://cam/?a=1&access_token=xyz&API-Key=k") == "http://cam/?a=1&access_token=***&API-Key=***"
