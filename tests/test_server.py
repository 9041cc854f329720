"""The guard and the API, on a real loopback server."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import pytest
import requests
from cameras import EMPTY, PASSWORD, HttpCamera, Magenta
from fakes import FRAME, Storyboard, dutiful, scene, visits
from receivers import HTTPReceiver

from llmcam.agents.chat.assistant import Assistant
from llmcam.agents.chat.cameras import Served
from llmcam.agents.chat.forgetting import EVER, forget
from llmcam.agents.chat.transcript import Transcript
from llmcam.app.web.server import serve, serving
from llmcam.base.errors import LLMCamError
from llmcam.llm.model import ModelError, call, text_of
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.drawing import save_snapshot
from llmcam.vision.scene import Frame

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
REQUEST = {"request": "Tell me when someone comes."}


class Still(Storyboard):
    """A live camera on an empty room."""

    stepped, live = False, True

    def __init__(self):
        super().__init__([])
        self.latest = scene(0)

    def look(self, timeout=30):
        return self.latest


def echoing(messages):
    """As the assistant it repeats the user; as a sub-agent it reports every person."""
    return text_of(messages[-1]) if "You are llmcam, an assistant" in text_of(messages[0]) else dutiful()(messages)


def until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Site:
    def __init__(self, link, assistant=None):
        self.link, self.assistant, self.url = link, assistant, link.partition("/?")[0]

    def __call__(self, method, path, body=None, headers=BEARER, **options):
        return requests.request(method, self.url + path, json=body, headers=headers, timeout=30, **options)

    def raw(self, path):
        """The status for a path that is sent just as it is written."""
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=30)
        connection.request("GET", path, headers=BEARER)
        with connection.getresponse() as response:
            connection.close()
            return response.status


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("LLMCAM_TOKEN", TOKEN)
    monkeypatch.setenv("LLMCAM_HOSTS", "cameras.test")
    cameras = {"room": Still(), "hall": Storyboard(visits(2))}
    with Assistant(cameras, model=ScriptedModel(then=echoing)) as assistant, serving(assistant, port=0) as link:
        yield Site(link, assistant)


def test_every_route_needs_the_token_and_refuses_other_sites(site):
    paths = site("GET", "/api/openapi.json").json()["paths"]
    routes = [(method, path.format(id=1, name="a.jpg")) for path in paths for method in paths[path]]
    assert {("post", "/api/watches"), ("get", "/api/notifications"), ("post", "/api/chat")} < set(routes)
    for method, path in [*routes, ("get", "/"), ("get", "/api/openapi.json"), ("get", f"/api/chat?token={TOKEN}")]:
        for headers in {}, {"Authorization": "Bearer "}, {"Authorization": "Bearer wröng"}, {"Cookie": "llmcam=é"}:
            assert site(method, path, REQUEST, headers).status_code == 401, (method, path, headers)
        assert site(method, path, REQUEST, BEARER | {"Origin": "https://elsewhere.test"}).status_code == 403, path
    assert site("GET", "/?token=wrong", headers={}).status_code == 401
    assert not site.assistant.watches


def test_the_link_is_traded_for_a_cookie(site):
    entry = requests.get(site.link, allow_redirects=False, timeout=30)
    cookie = entry.headers["set-cookie"]
    assert (entry.status_code, entry.headers["location"]) == (303, "/")
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert TOKEN not in site.link + cookie and site.link.partition("=")[2] not in cookie
    page = site("GET", "/", headers={}, cookies=entry.cookies)
    assert page.ok and "default-src 'none'" in page.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "elsewhere.test"}, 403),
        ({"Host": "elsewhere.test", "Origin": "http://elsewhere.test"}, 403),
        ({"Host": "127.0.0.1.elsewhere.test"}, 403),
        ({"Host": "localhost:1@elsewhere.test"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "cameras.test", "Origin": "https://cameras.test"}, 200),
    ],
)
def test_host_and_origin(site, headers, status):
    assert site("POST", "/api/chat", {"message": "Hi."}, BEARER | headers).status_code == status
    assert site("GET", "/api/frame?camera=room", None, BEARER | headers).status_code == status
    assert bool(site.assistant.messages) == (status == 200)


def test_no_file_outside_the_snapshots_is_served(site, home):
    (home / "snapshots").mkdir(exist_ok=True)
    (home / "private.jpg").write_text("private")
    (home / "snapshots" / "own.jpg").write_text("own")
    (home / "snapshots" / "link.jpg").symlink_to(home / "private.jpg")
    assert site.raw("/api/snapshots/own.jpg") == 200
    for name in "../private.jpg", "%2e%2e%2fprivate.jpg", "..%5cprivate.jpg", "..", "own.jpg%00":
        assert site.raw(f"/api/snapshots/{name}") == 400, name
    for name in "link.jpg", "missing.jpg", home / "private.jpg", "x" * 5000 + ".jpg":
        assert site.raw(f"/api/snapshots/{name}") == 404, name
    assert (site.raw("/static/../server.py"), site.raw(f"/static/{home}/private.jpg")) == (400, 404)


def test_bodies_are_limited_with_or_without_a_length(site):
    for data in b"x" * 70_000, iter([b"x" * 70_000]):
        assert site("POST", "/api/chat", data=data).status_code == 413


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "/api/watches", REQUEST, 400, "Which camera?"),
        ("POST", "/api/watches", REQUEST | {"camera": "rom\ud800"}, 400, "Did you mean 'room'?"),
        ("POST", "/api/watches", {"request": " ", "camera": "room"}, 400, "empty"),
        ("POST", "/api/chat", {"text": "\ud800"}, 422, "message"),
        ("DELETE", "/api/watches/7", None, 404, "no watch 7"),
        ("POST", "/api/cameras", {"name": "ROOM", "source": "demo"}, 400, "already"),
        ("POST", "/api/cameras", {"name": "a\ud800", "source": "demo"}, 400, "1 to 40 characters"),
        ("PATCH", "/api/cameras?camera=room", {"rotate": 45}, 422, "rotate"),
        ("DELETE", "/api/cameras?camera=room", None, 400, "added on the page"),
        ("POST", "/api/channels", {"name": "phone"}, 400, "either"),
        ("POST", "/api/channels", {"name": "phone", "ntfy": "my topic"}, 400, "written like"),
        ("POST", "/api/channels", {"name": "phone", "url": "my \ud800"}, 400, "URL"),
        ("POST", "/api/channels/test", {"name": "phone\ud800"}, 400, "no channel"),
        ("GET", "/api/notifications?since=0001-01-01T00:00:00Z", None, 422, "out of range"),
        ("POST", "/api/notifications/gone/teach", {"wrong": True}, 404, "no such alert"),
        ("GET", "/api/search?description=van", None, 400, "second look"),
        ("GET", "/api/clips/gone.mp4", None, 404, "no such picture or clip"),
        ("PUT", "/api/approvals/late", {"approved": True}, 400, "time ran out"),
        ("PUT", "/api/zones", {"camera": "room", "name": "a", "points": [[0, 0], [2, 1]]}, 400, "from 0 to 1"),
    ],
)
def test_bad_input_gets_one_line(site, method, path, body, status, words):
    response = site(method, path, body)
    assert response.status_code == status and words in response.json()["detail"]


def test_a_watch_is_started_paused_changed_and_stopped(site):
    assert site("POST", "/api/watches", REQUEST | {"camera": "room"}).status_code == 201
    until(lambda: site("GET", "/api/watches/1").json()["plan"])
    assert site("PATCH", "/api/watches/1", {"paused": True}).json()["state"] == "paused"
    changed = site("PATCH", "/api/watches/1", {"paused": False, "request": "Any visitor."}).json()
    assert (changed["state"], changed["request"]) == ("watching", "Any visitor.")
    assert site("DELETE", "/api/watches/1").json()["state"] == "ended"


def test_alerts_are_announced_and_have_pictures(site, home):
    listeners = list(site.assistant.service.listeners)
    with site("GET", "/api/events", stream=True) as events:
        lines = events.iter_lines()
        next(lines)
        site("POST", "/api/watches", REQUEST | {"camera": "hall"})
        news = (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
        assert [next(news)["type"] for _ in range(4)] == ["plan", "notification", "notification", "stopped"]
    until(lambda: site.assistant.service.listeners == listeners)
    listed = site("GET", "/api/notifications")
    newer, older = listed.json()
    assert newer["time"] > older["time"] and "person" in newer["why"] and str(home) not in listed.text
    assert site("GET", newer["snapshot"]).content.startswith(b"\xff\xd8")


def test_zones_take_any_name(site):
    zone = {"camera": "room", "name": "../tür & <b>"}
    assert site("PUT", "/api/zones", zone | {"points": [[0, 0], [1, 1]]}).ok
    assert site("GET", "/api/cameras").json()[0]["zones"] == {zone["name"]: [[0, 0], [1, 1]]}
    assert site("DELETE", "/api/zones", params=zone).ok
    assert site("GET", "/api/cameras").json()[0]["zones"] == {}


def test_passwords_never_reach_the_page(site, monkeypatch):
    source, camera = "rtsp://admin:hunter22@door.test/live", site.assistant.service.cameras.get("room")
    camera.source, camera.latest = source, scene(0, blind=f"{source} does not answer")
    site("POST", "/api/watches", {"request": f"Watch {source}", "camera": "room"})
    answers = [site("POST", "/api/chat", {"message": source})]
    answers += [site("GET", f"/api/{path}") for path in ("cameras", "watches", "chat")]
    assert all("admin:***@" in answer.text and "hunter22" not in answer.text for answer in answers)


def test_a_failing_or_slow_model_leaves_the_rest_working(monkeypatch):
    monkeypatch.setenv("LLMCAM_TOKEN", TOKEN)
    go = threading.Event()
    model = ScriptedModel(*[lambda messages: go.wait(30) and "Done."] * 4, ModelError("The model is down."))
    with Assistant({"room": Still()}, model=model) as assistant, serving(assistant, port=0) as link:
        site, hello = Site(link), ("POST", "/api/chat", {"message": "Hi."})
        with ThreadPoolExecutor(5) as pool:
            chats = [pool.submit(site, *hello) for _ in range(5)]
            until(lambda: any(chat.done() for chat in chats))
            assert site("GET", "/api/frame").ok
            go.set()
        assert sorted(chat.result().status_code for chat in chats) == [200] * 4 + [429]
        failed = site(*hello)
        assert (failed.status_code, failed.json()) == (502, {"detail": "The model is down."})


def test_a_taken_port_or_a_missing_extra_is_one_line(monkeypatch):
    with Assistant({"room": Still()}, model=ScriptedModel()) as assistant:
        with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(LLMCamError, match=r"Port \d+ is in use"):
            serve(assistant, port=taken.getsockname()[1])
        monkeypatch.setitem(sys.modules, "fastapi", None)
        with pytest.raises(LLMCamError, match='pip install "fastapi'):
            serve(assistant, port=0)


STUCK = """
import threading
from test_server import Assistant, ScriptedModel, Still, serve

def never(messages):
    print("thinking", flush=True)
    threading.Event().wait()

serve(Assistant({"room": Still()}, model=ScriptedModel(never)), port=0, say=lambda line: print(line, flush=True))
print("returned")
"""


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_a_stream_open_and_the_model_stuck(number):
    options = {"cwd": Path(__file__).parent, "env": os.environ | {"LLMCAM_TOKEN": TOKEN}, "text": True}
    process = subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
    with process, ThreadPoolExecutor(1) as pool:
        try:
            site = Site(process.stdout.readline().split()[-1])
            with site("GET", "/api/events", stream=True):
                pool.submit(site, "POST", "/api/chat", {"message": "Hi."})
                assert process.stdout.readline() == "thinking\n"
                process.send_signal(number)
                assert (process.communicate(timeout=20), process.returncode) == (("returned\n", ""), 0)
        finally:
            process.kill()


@pytest.mark.full
def test_schemathesis_finds_no_server_error(site, tmp_path):
    site("POST", "/api/watches", REQUEST | {"camera": "room"})
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.id" = 1\n"query.camera" = "room"\n')
    options = "--checks not_a_server_error,response_schema_conformance --exclude-path /api/events"
    options += " --exclude-operation-id add_camera --exclude-operation-id add_channel"  # They would go to any address
    options += " --phases coverage,fuzzing --max-examples 25 --generation-deterministic"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{site.url}/api/openapi.json", *options.split()]
    command += ["--header", f"Authorization: Bearer {TOKEN}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    assert site.assistant.messages, "no generated request got past the guard"


def test_states_and_timed_pauses(site):
    assert site("PUT", "/api/states/presence", {"value": "Away", "until": "2h"}).json() == {"presence": "away"}
    assert site("PUT", "/api/states/presence", {"value": "out"}).status_code == 400
    assert site("PUT", "/api/states/gate", {"value": "open", "until": "whenever"}).status_code == 400
    assert site("GET", "/api/states").json() == {"presence": "away"}
    site("POST", "/api/watches", REQUEST | {"camera": "room"})
    until(lambda: site("GET", "/api/watches/1").json()["plan"])
    [muted] = site("PATCH", "/api/watches", {"paused": True, "seconds": 3600}).json()
    assert muted["state"] == "paused" and muted["resumes_at"]
    assert site("PATCH", "/api/watches/1", {"paused": True, "seconds": 0.1}).ok
    until(lambda: site("GET", "/api/watches/1").json()["state"] == "watching")


@pytest.fixture
def household(monkeypatch, home):
    """A server with no camera yet, which may show the files in `allowed`."""
    monkeypatch.setenv("LLMCAM_TOKEN", TOKEN)
    (home / "allowed").mkdir(parents=True)
    (home / "llmcam.toml").write_text('camera_folders = ["allowed"]')
    assistant = Assistant(Served(), model=ScriptedModel(then=echoing), weights=Magenta())
    with assistant, serving(assistant, port=0) as link:
        yield Site(link, assistant)


def test_a_camera_from_the_page_is_no_file_outside_the_allowed_folders(household, home):
    for path in home / "private.jpg", home / "allowed" / "own.jpg":
        cv2.imwrite(str(path), EMPTY)
    (home / "allowed" / "link.jpg").symlink_to(home / "private.jpg")

    def add(source):
        return household("POST", "/api/cameras", {"name": "door", "source": str(source)})

    outside = home / "private.jpg", home / "missing.jpg", home, "../private.jpg", "link.jpg", "own.jpg\0"
    [refusal] = {add(source).json()["detail"] for source in outside}
    assert "camera_folders" in refusal and "not a camera" in add(f"file://localhost{home}/private.jpg").text
    assert add("own.jpg").status_code == 201 and household("GET", "/api/frame").ok
    assert str(home) not in household("GET", "/api/cameras").text


def test_passwords_from_the_page_never_come_out_again(household, caplog):
    caplog.set_level("DEBUG", "llmcam")
    with HttpCamera("Basic") as door, HTTPReceiver(answer=lambda request: 401) as hook:
        answers = [
            household("POST", "/api/cameras", {"name": "door", "source": door.url("mjpeg", "hunter22")}),
            household("POST", "/api/cameras", {"source": door.url("mjpeg")}),
            household("POST", "/api/cameras", {"name": "door", "source": door.url("mjpeg")}),
            household("POST", "/api/channels", {"name": "hub", "url": hook.url.replace("//", "//me:hunter33@")}),
            household("POST", "/api/channels/test", {"name": "hub"}),
            household("POST", "/api/watches", REQUEST),
            household("PATCH", "/api/cameras?camera=door", {"name": "porch"}),
            household("POST", "/api/chat", {"message": f"My password is {PASSWORD}"}),
        ]
        assert [answer.status_code for answer in answers] == [400, 422, 201, 201, 400, 201, 200, 200]
        until(lambda: household("GET", "/api/watches/1").json()["state"] == "watching")
        answers += [household("GET", f"/api/{x}") for x in ("cameras", "channels", "watches", "notifications", "chat")]
    said = "".join(answer.text for answer in answers) + caplog.text
    assert "401" in said and not any(secret in said for secret in (PASSWORD, "p%40ss", "hunter22", "hunter33"))


def test_the_chat_shows_what_was_seen_and_not_what_came_after(monkeypatch, home):
    monkeypatch.setenv("LLMCAM_TOKEN", TOKEN)
    room = Still()

    def slow(messages):
        room.latest = replace(room.latest, frame=Frame(EMPTY))
        return "Nobody."

    with (
        Assistant({"room": room}, model=ScriptedModel(call("look"), slow)) as assistant,
        serving(assistant, port=0) as link,
    ):
        assert Site(link)("POST", "/api/chat", {"message": "Who is there?"}).ok
    [picture] = home.glob("snapshots/chat-*")
    assert cv2.imread(str(picture)).shape == FRAME.image.shape != room.latest.frame.image.shape


def test_the_chat_shows_no_picture_that_a_result_only_names():
    name = save_snapshot(EMPTY).name
    model = ScriptedModel(call("add_todo", text=f"Print {name} for Bo"), "Noted.")
    with Assistant({"room": Still()}, model=model) as assistant:
        (transcript := Transcript(assistant)).send("Remind me.").result(60)
        assert name in assistant.messages[-2]["content"] and transcript.turns()[0].pictures == []


def test_the_chat_saves_no_picture_of_a_turn_that_was_forgotten_meanwhile(home):
    model = ScriptedModel(call("look"), lambda messages: f"{forget(before=EVER)} went.")
    with Assistant({"room": Still()}, model=model) as assistant:
        Transcript(assistant).send("Who is there?").result(60)
    assert not list(home.glob("snapshots/chat-*"))


def test_the_chat_shows_the_pictures_of_the_alerts_that_it_lists(monkeypatch):
    monkeypatch.setenv("LLMCAM_TOKEN", TOKEN)
    model = ScriptedModel(*[dutiful()] * 3, call("list_alerts"), "There were two.")
    with Assistant({"hall": Storyboard(visits(2))}, model=model) as assistant, serving(assistant, port=0) as link:
        (site := Site(link))("POST", "/api/watches", REQUEST)
        assert assistant.watches[0].wait(30) and site("POST", "/api/chat", {"message": "Any alerts?"}).ok
        pictures = [alert["snapshot"] for alert in reversed(site("GET", "/api/notifications").json())]
        assert len(pictures) == 2 and site("GET", "/api/chat").json()[-1]["pictures"] == pictures
