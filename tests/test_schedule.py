"""Hours, days and clock times in local time, on a fake clock. The oracles use zoneinfo, and the product uses TZ."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from fakes import PERSON_APPEARS, Storyboard, scene, thing, visits
from hypothesis import example, given, settings
from hypothesis import strategies as st
from stories import Run, seeded

from llmcam.agents.watch.monitor import Monitor
from llmcam.agents.watch.triggers import CameraPlan

pytestmark = pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs time.tzset")

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
HOUR = 3600
NIGHTS = {  # A zone, and the moment at which its clocks change
    "no change": ("Asia/Kolkata", datetime(2026, 1, 4, 19, tzinfo=UTC)),
    "forward": ("Europe/Oslo", datetime(2026, 3, 29, 1, tzinfo=UTC)),
    "back": ("Europe/Oslo", datetime(2026, 10, 25, 1, tzinfo=UTC)),
    "forward at midnight": ("America/Santiago", datetime(2026, 9, 6, 4, tzinfo=UTC)),
    "back at midnight": ("America/Santiago", datetime(2026, 4, 5, 3, tzinfo=UTC)),
}
clocks = st.builds("{:02}:{:02}".format, st.sampled_from([0, 1, 2, 3, 6, 12, 18, 23]), st.sampled_from([0, 30]))
few = settings(seeded, max_examples=15)


@pytest.fixture
def local():
    """`local(name)` sets the machine's time zone."""
    with pytest.MonkeyPatch.context() as patch:

        def move(name):
            patch.setenv("TZ", name)
            time.tzset()
            return ZoneInfo(name)

        yield move
    time.tzset()


def wall(start, t, zone):
    return (start + timedelta(seconds=t)).astimezone(zone).replace(tzinfo=None)


def within(moment, start, end, days):
    """Whether `moment` is in the window that opened today, or in yesterday's."""
    for day in moment.date(), moment.date() - timedelta(days=1):
        opens, closes = (datetime.fromisoformat(f"{day} {clock or '00:00'}") for clock in (start, end))
        closes += timedelta(days=closes <= opens)
        if opens <= moment < closes and DAYS[day.weekday()] in (days or DAYS):
            return True
    return False


@pytest.mark.parametrize("night", NIGHTS)
@few
@given(st.none() | clocks, st.none() | clocks, st.none() | st.lists(st.sampled_from(DAYS), min_size=1, unique=True))
@example("23:00", "06:00", None)
@example("23:00", "02:30", ["sat"])
@example("18:00", None, DAYS[:5])
def test_only_visitors_within_the_hours_are_reported(local, night, start, end, days):
    name, change = NIGHTS[night]
    zone, began = local(name), change - timedelta(hours=36)
    times = sorted({*range(3 * HOUR, 72 * HOUR, 3 * HOUR), *range(33 * HOUR, 39 * HOUR, HOUR // 2)})
    scenes = [s for t in times for s in (scene(t, thing(t, t), start=began), scene(t + 1, start=began))]
    run = Run([scene(0, start=began), *scenes], PERSON_APPEARS, start=start, end=end, days=days)
    assert run.times == [t for t in times if within(wall(began, t, zone), start, end, days)]


@pytest.mark.parametrize("night", NIGHTS)
@few
@given(clocks, st.integers(-12, 4), st.none() | st.integers(1, 50))
@example("02:30", -1, None)
@example("02:30", -6, None)
@example("23:30", -1, None)
@example("00:30", -6, None)
def test_a_clock_time_or_a_duration_ends_the_watch_whichever_is_first(local, night, stop_at, offset, halves):
    name, change = NIGHTS[night]
    zone, began, step = local(name), change + timedelta(minutes=15 * offset), HOUR // 4

    def reached(t):
        """Whether the clock shows `stop_at` at `t`, or has just skipped it."""
        before, now = wall(began, t - 60, zone), wall(began, t, zone)
        skipped = [before + timedelta(minutes=n) for n in range(1, (now - before) // timedelta(minutes=1))]
        return stop_at in [f"{moment:%H:%M}" for moment in (now, *skipped)]

    duration = halves and halves * HOUR // 2
    ends = [(next(t for t in range(step, 26 * HOUR, step) if reached(t)), f"the time is up at {stop_at}")]
    end, reason = min(ends + [(duration, "the time is up after")] * bool(duration))
    scenes = (scene(t, start=began) for t in range(0, 27 * HOUR, step))
    run = Run(scenes, {"event": "every", "seconds": 4 * HOUR}, stop_at=stop_at, duration=duration)
    assert run.stopped.t == end and run.stopped.reason.startswith(reason)
    assert run.times == list(range(4 * HOUR, end, 4 * HOUR))


@pytest.mark.parametrize("night", NIGHTS)
def test_a_rate_limit_is_real_time_when_the_clocks_change(local, night):
    name, change = NIGHTS[night]
    local(name)
    run = Run(visits(24, 600, change - timedelta(hours=2)), PERSON_APPEARS, min_gap=1800)
    assert run.times == list(range(600, 24 * 600, 1800))


def evening(*things, hours=36):
    """A look each half hour from 22:00 UTC on a Monday."""
    began = datetime(2026, 3, 2, 22, tzinfo=UTC)
    for t in range(0, hours * HOUR, HOUR // 2):
        yield scene(t, *[one for one in things if one.since <= t], start=began)


def test_a_state_is_news_each_time_the_hours_begin_but_an_earlier_arrival_is_not(local):
    local("UTC")
    there, hours = {"event": "count", "labels": ["person"], "op": ">", "number": 0}, {"start": "23:00", "end": "06:00"}
    assert Run(evening(thing(1, 1800)), there, **hours).times == [1.5 * HOUR, 25.5 * HOUR]
    assert Run(evening(thing(1, 1800)), PERSON_APPEARS, **hours).times == []


def test_timers_keep_the_hours_and_a_stop_event_does_not(local):
    local("UTC")
    timer, dog = {"event": "every", "seconds": HOUR}, {"event": "appears", "labels": ["dog"], "stops": True}
    run = Run(evening(thing(1, 10 * HOUR, "dog")), timer, dog, start="23:00", end="02:00")
    assert (run.times, run.stopped.t) == ([HOUR, 2 * HOUR, 3 * HOUR], 10 * HOUR)


def test_a_clock_time_that_is_set_later_is_the_next_one_from_then(local):
    local("UTC")
    waiter, timer = Monitor(Storyboard(evening()), ask=None).waiter, {"event": "every", "seconds": 20 * HOUR}
    waiter.arm(CameraPlan(triggers=[timer]))
    assert waiter.next().t == 20 * HOUR
    waiter.arm(CameraPlan(triggers=[timer], stop_at="23:00"))
    assert (waiter.next(), waiter.sensor.now()[0], waiter.ended) == (None, 25 * HOUR, "the time is up at 23:00")
