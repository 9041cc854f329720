import json
import socket
import threading

import pytest
from openai_server import Invalid, check_request, check_response_request, error

from llmcam.base.errors import LLMCamError
from llmcam.core.fc import complete, form_msgs
from llmcam.core.fn_to_schema import function_schema
from llmcam.llm.hosted.model import DEFAULT_MODEL, HostedModel
from llmcam.llm.hosted.wire import write_request
from llmcam.llm.model import Call, ModelError, Reply, call

HELLO = [{"role": "user", "content": "Hello"}]
AT_ONCE = {"Retry-After": "0"}


def add(a: int, b: int):
    return a + b


ADD = function_schema(add)
WRITTEN = '{"name": "add", "arguments": {"a": 1, "b": 2}}'


def raw(finish="stop", **message):
    return 200, {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}]}


def in_turn(*answers):
    answers = iter(answers)
    return lambda body: next(answers)


def failure(model):
    with pytest.raises(ModelError) as raised:
        model.reply(HELLO, [ADD])
    assert "\n" not in str(raised.value)
    assert len(str(raised.value)) < 300
    return str(raised.value)


@pytest.mark.parametrize("name", [None, "gpt-5.6-sol", "gpt-5.2", "gpt-4.1", "o3", "llama3.2"])
def test_a_conversation_with_tools_is_valid_at_the_first_try(serve_model, name):
    server = serve_model(in_turn([call("add", a=1, b=2), Call("no such.tool", "{oops")], "Three."))
    assert complete(form_msgs([("user", "Add.")]), [add], model=name) == ("assistant", "Three.")
    assert server.rejected == []
    assert [body["model"] for body in server.requests] == [name or DEFAULT_MODEL] * 2
    assert server.requests[1]["messages"][2]["content"] == "3"


def test_pictures_pass_and_secrets_do_not(serve_model):
    server = serve_model(lambda body: "A cat.")
    picture = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,AAAA"}}
    parts = [{"type": "text", "text": "From rtsp://me:hunter2@cam/"}, picture]
    reply = HostedModel().reply([{"role": "user", "content": parts, "private": 1}])
    sent = server.requests[0]["messages"]
    assert sent == [{"role": "user", "content": [{"type": "text", "text": "From rtsp://me:***@cam/"}, picture]}]
    assert (reply.content, reply.prompt_tokens) == ("A cat.", len(json.dumps(sent) + "[]") // 4)


def test_half_an_emoji_or_a_password_in_a_call_does_not_end_the_conversation(serve_model):
    server = serve_model(lambda body: "Hi.")
    asked = Reply(calls=(Call("add", '{"a": "\ud83d rtsp://me:hunter2@cam/"}', id="1"),)).message()
    parts = {"role": "user", "content": [{"type": "text", "text": "\ud83d"}]}
    assert HostedModel().reply([parts, asked, RESULT], [ADD]).content == "Hi."
    assert "hunter2" not in json.dumps(server.requests)


def test_a_server_that_lists_null_has_no_model(serve_model, monkeypatch):
    serve_model(lambda body: "Hi.")
    monkeypatch.setattr("llmcam.llm.hosted.model.with_retries", lambda *_, **__: {"object": "list", "data": None})
    assert "Load one" in failure(HostedModel())


def test_a_proxy_setting_that_the_client_refuses_is_one_line(serve_model, monkeypatch):
    server = serve_model(lambda body: "Hi.")
    for name in ("no_proxy", "NO_PROXY", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http:", "socks:"))  # As some desktops spell it
    assert "Check ALL_PROXY" in failure(HostedModel(DEFAULT_MODEL))


def test_a_wrong_guess_costs_one_request(serve_model):
    def answer(body):
        if "max_tokens" in body:
            return 400, error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return "Hi." if body.get("reasoning_effort") == "none" else (400, error("Set reasoning_effort to 'none'."))

    server, model = serve_model(answer), HostedModel("my-deployment")
    assert [model.reply(HELLO, [ADD]).content for _ in range(2)] == ["Hi.", "Hi."]
    assert len(server.requests) == 4


def test_a_small_context_gets_no_token_limit(serve_model):
    too_large = 400, error("'max_tokens' or 'max_completion_tokens' is too large for the maximum context length.")
    serve_model(lambda body: too_large if any(key.startswith("max_") for key in body) else "Hi.")
    assert HostedModel("qwen").reply(HELLO).content == "Hi."


def test_a_model_that_needs_the_responses_api_gets_it_with_its_reasoning(serve_model):
    first = [call("add", a=1, b=2), Call("no such.tool", "{oops")]
    server = serve_model(in_turn(first, call("add", a=3, b=4), "Seven.", "Hi.", "Hi."))
    messages = form_msgs([("system", "Be brief."), ("user", "Add.")])
    assert complete(messages, [add], model="gpt-6-astra") == ("assistant", "Seven.")
    assert ["input" in body for body in server.requests] == [False, False, True, True, True]
    items = server.requests[-1]["input"]
    assert [item["output"] for item in items if "output" in item][::2] == ["3", "7"]
    assert [item.get("type") for item in items].count("reasoning") == 2
    for other in ("gpt-6-luna", "gpt-6.1-sol"):  # Neither may be sent the first one's reasoning
        assert HostedModel(other).reply([*json.loads(json.dumps(messages)), *HELLO], [ADD]).content == "Hi."


def test_the_responses_api_takes_pictures_and_no_secrets(serve_model):
    server = serve_model(lambda body: "A cat.")
    picture = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,AAAA"}}
    parts = [{"type": "text", "text": "From rtsp://me:hunter2@cam/"}, picture]
    reply = HostedModel("gpt-6-astra").reply([{"role": "user", "content": parts}], [ADD])
    assert server.requests[-1]["input"][0]["content"] == [
        {"type": "input_text", "text": "From rtsp://me:***@cam/"},
        {"type": "input_image", "image_url": "data:image/jpeg;base64,AAAA", "detail": "auto"},
    ]
    assert (reply.content, reply.prompt_tokens > 0, reply.completion_tokens > 0) == ("A cat.", True, True)


def test_words_before_a_call_keep_their_phase(serve_model):
    said = {"type": "message", "phase": "commentary", "content": [{"type": "output_text", "text": "Adding."}]}
    asked = {"type": "function_call", "call_id": "1", "name": "add", "arguments": '{"a": 1, "b": 2}'}
    server = serve_model(in_turn((200, {"output": [said, asked]}), "Three."))
    complete(list(HELLO), [add], model="gpt-6-astra")
    assert server.requests[-1]["input"][1:3] == [
        {"role": "assistant", "content": "Adding.", "phase": "commentary"},
        asked,
    ]


def test_a_model_with_no_chat_api_at_all(serve_model):
    serve_model(in_turn((404, error("This model is only supported in v1/responses.")), "Hi."))
    assert HostedModel("o3-pro").reply(HELLO).content == "Hi."


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((200, {"output": [], "incomplete_details": {"reason": "max_output_tokens"}}), "ran out of tokens"),
        ((200, {"output": [], "incomplete_details": {"reason": "content_filter"}}), "content filter"),
        ((200, {"output": [], "error": {"code": "server_error", "message": "Oops."}}), "in trouble"),
        ((429, error("Pay.", "insufficient_quota")), "quota"),
        ((200, {"output": None}), "did not answer"),
    ],
)
def test_each_failure_of_the_responses_api_names_its_cause(serve_model, response, cause):
    serve_model(lambda body: response)
    assert cause in failure(HostedModel("gpt-6-astra"))


def test_a_server_without_the_responses_api_says_so(serve_model):
    serve_model(lambda body: "Hi.", responses=False)
    assert "Responses API" in failure(HostedModel("gpt-6-astra"))
    assert HostedModel("gpt-6-astra").reply(HELLO).content == "Hi."


@pytest.mark.parametrize(("models", "chosen"), [(["qwen3"], "qwen3"), (None, DEFAULT_MODEL)])
def test_the_server_names_its_model_and_needs_no_key(serve_model, monkeypatch, models, chosen):
    server = serve_model(lambda body: body["model"], models=models)
    monkeypatch.delenv("OPENAI_API_KEY")
    assert HostedModel().name == HostedModel().reply(HELLO).content == chosen
    assert server.keys == ["none"]


@pytest.mark.parametrize(("models", "remedy"), [(["a", "b"], "LLMCAM_MODEL: a, b"), ([], "Load one")])
def test_no_model_is_picked_at_random(serve_model, models, remedy):
    serve_model(lambda body: "Hi.", models=models)
    assert remedy in failure(HostedModel())


@pytest.mark.parametrize(
    "response",
    [
        raw(tool_calls=[{"id": "", "function": {"name": "add", "arguments": {"a": 1, "b": 2}}}]),
        raw(function_call={"name": "add", "arguments": '{"a": 1, "b": 2}'}),
        raw(content=f"<think>Hm.</think><tool_call>\n{WRITTEN}\n</tool_call>"),
        raw(content=f"```json\n{WRITTEN}\n```"),
        raw(content=f"[TOOL_CALLS][{WRITTEN}]"),
        raw(content=f"[TOOL_REQUEST]{WRITTEN}[END_TOOL_REQUEST]"),
        raw(content=WRITTEN.replace("arguments", "parameters")),
        raw(content="<tool_call><function=add><parameter=a>\n1\n</parameter><parameter=b>2</parameter></function>"),
        raw(content=None, reasoning=f"<tool_call>{WRITTEN}</tool_call>"),
    ],
)
def test_calls_in_every_dialect(serve_model, response):
    serve_model(lambda body: response)
    reply = HostedModel().reply(HELLO, [ADD])
    assert [(c.name, json.loads(c.arguments), bool(c.id)) for c in reply.calls] == [("add", {"a": 1, "b": 2}, True)]
    assert reply.content == ""
    assert reply.prompt_tokens > 0


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (raw(content="<think>Hm.</think>\nHi."), "Hi."),
        (raw(content="Hm.</think>Hi."), "Hi."),
        (raw(content=None, reasoning_content="Hi."), "Hi."),
        (raw(content="Hi.", reasoning="Hm.", tool_calls=[]), "Hi."),
        (raw(content=[{"type": "thinking"}, {"type": "text", "text": "Hi."}]), "Hi."),
        (raw(content=None, refusal="No."), "No."),
        (raw(content=None), ""),
        (raw(content="[]"), "[]"),
        (raw(content=f"Send {WRITTEN} to add."), f"Send {WRITTEN} to add."),
        (raw(content='{"name": "other", "arguments": {}}'), '{"name": "other", "arguments": {}}'),
    ],
)
def test_words_in_every_dialect(serve_model, response, words):
    serve_model(lambda body: response)
    reply = HostedModel().reply(HELLO, [ADD])
    assert (reply.content, reply.calls) == (words, ())


def test_signatures_are_echoed_and_ids_made_unique(serve_model):
    signed = {"id": "1", "function": {"name": "add", "arguments": "{}"}, "extra_content": {"signature": "abc"}}
    server = serve_model(in_turn(raw(tool_calls=[signed, signed]), "Done."), strict=False)
    complete(list(HELLO), [add])
    echoed = server.requests[1]["messages"][1]["tool_calls"]
    assert [c["extra_content"] for c in echoed] == [{"signature": "abc"}] * 2
    assert len({c["id"] for c in echoed}) == 2


@pytest.mark.parametrize(
    ("response", "cause", "tries"),
    [
        ((401, error("Incorrect API key provided: sk-loopback-key")), "Check OPENAI_API_KEY", 1),
        ((400, [{"error": {"code": 400, "message": "API key not valid."}}]), "Check OPENAI_API_KEY", 1),
        ((429, error("Pay.", "insufficient_quota", "credit_balance_exhausted")), "quota", 1),
        ((429, error("Slow.", "requests", "rate_limit_exceeded"), AT_ONCE), "rate limit", 3),
        ((429, error("Slow.", "requests", "slow_down"), {"Retry-After": "120"}), "rate limit", 1),
        ((400, error("Too much.", code="context_length_exceeded")), "too long", 1),
        ((400, {"error": "No model\nis loaded."}), "No model is loaded", 1),
        ((404, error("No such model.")), "not found", 1),
        ((502, b"<html>\n" + b"Bad gateway " * 999, AT_ONCE), "in trouble", 3),
        ((200, error("Pay.", "insufficient_quota")), "quota", 1),
        ((200, b"<html>Welcome</html>"), "end in /v1", 1),
        ((200, {"choices": []}), "chat completion", 1),
        ((200, []), "chat completion", 1),
        (raw("length", content=None, reasoning="Hm"), "ran out of tokens", 1),
        (raw("content_filter", content=None), "content filter", 1),
    ],
)
def test_each_failure_names_its_cause(serve_model, response, cause, tries):
    server = serve_model(lambda body: response)
    message = failure(HostedModel())
    assert cause in message
    assert "sk-loopback-key" not in message
    assert len(server.requests) == tries


def test_a_passing_fault_is_retried(serve_model):
    serve_model(in_turn((503, error("Busy."), AT_ONCE), "Hi."))
    assert HostedModel().reply(HELLO).content == "Hi."


@pytest.mark.parametrize("trickles", [False, True])
def test_a_reply_has_a_deadline(serve_model, trickles):
    over = threading.Event()

    def body():
        while not over.wait(0.02):
            yield b" " if trickles else b""

    serve_model(lambda _: (200, body()))
    try:
        assert "no answer in 0.3 s" in failure(HostedModel(DEFAULT_MODEL, timeout=0.3))
    finally:
        over.set()


def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}/v1"
        model = HostedModel(base_url=f"http://me:hunter2@{address}")
        assert f"Cannot reach http://me:***@{address}" in failure(model)
        assert "hunter2" not in model.name


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({}, "Set OPENAI_API_KEY"),
        ({"api_key": "sk-…"}, "Copy it"),
        ({"base_url": "localhost:8000"}, "Set OPENAI_BASE_URL"),
        ({"base_url": "http://localhost:port"}, "Set OPENAI_BASE_URL"),
    ],
)
def test_bad_settings_show_at_once(options, remedy):
    with pytest.raises(LLMCamError, match=remedy):
        HostedModel(**options)


ASKED = Reply(calls=(Call("add", id="1"),)).message()
RESULT = {"role": "tool", "tool_call_id": "1", "content": "3"}
NO_ITEMS = {"type": "object", "properties": {"a": {"type": "array"}}}


@pytest.mark.parametrize(
    "change",
    [
        {"tools": []},
        {"tools": [{**ADD, "fn": "add"}]},
        {"tools": [{"type": "function", "function": {"name": "a b"}}]},
        {"tools": [{"type": "function", "function": {"name": "a", "metadata": {}}}]},
        {"tools": [{"type": "function", "function": {"name": "a", "parameters": NO_ITEMS}}]},
        {"messages": [{**HELLO[0], "seen": True}]},
        {"messages": [ASKED]},
        {"messages": [RESULT]},
        {"messages": [ASKED, *HELLO, RESULT]},
        {"messages": [ASKED, {**RESULT, "content": 3}]},
        {"reasoning_effort": None},
        {"max_tokens": 10},
        {"n": 1},
    ],
)
def test_the_server_is_strict(change):
    valid = {"model": DEFAULT_MODEL, "messages": [*HELLO, ASKED, RESULT], "tools": [ADD], "reasoning_effort": "none"}
    check_request(valid)
    with pytest.raises(Invalid):
        check_request(valid | change)


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "o3/rs_1"}
CALLED = {"type": "function_call", "call_id": "1", "name": "add", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "1", "output": "3"}


@pytest.mark.parametrize(
    "change",
    [
        {"tools": [ADD]},
        {"max_tokens": 100},
        {"store": True},
        {"input": [CALLED, OUTPUT]},
        {"input": [THOUGHT, CALLED]},
        {"input": [THOUGHT, *HELLO]},
        {"input": [{**THOUGHT, "encrypted_content": "other"}, CALLED, OUTPUT]},
        {"input": [ASKED, RESULT]},
        {"input": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]},
    ],
)
def test_the_servers_responses_api_is_strict(change):
    valid = write_request("o3", HELLO, [ADD]) | {"input": [*HELLO, THOUGHT, CALLED, OUTPUT]}
    check_response_request(valid, {("o3", "1"): "rs_1"})
    with pytest.raises(Invalid):
        check_response_request(valid | change, {("o3", "1"): "rs_1"})


def test_reasoning_goes_back_with_its_calls(serve_model):
    made = {"id": "1", "function": {"name": "add", "arguments": "{}"}}
    server = serve_model(in_turn(raw(tool_calls=[made], reasoning_content="I should add."), "Done."), strict=False)
    complete(list(HELLO), [add])
    assert server.requests[1]["messages"][1]["reasoning_content"] == "I should add."
