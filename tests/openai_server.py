"""A loopback server that speaks Chat Completions and the Responses API, and rejects invalid requests as OpenAI does."""

import contextlib
import json
import re
import threading
import traceback
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from llmcam.llm.model import Call, Reply

REQUEST_FIELDS = {
    *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "n", "stop", "seed", "stream", "user"),
}
MESSAGE_FIELDS = {
    "system": {"name"},
    "developer": {"name"},
    "user": {"name"},
    "assistant": {"name", "tool_calls", "refusal"},
    "tool": {"tool_call_id"},
}
JSON_TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}


class Invalid(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Invalid(message)


def check_fields(value, where, required, optional=()):
    require(isinstance(value, dict), f"Invalid type for '{where}': expected an object.")
    for key in value:
        require(key in required or key in optional, f"Unknown parameter: '{where}.{key}'.")
    for key in required:
        require(key in value, f"Missing required parameter: '{where}.{key}'.")


def check_name(name, where):
    valid = isinstance(name, str) and re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name)
    require(valid, f"Invalid '{where}.name': expected a string that matches '^[a-zA-Z0-9_-]{{1,64}}$'.")


def check_schema(node, where):
    if isinstance(node, bool):
        return
    require(isinstance(node, dict), f"Invalid schema for {where}: {node!r} is not an object.")
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type", "null")]
    require(JSON_TYPES.issuperset(kinds), f"Invalid schema for {where}: {kinds} is not a valid type.")
    require("array" not in kinds or "items" in node, f"Invalid schema for {where}: array schema missing items.")
    children = [node[key] for key in ("items", "additionalProperties") if key in node]
    children += [child for key in ("anyOf", "oneOf", "allOf", "prefixItems") for child in node.get(key, ())]
    children += [child for key in ("properties", "$defs") for child in node.get(key, {}).values()]
    for child in children:
        check_schema(child, where)


def check_tools(tools):
    require(isinstance(tools, list) and tools, "Invalid 'tools': empty array. Expected at least one tool.")
    require(len(tools) <= 128, "Invalid 'tools': array too long. Expected at most 128 tools.")
    for i, tool in enumerate(tools):
        check_fields(tool, f"tools[{i}]", {"type", "function"})
        require(tool["type"] == "function", f"Invalid 'tools[{i}].type'.")
        check_fields(tool["function"], f"tools[{i}].function", {"name"}, {"description", "parameters", "strict"})
        check_name(tool["function"]["name"], f"tools[{i}].function")
        require(isinstance(tool["function"].get("description", ""), str), f"Invalid 'tools[{i}].function.description'.")
        parameters = tool["function"].get("parameters", {"type": "object"})
        check_schema(parameters, f"tools[{i}]")
        require(parameters.get("type") == "object", f"Invalid schema for tools[{i}]: it must be of type 'object'.")


def check_content(message, where):
    content = message.get("content")
    if isinstance(content, str) or (content is None and message.get("tool_calls")):
        return
    require(isinstance(content, list) and content, f"Invalid type for '{where}.content': expected text or parts.")
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        allowed = ("text", "image_url") if message["role"] == "user" else ("text",)
        require(kind in allowed, f"Invalid '{where}.content': a {message['role']} message cannot hold {kind!r}.")
        check_fields(part, f"{where}.content", {"type", kind})
        if kind == "image_url":
            check_fields(part[kind], f"{where}.content.image_url", {"url"}, {"detail"})
            require(re.match(r"https?://|data:image/\w+;base64,.", part[kind]["url"]), f"Invalid image in '{where}'.")


def check_messages(messages):
    require(isinstance(messages, list) and messages, "Invalid 'messages': empty array.")
    waiting = []
    for i, message in enumerate(messages):
        where, role = f"messages[{i}]", message.get("role") if isinstance(message, dict) else None
        require(role in MESSAGE_FIELDS, f"Invalid value for '{where}.role': {role!r}.")
        check_fields(message, where, {"role"}, {"content", *MESSAGE_FIELDS[role]})
        check_content(message, where)
        if role == "tool":
            require(message.get("tool_call_id") in waiting, f"'{where}' must respond to a preceding 'tool_calls'.")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, f"The following tool_call_ids did not have response messages: {waiting}")
        require(message.get("tool_calls") != [], f"Invalid '{where}.tool_calls': empty array.")
        for call in message.get("tool_calls") or ():
            check_fields(call, f"{where}.tool_calls", {"id", "type", "function"})
            check_fields(call["function"], f"{where}.tool_calls.function", {"name", "arguments"})
            check_name(call["function"]["name"], f"{where}.tool_calls.function")
            require(isinstance(call["function"]["arguments"], str), f"Invalid type for arguments in '{where}'.")
            require(call["id"] and call["id"] not in waiting, f"Invalid or duplicate tool call id in '{where}'.")
            waiting.append(call["id"])
    require(not waiting, f"The following tool_call_ids did not have response messages: {waiting}")


def check_request(body):
    """Raise `Invalid` where OpenAI would answer 400."""
    check_fields(body, "request", {"model", "messages"}, REQUEST_FIELDS)
    check_messages(body["messages"])
    if "tools" in body:
        check_tools(body["tools"])
    for field in ("tool_choice", "parallel_tool_calls"):
        require(field not in body or "tools" in body, f"'{field}' is only allowed when 'tools' are specified.")
    model, effort = body["model"], body.get("reasoning_effort")
    if re.match(r"gpt-[34]", model):
        require(effort is None, "Unrecognized request argument supplied: reasoning_effort")
    if re.match(r"gpt-[5-9]|o\d", model):
        require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if re.match(r"gpt-(5\.6|6)", model):
        lacks_none = model in ("gpt-6-astra", "gpt-6.1-sol")
        require(effort != "none" or not lacks_none, "Unsupported value: 'reasoning_effort' does not support 'none'.")
        require(
            effort == "none" or "tools" not in body,
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "Use /v1/responses or set reasoning_effort to 'none'.",
        )
        for field in ("n", "stop") if effort == "none" else ("n", "stop", "temperature", "top_p"):
            require(field not in body, f"Unsupported parameter: '{field}' is not supported with this model.")


def response_part(part, role, where):
    """A content part of the Responses API, in the form of Chat Completions."""
    kind = part.get("type") if isinstance(part, dict) else None
    allowed = ("output_text",) if role == "assistant" else ("input_text", "input_image")
    require(kind in allowed, f"Invalid value: {kind!r} in '{where}.content'. Supported values are: {allowed}.")
    if kind != "input_image":
        check_fields(part, f"{where}.content", {"type", "text"}, {"annotations"})
        return {"type": "text", "text": part["text"]}
    check_fields(part, f"{where}.content", {"type", "image_url", "detail"})
    require(isinstance(part["image_url"], str), f"Invalid type for '{where}.content.image_url': expected a string.")
    return {"type": "image_url", "image_url": {"url": part["image_url"], "detail": part["detail"]}}


def response_messages(items, model, reasons):
    """The messages that `items` stand for. `reasons` holds, by call id, the reasoning that has to precede a call."""
    messages, seen = [], []
    for i, item in enumerate(items):
        where, kind = f"input[{i}]", item.get("type", "message")
        if kind == "reasoning":
            check_fields(item, where, {"type", "id", "summary"}, {"encrypted_content", "content", "status"})
            require(item.get("encrypted_content"), f"Item '{item['id']}' not found: `store` is set to false.")
            require(
                item["encrypted_content"] == f"{model}/{item['id']}", "The encrypted content could not be verified."
            )
            require(item["id"] not in seen, f"Duplicate item found with id {item['id']}.")
            following = items[i + 1] if i + 1 < len(items) else {}
            followed = following.get("type") in ("reasoning", "function_call") or following.get("role") == "assistant"
            require(followed, f"Item '{item['id']}' was provided without its required following item.")
            seen.append(item["id"])
        elif kind == "function_call":
            check_fields(item, where, {"type", "call_id", "name", "arguments"}, {"id", "status"})
            reason = reasons.get((model, item["call_id"]))
            require(not reason or reason in seen, f"'{where}' was provided without its required 'reasoning' item.")
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            check_fields(item, where, {"type", "call_id", "output"}, {"id", "status"})
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        else:
            check_fields(item, where, {"role", "content"}, {"type", "phase"})
            role, content = item["role"], item["content"]
            require(kind == "message" and role != "tool", f"Invalid value for '{where}'.")
            parts = [response_part(part, role, where) for part in content] if isinstance(content, list) else content
            messages.append({"role": role, "content": parts})
    return messages


def check_response_request(body, reasons):
    """Raise `Invalid` where the Responses API would answer 400. Returns the request as Chat Completions has it."""
    check_fields(body, "request", {"model", "input", "store"}, {"tools", "include", "max_output_tokens", "reasoning"})
    require(body["store"] is False, "This server stores nothing.")
    require(set(body.get("include", ())) <= {"reasoning.encrypted_content"}, "Invalid value for 'include'.")
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': expected at least 16.")
    chat = {"model": body["model"], "messages": response_messages(body["input"], body["model"], reasons)}
    check_messages(chat["messages"])
    for i, tool in enumerate(body.get("tools", ())):
        check_fields(tool, f"tools[{i}]", {"type", "name", "parameters", "strict"}, {"description"})
        function = {key: value for key, value in tool.items() if key != "type" and value is not None}
        chat.setdefault("tools", []).append({"type": tool["type"], "function": function})
    if "tools" in body:
        check_tools(chat.get("tools"))
    return chat


def error(message, type="invalid_request_error", code=None):
    """An error body in OpenAI's shape."""
    return {"error": {"message": message, "type": type, "param": None, "code": code}}


def completion(body, answer):
    if isinstance(answer, str):
        reply = Reply(answer)
    else:
        calls = [answer] if isinstance(answer, Call) else answer
        reply = Reply(calls=tuple(Call(call.name, call.arguments) for call in calls))
    read = len(json.dumps(body["messages"]) + json.dumps(body.get("tools", []))) // 4
    written = len(json.dumps(reply.message())) // 4
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": body["model"],
        "choices": [{"index": 0, "message": reply.message(), "finish_reason": "tool_calls" if reply.calls else "stop"}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def response(chat, answer, reasons):
    """`answer` as the Responses API gives it: reasoning first, which `reasons` notes for the first call."""
    done, reason = completion(chat, answer), f"rs_{uuid.uuid4().hex}"
    message, usage = done["choices"][0]["message"], done["usage"]
    output = [{"type": "reasoning", "id": reason, "summary": [], "encrypted_content": f"{chat['model']}/{reason}"}]
    for call in message.get("tool_calls", ()):
        output.append({"type": "function_call", "id": f"fc_{call['id']}", "call_id": call["id"], **call["function"]})
    if len(output) > 1:
        reasons[chat["model"], output[1]["call_id"]] = reason
    else:
        content = [{"type": "output_text", "text": message["content"], "annotations": []}]
        output.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        )
    return {
        "id": "resp_1",
        "object": "response",
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "output": output,
        "usage": {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]},
    }


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self):
        models = self.server.owner.models
        if self.path != "/v1/models" or models is None:
            return self.send(404, error("Unknown URL."))
        return self.send(200, {"object": "list", "data": [{"id": name, "object": "model"} for name in models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        responses = self.path == "/v1/responses" and self.server.owner.responses
        if self.path != "/v1/chat/completions" and not responses:
            return self.send(404, error("Unknown URL."))
        self.server.owner.keys.append(self.headers.get("Authorization", "").removeprefix("Bearer "))
        return self.send(*self.server.owner.respond(body, responses))

    def send(self, status, body, headers=None):
        """`body` is JSON, bytes, or an iterator of bytes that are sent as they come."""
        data = body if isinstance(body, bytes) or hasattr(body, "__next__") else json.dumps(body).encode()
        with contextlib.suppress(OSError):  # The client may have stopped waiting
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [data] if isinstance(data, bytes) else data:
                self.wfile.write(chunk)

    def log_message(self, *args):
        pass


class OpenAIServer:
    """`answer(body)` gives words, a `Call`, a list of them, `(status, body)` or `(status, body, headers)`.

    `requests` holds every body received, `rejected` the reason for each refusal, and `keys` each request's key.
    `answer` gets a request to the Responses API as Chat Completions would have it.
    An exception in `answer` is raised again when the server stops, so that a failed assertion there fails the test.
    """

    def __init__(self, answer, *, models=("gpt-6-luna", "gpt-6-astra", "gpt-4.1"), strict=True, responses=True):
        self.answer, self.models, self.strict, self.responses = answer, models, strict, responses
        self._reasons = {}
        self.requests, self.rejected, self.keys, self._failures = [], [], [], []

    def respond(self, body, responses=False):
        self.requests.append(body)
        try:
            if responses:
                body = check_response_request(body, self._reasons)
            elif self.strict:
                check_request(body)
        except Invalid as invalid:
            self.rejected.append(str(invalid))
            return 400, error(str(invalid))
        try:
            answer = self.answer(body)
            if isinstance(answer, tuple):
                return answer
            return 200, response(body, answer, self._reasons) if responses else completion(body, answer)
        except Exception as failure:
            self._failures.append(failure)
            return 400, error(traceback.format_exception_only(failure)[-1])

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, kind, *_):
        self._server.shutdown()
        self._server.server_close()
        if self._failures and kind is None:
            raise self._failures[0]
