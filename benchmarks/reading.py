"""Scores how a model reads requests. The format of a requests file is in docs/accuracy.md."""

import json
import re
import time
from pathlib import Path

from llmcam.agents.watch.grounding import Grounding
from llmcam.core.fn_to_schema import Tool
from llmcam.core.reading import read_request
from llmcam.vision.detection.weights import load_detector
from llmcam.vision.zones import rectangle

TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
PLAN_KEYS = "max_notifications", "duration", "stop_at", "start", "end", "days", "min_gap"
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
    )


def right(reading, wanted):
    """Whether the plan holds all that is wanted, and nothing else."""
    if wanted.get("declines") or reading["type"] == "declined":
        return bool(wanted.get("declines")) and reading["type"] == "declined"
    expected = [wanted, *([wanted["also"]] if "also" in wanted else [])]
    triggers, until = reading["triggers"], reading["until"]
    return (
        all(any(fits(t, w) for t in triggers) for w in expected)
        and all(any(fits(t, w) for w in expected) for t in triggers)
        and {label for t in triggers for label in t.get("labels", [])} <= {x for w in expected for x in labels_of(w)}
        and [fits(t, wanted.get("until", {})) for t in until] == [True] * ("until" in wanted)
        and all(reading.get(key) == wanted.get(key) for key in PLAN_KEYS)
        and set(reading.get("actions", ())) == set(wanted.get("actions", ()))
        and bool(reading.get("left_out")) == bool(wanted.get("left_out"))
    )


def score_requests(path):
    """Print the score, and each misreading unless the file is one that must never be tuned on."""
    requests = [json.loads(line) for line in Path(path).read_text("utf-8").splitlines() if line.strip()]
    score, seconds, labels = 0, [], load_detector().labels
    for wanted in requests:
        zones = {name: rectangle(name, (0, 0, 1, 1)) for name in wanted.get("zones", ())}
        grounding, began = Grounding(wanted.get("detector", labels), zones), time.monotonic()
        tools = [user_tool(**each) for each in wanted.get("tools", ())]
        reading = read_request(wanted["request"], grounding, tools=tools).json()
        seconds.append(time.monotonic() - began)
        score += (correct := right(reading, wanted))
        if not correct and "untouched" not in Path(path).name:
            print(f"{wanted['request']}\n    {reading.get('text') or reading['message']}", flush=True)
    median = sorted(seconds)[len(seconds) // 2]
    print(f"{Path(path).name}: {score} of {len(requests)} right ({score / len(requests):.0%}), median {median:.1f} s")
    return score, len(requests)
