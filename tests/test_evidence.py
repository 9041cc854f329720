"""Arrivals and departures need evidence: drawn scenes that have none, and some that have."""

from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from fakes import PERSON_APPEARS, Storyboard, scene, thing
from stories import Run
from test_vision_pipeline import HEIGHT, WIDTH, car, person, play, story, texture, walk

from llmcam import Camera, Frames
from llmcam.agents.watch.conditions import condition
from llmcam.agents.watch.observations import Observer
from llmcam.agents.watch.questions import Confirmed
from llmcam.agents.watch.triggers import CameraTrigger
from llmcam.vision.sources.source import Video
from llmcam.vision.stabiliser import shifted_back

CARS = [{"event": event, "labels": ["car"]} for event in ("appears", "leaves")]


def passer_by(t, *stops):
    "Someone whom the detector never finds."
    return person(walk(t, *stops), look=2, missed=True)


def far(x, **more):
    return {"label": "person", "box": (x - 0.015, 0.3, x + 0.015, 0.45), "look": 1, **more}


def couple(t):
    x, apart = walk(t, 0, 0.2, 16, 0.8), walk(t, 2, 0.1, 4, 0.035, 12, 0.035, 14, 0.1)
    one = {"label": "person", "box": (x - apart - 0.04, 0.3, x + apart + 0.04, 0.8), "look": 0}
    close = apart < 0.045
    return [person(x - apart, missed=close), person(x + apart, look=2, missed=close), *[one] * close]


def bonnet(t):
    part = {"label": "car", "box": (0.4, 0.5, 0.45, 0.7), "look": 0}
    return [car(missed=t < 6.4), passer_by(t, 4, 0.2, 9, 0.7), *[part] * (6 <= t < 6.4)]


def from_behind_a_mannequin(t):
    stepping_out = [person(walk(t, 8, 0.5, 14, 0.9), look=2)] * (t >= 8)
    return [person(0.5, confidence=0.5 if t < 8 else 0.2, missed=8 <= t < 9.5), *stepping_out]


CASTS = {
    "a parked car is found as someone passes": (lambda t: [car(missed=t < 6.5), passer_by(t, 4, 0.2, 9, 0.7)], "=car"),
    "a parked car is found once someone has passed": (
        lambda t: [car(missed=t < 10), passer_by(t, 3, 0.2, 5, 0.5, 9, 0.5, 10, 0.8)],
        "=car",
    ),
    "a parked car is lost as someone passes": (lambda t: [car(missed=t > 5), passer_by(t, 4, 0.3, 16, 0.7)], "=car"),
    "a parked car is found bonnet first": (bonnet, "=car"),
    "a parked car is gone in the next frame": (lambda t: [car()] * (t < 8), "=car -car"),
    "a car is parked in the next frame": (lambda t: [car()] * (t > 8), "+car"),
    "a car parks beside another": (lambda t: [car(0.7), car(walk(t, 5, -0.2, 9, 0.48), look=4)], "=car +car"),
    "two people in one box": (couple, "=person =person"),
    "a far walker is lost for ten seconds": (
        lambda t: [far(walk(t, 1, -0.1, 18, 0.9), missed=6 < t < 16)],
        "+person",
    ),
    "a walker is found a second after the start": (
        lambda t: [person(walk(t, 0, 0.3, 20, 0.9), missed=t < 1)],
        "=person",
    ),
    "a table that passes for a suitcase, and a visitor before it": (
        lambda t: [
            person(0.5, look=4, label="suitcase", confidence=0.36, missed=6 <= t < 12),
            *[person(0.5)] * (6 <= t < 12),
        ],
        "+person -person",
    ),
    "one goes through a door and another comes out": (
        lambda t: (
            [person(walk(t, 0, 0.9, 4, 0.3))] * (t < 4) + [person(walk(t, 4.6, 0.33, 9, 0.8), look=2)] * (t > 4.5)
        ),
        "=person +person -person",
    ),
    "someone steps out from behind a mannequin": (from_behind_a_mannequin, "=person +person"),
}


@pytest.mark.parametrize("name", CASTS)
def test_only_what_really_comes_or_goes_is_told(name):
    cast, expected = CASTS[name]
    assert story(play(22, cast)[0]) == expected


def cloud(t, image):
    shade = np.interp(np.linspace(0, 1, WIDTH), (t / 6 - 1.2, t / 6 - 1), (0.5, 1))
    return (image * shade[:, None]).astype(np.uint8)


def drops(t, image):
    for x, y in np.random.default_rng(round(5 * t)).integers(0, (WIDTH, HEIGHT), (150, 2)).tolist():
        cv2.line(image, (x, y), (x + 3, y + 20), (230, 230, 230))
    return image


def shake(t, image):
    return shifted_back(image, (0.02 * np.sin(9 * t), 0.02 * np.sin(13 * t)))


@pytest.mark.parametrize("weather", [cloud, drops, shake])
def test_a_car_that_the_detector_loses_stays_through_any_weather_and_a_visitor_is_told(weather):
    def cast(t):
        return [car(0.8, missed=4 < t < 16), person(walk(t, 8, -0.1, 10, 0.3, 12, -0.1))]

    scenes, _ = play(20, cast, weather)
    assert story(scenes) == "=car +person -person"
    assert all(scene.usable and scene.moved is None for scene in scenes)


def test_rain_does_not_keep_a_walker_who_has_gone():
    def streaks(t, image):
        for x, y in np.random.default_rng(round(5 * t)).integers(0, (WIDTH, HEIGHT), (120, 2)).tolist():
            cv2.line(image, (x, y), (x + 4, y + 25), (255, 255, 255), 2)
        return image

    scenes, _ = play(14, lambda t: [far(walk(t, 1, 0, 8, 0.5))] * (1 < t < 8), streaks)
    assert story(scenes) == "+person -person" and not scenes[58].things


def smeared(image):
    return np.vstack([image[:100], image[100:101].repeat(HEIGHT - 100, 0)])


def green(image):
    return cv2.rectangle(image, (0, 250), (WIDTH, HEIGHT), (0, 135, 0), cv2.FILLED)


@pytest.mark.parametrize("damage", [smeared, green])
def test_a_damaged_frame_is_no_evidence_and_no_snapshot(damage):
    def broken(t):
        return 3 <= t < 7 or t >= 10

    scenes, _ = play(17, lambda t: [car(missed=broken(t))], lambda t, image: damage(image) if broken(t) else image)
    assert story(scenes) == "=car" and all(scene.usable != broken(scene.t) for scene in scenes)
    assert all(np.array_equal(scene.frame.image, scenes[0].frame.image) for scene in scenes if not scene.blind)
    assert "smeared or green" in scenes[-1].blind and scenes[-1].frame is None


def test_a_curtain_is_not_a_smear():
    def curtain(t, image):
        return np.where(image == texture(0), texture(5)[:1].repeat(HEIGHT, 0), image)

    scenes, _ = play(8, lambda t: [{**person(0.5), "box": (0.4, 0.2, 0.6, 1)}] * (t < 3), curtain)
    assert story(scenes) == "=person -person" and all(scene.usable for scene in scenes)


def patrol(t):
    return walk(t % 16, 6, 0, 7, 0.6, 14, 0.6, 15, 0)


def panned(t, image):
    x = round(patrol(t) * WIDTH)
    return np.hstack([image, texture(9)])[:, x : x + WIDTH].copy()


def zoomed(t, image):
    matrix = cv2.getRotationMatrix2D((WIDTH * 0.8, HEIGHT * 0.3), 0, walk(t, 6, 1, 7, 3))
    return cv2.warpAffine(image, matrix, (WIDTH, HEIGHT))


@pytest.mark.parametrize(("effect", "away"), [(panned, patrol), (zoomed, lambda t: t > 6)])
def test_a_camera_that_moves_says_so_once_and_alerts_nobody(effect, away):
    scenes, _ = play(36, lambda t: [car(0.2, missed=away(t))], effect)
    too_few = {"event": "count", "labels": ["car"], "op": "<", "number": 1}
    run, observer = Run(scenes, *CARS, too_few), Observer("yard")
    assert not run.alerts and [state for _, state in run.notices] == ["moved"]
    assert {each.memory.kind for scene in scenes for each in observer.see(scene)} == {"status"}
    assert not scenes[60].things and scenes[60].usable


def test_a_visitor_is_told_once_the_camera_has_settled():
    scenes = [scene(0), scene(1, thing(1, arrived=False)), scene(2, moved=2), scene(3, thing(2, 3), moved=2)]
    assert Run(Storyboard(scenes), PERSON_APPEARS, {"event": "leaves", "labels": ["person"]}).times == [3]


def test_a_bus_that_fills_most_of_the_view_is_not_the_camera_moving():
    def cast(t):
        x = walk(t, 2, -0.4, 9, 1.4)
        return [{"label": "bus", "box": (x - 0.35, 0.1, x + 0.35, 0.9), "look": 4}]

    scenes, _ = play(14, cast)
    assert story(scenes) == "+bus -bus" and all(scene.usable and scene.moved is None for scene in scenes)


def test_a_cobweb_is_an_obstruction():
    def web(t, image):
        image, middle = image // 4, (round(300 + 20 * np.sin(3 * t)), round(170 + 15 * np.sin(5 * t)))
        for radius in range(20, 400, 40) if t < 15 else ():
            cv2.circle(image, middle, radius, (255, 255, 255), 3)
        return image

    scenes, _ = play(22, lambda t: [], web)
    assert [state for _, state in Run(scenes).notices] == ["blind", "seeing"] and "obstructed" in scenes[60].blind


def test_someone_far_away_is_asked_about_again_when_they_come_near():
    asked, trigger = [], CameraTrigger(**PERSON_APPEARS, question="Is the person carrying a box?")
    state, hits = Confirmed(condition(trigger), asked.append), []
    for t in range(40):
        height = 0.1 if t < 30 else 0.3
        courier = replace(thing(1, 1), box=(0.4, 0.3, 0.45, 0.3 + height))
        hits += [t for _ in state.see(scene(t, *[courier] * (t > 0)))]
        while asked:
            asked.pop().hear(t >= 30)
    assert hits == [32]


def watched(clip, seconds, effect, *triggers):
    video = Video(clip)
    frames = (effect(n / 5, video.read(n / 5).copy()) for n in range(5 * seconds))
    with closing(video), Camera(Frames(frames, fps=5, live=False), realtime=False) as camera:
        return Run(iter(camera.step, None), *triggers)


@pytest.mark.full
def test_real_visits_are_told_once_through_lost_packets(footage):
    def lossy(t, image):
        image[150:] = image[150] if 3 <= t % 7 < 4.5 else (0, 135, 0) if t % 7 > 6.5 else image[150:]
        return image

    run = watched(footage / "entry.mp4", 49, lossy, PERSON_APPEARS, {"event": "leaves", "labels": ["person"]})
    assert [" left" in alert.message for alert in run.alerts] == [False, True, False, True] and not run.notices


@pytest.mark.full
def test_real_parked_cars_stay_parked_while_the_camera_patrols(footage):
    def turning(t, image):
        x = 380 - round(600 * patrol(t))
        return image[:288, x : x + 384]

    run = watched(footage / "square.mp4", 20, turning, *CARS)
    assert not run.alerts and [state for _, state in run.notices] == ["moved"]
