"""Every trigger and stop rule, on a fake clock, against oracles that work from the story and not from the scenes."""

import itertools
import operator
from datetime import timedelta

import pytest
from fakes import PERSON_APPEARS, START, Storyboard, scene, thing
from hypothesis import example, given
from hypothesis import strategies as st
from stories import LENGTH, Run, Visit, casts, comings, seeded, story

from llmcam.agents.watch.monitor import Monitor
from llmcam.agents.watch.triggers import CameraPlan
from llmcam.base.errors import LLMCamError
from llmcam.core.events import Event
from llmcam.core.plan import Plan, Trigger
from llmcam.core.waiter import Waiter
from llmcam.vision.scene import Thing

OPS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
DOG_STOPS = {"event": "appears", "labels": ["dog"], "stops": True}
labels = st.sampled_from([["person"], ["dog"], ["person", "dog"]])
KINDS = {
    "appears": {},
    "leaves": {},
    "stays": {"seconds": st.integers(1, 15)},
    "absent": {"seconds": st.integers(1, 15)},
    "count": {"op": st.sampled_from(list(OPS)), "number": st.integers(0, 3)},
}
kinds = {
    name: st.fixed_dictionaries({"event": st.just(name), "labels": labels, **more}) for name, more in KINDS.items()
}
triggers = st.one_of(*kinds.values())
blackouts = st.dictionaries(st.integers(1, LENGTH - 2), st.integers(1, 30), min_size=1, max_size=2)  # More are damped


def spells(flags):
    """The first and last second of each run of true flags."""
    runs = [[t for t, _ in run] for flag, run in itertools.groupby(enumerate(flags), lambda pair: pair[1]) if flag]
    return [(run[0], run[-1]) for run in runs]


def expected(cast, trigger):
    """The seconds at which `trigger` should fire."""
    cast, seconds = [visit for visit in cast if visit.label in trigger["labels"]], trigger.get("seconds")
    counts = [sum(visit.came <= t < visit.went for visit in cast) for t in range(LENGTH)]
    match trigger["event"]:
        case "appears":
            times = [visit.came for visit in cast if visit.came]
        case "leaves":
            times = [visit.went for visit in cast]
        case "stays":
            times = [visit.came + seconds for visit in cast if visit.came + seconds < visit.went]
        case "absent":
            empty = [(max(first - 1, 0) + seconds, last) for first, last in spells(not count for count in counts)]
            times = [due for due, last in empty if due <= last]
        case "count":  # Two looks make it true, and three make it false again. The look at 0 only starts the clock.
            flags = "-" + "".join("ny"[OPS[trigger["op"]](count, trigger["number"])] for count in counts[1:])
            times, at = [], 0
            while at >= 0 and (at := flags.find("yy", at)) >= 0:
                times.append(at + 1)
                at = flags.find("nnn", at)
    return sorted(t for t in times if t < LENGTH)


@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(cast=casts, data=st.data())
def test_a_trigger_fires_when_it_should_and_wakes_the_model_only_then(kind, cast, data):
    trigger = data.draw(kinds[kind])
    run = Run(story(cast), trigger)
    assert run.times == expected(cast, trigger)
    assert (run.stopped.reason, run.stopped.llm_calls) == ("the story ended", 1 + len(run.times))


@seeded
@given(casts, st.lists(triggers, min_size=2, max_size=5, unique_by=lambda t: (t["event"], *t["labels"])))
def test_several_triggers_fire_as_each_would_alone(cast, several):
    run = Run(story(cast), *several)
    assert run.times == sorted(run.times)
    for asked, armed in zip(several, run.plan.plan.triggers, strict=True):
        assert [alert.t for alert in run.alerts if alert.why == armed.words()] == expected(cast, asked)


@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(cast=casts, dark=blackouts, data=st.data())
def test_blind_time_counts_toward_nothing_and_is_reported_once(kind, cast, dark, data):
    def late(second):
        return second + sum(length for after, length in dark.items() if after < second)

    trigger = data.draw(kinds[kind])
    run = Run(story(cast, dark), trigger)
    assert run.times == [late(t) for t in expected(cast, trigger)]
    assert run.notices == [n for t in sorted(dark) for n in [(late(t) + 1, "blind"), (late(t + 1), "seeing")]]


@seeded
@given(st.lists(st.tuples(st.integers(3, 12), st.integers(1, 6)), max_size=8))
def test_changes_fires_once_for_each_spell_of_motion_and_never_for_one_look(bursts):
    flags = [flag for quiet, length in bursts for flag in [False] * quiet + [True] * length]
    scenes = [scene(t, motion=((0.1, 0.1, 0.2, 0.2),) * flag) for t, flag in enumerate([*flags, False])]
    assert Run(scenes, {"event": "changes"}).times == [first + 1 for first, last in spells(flags) if last > first]


@pytest.mark.parametrize(("x", "times"), [(0.2, [2]), (0.8, [2, 11])])
def test_a_visitor_who_pauses_is_one_change_but_hides_no_other(x, times):
    moves = {1: 0.2, 2: 0.2, 10: x, 11: x}
    scenes = [
        scene(t, *[thing(1, 1, x=0.2)] * (t > 0), motion=(thing(0, x=moves[t]).box,) if t in moves else ())
        for t in range(15)
    ]
    assert Run(scenes, {"event": "changes"}).times == times


@seeded
@given(casts, st.integers(1, 70))
def test_every_keeps_its_beat_among_other_events(cast, period):
    run = Run(story(cast), {"event": "every", "seconds": period}, PERSON_APPEARS)
    assert run.times == sorted([*range(period, LENGTH, period), *comings(cast)])


def gauge(readings):
    readings = iter(readings)

    def read_gauge():
        """The gauge's reading."""
        return next(readings)

    return read_gauge


@seeded
@given(st.lists(st.integers(0, 9), min_size=1, max_size=12), st.sampled_from(list(OPS)), st.integers(1, 5))
def test_value_fires_on_each_result_that_passes(readings, op, period):
    trigger = {"event": "value", "tool": "read_gauge", "op": op, "number": 5, "seconds": period}
    run = Run(map(scene, range(len(readings) * period)), trigger, tools=[gauge(readings)])
    assert run.times == [n * period for n, reading in enumerate(readings) if OPS[op](reading, 5)]
    assert run.notices == []


def test_a_result_that_is_no_number_goes_to_the_model_each_time_it_returns_and_stops_nothing():
    flat = {"event": "value", "tool": "read_gauge", "op": "<", "number": 5, "stops": True}
    run = Run(map(scene, range(9)), PERSON_APPEARS, flat, tools=[gauge([9, "offline", "offline", 8, "offline", 2])])
    assert (run.times, run.stopped.t) == ([1, 4], 5)
    assert run.stopped.reason.startswith("read_gauge returned 2")


@seeded
@given(casts, st.none() | st.integers(1, 4), st.none() | st.integers(1, 70), st.booleans(), st.booleans())
@example([Visit("dog", 5, 9), Visit("person", 5, 9)], None, None, True, True)
@example([Visit("dog", 5, 9), Visit("person", 5, 9)], None, 5, True, False)
def test_the_first_stop_rule_ends_the_watch_and_is_the_reason(cast, limit, duration, until_dog, stop_first):
    people, dogs = comings(cast), comings(cast, "dog")
    ends = [(LENGTH - 1, 3, "the story ended")]  # The middle number breaks ties.
    ends += [(duration, 0, "the time is up after")] if duration else []
    ends += [(people[limit - 1], 1, "sent, as asked")] if limit and len(people) >= limit else []
    ends += [(dogs[0], 2, "a dog appeared")] if until_dog and dogs else []
    end, _, reason = min(ends)
    asked = [PERSON_APPEARS, *[DOG_STOPS] * until_dog][:: -1 if stop_first else 1]
    run = Run(story(cast), *asked, max_notifications=limit, duration=duration)
    assert run.times == [t for t in people if t <= end and t != duration][:limit]
    assert run.stopped.t == end and reason in run.stopped.reason


@seeded
@given(casts, st.integers(1, 30))
def test_a_rate_limit_spaces_alerts_and_counts_what_it_held_back(cast, gap):
    sent, held = [], [0]
    for t in comings(cast):
        if sent and t - sent[-1] < gap:
            held[-1] += 1
        else:
            sent, held = [*sent, t], [*held, 0]
    run = Run(story(cast), PERSON_APPEARS, min_gap=gap)
    assert run.times == sent
    for alert, count in zip(run.alerts, held, strict=False):
        assert f"({count} more since" in alert.message if count else "more since" not in alert.message


@seeded
@given(st.lists(st.integers(1, 3), min_size=2, max_size=15))
def test_without_a_rate_limit_no_visitor_is_hidden_by_the_one_before(stays):
    doors = list(itertools.accumulate(stays, initial=1))
    cast = [Visit("person", came, went) for came, went in itertools.pairwise(doors)]
    assert Run(story(cast), PERSON_APPEARS).times == doors[:-1]


def test_a_rate_limit_does_not_hold_back_the_end():
    run = Run(story([Visit("person", 2, 4), Visit("dog", 5, 9)]), PERSON_APPEARS, DOG_STOPS, min_gap=100)
    assert (run.times, run.stopped.t) == ([2], 5)


def test_a_flood_of_events_does_not_crowd_out_the_end():
    tick, last = Trigger(event="every", seconds=999), Trigger(event="every", seconds=998, stops=True)
    waiter = Waiter()
    waiter.arm(Plan(triggers=[tick, last], duration=5))
    for t, trigger in enumerate([tick, last, *[tick] * 500]):
        waiter.put(Event(t, START + timedelta(seconds=t), trigger, "It is time."))
    assert ([event.t for event in iter(waiter.next, None)], waiter.ended) == ([0], "it is time.")


def test_a_refused_plan_leaves_the_old_one_armed():
    waiter = Monitor(Storyboard(story([Visit("dog", 3, 5), Visit("person", 7, 9)])), ask=None).waiter
    waiter.arm(CameraPlan(triggers=[PERSON_APPEARS]))
    with pytest.raises(LLMCamError, match="no tool"):
        waiter.arm(CameraPlan(triggers=[{"event": "appears", "labels": ["dog"]}, {"event": "value", "tool": "x"}]))
    assert [event.t for event in iter(waiter.next, None)] == [7]


def test_a_timer_with_a_question_fires_only_on_a_confirmed_yes():
    answers = iter([False, True, False, True, True, False, False])
    waiter = Monitor(Storyboard(story([])), lambda image, question: next(answers)).waiter
    waiter.arm(CameraPlan(triggers=[{"event": "every", "seconds": 10, "question": "Is the gate open?"}]))
    (event,) = iter(waiter.next, None)
    assert event.t == 32 and '"Is the gate open?" Yes' in event.text
    assert next(answers, None) is None


def walk(*corners):
    """Someone who walks from corner to corner, and is then gone."""
    yield scene(0)
    legs = itertools.pairwise(corners)
    path = [(a + (c - a) * n / 10, b + (d - b) * n / 10) for (a, b), (c, d) in legs for n in range(1, 11)]
    for t, (x, y) in enumerate(path, 1):
        yield scene(t, Thing(1, "person", (x - 0.05, y - 0.05, x + 0.05, y + 0.05), 0.9, 1))
    yield scene(len(path) + 1)


@pytest.mark.parametrize(
    ("corners", "came", "went"),
    [
        ([(0.1, 0.5), (0.9, 0.5)], {"right"}, {"right"}),
        ([(0.1, 0.5), (0.9, 0.5), (0.5, 0.5)], {"right", "left"}, {"left"}),
        ([(0.3, 0.1), (0.35, 0.9), (0.7, 0.9)], {"down", "right"}, {"right"}),
        ([(0.5, 0.5), (0.55, 0.5), (0.45, 0.5), (0.55, 0.5)], set(), set()),
    ],
)
def test_direction_follows_turns_and_ignores_swaying(corners, came, went):
    for event, wanted in ("appears", came), ("leaves", went):
        for way in "left", "right", "up", "down":
            run = Run(walk(*corners), {"event": event, "labels": ["person"], "direction": way})
            assert len(run.times) == (way in wanted), (event, way)


CAR = Thing(8, "car", (0.1, 0.2, 0.4, 1), 0.9, 0, arrived=False)
OTHER_CAR = Thing(9, "car", (0.6, 0.2, 0.9, 1), 0.9, 0, arrived=False)
DOG = thing(1, 1, "dog", x=0.25)


@pytest.mark.parametrize(
    ("looks", "came", "went"),
    [
        ([[CAR], [CAR, DOG], [DOG], [DOG], []], [1], [4]),
        ([[CAR, OTHER_CAR], [CAR, OTHER_CAR, DOG], [OTHER_CAR, DOG], [OTHER_CAR, DOG], [OTHER_CAR]], [1], [4]),
        ([[CAR], [CAR], [], [DOG], []], [], []),
    ],
    ids=["hidden by the dog", "one of two is hidden", "driven off"],
)
def test_an_object_as_a_zone(looks, came, went):
    for event, wanted in ("appears", came), ("leaves", went):
        scenes = [scene(t, *things) for t, things in enumerate(looks)]
        assert Run(scenes, {"event": event, "labels": ["dog"], "zone": "car"}).times == wanted
