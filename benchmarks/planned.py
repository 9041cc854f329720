"""Scores what llmcam sees, apart from how it reads: each case is given its trigger, and each clip is read once."""

import functools
import os
import tempfile
from dataclasses import replace
from unittest import mock

from baselines import READINGS

from llmcam import Camera
from llmcam.agents.watch.conditions import condition
from llmcam.agents.watch.events import troubles
from llmcam.agents.watch.triggers import CameraTrigger


def _trigger(event, label, **more):
    return {"event": event, "labels": [label], **more}


TRIGGERS = READINGS | {  # By case name. A case may bring its own, as `reading`.
    **dict.fromkeys(["driveway-no-car-arrives", "night-street-no-car-arrives"], _trigger("appears", "car")),
    **dict.fromkeys(["carpark-car-arrives", "campus-no-car-arrives"], _trigger("appears", "car")),
    **dict.fromkeys(["driveway-no-car-leaves", "carpark-car-leaves"], _trigger("leaves", "car")),
    **dict.fromkeys(["carpark-bicycle", "campus-bicycles"], _trigger("appears", "bicycle")),
    **dict.fromkeys(
        ["night-street-heading-right", "warehouse-heading-right"], _trigger("appears", "person", direction="right")
    ),
    "corridor-more-than-2": _trigger("count", "person", op=">", number=2),
    "shop-entrance-person-appears": _trigger("appears", "person"),
    "garden-more-than-3-dogs": _trigger("count", "dog", op=">", number=3),
    "garden-no-cat": _trigger("appears", "cat"),
}


def reading_of(case):
    """The trigger's fields, or None for a case that needs a vision model."""
    return case.get("reading") or TRIGGERS.get(case["name"])


@functools.lru_cache(1)
def _scenes(clip):
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, LLMCAM_HOME=home),
        Camera(clip, realtime=False) as camera,
    ):
        return [replace(scene, frame=None) for scene in iter(camera.step, None)]


def run_planned(case):
    """The lines that a watch with the right plan would write for `case`."""
    reading, before, sent = dict(reading_of(case)), None, 0
    limit = reading.pop("max_notifications", None)
    state = condition(CameraTrigger(**reading))
    for scene in _scenes(case["clip"]):
        yield from ({"type": "status", "state": notice.state} for notice in troubles(scene.t, "", before, scene))
        before, hits = scene, list(state.see(scene)) if scene.usable else []
        yield from ({"type": "notification", "t": scene.t} for _ in hits[: limit and limit - sent])
        if limit and (sent := sent + len(hits)) >= limit:
            break
    yield {"type": "stopped", "t": scene.t}


def planned(cases):
    """The arguments for `score_cases`."""
    known = sorted(filter(reading_of, cases), key=lambda case: case["clip"])
    title = f"llmcam, given the trigger ({len(cases) - len(known)} cases have none, and are left out)"
    return known, lambda case: list(run_planned(case)), title
