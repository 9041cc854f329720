"""Two plain ways to watch a clip, to measure llmcam against. Both run Ultralytics on torch with its defaults.

Each is given the right reading for free, judges without error and is charged no model calls.
"""

import functools
import hashlib
import itertools
import json
import operator
import os
from importlib.metadata import version
from pathlib import Path

from llmcam.base.errors import LLMCamError
from llmcam.base.settings import cache, quiet_dependencies

_PERSON = {"event": "appears", "labels": ["person"]}
_CAR = {"event": "appears", "labels": ["car"]}
READINGS = {  # By case name. A case may bring its own, as `reading`.
    **dict.fromkeys(["visits", "idle", "one-second", "night", "dropouts", "infrared-switch"], _PERSON),
    **dict.fromkeys(["parked-cars", "cars-from-above"], _CAR),
    "stop-after-three": _PERSON | {"max_notifications": 3},
    "never": {"event": "appears", "labels": ["dog"]},
    "lingering": {"event": "stays", "labels": ["person"], "seconds": 16},
    "departures": {"event": "leaves", "labels": ["person"]},
    "empty-for-long": {"event": "absent", "labels": ["person"], "seconds": 20},
    "low-stock": {"event": "count", "labels": ["bottle"], "op": "<", "number": 3},
    "last-bottle": {"event": "count", "labels": ["bottle"], "op": "==", "number": 1, "max_notifications": 1},
    "covered-lens": {"event": "leaves", "labels": ["bottle"]},
}
_OPS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">=": operator.ge, ">": operator.gt}


def _frames(clip, interval):
    import cv2

    video, looks = cv2.VideoCapture(str(clip)), 0
    rate = video.get(cv2.CAP_PROP_FPS)
    for index in itertools.count():
        if not video.grab():
            break
        if index >= round(looks * interval * rate):
            yield round(looks * interval, 2), video.retrieve()[1]
            looks += 1
    video.release()


def _looks(clip, interval, tracking):
    """For each look, its time and the label and id of each box. Kept in the cache folder."""
    weights = Path(os.environ.get("LLMCAM_WEIGHTS", ""))
    if not weights.is_file():
        raise LLMCamError("The baselines need Ultralytics weights. Set LLMCAM_WEIGHTS to a .pt file.")
    recipe = f"{interval} {tracking} {version('ultralytics')}".encode()
    file = (
        cache() / "baselines" / f"{hashlib.sha256(clip.read_bytes() + weights.read_bytes() + recipe).hexdigest()}.json"
    )
    if not file.exists():
        quiet_dependencies()
        from ultralytics import YOLO

        yolo, looks = YOLO(weights), []
        look = functools.partial(yolo.track, persist=True) if tracking else yolo.predict
        for t, image in _frames(clip, interval):
            boxes = look(image, verbose=False)[0].summary()
            looks.append([t, [[box["name"], box.get("track_id")] for box in boxes]])
        file.parent.mkdir(exist_ok=True)
        file.with_suffix(".part").write_text(json.dumps(looks))
        file.with_suffix(".part").replace(file)
    return json.loads(file.read_text())


def polled(looks, reading):
    """When someone who sees only how many there are at each look would alert."""
    event, before, since, told = reading["event"], None, None, False
    for t, boxes in looks:
        count = sum(label in reading["labels"] for label, _ in boxes)
        if event in ("appears", "leaves"):
            change, before = 0 if before is None else count - before, count
            yield from [t] * (change if event == "appears" else -change)
            continue
        holds = _OPS[reading["op"]](count, reading["number"]) if event == "count" else bool(count) == (event == "stays")
        since, told = (t if since is None else since, told) if holds else (None, False)
        if holds and not told and t - since >= reading.get("seconds", 0):
            told = True
            yield t


def new_ids(looks, reading):
    """When each id first has a wanted label. What is tracked in the first second was there already."""
    known = set()
    for t, boxes in looks:
        ids = {id for label, id in boxes if id is not None and (t < 1 or label in reading["labels"])}
        yield from [t] * (len(ids - known) if t >= 1 else 0)
        known |= ids


def _reading(case):
    return case.get("reading") or READINGS.get(case["name"], {})


def _run(alerts, interval, tracking, case):
    looks, limit = _looks(case["clip"], interval, tracking), _reading(case).get("max_notifications")
    times = list(alerts(looks, _reading(case)))[:limit]
    end = times[-1] if len(times) == limit else looks[-1][0]
    return [*({"type": "notification", "t": t} for t in times), {"type": "stopped", "t": end}]


def baselines(cases):
    """For each baseline: the cases that it can express, the function that runs one, and its title."""
    for title, events, *how in [
        ("One look every five seconds", ("appears", "leaves", "stays", "absent", "count"), polled, 5, False),
        ("An alert for each new id from YOLO.track", ("appears",), new_ids, 0.2, True),
    ]:
        yield [case for case in cases if _reading(case).get("event") in events], functools.partial(_run, *how), title
