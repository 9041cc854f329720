"""Scores how a model reads requests. The format of a requests file is in docs/accuracy.md."""

import json
import re
import time
from itertools import permutations
from pathlib import Path

from llmcam.agents.watch.grounding import Grounding
from llmcam.agents.watch.triggers import CameraOnlyIf
from llmcam.core.fn_to_schema import Tool
from llmcam.core.reading import read_request
from llmcam.vision.detection.weights import load_detector
from llmcam.vision.zones import rectangle

TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
PLAN_KEYS = "max_notifications", "duration", "stop_at", "start", "end", "days", "min_gap", "quiet", "starts_in"
NAMING_KEYS = "ignore", "from_zone", "not_from_zone", "names", "except_names", "time", "state", "value"
HOUSEHOLD_KEYS = {*NAMING_KEYS, "only_if", "quiet", "starts_in", "taught", "states"}
SMALL_WORDS = {"the", "and", "has", "you", "can", "see", "there", "any", "not", "tell", "person", "car", "this", "with"}


def user_tool(name, doc, parameters):
    properties = {key: {"type": TYPES[kind]} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool({"name": name, "description": doc, "parameters": schema}, lambda **_: None)


def labels_of(wanted):
    return wanted.get("labels") or [wanted[key] for key in ["label"] if key in wanted]


def names_it(question, wanted):
    """A question counts only if it names what was asked for: one of `about`, or else a telling word of the request."""
    words = wanted.get("about") or [w[:5] for w in set(re.findall(r"\w{3,}", wanted["request"].lower())) - SMALL_WORDS]
    return any(re.search(rf"\b{re.escape(word)}", question.lower()) for word in words)


def same_count(trigger, wanted):
    """Counts are whole numbers, so ">3" and ">=4" are the same reading."""
    op, number = re.fullmatch(r"([<>=!]+)(-?\d+)", wanted).groups()
    given = trigger.get("op"), trigger.get("number")
    equal = {">": (">=", 1), ">=": (">", -1), "<": ("<=", -1), "<=": ("<", 1)}.get(op, (op, 0))
    return given in ((op, int(number)), (equal[0], int(number) + equal[1]))


def folded(names):
    """A name, a list of names or None, as a set in lower case."""
    return {name.lower() for name in ([names] if isinstance(names, str) else names or ())}


def met_by(condition):
    """The answer, value or counts that meet a condition, so that "<1" and "==0" are the same reading."""
    only = CameraOnlyIf.model_construct(**condition)
    return only.answer if only.question else folded(only.value) if only.state else [*filter(only.holds, range(1000))]


def same_condition(given, wanted):
    """A list stands for any one of its items, as a question may be asked either way round."""
    if isinstance(wanted, list):
        return any(same_condition(given, one) for one in wanted)
    return (
        (names_it(given.get("question", ""), wanted) if wanted.get("question") else "question" not in given)
        and all(folded(given.get(key)) == folded(wanted.get(key)) for key in ("state", "labels", "zone"))
        and met_by(given) == met_by(wanted)
    )


def paired(given, wanted, same):
    """Whether the two lists match one to one, in any order."""
    return len(given) == len(wanted) and any(all(map(same, order, wanted)) for order in permutations(given))


def as_left_out(reading):
    """`reading` without its household fields and triggers, and with `left_out` set if it had any."""

    def plain(fields):
        return {key: value for key, value in fields.items() if not (key in HOUSEHOLD_KEYS and value)}

    kept = plain(reading)
    for key in "triggers", "until":
        kept[key] = [plain(trigger) for trigger in reading[key] if trigger["event"] not in ("at", "state")]
    return kept | {"left_out": reading.get("left_out") or kept != reading}


def fits(trigger, wanted):
    labels = trigger.get("labels", [])
    if wanted.get("question"):
        if not names_it(trigger.get("question", ""), wanted):
            return False
    elif "question" in trigger or trigger.get("seconds") != wanted.get("seconds"):
        return False
    if (
        trigger["event"] == "count"
        and not wanted.get("question")
        and not same_count(trigger, wanted.get("count", ">0"))
    ):
        return False
    if "tool" in wanted and "count" in wanted and not same_count(trigger, wanted["count"]):
        return False
    return (
        trigger["event"] in wanted.get("event", [trigger["event"]])
        and (labels_of(wanted)[0] in labels if labels_of(wanted) else not labels)
        and all(trigger.get(key) == wanted.get(key) for key in ("zone", "direction", "tool"))
        and all(folded(trigger.get(key)) == folded(wanted.get(key)) for key in NAMING_KEYS)
    )


def right(reading, wanted):
    """Whether the plan holds all that is wanted, and nothing else."""
    if wanted.get("declines") or reading["type"] == "declined":
        return bool(wanted.get("declines")) and reading["type"] == "declined"
    expected = [wanted, *([wanted["also"]] if "also" in wanted else [])]
    if wanted.get("left_out") and not HOUSEHOLD_KEYS & {*wanted, *wanted.get("also", ()), *wanted.get("until", ())}:
        reading = as_left_out(reading)
    triggers, until = reading["triggers"], reading["until"]
    return (
        all(any(fits(t, w) for t in triggers) for w in expected)
        and all(any(fits(t, w) for w in expected) for t in triggers)
        and {label for t in triggers for label in t.get("labels", [])} <= {x for w in expected for x in labels_of(w)}
        and [fits(t, wanted.get("until", {})) for t in until] == [True] * ("until" in wanted)
        and all((reading.get(key) or None) == wanted.get(key) for key in PLAN_KEYS)
        and paired(reading.get("only_if", ()), wanted.get("only_if", ()), same_condition)
        and set(reading.get("actions", ())) == set(wanted.get("actions", ()))
        and bool(reading.get("left_out")) == bool(wanted.get("left_out"))
    )


def grounding_for(wanted, labels):
    """What the line says is at hand."""
    zones = {name: rectangle(name, (0, 0, 1, 1)) for name in wanted.get("zones", ())}
    taught, states = wanted.get("taught", []), wanted.get("states", {})
    return Grounding(wanted.get("detector", labels), zones, names=lambda: taught, states=lambda: states)


def score_requests(path):
    """Print the score, and each misreading unless the file is one that must never be tuned on."""
    requests = [json.loads(line) for line in Path(path).read_text("utf-8").splitlines() if line.strip()]
    score, seconds, labels = 0, [], load_detector().labels
    for wanted in requests:
        grounding, began = grounding_for(wanted, labels), time.monotonic()
        tools = [user_tool(**each) for each in wanted.get("tools", ())]
        reading = read_request(wanted["request"], grounding, tools=tools).json()
        seconds.append(time.monotonic() - began)
        score += (correct := right(reading, wanted))
        if not correct and "untouched" not in Path(path).name:
            print(f"{wanted['request']}\n    {reading.get('text') or reading['message']}", flush=True)
    median = sorted(seconds)[len(seconds) // 2]
    print(f"{Path(path).name}: {score} of {len(requests)} right ({score / len(requests):.0%}), median {median:.1f} s")
    return score, len(requests)
