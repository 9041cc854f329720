"""`llmcam chat` and `llmcam mcp`, as real commands with a scripted model server."""

import asyncio
import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from fakes import dutiful
from mcp import Client, MCPError, StdioServerParameters

from llmcam.agents.chat.tools import WatchTools
from llmcam.app.commands import named_cameras
from llmcam.core.fn_to_schema import function_schema
from llmcam.llm.model import call, text_of

LLMCAM = str(Path(sys.executable).with_name("llmcam"))


def both_agents(may_alert=None):
    """An assistant that starts a watch when it hears "Tell me" and otherwise echoes, and a sub-agent for one alert."""

    def answer(body):
        last = body["messages"][-1]
        if "start_watch" not in {tool["function"]["name"] for tool in body["tools"]}:
            if may_alert and "Event: " in text_of(body["messages"][1]):
                may_alert.wait(60)
            return dutiful(max_notifications=1)(body)
        if last["role"] == "tool":
            return text_of(last)
        said = text_of(last)
        return call("start_watch", request=said) if said.startswith("Tell me") else f"Heard <{said}>"

    return answer


def test_a_file_with_an_equals_sign_is_not_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("take=2.mp4").touch()
    assert named_cameras(["take=2.mp4", "a=take=2.mp4"]) == {"take=2": "take=2.mp4", "a": "take=2.mp4"}


@pytest.mark.parametrize("command", ["chat", "mcp"])
def test_a_missing_camera_gets_one_line(command, serve_model):
    serve_model(both_agents())
    result = subprocess.run([LLMCAM, command, "--camera", "a=no.mp4"], input=b"", capture_output=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (1, b"", 1)


def test_a_piped_chat_is_plain_and_stays_for_the_alert(serve_model, home):
    serve_model(both_agents())
    said, command = "hello\n\nTell me about the next visitor.\n", [LLMCAM, "chat", "--camera", "porch=demo"]
    result = subprocess.run(command, input=said, capture_output=True, text=True, timeout=120)
    heads = [line[:9].strip() for line in result.stdout.splitlines()]
    assert (result.returncode, heads) == (0, ["llmcam", "llmcam", "Alert", "", "Stopped"]), result
    assert "\x1b" not in result.stdout and not (home / "chat_history").exists()


def test_the_mcp_client_starts_a_watch_and_reads_its_alert(serve_model):
    serve_model(both_agents())
    server = StdioServerParameters(command=LLMCAM, args=["mcp", "--camera", "porch=demo"], env=dict(os.environ))

    async def converse():
        async with asyncio.timeout(120), Client(server) as client:
            tools = (await client.list_tools()).tools
            offered = {tool.name: tool.input_schema for tool in tools}
            assert tools[0].description.endswith("The cameras are: porch.")
            assert offered["change_watch"] == function_schema(WatchTools(None).change_watch)["function"]["parameters"]
            assert {"how_many", "remember", "plan_goal"} < offered.keys() and not any("forget" in n for n in offered)
            for name, arguments in ("look", {"camera": "attic"}), ("look", {"path": "x"}), ("dance", {}):
                assert (await client.call_tool(name, arguments)).is_error
            started = await client.call_tool("start_watch", {"request": "Tell me about the next visitor."})
            assert started.content[0].text.startswith("Watch 1 on porch: Notify when a person appears")
            while len((alerts := await client.call_tool("list_alerts")).content) == 1:
                await asyncio.sleep(0.2)
            words, _, image = alerts.content
            assert "1 alert so far" in words.text and base64.b64decode(image.data)[:2] == b"\xff\xd8"
            assert len((await client.call_tool("list_alerts", {"period": "2020-01-01"})).content) == 1  # No picture
            while "0 people came" in (await client.call_tool("how_many", {"thing": "people"})).content[0].text:
                await asyncio.sleep(0.2)
            (resource,) = (await client.list_resources()).resources
            assert (await client.read_resource(resource.uri)).contents[0].blob == image.data
            with pytest.raises(MCPError, match="no such picture"):
                await client.read_resource(f"file://{__file__}")

    asyncio.run(converse())


SLOW_START = """
import os, sys, time
def hold(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        print("null" if os.path.samestat(os.fstat(0), os.stat(os.devnull)) else "pipe", file=sys.stderr, flush=True)
        time.sleep(60)
        os._exit(3)
sys.addaudithook(hold)
from llmcam.app.cli import main
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_mcp_answers_initialize_while_numpy_is_still_not_imported():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", SLOW_START, "mcp", "--camera", "demo"], text=True, **pipes) as process:
        try:
            assert process.stderr.readline() == "null\n"  # On Windows, a thread that reads descriptor 0 hangs numpy
            request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
            print(json.dumps(request), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "llmcam"
            process.terminate()
            assert (process.wait(60), process.stdout.read(), process.stderr.read()) == (0, "", "")
        finally:
            process.kill()


@pytest.mark.full
@pytest.mark.parametrize("ending", ["end of input", "signal"])
def test_mcp_writes_only_the_protocol_and_ends_cleanly(serve_model, ending):
    serve_model(both_agents())
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([LLMCAM, "mcp", "--camera", "demo"], text=True, **pipes) as process:
        try:
            request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
            print(json.dumps(request), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "llmcam"
            print(json.dumps({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["result"]["tools"]
            process.terminate() if ending == "signal" else process.stdin.close()
            assert (process.wait(30), process.stdout.read(), process.stderr.read()) == (0, "", "")
        finally:
            process.kill()


@pytest.fixture
def tmux(tmp_path):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    command = ["tmux", "-f", os.devnull, "-S", "socket"]  # A relative path, since a socket's must be short
    yield lambda *arguments: subprocess.check_output([*command, *arguments], text=True, timeout=30, cwd=tmp_path)
    subprocess.run([*command, "kill-server"], timeout=30, cwd=tmp_path)


@pytest.mark.full
def test_an_alert_arrives_in_the_middle_of_a_typed_line(tmux, serve_model, home):
    def screen_with(text, count=1):
        deadline = time.monotonic() + 90
        while (screen := tmux("capture-pane", "-p")).count(text) < count:
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)
        return screen.rstrip().splitlines()

    serve_model(both_agents(may_alert := threading.Event()))
    script = f"{shlex.quote(LLMCAM)} chat --camera porch=demo; echo status $?; sleep 100"
    tmux("new-session", "-d", "-x", "160", "-y", "50", "sh", "-c", script)
    screen_with("\nyou")
    tmux("send-keys", "Tell me about the next visitor.", "Enter")
    screen_with("\nyou", 2)
    tmux("send-keys", "half a line", "Left", "Left", "Left", "Left")
    screen_with("half a line")
    may_alert.set()
    screen_with("as asked.\nyou      half a line")
    tmux("send-keys", "typed ", "Enter")
    lines = screen_with("Heard <half a typed line>\nyou")
    assert [line[:9].strip() for line in lines[2:]] == ["you", "llmcam", "Alert", "", "Stopped", "you", "llmcam", "you"]
    tmux("send-keys", "never mind", "C-c")
    screen_with("Ctrl-D leaves.\nyou")
    tmux("send-keys", "Up")
    screen_with("you      half a typed line", 2)
    tmux("send-keys", "C-u", "C-d")
    assert "Traceback" not in "".join(screen_with("status 0"))
    history = home / "chat_history"
    assert history.stat().st_mode & 0o777 == 0o600 and "half a typed line" in history.read_text()


@pytest.mark.full
def test_serve_goes_on_with_its_watches_after_a_restart(serve_model, monkeypatch):
    @contextmanager
    def api():
        command = [LLMCAM, "serve", "--port", "0", "--camera", "porch=demo"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process, requests.Session() as session:
            try:
                session.headers["Authorization"], session.trust_env = f"Bearer {os.environ['LLMCAM_TOKEN']}", False
                yield session, re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0] + "/api"
                process.terminate()
                assert process.wait(60) == 0
            finally:
                process.kill()

    def answer(body):
        offered = {tool["function"]["name"] for tool in body["tools"]}
        return (both_agents() if "start_watch" in offered else dutiful({"event": "appears", "labels": ["dog"]}))(body)

    serve_model(answer)
    monkeypatch.setenv("LLMCAM_TOKEN", "a-token-for-this-test-only")
    with api() as (session, url):
        assert "Watch 1" in session.post(f"{url}/chat", json={"message": "Tell me about dogs."}, timeout=60).text
    with api() as (session, url):
        assert "Tell me about dogs." in session.get(f"{url}/watches", timeout=60).text
