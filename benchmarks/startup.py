"""Wall time from the start of a process to its first frame, and to the embedded model's plan.

Each command is run once beforehand, untimed, so that its models are cached.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time

from workshop import HERE, TIMEOUT, Table

from llmcam.base.errors import LLMCamError

FRAME_SECONDS, PLAN_SECONDS = 2, 10  # The targets
FIRST_FRAME = """
import sys, contenders
contenders.run_events(sys.argv[1], lambda scene: print('{"type": "frame"}', flush=True))
"""
REQUESTS = [
    "Give me a shout whenever a visitor turns up.",
    "if a van is parked out front for 10 minutes I want to know, but at most 2 messages",
    "Warn me when more than four people are in the room, until 18:30.",
    "Is anybody carrying a ladder? Let me know when that happens.",
]


def seconds_until(kind, *arguments):
    """How long Python, run with `arguments`, takes to write a JSON line of this kind."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as errors:
        env = os.environ | {"LLMCAM_HOME": home, "PYTHONPATH": str(HERE.resolve())}
        began = time.monotonic()
        with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=errors, env=env) as process:
            (limit := threading.Timer(TIMEOUT, process.kill)).start()
            try:
                if any(json.loads(line)["type"] == kind for line in process.stdout):
                    return time.monotonic() - began
            finally:
                limit.cancel()
                process.kill()
        errors.seek(0)
        raise LLMCamError(f"There was no {kind} for {arguments[-1]!r}. {errors.read()[-1000:]}")


def startup(workshop, options):
    table, clip = Table("Start-up", "Until", "Median of 3, s", "Slowest, s", "Target"), workshop.original("entry")
    watch = "-c", "from llmcam.app.cli import main; main()", "watch", "--json", "--model", "local", "--camera", clip
    jobs = [("the first frame of `llmcam events`", FRAME_SECONDS, ("frame", "-c", FIRST_FRAME, clip))]
    jobs += [(f'the plan for "{request}"', PLAN_SECONDS, ("plan", *watch, request)) for request in REQUESTS]
    for name, limit, job in jobs:
        _, *times = (seconds_until(*job) for _ in range(4))
        verdict = table.judge(f"{limit} s until {name}", max(times) <= limit)
        table.row(name, f"{statistics.median(times):.2f}", f"{max(times):.2f}", f"{limit}: {verdict}")
    return table.targets
