"""A camera whose scenes a test writes, and a scripted sub-agent."""

import itertools
import time
from datetime import UTC, datetime, timedelta

import numpy as np

from llmcam.llm.model import call, text_of
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.camera import Camera
from llmcam.vision.scene import Frame, Scene, Thing

FRAME = Frame(np.full((36, 64, 3), 128, np.uint8))
START = datetime(2026, 3, 2, 12, tzinfo=UTC)
PERSON_APPEARS = {"event": "appears", "labels": ["person"]}


def thing(id, since=0, label="person", x=0.5, **fields):
    return Thing(id, label, (x - 0.05, 0.3, x + 0.05, 0.9), 0.9, since, **fields)


def scene(t, *things, start=START, seen=None, **fields):
    return Scene(t, start + timedelta(seconds=t), t if seen is None else seen, things, frame=FRAME, **fields)


def visits(count, every=10, start=START):
    """An empty room, into which one person after another comes for a moment."""
    yield scene(0, start=start)
    for n in range(1, count + 1):
        yield scene(n * every, thing(n, n * every), start=start)
        yield scene(n * every + every / 2, start=start)


class Storyboard(Camera):
    """A stepped camera that plays the given scenes."""

    name, detector_name, labels = "storyboard", "none", ("person", "dog", "car")
    source = weights = latest = ended = None
    stepped, live, failed, duration, frames, detector_runs = True, False, False, None, 0, 0

    def __init__(self, scenes, zones=None):
        self._scenes, self._listeners, self.zones = iter(scenes), [], zones or {}

    def subscribe(self, listener):
        self._listeners.append(listener)

    def unsubscribe(self, listener):
        self._listeners = [other for other in self._listeners if other != listener]

    def step(self):
        scene = next(self._scenes, None)
        self.latest, self.ended = scene or self.latest, None if scene else "the story ended"
        self.frames += scene is not None
        for listener in self._listeners:
            listener(scene)
        return scene

    def close(self):
        pass


def dutiful(*triggers, **limits):
    """Answers as a sub-agent that arms these triggers, and then sends every event."""

    def answer(messages):
        messages = messages["messages"] if isinstance(messages, dict) else messages
        if "Event: " in text_of(messages[1]):
            return call("send_notification")
        return call("wait_for", triggers=list(triggers or [PERSON_APPEARS]), **limits)

    return answer


def scripted(*triggers, **limits):
    return ScriptedModel(then=dutiful(*triggers, **limits))


class Live(Storyboard):
    """A live camera, whose scenes come when the test says so."""

    stepped, live = False, True

    def __init__(self, zones=None):
        super().__init__((), zones)
        self._ids, self._zero = itertools.count(1), time.monotonic()

    def show(self, *things, **fields):
        t = time.monotonic() - self._zero
        self.latest = Scene(t, datetime.now(UTC), t, things, frame=FRAME, **fields)
        for listener in list(self._listeners):
            listener(self.latest)

    def visit(self, x=0.5):
        self.show()
        self.show(thing(next(self._ids), x=x))
