"""What `llmcam events` costs beside the baselines, and how many of the baseline's people it keeps hold of."""

from bisect import bisect_right
from pathlib import Path

import lap
import numpy as np
from contenders import people_in
from workshop import Table, run_script

from llmcam import Camera
from llmcam.vision.scene import iou
from llmcam.vision.sources.source import Video

CLIPS = ["entry", "idle", "square", "entry-1080p", "idle-1080p", "square-1080p"]
BASELINES = ["torch", "openvino", "decoding"]
TIMES_LESS = {"entry": 15, "idle": 40, "square": 4}  # The targets, against torch
RECALL = 0.95


def cpu(workshop, options):
    heads = "Clip", "Length, s", "llmcam", *(f"{name} (÷ llmcam)" for name in options.baselines), "Target"
    table = Table("CPU seconds, start-up excluded", *heads)
    for name in options.clips:
        clip = workshop.clip(name)
        runs, theirs = [], {}
        for baseline in options.baselines:  # In turns, because a shared machine's speed drifts.
            runs.append(workshop.result("llmcam", clip))
            theirs[baseline] = workshop.result(baseline, clip)["cpu"]
        ours = sorted(runs, key=lambda run: run["cpu"])[len(runs) // 2]
        cells, verdict = [f"{seconds:.1f} ({seconds / ours['cpu']:.2f})" for seconds in theirs.values()], ""
        if (times := TIMES_LESS.get(name)) and "torch" in theirs:
            met = theirs["torch"] >= times * ours["cpu"]
            verdict = f"{times}: " + table.judge(f"{times} times less CPU than torch on {name}", met)
        table.row(name, round(ours["looks"][-1][0]), f"{ours['cpu']:.2f}", *cells, verdict)
    return table.targets


def second_look(workshop, options):
    table = Table("The second look: CPU seconds (MB at the end)", "Clip", "Off", "On", "On, with a taught name")
    for name in (name for name in options.clips if name in ("entry", "square")):
        runs = (run_script("contenders.py", how, workshop.clip(name)) for how in ("unaided", "llmcam", "taught"))
        table.row(name, *(f"{run['cpu']:.1f} ({run['megabytes']:.0f})" for run in runs))
    return []


def matched(wanted, held):
    """How many of the boxes in `wanted` can each be given a box of their own from `held`, at an IoU of 0.5."""
    if not (wanted and held):
        return 0
    fits = np.array([[iou(box, other) >= 0.5 for other in held] for box in wanted], float)
    return round(-lap.lapjv(-fits, extend_cost=True)[0])


def count_held(theirs, ours):
    """Over all of their looks: the people they track, those of them in our latest scene by then, and all in it."""
    times, tracked, found, held = [t for t, _ in ours], 0, 0, 0
    for t, people in theirs:
        wanted = [box for id, *box in people if id is not None]
        boxes = [box for _, *box in ours[bisect_right(times, t + 1e-3) - 1][1]]
        tracked, found, held = tracked + len(wanted), found + matched(wanted, boxes), held + len(boxes)
    return tracked, found, held


class Later(Video):
    """A video that begins `offset` seconds in."""

    def __init__(self, path: Path, offset):
        super().__init__(path)
        self.offset = offset

    def read(self, t):
        return super().read(t + self.offset)


def looks_from(clip, offset):
    with Camera(Later(clip, offset), realtime=False) as camera:
        return [(scene.t + offset, people_in(scene)) for scene in iter(camera.step, None)]


def recall(workshop, options):
    """The baseline's frames may fall between llmcam's, so the second row shows what is left without that lag."""
    clip = workshop.clip("square")
    theirs = workshop.result("torch", clip)["looks"]
    table = Table("People on square", "Scenes", "The baseline tracks", "llmcam holds", "Share", "Others held", "Target")
    for name, ours in (
        ("of `llmcam events`", workshop.result("llmcam", clip)["looks"]),
        ("from the baseline's own frames", looks_from(clip, theirs[0][0])),
    ):
        tracked, found, held = count_held(theirs, ours)
        share = found / max(tracked, 1)
        verdict = table.judge(f"{RECALL:.0%} of the baseline's people in the scenes {name}", share >= RECALL)
        table.row(name, tracked, found, f"{share:.1%}", held - found, f"{RECALL:.0%}: {verdict}")
    return table.targets
