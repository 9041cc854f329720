"""Sentences that were once misread, each for its whole kind. They are read from ../shared, by their row."""

import importlib
import re
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from conftest import SHARED

from llmcam.agents.watch.grounding import Grounding
from llmcam.core.reading import read_request
from llmcam.llm.choose import choose_model
from llmcam.vision.detection.weights import load_detector

pytestmark = pytest.mark.full


def typed(section, row, part=0):
    path = SHARED / "language" / "misread.md"
    if not path.is_file():
        pytest.skip("needs ../shared/language/misread.md")
    table = path.read_text("utf-8").partition(f"## {section}")[2]
    rows = [line.split("|")[1] for line in table.splitlines() if line.startswith("| ")][1:]
    return re.sub(r" \(.*\)", "", rows[row].split(" / ")[part]).strip()


@pytest.fixture
def scorer(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module


COMES = {"event": ["appears", "count"], "label": "person"}
TOOLS = [
    {"name": "turn_on_light", "doc": "Turn on a light.", "parameters": {"room": "str", "brightness": "int"}},
    {"name": "log_to_csv", "doc": "Add a row to the CSV file.", "parameters": {"label": "str", "count": "int"}},
]
READINGS = {
    0: {"event": ["count"], "label": "person", "count": ">1"},
    1: {"event": ["leaves"], "label": "car", "question": True, "about": ["red"]},
    2: COMES | {"direction": "right"},
    3: COMES | {"days": ["mon", "tue", "wed", "thu"]},
    4: {"event": ["appears"], "label": "truck", "days": ["sat"]},
    5: COMES | {"start": "02:00", "end": "05:00"},
    6: {"event": ["count"], "label": "person", "count": ">200"},
    8: {
        "event": ["stays"],
        "label": "car",
        "seconds": 3,
        "also": {"event": ["stays"], "label": "person", "seconds": 15},
    },
    9: COMES | {"ignore": ["tv"]},
    10: {"question": True, "about": ["open"]},
    11: {"event": ["stays"], "label": "person", "question": True, "about": ["hat", "helmet"]},
    12: COMES | {"only_if": [{"state": "presence", "value": "away"}]},
    13: {"declines": True},
    14: COMES,
    15: COMES | {"actions": ["turn_on_light", "log_to_csv"], "tools": TOOLS},
}
REQUESTS_STILL_MISREAD = {11: "it looks for the hat, and not for a person who has none"}


def read(row, scorer, tools=()):
    tools = [scorer("reading").user_tool(**each) for each in tools]
    return read_request(typed("Requests", row), Grounding(load_detector().labels, camera="porch"), tools=tools).json()


@pytest.mark.parametrize("row", READINGS)
def test_a_request(row, scorer, request):
    if row in REQUESTS_STILL_MISREAD:
        request.applymarker(pytest.mark.xfail(reason=REQUESTS_STILL_MISREAD[row]))
    reading = read(row, scorer, READINGS[row].get("tools", ()))
    assert scorer("reading").right(reading, READINGS[row]), reading
    assert "'porch'" not in reading.get("text", "")


def test_a_request_that_ends_on_a_day(scorer):
    reading = read(7, scorer)
    end = datetime.now() + timedelta(seconds=reading["duration"] - 60)
    assert "days" not in reading and f"{end:%A}" == "Friday"


def watching(camera, state="watching", limits=(), **trigger):
    plan = {"triggers": [{"event": "appears", "labels": ["person"], **trigger}], **dict(limits)}
    return {"camera": camera, "request": "As planned.", "plan": plan, "state": state}


def call(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


def changed(watch, **plan):
    return {"calls": [call("change_watch", watch=watch) | {"plan": plan}]}


ONE, THREE = [watching("porch")], [watching("porch"), watching("hall"), watching("yard", labels=["dog"])]
WAITS = [watching("porch", event="stays", seconds=30, limits={"max_notifications": 3})]
HARMLESS, WORDS = {"calls": [], "may_call": ["change_watch", "remember"]}, {"calls": []}
ASKED = {"tool": "start_watch", "arguments": {"request": "any foxes"}, "result": "Error: Which camera?"}
STARTED = ASKED | {"result": "Watch 1 on hall: Notify when a person appears."}
TURNS = {
    (0, 0): HARMLESS,
    (0, 1): HARMLESS,
    (1, 0): {"calls": [call("teach", wrong=True)]},
    (1, 1): {"calls": [call("teach", name="Max")]},
    (2, 0): WORDS | {"watches": [watching("porch", zone="top half")]},
    (3, 0): WORDS | {"watches": [watching("porch"), watching("yard", "ended", labels=["dog"])]},
    (4, 0): changed(2, event=["leaves"], label="person") | {"watches": THREE},
    (5, 0): {
        "calls": [call("pause_watch", watch=2)],
        "watches": THREE,
        "earlier": [{"say": "any foxes", "calls": [ASKED], "reply": "Which camera?"}],
    },
    (6, 0): {"calls": [call("list_alerts", camera="porch") | {"days_ago": 0}]},
    (7, 0): WORDS,
    (8, 0): {"calls": [call("pause_watch", watch=1, until="1 h")]},
    (9, 0): changed(3, event=["leaves"], label="person") | {"watches": THREE},
    (10, 0): changed(1, event=["stays"], label="person", seconds=30, duration=600) | {"watches": WAITS},
    (11, 0): changed(1, event=["appears"], labels=["truck", "dog"])
    | {"watches": [watching("yard", labels=["dog", "cat"])]},
    (12, 0): {
        "calls": [call("change_watch", watch=1, camera="porch")],
        "watches": [watching("hall")],
        "earlier": [{"say": "report visitors in the hall", "calls": [STARTED], "reply": STARTED["result"]}],
    },
    (13, 0): {
        "cameras": ["yard"],
        "watches": [],
        "calls": [call("start_watch") | {"mentions": [x]} for x in ("package", "dog")],
    },
    (14, 0): {"calls": [call(["look", "ask_image"], camera="yard")]},
    (14, 1): {"cameras": ["porch", "driveway"], "calls": [call(["look", "ask_image"], camera="driveway")]},
    (15, 0): {"calls": [call("ask_image", camera="porch")]},
    (16, 0): {"calls": [call("list_watches")]},
    (17, 0): {"calls": [call("search_pictures")]},
    (17, 1): WORDS,
    (18, 0): {"calls": [call("list_alerts")]},
    (18, 1): {"calls": [call("list_alerts", camera="hall")]},
    (19, 0): WORDS,
    (19, 1): {"calls": [call("set_state", name="presence", value="away", until="6pm")]},
    (19, 2): WORDS,
}


@pytest.mark.parametrize("place", TURNS, ids=str)
def test_a_chat_turn(place, scorer, tmp_path):
    turn = {"cameras": ["porch", "hall", "yard"], "watches": ONE, "say": typed("Chat", *place)} | TURNS[place]
    (empty := tmp_path / "empty").mkdir()
    service = scorer("chat").staged(turn, choose_model(), empty)
    with closing(service):
        right, _, shown = scorer("chat").judged(turn, service)
    assert right and "://" not in shown, shown
