"""Plays one clip on many cameras in real time, with real watches on a scripted model, and writes what happened as JSON.

The cameras start at even steps through the clip, and loop. Each holds its first picture until all watches have a plan.
"""

import argparse
import json
import os
import resource
import sys
import threading
import time
from itertools import count
from pathlib import Path

from contenders import cpu_seconds

from llmcam import Camera, LLMCamError, watch
from llmcam.base.settings import home
from llmcam.llm.choose import choose_model
from llmcam.llm.model import call
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.sources.source import Source, Video


class Clock:
    began = None

    def __call__(self):
        return time.monotonic() - self.began if self.began else 0.0


class Playing(Source):
    """A clip that shows what is due by `clock`, however late it is asked, as a live camera does."""

    live, freezes_after = True, Video.freezes_after

    def __init__(self, name, clip, share, clock):
        self.name, self._clip, self._clock = name, clip, clock
        self._video, self._lap = Video(clip), 0
        self.length, self.clip_buffer = self._video.duration, self._video.clip_buffer
        self.offset = share * self.length
        self.read(0)

    def read(self, t):
        lap, position = divmod(self.offset + self._clock(), self.length)
        if lap != self._lap:
            self._video.close()
            self._video, self._lap = Video(self._clip, self.clip_buffer), lap
        return self._video.read(min(position, self.length - 0.01))


def start_watch(camera, clock):
    """A watch for arrivals, and the list that gets the time of each of its wakes."""
    wakes = []

    def woken(messages):
        wakes.append(clock())
        return call("send_notification")

    model = ScriptedModel(call("wait_for", triggers=[{"event": "appears", "labels": ["person"]}]), then=woken)
    started = watch("Report arrivals.", camera, model=model, notify=lambda alert: None)
    if not (started.wait_for_plan(60) and started.plan):
        raise LLMCamError("A watch made no plan.")
    return started, wakes


def start_thinking():
    """Keep the embedded model writing. Gives the list that gets each of its answers."""
    model, answers = choose_model("local"), []

    def answer(number):
        return model.write("", f"Story {number}. Once upon a time", "( [a-z]{1,9}){20}")

    def think():
        for number in count(1):
            answers.append(answer(number))

    answer(0)
    threading.Thread(target=think, daemon=True).start()
    return answers


def peak_megabytes():
    """Linux's `ru_maxrss` starts at the parent's size, so its own high-water mark is read instead."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 976.6


def play(clip, cameras, watches, seconds, thinking):
    (home() / "llmcam.toml").write_text(f"max_watches = {watches}\n")
    clock, answers = Clock(), start_thinking() if thinking else []
    sources = [Playing(f"camera {number}", clip, number / cameras, clock) for number in range(cameras)]
    opened = [Camera(source) for source in sources]
    for camera in opened:
        camera.look(120)
    started = [start_watch(opened[number % cameras], clock) for number in range(watches)]
    cpu, frames, known = cpu_seconds(), [camera.frames for camera in opened], len(answers)
    clock.began = time.monotonic()
    time.sleep(seconds)
    return {
        "cores": (cpu_seconds() - cpu) / clock(),
        "rates": [(camera.frames - before) / clock() for camera, before in zip(opened, frames, strict=True)],
        "megabytes": peak_megabytes(),
        "tokens": sum(answer.completion_tokens for answer in answers[known:]) / clock(),
        "length": sources[0].length,
        "watches": [(sources[number % cameras].offset, list(wakes)) for number, (_, wakes) in enumerate(started)],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    for name in "cameras", "watches", "seconds", "thinking":
        parser.add_argument(name, type=int)
    print(json.dumps(play(**vars(parser.parse_args()))), flush=True)
    os._exit(0)  # Its data folder is thrown away, so there is no need to wind up each watch.
