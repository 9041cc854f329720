"""Scores whether the assistant calls the right tools with the right arguments: python benchmarks/chat.py FILE.jsonl

A line with `calls` sets its own scene: `cameras`, `watches`, and perhaps `tools`, `notes`, `states` (each with its
values, the present one last) and `earlier` turns. Its reply must make those calls in any order, and no others but those
in `may_call`. A list stands for any one of its items, and an argument that the line does not name may be anything.
`until` is compared as a time. To pause or resume all counts as one call for each watch that it changes.
A line with `tool` meets the fixed SCENE below.

Only the first reply is checked. Its calls are not run, except change_watch, which is judged by the plan that results.
"""

import json
import os
import re
import sys
import tempfile
from contextlib import closing, suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from reading import paired, user_tool
from reading import right as right_plan

from llmcam.agents.chat.conversation import system_message
from llmcam.agents.chat.recall import Recall
from llmcam.agents.chat.service import Service
from llmcam.agents.chat.tools import builtin_tools
from llmcam.base.errors import LLMCamError
from llmcam.base.states import set_state
from llmcam.base.times import coming
from llmcam.core.fc import form_msg
from llmcam.delivery.outbox import outbox
from llmcam.llm.choose import choose_model
from llmcam.llm.model import Model, Reply, call

WATCHES = [
    ("door", "Tell me when someone waits for 30 seconds", {"event": "stays", "labels": ["person"], "seconds": 30}),
    ("garden", "Tell me when a cat shows up, stop after 3", {"event": "appears", "labels": ["cat"]}),
    ("garden", "Let me know if a truck arrives", {"event": "appears", "labels": ["truck"]}),
]
SCENE = {
    "cameras": ["door", "garden"],
    "watches": [
        {"camera": camera, "request": request, "plan": {"triggers": [trigger]}, "state": state}
        for (camera, request, trigger), state in zip(WATCHES, ["watching", "watching", "paused"], strict=True)
    ],
    "tools": [{"name": "turn_on_light", "doc": "Turn on the light in a room.", "parameters": {"room": "str"}}],
}
WORDS = "request", "question", "text", "query", "goal", "period", "correction", "when", "description"
DEFAULTS = {"when_seen": {"event": "seen", "which": "last"}, "how_many": {"event": "came"}}
NEED_CAMERA = {"ask_image", "start_watch", "plan_goal", "teach_state"}
NEED_WATCH = {"change_watch", "pause_watch", "resume_watch", "stop_watch"}
RECALLING = {"what_happened", "when_seen", "how_many"}


class Staged(Model):
    """Gives the staged watches their plans, and is `model` from then on."""

    def __init__(self, plans, model):
        self.plans, self.model, self.name, self.costs_money = plans, model, model.name, model.costs_money

    def reply(self, messages, tools=()):
        return Reply(calls=(self.plans.pop(0),)) if self.plans else self.model.reply(messages, tools)


def staged(turn, model, empty):
    """A service in the state that `turn` describes."""
    plans = [call("wait_for", **each["plan"]) for each in turn["watches"]]
    tools = [user_tool(**each) for each in turn.get("tools", [])]
    service = Service(dict.fromkeys(turn["cameras"], empty), tools=tools, model=Staged(plans, model))
    for each in turn["watches"]:
        watch = service.find(service.start(each["request"], each["camera"]))
        assert watch.wait_for_plan(60) and watch.plan, "A staged watch got no plan."
        {"watching": watch.resume, "paused": watch.pause, "ended": watch.stop}[each["state"]]()
    for name, values in turn.get("states", {}).items():
        for value in values:
            set_state(name, value)
    service.knowledge.folder.mkdir(parents=True, exist_ok=True)
    for number, note in enumerate(turn.get("notes", [])):
        title, _, body = note.partition(": ")
        (service.knowledge.folder / f"{number}.yaml").write_text(json.dumps({"title": title, "body": body or title}))
    now = datetime.now(UTC)
    goals = [c["arguments"] for each in turn.get("earlier", []) for c in each["calls"] if c["tool"] == "plan_goal"]
    plans = [goal | {"since": now, "until": now + timedelta(days=1)} for goal in goals]
    (service.workspace.folder / "plans.json").write_text(json.dumps(plans, default=datetime.isoformat))
    return service


def history(earlier):
    for each in earlier:
        yield form_msg("user", each["say"])
        for done in each["calls"]:
            made = call(done["tool"], **done["arguments"])
            yield Reply(calls=(made,)).message()
            yield {"role": "tool", "tool_call_id": made.id, "content": done["result"]}
        yield Reply(each["reply"]).message()


def answer(turn, service):
    messages = [system_message(service), *history(turn.get("earlier", [])), form_msg("user", turn["say"])]
    return service.model.reply(messages, [*builtin_tools(service), *service.user_tools])


def changed(service, given):
    """The plan that results from change_watch, or None if it fails."""
    with suppress(LLMCamError):
        next(tool for tool in builtin_tools(service) if tool.name == "change_watch").invoke(given)
        return service.find(int(given["watch"])).plan.json()
    return None


def days_ago(service, period):
    """How many days ago `period` begins, or None."""
    with suppress(LLMCamError):
        since = Recall(service.journal)._archive.scope(period, None).period.since
        return since and (date.today() - since.astimezone().date()).days
    return None


def end_of(until, now):
    """The moment that `until` names, or `until` itself if it names none."""
    with suppress(LLMCamError):
        return until and coming(str(until), now)
    return until


def among(value, wanted, key=None):
    options, now = wanted if isinstance(wanted, list) else [wanted], datetime.now().astimezone()
    if key == "until":
        return end_of(value, now) in [end_of(one, now) for one in options]
    return any(value == one or str(value).lower() == str(one).lower() for one in options)


def fits(name, given, wanted, more_words=""):
    words = " ".join([*(str(given.get(key) or "") for key in WORDS), more_words]).lower()
    return (
        among(name, wanted["tool"])
        and all(among(given.get(key), value, key) for key, value in wanted.get("arguments", {}).items())
        and all(re.search(one, words) for one in wanted.get("mentions", []))
    )


def right_in_fixed_scene(calls, wanted, service):
    if not wanted["tool"] or len(calls) != 1:
        return not (wanted["tool"] or calls)
    name, given = calls[0]
    plan = changed(service, given) if name == wanted["tool"] == "change_watch" else None
    return fits(name, given, wanted, plan["text"] if plan else "")


def for_each_watch(calls, service):
    """The calls, with a pause or resume of all written out for each watch that it changes."""
    states = {"pause_watch": ("watching", "blind"), "resume_watch": ("paused",)}
    for name, given in calls:
        if name in states and given.get("watch") in (None, ""):
            yield from ((name, given | {"watch": n}) for n, w in service.watches.items() if w.state in states[name])
        else:
            yield name, given


def effective(calls, service):
    """The calls with their defaults filled in, and without those that the product would refuse in words."""
    cameras, running = service.cameras.names, [number for number, watch in service.watches.items() if not watch.stopped]
    for name, arguments in calls:
        given = {"camera": cameras[0]} if len(cameras) == 1 and name not in NEED_WATCH else {}
        given |= DEFAULTS.get(name, {}) | {key: value for key, value in arguments.items() if value not in (None, "")}
        if name == "look" and "camera" not in given:
            yield from ((name, {"camera": camera}) for camera in cameras)
        elif name in NEED_WATCH:
            yield from [(name, given)] * among(given.get("watch"), running)
        elif among(given.get("camera"), cameras) or not ("camera" in given or name in NEED_CAMERA):
            yield name, given


def right(calls, turn, service):
    def meets(made, wanted):
        name, given = made
        if not fits(name, given, wanted):
            return False
        if "plan" in wanted:
            return bool(plan := changed(service, given)) and right_plan(plan, wanted["plan"])
        return "days_ago" not in wanted or days_ago(service, given.get("period")) == wanted["days_ago"]

    calls = [made for made in effective(calls, service) if made[0] not in turn.get("may_call", [])]
    return paired(calls, turn["calls"], meets)


def judged(turn, service):
    """Whether the turn was answered rightly, the tools called, and what to show if it was not."""
    try:
        reply = answer(turn, service)
        calls = [(made.name, json.loads(made.arguments or "{}")) for made in reply.calls]
    except (LLMCamError, json.JSONDecodeError) as error:
        return False, [], repr(error)
    correct = (right if "calls" in turn else right_in_fixed_scene)([*for_each_watch(calls, service)], turn, service)
    names = [name for name, _ in calls]
    plans = f" {service.list_watches()!r}" if "change_watch" in names else ""
    return correct, names, f"{calls or reply.content}{plans}"


def score(path, model):
    turns = [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]
    total = recalled = 0
    for turn in turns:
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as empty:
            os.environ["LLMCAM_HOME"] = home
            service = staged(turn if "calls" in turn else SCENE, model, empty)
            with closing(outbox()), closing(service):
                correct, names, shown = judged(turn, service)
        total += correct
        recalled += turn.get("tool") == "list_alerts" and len(names) == 1 and names[0] in RECALLING
        if not correct and "untouched" not in path.name:
            print(turn["say"], "->", shown, flush=True)
    print(f"{path.name}: {total} of {len(turns)} right")
    if recalled:
        print(f"{recalled} more, labelled list_alerts, were answered from the journal instead")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings:
        os.environ["LLMCAM_HOME"] = settings
        score(Path(sys.argv[1]), choose_model(None))
