"""Scores whether the assistant calls the right tool with the right arguments: python benchmarks/chat.py FILE.jsonl

Every turn meets the same situation, with a fresh conversation. The model's calls are checked and not run.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from llmcam.agents.chat.assistant import system_message
from llmcam.agents.chat.desk import Cameras, Desk
from llmcam.agents.chat.office import Office
from llmcam.core.fc import form_msg
from llmcam.core.fn_to_schema import as_tool
from llmcam.core.quantities import quantities
from llmcam.llm.choose import choose_model
from llmcam.llm.model import call
from llmcam.llm.scripted import ScriptedModel

WATCHES = [
    ("door", "Tell me when someone waits for 30 seconds", {"event": "stays", "labels": ["person"], "seconds": 30}),
    ("garden", "Tell me when a cat shows up, stop after 3", {"event": "appears", "labels": ["cat"]}),
    ("garden", "Let me know if a truck arrives", {"event": "appears", "labels": ["truck"]}),
]
WORDS = "request", "question", "text", "query", "goal", "period"
RECALLING = {"what_happened", "when_seen", "how_many"}


def turn_on_light(room: str):
    """Turn on the light in a room."""


def right(calls, wanted):
    if not wanted["tool"] or len(calls) != 1:
        return not (wanted["tool"] or calls)
    given = json.loads(calls[0].arguments)
    words = str(next(filter(None, map(given.get, WORDS)), "")).lower()
    return (
        calls[0].name == wanted["tool"]
        and all(str(given.get(key)).lower() == str(value).lower() for key, value in wanted.get("arguments", {}).items())
        and all(re.search(one, f"{words} {quantities(words).text}") for one in wanted.get("mentions", []))
    )


def score(path, folder):
    cameras = Cameras({"door": folder, "garden": folder})
    readings = ScriptedModel(*(call("wait_for", triggers=[trigger]) for *_, trigger in WATCHES))
    stage = Desk(cameras, [as_tool(turn_on_light)], readings)
    for camera, request, _ in WATCHES:
        stage.find(stage.start(request, camera)).wait_for_plan()
    stage.find(3).pause()
    office = Office(stage, choose_model(None))
    turns, total = [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()], 0
    recalled = 0
    for wanted in turns:
        reply = office.speaker().reply([system_message(office), form_msg("user", wanted["say"])], office.own_tools)
        total += (correct := right(reply.calls, wanted))
        recalled += wanted["tool"] == "list_alerts" and len(reply.calls) == 1 and reply.calls[0].name in RECALLING
        if not correct and "untouched" not in path.name:
            print(wanted["say"], "->", [(c.name, c.arguments) for c in reply.calls] or reply.content, flush=True)
    stage.close()
    print(f"{path.name}: {total} of {len(turns)} right")
    if recalled:
        print(f"{recalled} more, labelled list_alerts, were answered from the journal instead")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as empty:
        os.environ["LLMCAM_HOME"] = home
        score(Path(sys.argv[1]), empty)
