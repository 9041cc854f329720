"""Scores what a sub-agent does when it is woken: `python benchmarks/wakes.py FILE.jsonl`. Outcomes are model-labelled.

A line with `results` is a whole stream over a user's `function`, which the model plans by itself. A line with a `plan`
is a single wake. An alert that went out without the model's decision is a miss.
"""

import argparse
import inspect
import json
import os
import tempfile
import threading
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

from llmcam.agents.watch.agent import ContextFinder
from llmcam.agents.watch.grounding import Grounding
from llmcam.agents.watch.triggers import CameraPlan
from llmcam.core.agent import Agent
from llmcam.core.events import Event
from llmcam.core.fc import form_msgs
from llmcam.core.fn_to_schema import function_schema
from llmcam.core.waiter import Sensor, Waiter
from llmcam.llm.choose import choose_model
from llmcam.vision.zones import PARTS

LABELS = ["person", "bicycle", "car", "motorcycle", "bus", "truck", "boat", "bird", "cat", "dog", "horse", "sheep"]
LABELS += ["cow", "bench", "suitcase", "bottle", "cup", "cake", "chair", "couch", "dining table", "laptop"]
TYPES = {"str": str, "int": int, "float": float, "bool": bool}
MAX_WAKES, MAX_CLOCK, MAX_SECONDS = 15, 7 * 86400, 600
OVER, TOO_LONG = "the line is over", "it took too long"


class Clock(Sensor):
    """Stands still until `t` is moved."""

    live = False

    def __init__(self, start, domain=Sensor.domain):
        self.start, self.t, self.domain = start, 0.0, domain

    def now(self):
        return self.t, self.start + timedelta(seconds=self.t)


class Results(Waiter):
    """Its clock jumps, and its function gives the next result at each poll or call."""

    def __init__(self, line):
        self.tool = function_schema(self.read, name=line["function"]["name"], description=line["function"]["doc"])
        super().__init__([self.tool], Clock(datetime(2026, 3, 4, 10).astimezone()))
        self.results, self.index, self.wakes = line["results"], -1, 0
        self.read_at, self.asleep = None, False

    def read(self):
        if not (self.asleep and self.read_at == self.sensor.t):  # Two triggers that are due together share one poll.
            self.index, self.read_at = min(self.index + 1, len(self.results) - 1), self.sensor.t
        return self.results[self.index]

    def next(self):
        self.asleep, self.wakes = True, self.wakes + 1
        event = super().next()
        self.asleep = False
        return event

    def idle(self, seconds):
        if self.index == len(self.results) - 1:
            self.end(OVER)
        elif self.wakes > MAX_WAKES or self.sensor.t > MAX_CLOCK:
            self.end(TOO_LONG)
        else:
            self.sensor.t += max(seconds, 0.001)


class OneEvent(Waiter):
    """Has the line's plan, and gives the line's event at the line's time."""

    index = 0

    def __init__(self, line):
        fields, time = dict(line["plan"]), datetime.fromisoformat(line["time"]).astimezone()
        plan = CameraPlan(**fields, actions=list(line.get("calls", ())))
        zones = {t.zone: replace(PARTS["centre"], name=t.zone) for t in plan.triggers if t.zone}
        polled = [function_schema(lambda: "", name=t.tool) for t in plan.triggers if t.tool]
        tools = [*polled, *(user_tool(t, []) for t in line.get("tools", ()))]
        super().__init__(tools, Clock(time, Grounding(LABELS, zones)))
        self.arm(plan)
        trigger = self.plan.triggers[0]
        self.events = [Event(0, time, trigger, line["event"], doubtful=bool(trigger.tool and not trigger.op))]

    def next(self):
        self.ended = OVER
        return self.events.pop() if self.events else None


def user_tool(spec, calls):
    def tool(**arguments):
        calls.append((spec["name"], arguments))
        return "Done."

    kind, wanted = inspect.Parameter.KEYWORD_ONLY, spec["parameters"].items()
    tool.__signature__ = inspect.Signature([inspect.Parameter(name, kind, annotation=TYPES[t]) for name, t in wanted])
    return function_schema(tool, name=spec["name"], description=spec["doc"])


def play(request, waiter, tools, model, **options):
    """The outcome of each result or event that the stream got to."""
    sent = {}

    def send_notification(msg: str):
        """Notify the user."""
        sent[waiter.index] = "unchecked" if "Not checked by the model" in msg else "notify"

    messages = form_msgs([("user", request)])
    stream = Agent(
        [send_notification, *tools], messages, model=model, waiter=waiter, listener=lambda _: None, **options
    )
    (limit := threading.Timer(MAX_SECONDS, stream.stop, [TOO_LONG])).start()
    stream.run()
    limit.cancel()
    got, reason = [sent.get(index, "pass") for index in range(waiter.index + 1)], stream.stopped.reason
    if stream.error:
        print(f"A stream failed with {type(stream.error).__name__}.")
    if stream.error or reason == TOO_LONG or not got:
        return [*got[:-1], reason]
    return got if reason == OVER else [*got[:-1], f"{got[-1]}+stop".removeprefix("pass+")]


def whole_stream(line, model):
    waiter = Results(line)
    got, wanted = play(line["request"], waiter, [waiter.tool], model), line["outcomes"]
    return len(got) == len(wanted) and all(one in fine for one, fine in zip(got, wanted, strict=True)), got


def folded(value):
    return value.casefold() if isinstance(value, str) else value


def single_wake(line, model):
    calls, wanted = [], line.get("calls", {})
    tools = [user_tool(spec, calls) for spec in line.get("tools", ())]
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, LLMCAM_HOME=home):
        folder = Path(home, "workspace", "kb")
        folder.mkdir(parents=True)
        for number, note in enumerate(line.get("notes", ())):
            article = {"title": " ".join(note.split()[:4]), "body": note}
            (folder / f"{number}.yaml").write_text(json.dumps(article, ensure_ascii=False), encoding="utf-8")
        [got] = play(line["request"], OneEvent(line), tools, model, look_up=ContextFinder())
    called_rightly = {name for name, _ in calls} == set(wanted) and all(
        folded(arguments.get(key)) == folded(value) for name, arguments in calls for key, value in wanted[name].items()
    )
    return got in line["outcomes"] and called_rightly, [got, *calls]


def main(path, model):
    scores = {"streams": [], "single wakes": []}
    for line in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        kind, score = ("streams", whole_stream) if "results" in line else ("single wakes", single_wake)
        right, got = score(line, model)
        scores[kind].append(right)
        if not right and "untouched" not in path.name:
            seen, wanted = line.get("results") or line["event"], f"{line['outcomes']} {line.get('calls', '')}"
            print(f"{line['request']} / {seen}: {got}, not {wanted}", flush=True)
    for kind, rights in {"total": sum(scores.values(), []), **scores}.items():
        print(f"{kind}: {sum(rights)} of {len(rights)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    main(parser.parse_args().file, choose_model())
