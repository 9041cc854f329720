"""Runs one contender over one clip, and writes what it cost and the people that it saw as one line of JSON.

For every contender the clock starts once its first frame is done, so imports, loading and the first detection are left
out. It counts the CPU time of all threads and of all child processes, so the second look counts, with its loading.
"""

import json
import os
import sys
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import psutil

from llmcam.base.settings import quiet_dependencies

RATE = 5  # Frames a second


def cpu_seconds():
    return sum(os.times()[:4])


def with_workers():
    return cpu_seconds() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def run_events(clip, on_scene):
    """Run the real `llmcam events --json` on `clip`, with one more listener on its camera."""
    from llmcam.app import cli, commands

    follow_camera = commands.follow_camera

    def overheard(terminal, camera):
        camera.subscribe(lambda scene: scene and on_scene(scene))
        return follow_camera(terminal, camera)

    commands.follow_camera = overheard
    sys.argv = ["llmcam", "events", "--json", "--camera", str(clip)]
    try:
        cli.main()
    except SystemExit as end:
        if end.code:
            raise


def people_in(scene):
    return [(thing.id, *map(float, thing.box)) for thing in scene.things if thing.label == "person"]


def llmcam(note, clip):
    run_events(clip, lambda scene: note(scene.t, people_in(scene)))


def unaided(note, clip):
    os.environ["LLMCAM_SECOND_LOOK"] = "none"
    llmcam(note, clip)


def taught(note, clip):
    """With a name that fits nobody, so that every person is embedded and compared."""
    from llmcam.base.store import Store
    from llmcam.vision.embedding.examples import Example, write_example
    from llmcam.vision.embedding.labels import usual_texts
    from llmcam.vision.embedding.model import needed_model

    model, what = needed_model(), (Path(clip).name, datetime.now(UTC), "name", "person", "Nobody", (0, 0, 1, 1))
    write_example(Store(), Example(0, *what, model.name, usual_texts(model)[:1]))
    llmcam(note, clip)


def yolo(note, clip, weights):
    """What a user would write. A person whom the tracker has not taken up has no id."""
    import cv2
    from ultralytics import YOLO

    fps = cv2.VideoCapture(clip).get(cv2.CAP_PROP_FPS)
    stride = max(1, round(fps / RATE))
    results = YOLO(weights, task="detect").track(clip, stream=True, vid_stride=stride, device="cpu", verbose=False)
    for number, result in enumerate(results, 1):
        boxes = result.boxes.numpy()
        ids = [None] * len(boxes) if boxes.id is None else boxes.id.tolist()
        found = zip(ids, boxes.xyxyn.tolist(), boxes.cls.tolist(), strict=True)
        people = [(id, *box) for id, box, label in found if result.names[label] == "person"]
        note(round((number * stride - 1) / fps, 3), people)  # Ultralytics takes the last frame of each stride.


def decoding(note, clip):
    from llmcam.vision.sources.source import Video

    video = Video(Path(clip))
    with suppress(EOFError):
        for number in count():
            video.read(number / RATE)
            note(number / RATE, [])


def measure(contender, *arguments):
    looks, began = [], None

    def note(t, people):
        nonlocal began
        looks.append((t, people))
        began = began or with_workers()

    contender(note, *arguments)
    processes = psutil.Process(), *psutil.Process().children()
    return {
        "cpu": with_workers() - began,
        "megabytes": sum(x.memory_info().rss for x in processes) / 1e6,
        "looks": looks,
    }


if __name__ == "__main__":
    quiet_dependencies()
    name, *arguments = sys.argv[1:]
    with redirect_stdout(sys.stderr):
        result = measure({x.__name__: x for x in (llmcam, unaided, taught, yolo, decoding)}[name], *arguments)
    print(json.dumps(result))
