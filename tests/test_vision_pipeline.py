"""Steady perception, on drawn scenes whose truth is known."""

from datetime import UTC, datetime
from itertools import pairwise

import cv2
import numpy as np
import pytest

from llmcam.agents.watch.events import changes
from llmcam.vision.detection.detectors import Detector
from llmcam.vision.pipeline import Pipeline
from llmcam.vision.scene import area

WIDTH, HEIGHT = 640, 360
LABELS = ["person", "car", "truck", "bus", "dog", "umbrella", "suitcase"]


def texture(seed, low=40, high=200):
    coarse = np.random.default_rng(seed).integers(low, high, (18, 32, 1), np.uint8).repeat(3, 2)
    return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)


def person(x, look=1, **more):
    return {"label": "person", "box": (x - 0.04, 0.3, x + 0.04, 0.8), "look": look, **more}


def car(x=0.5, **more):
    return {"label": "car", "box": (x - 0.1, 0.5, x + 0.1, 0.7), "look": 3, **more}


class Told(Detector):
    "Reports what the test has drawn, but for the actors that are marked as missed."

    actors = ()

    def __call__(self, image, size=640, region=(0, 0, 1, 1)):
        self.region = region
        return super().__call__(image, size, region)

    def find(self, image, size):
        corner = np.tile(self.region[:2], 2)
        sides = np.tile(self.region[2:], 2) - corner
        return [
            (LABELS.index(a["label"]), (a["box"] - corner) / sides, a.get("confidence", 0.85))
            for a in self.actors
            if not a.get("missed")
        ]


def play(seconds, cast, effect=lambda t, image: image, freezes_after=np.inf):
    "The scenes of `cast(t)`, a list of actors from back to front, and the pipeline that made them."
    detector = Told("told", LABELS)
    pipeline, scenes = Pipeline(detector, freezes_after), []
    for look in range(seconds * 5):
        t, image = look / 5, texture(0)
        detector.actors = [actor for actor in cast(t) if actor["box"][2] > 0.01 and actor["box"][0] < 0.99]
        for actor in detector.actors:
            if seed := actor["look"]:
                left, top, right, bottom = (np.clip(actor["box"], 0, 1) * ((WIDTH, HEIGHT) * 2)).astype(int)
                skin = texture(seed, *((0, 70) if seed % 2 else (170, 250)))
                image[top:bottom, left:right] = skin[: bottom - top, : right - left]
        scenes.append(pipeline.look(t, datetime.now(UTC), effect(t, image)))
    return scenes, pipeline


def story(scenes):
    "What happened, in order: `+` arrived, `=` was there all along, `-` left."
    told, before = [], {}
    for scene in scenes:
        now = {thing.id: thing for thing in scene.things}
        told += [f"-{thing.label}" for key, thing in before.items() if key not in now]
        told += [f"{'+' if thing.arrived else '='}{thing.label}" for key, thing in now.items() if key not in before]
        before = now
    return " ".join(told)


def walk(t, *stops):
    return float(np.interp(t, stops[::2], stops[1::2]))


def behind_a_bus(t):
    x = walk(t, 6, -0.3, 9, 0.5, 19, 0.5, 22, 1.3)
    return [car(missed=abs(x - 0.5) < 0.25), {"label": "bus", "box": (x - 0.25, 0.3, x + 0.25, 0.9), "look": 4}]


def revealed(t):
    x = walk(t, 6, 0.5, 9, 1.3)
    return [car(missed=x < 0.8), {"label": "bus", "box": (x - 0.25, 0.3, x + 0.25, 0.9), "look": 4}]


def misnamed(t):
    label, confidence = ("suitcase", 0.36 if t < 2.3 else 0.26) if t < 6 else ("car", 0.55)
    return [car(walk(t, 2, 0.15, 7, 0.8), label=label, confidence=confidence)] * (2 <= t < 7)


CASTS = {
    "a walk": (lambda t: [person(walk(t, 2, -0.1, 10, 1.1))], "+person -person"),
    "a run": (lambda t: [person(walk(t, 2, -0.1, 3.6, 1.1))], "+person -person"),
    "one second": (lambda t: [person(0.5)] * (3 <= t < 4), "+person -person"),
    "one false frame": (lambda t: [person(0.5)] * (t == 3), ""),
    "there at the start": (lambda t: [person(walk(t, 0, 0.2, 10, 1.1))], "=person -person"),
    "standing, undetected": (lambda t: [person(walk(t, 2, -0.1, 5, 0.5), missed=6 < t < 28)], "+person"),
    "behind a pillar": (lambda t: [person(walk(t, 2, -0.1, 12, 1.1))] * (not 6 < t < 8), "+person -person"),
    "replaced at the door": (
        lambda t: [person(walk(t, 3, 0.5, 5, 1.1)), person(walk(t, 5.6, 1.1, 8, 0.5), look=2)],
        "=person +person -person",
    ),
    "noticed late": (lambda t: [car(missed=t < 8)], "=car"),
    "parks and drives off": (lambda t: [car(walk(t, 2, -0.2, 5, 0.5, 20, 0.5, 23, 1.2))], "+car -car"),
    "car or truck": (lambda t: [car(walk(t, 0, 0.2, 30, 0.8), label=LABELS[1 + (t % 2 > 1)])], "=car"),
    "hidden by a bus": (behind_a_bus, "=car +bus -bus"),
    "revealed by a bus": (revealed, "=bus =car -bus"),
    "mislabelled at first": (
        lambda t: [person(walk(t, 2, 0, 10, 1.1), label="dog" if t < 2.3 else "person")] * (t >= 2),
        "+person -person",
    ),
    "a car that long passes for a suitcase": (misnamed, "+car -car"),
    "a doubtful stone": (lambda t: [car(label="dog", confidence=0.36), person(0.2 + t % 2 / 20)], "=person"),
    "a doubtful thing by a person": (
        lambda t: [person(0.42), *[car(label="umbrella", confidence=0.5)] * (t > 5)],
        "=person",
    ),
    "a thing left behind": (
        lambda t: [person(walk(t, 12, 0.42, 16, -0.2)), *[car(label="umbrella", confidence=0.5)] * (t > 5)],
        "=person +umbrella -person",
    ),
    "far away": (
        lambda t: [{"label": "person", "box": (t / 20 - 0.1, 0.05, t / 20 - 0.085, 0.12), "look": 1}],
        "+person -person",
    ),
}


@pytest.mark.parametrize("name", CASTS)
def test_each_thing_comes_and_goes_once(name):
    cast, expected = CASTS[name]
    assert story(play(30, cast)[0]) == expected


def test_people_who_cross_keep_their_numbers():
    def cast(t):
        x = walk(t, 0, 0.1, 6, 0.9)
        return [person(x, missed=abs(x - 0.5) < 0.04), person(1 - x, look=2)]

    scenes, _ = play(7, cast)
    first, last = (
        [thing.id for thing in sorted(scene.things, key=lambda k: k.box)] for scene in (scenes[3], scenes[-1])
    )
    assert story(scenes) == "=person =person" and first == last[::-1]


def clock(t, image):
    image[:24, :200] = 0
    return cv2.putText(image, f"12:00:{t:04.1f}", (4, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)


def noise(t, image):
    return (
        (image + np.random.default_rng(round(t * 5)).normal(0, 10, (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)
    )


HARMLESS = {
    "clock": clock,
    "clock in seconds": lambda t, image: clock(int(t), image),
    "noise": noise,
    "blackout": lambda t, image: image * (not 4 < t < 7),
    "no picture": lambda t, image: None if 4 < t < 7 else image,
    "flash": lambda t, image: cv2.add(image, (150,) * 3) if 4 < t < 4.5 else image,
    "lights dimmed": lambda t, image: image // 4 if t > 4 else image,
    "new resolution": lambda t, image: cv2.resize(image, (320, 240)) if t > 4 else image,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_still_scene_stays_quiet_and_cheap(name):
    scenes, pipeline = play(15, lambda t: [car()], HARMLESS[name])
    assert story(scenes) == "=car" and scenes[-1].usable
    assert not any(scene.motion or scene.blind for scene in scenes)
    assert pipeline.detector.runs <= 6


@pytest.mark.parametrize(
    "fault, reason",
    [
        (lambda t, image: None, "no picture"),
        (lambda t, image: clock(t, image * 0), "covered"),
        (lambda t, image: noise(t, image * 0 + 12), "covered"),
        (lambda t, image: image * 0 + 255, "blank"),
        (lambda t, image: cv2.resize(np.array([[[20] * 3, [110] * 3]], np.uint8), (WIDTH, HEIGHT)), "blocked"),
    ],
)
def test_blind_is_not_empty(fault, reason):
    scenes, _ = play(
        20, lambda t: [car(missed=3 <= t < 15)], lambda t, image: fault(t, image) if 3 <= t < 15 else image
    )
    blind = [scene for scene in scenes if scene.blind]
    assert story(scenes) == "=car"
    assert (blind[0].t, blind[-1].t) == (8, 14.8) and all(reason in scene.blind for scene in blind)
    assert scenes[-1].t - scenes[-1].seen == pytest.approx(12.2)


def test_frozen_is_not_still():
    assert "frozen" in play(12, lambda t: [], freezes_after=5)[0][-1].blind
    assert play(12, lambda t: [], noise, freezes_after=5)[0][-1].usable


def test_counts_are_right_as_soon_as_the_scene_is_settled():
    scenes, _ = play(3, lambda t: [car(confidence=0.42), person(0.2)])
    assert not scenes[0].settled
    assert next(scene for scene in scenes if scene.settled).counts() == {"car": 1, "person": 1}


def test_a_distant_walker_gets_a_small_region_and_the_rest_is_left_alone(monkeypatch):
    regions, call = [], Told.__call__
    monkeypatch.setattr(Told, "__call__", lambda *args: regions.append(args[-1]) or call(*args))
    far = lambda t: {"label": "person", "box": (t / 60, 0.2, t / 60 + 0.02, 0.27), "look": 1}  # noqa: E731
    scenes, _ = play(15, lambda t: [car(0.8), *[far(t)] * (t > 2)])
    assert story(scenes) == "=car +person" and all(thing.visible for thing in scenes[-1].things)
    assert np.median([area(region) for region in regions]) < 0.1


def test_what_only_a_crop_shows_is_not_believed(monkeypatch):
    find = Told.find

    def imaginative(self, image, size):
        return find(self, image, size) + [(4, (0.3, 0.3, 0.7, 0.7), 0.9)] * (area(self.region) < 1)

    monkeypatch.setattr(Told, "find", imaginative)
    assert story(play(15, CASTS["a walk"][0])[0]) == "+person -person"


def test_a_camera_that_is_held_back_says_so_once_and_then_recovers():
    pipeline, image = Pipeline(Told("told", LABELS)), texture(0)
    times = [*range(60), *np.arange(60, 400, 0.25)]
    scenes = [pipeline.look(t, datetime.now(UTC), image) for t in times]
    notices = [notice for pair in pairwise([None, *scenes]) for notice in changes("yard", *pair)]
    assert [notice.state for notice in notices] == ["overloaded", "keeping_up"]
    assert "instead of 5" in notices[0].message
