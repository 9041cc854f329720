"""Scores alerts on footage. A cases file lists requests over the clips beside it, and what each should lead to.

`alerts`: one window of video seconds for each expected alert. Any other alert is false, unless it is in `may_alert`.
`stops_by`: the watch ends by itself before that second. `blind`: it says that it cannot see, which others must not.
`max_llm_calls`: the most model calls. `stretch`: reported apart, and not required.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from llmcam.base.errors import LLMCamError, one_line, suggest

TIMEOUT = 1200  # Seconds for one case, which may have to prepare a model


@dataclass(frozen=True)
class Result:
    case: dict
    false: list[float]  # When each false alert came
    missed: list[list[float]]  # The windows that got no alert
    faults: list[str]  # Whatever else was wrong
    llm_calls: int = 0

    @property
    def right(self):
        return not (self.false or self.missed or self.faults)


def load_cases(path, only=()):
    """The cases in the file, or those named in `only`, each with the full path of its clip."""
    path = Path(path).resolve()
    try:
        cases = [
            case | {"clip": path.parent / case["clip"]} | {key: case[key] for key in ("name", "request", "alerts")}
            for case in json.loads(path.read_text("utf-8"))
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise LLMCamError(
            f"Cannot read {path.name} ({one_line(error)}). It must list cases with name, clip, request and alerts."
        ) from None
    names = [case["name"] for case in cases]
    for name in only:
        if name not in names:
            raise LLMCamError(f"There is no case {name!r}. {suggest(name, names)}")
    cases = [case for case in cases if not only or case["name"] in only]
    for case in cases:
        if not case["clip"].is_file():
            raise LLMCamError(f"The clip {case['clip'].name} is missing. Put it beside {path.name}.")
    return cases


def run_product(case):
    """The lines that `llmcam watch --json` writes for `case`, with a data folder of its own."""
    command = [sys.executable, "-c", "from llmcam.app.cli import main; main()", "watch", "--json"]
    command += ["--camera", str(case["clip"]), "--", case["request"]]
    with tempfile.TemporaryDirectory() as home:
        try:
            env = os.environ | {"LLMCAM_HOME": home}
            done = subprocess.run(command, capture_output=True, encoding="utf-8", env=env, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            return [{"type": "error", "message": f"no end within {TIMEOUT} s"}]
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    if done.returncode and not any(line["type"] == "declined" for line in lines):
        last_words = done.stderr.strip().rpartition("\n")[2]
        lines.append({"type": "error", "message": f"exit status {done.returncode}: {last_words}"})
    return lines


def judge(case, lines):
    """How a watch's JSON lines compare with what `case` expects."""
    missed, false = sorted(case["alerts"], key=lambda window: window[1]), []
    for t in sorted(line["t"] for line in lines if line["type"] == "notification"):
        if window := next((window for window in missed if window[0] <= t <= window[1]), None):
            missed.remove(window)  # The one that closes first, so that overlapping windows are shared out best.
        elif not any(start <= t <= end for start, end in case.get("may_alert", ())):
            false.append(t)
    faults = [f"{line['type']}: {line['message']}" for line in lines if line["type"] in ("declined", "error")]
    stopped = next((line for line in lines if line["type"] == "stopped"), {})
    calls, blind = stopped.get("llm_calls", 0), any(line.get("state") == "blind" for line in lines)
    if not (stopped or faults):
        faults.append("never said that it stopped")
    if stopped and "stops_by" in case and stopped["t"] >= case["stops_by"]:
        faults.append(f"still running at {case['stops_by']:g} s")
    if blind != case.get("blind", False):
        faults.append("said that it was blind" if blind else "never said that it was blind")
    if calls > case.get("max_llm_calls", calls):
        faults.append(f"{calls} model calls")
    if any(line.get("unchecked") for line in lines):
        faults.append("an alert went out without the model")
    return Result(case, false, missed, faults, calls)


def _row(name, right, expected, false, missed, notes=""):
    print(f"{name:<38} {right:>8} {expected:>8} {false:>6} {missed:>6}  {notes}".rstrip(), flush=True)


def score_cases(cases, run=run_product, title="llmcam"):
    """Run each case, print a table, and return the results."""
    results = []
    print(f"\n{title}")
    _row("case", "right", "expected", "false", "missed")
    for case in cases:
        results.append(result := judge(case, run(case)))
        notes = [f"false at {', '.join(f'{t:g}' for t in result.false[:8])}"] if result.false else []
        notes += [f"none in {start:g}-{end:g}" for start, end in result.missed] + result.faults
        verdict = "yes" if result.right else "NO"
        _row(case["name"], verdict, len(case["alerts"]), len(result.false), len(result.missed), "; ".join(notes))
    for name, stretch in ("REQUIRED", False), ("STRETCH", True):
        if group := [result for result in results if result.case.get("stretch", False) == stretch]:
            counts = [(len(r.case["alerts"]), len(r.false), len(r.missed)) for r in group]
            _row(name, f"{sum(r.right for r in group)} of {len(group)}", *map(sum, zip(*counts, strict=True)))
    return results
