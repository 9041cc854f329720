"""Runs one watch through 24 hours of video time and over 10,000 wakes, and prints memory, threads and open files.

The pictures are drawn here: a box crosses a yard every few seconds, and a stand-in detector finds it by its colour.
All the rest is real: the motion gate, tracker, triggers, loop, snapshots, store, and delivery to a callback.
"""

import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil

from llmcam import Camera, watch
from llmcam.llm.model import call
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.detection.detectors import Detector
from llmcam.vision.sources.source import Source

DAY, PERIOD = 86400, 8.4
YARD = np.random.default_rng(0).integers(60, 160, (9, 16, 3), np.uint8).repeat(10, 0).repeat(10, 1)


class Yard(Source):
    name, duration = "yard", DAY

    def read(self, t):
        if t >= DAY:
            raise EOFError("the day ended")
        image, x = YARD.copy(), int((t % PERIOD - 2) * 70)
        if 0 <= x < 140:
            image[25:80, x : x + 20] = 0, 0, 255
        return image


class RedBox(Detector):
    def find(self, image, size):
        (rows, columns), (height, width) = np.nonzero(image[..., 2] == 255), image.shape[:2]
        if not rows.size:
            return []
        return [
            (0, (columns.min() / width, rows[0] / height, (columns.max() + 1) / width, (rows[-1] + 1) / height), 0.9)
        ]


def sample(report):
    global wakes
    wakes += report.type == "notification"
    if report.type == "notification" and wakes % 1000 == 0:
        me = psutil.Process()
        figures = me.memory_info().rss / 1e6, threading.active_count(), me.num_fds()
        print(
            f"{wakes:6} wakes, {report.t / 3600:4.1f} h: {{:.0f}} MB, {{}} threads, {{}} files".format(*figures),
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["LLMCAM_HOME"], wakes = home, 0
        arrivals = call("wait_for", triggers=[{"event": "appears", "labels": ["person"]}])
        Path(home, "llmcam.toml").write_text("[budget]\ncalls = 100000\ntokens = 1000000000\n")
        with Camera(Yard(), weights=RedBox("red box", ("person",)), realtime=False) as camera:
            model = ScriptedModel(arrivals, then=call("send_notification"))
            print(watch("Visitors.", camera, model=model, notify=lambda alert: None, on_report=sample).wait().json())
