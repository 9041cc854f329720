"""A household's rules: states, conditions, places, times of day, quiet times and pauses."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
import time_machine
from fakes import PERSON_APPEARS, Live, Storyboard, dutiful, scene, scripted, thing, visits
from receivers import until
from stories import Run

import llmcam
from llmcam import Assistant, Journal, LLMCamError, ScriptedModel, call, set_state
from llmcam.base.states import feed_state, get_state, states
from llmcam.base.store import Store, claim
from llmcam.vision.zones import Zone

AWAY = [{"state": "presence", "value": "away"}]
LLMCAM = Path(sys.executable).with_name("llmcam")
OSLO = "CET-1CEST,M3.5.0,M10.5.0/3"


def walk(*xs, id=1, at=1):
    return [scene(at + n, *([thing(id, at, x=x)] if x else [])) for n, x in enumerate(xs)]


def zone(name, left, right):
    return {name: Zone(name, [(left, 0), (right, 0), (right, 1), (left, 1)])}


def test_an_alert_that_is_held_back_is_recorded_and_costs_no_call():
    run = Run(visits(2), only_if=AWAY)
    assert not run.alerts and run.stopped.llm_calls == 1 and "only if presence is away" in str(run.plan)
    assert [report.reason for report in run.reports if report.type == "passed"] == 2 * [
        "It is only wanted if presence is away."
    ]
    assert Journal().count(kinds=["passed"]) == 2


def test_an_unknown_state_lets_the_alert_through_marked():
    run = Run(visits(1), only_if=[{"state": "Alarm", "value": "armed"}])
    assert run.alerts[0].unchecked and "Alarm is unknown" in run.alerts[0].message
    assert "No state is called 'alarm'" in str(run.plan)


@pytest.mark.parametrize("word", ["Unknown", "unavailable", None])
def test_a_state_that_is_said_to_be_unknown_is_forgotten(word):
    set_state("alarm", "off")
    set_state("alarm", word)
    assert Run(visits(1), only_if=[{"state": "alarm", "value": "armed"}]).alerts[0].unchecked
    assert states() == {"presence": "home"}


@pytest.mark.parametrize(
    ("name", "value", "end", "says"),
    [
        (None, "open", None, "cannot name a state"),
        ("gate", "\x1b[2J", None, "control character"),
        ("gate", "open", 3600, "datetime"),
        ("gate", "open", "whenever", "Cannot read"),
        ("gate", "open", datetime(2020, 1, 1), "is past"),
        ("gate", "open", datetime.max.replace(tzinfo=timezone(timedelta(hours=-5))), "too far off"),
        ("presence", "unknown", None, "home or away"),
    ],
)
def test_a_bad_state_is_explained_and_changes_nothing(name, value, end, says):
    with pytest.raises(LLMCamError, match=says):
        set_state(name, value, end)
    assert states() == {"presence": "home"}


def test_readers_do_not_take_each_other_for_a_source_that_is_lost():
    feed_state("gate", "open", source="a sensor")
    store = Store()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(get_state, 200 * ["gate"])) == {None}
    other = "from llmcam.base.states import get_state; print(get_state('gate'))"
    for shared, value in (True, "None"), (False, "open"):
        held = claim("a sensor", store.folder, shared=shared)
        assert subprocess.check_output([sys.executable, "-c", other], text=True).strip() == value
        held.release()


@pytest.mark.parametrize("restart", [False, True])
def test_a_condition_goes_by_the_state_at_the_moment_of_the_event(restart):
    def slow(messages):
        if "Event: " in str(messages[1]):
            thinking.set()
            assert go_on.wait(60)
        return dutiful(only_if=AWAY)(messages)

    thinking, go_on, model = threading.Event(), threading.Event(), ScriptedModel(then=slow)
    set_state("presence", "away")
    running = llmcam.watch("Visitors.", camera := Live(), model=model)
    assert running.wait_for_plan(60)
    camera.visit()
    assert thinking.wait(60)
    camera.visit()
    set_state("presence", "home")
    with restarted(running, timedelta(0), scripted(), camera) if restart else running as running:
        go_on.set()
        until(lambda: running.sent == 2)


def test_a_watch_says_when_the_state_that_it_waits_for_is_lost():
    def scenes():
        for t in range(0, 300, 10):
            feed_state("gate", None if t == 20 or 100 <= t < 200 else "shut", source="a sensor")
            yield scene(t)

    sensor = Store().claim("a sensor")
    run = Run(scenes(), {"event": "state", "state": "gate", "value": "shut"})
    sensor.release()
    assert run.notices == [(160, "tool_down"), (200, "tool_up")] and not run.alerts


def test_a_state_from_another_process_applies_at_once():
    def command(*words):
        return subprocess.run([LLMCAM, "state", *words], capture_output=True, text=True)

    model = scripted({"event": "state", "state": "presence", "value": "away"}, PERSON_APPEARS, only_if=AWAY)
    with llmcam.watch("Visitors.", camera := Live(), model=model) as running:
        assert running.wait_for_plan(60) and command("presence", "AWAY").returncode == 0
        until(lambda: running.sent == 1)
        camera.visit()
        until(lambda: running.sent == 2)
    assert [alert.event for alert in running.notifications] == ["state", "appears"]
    assert command("presence").stdout == "away\n"
    assert command("presence", "out").stderr == "llmcam: presence is home or away, not 'out'.\n"


@pytest.mark.parametrize(("only", "times"), [({"zone": "left half"}, [1, 3]), ({}, [1])])
def test_a_count_elsewhere_in_the_picture(only, times):
    dog = thing(9, label="dog", x=0.8)
    scenes = [scene(0), scene(1, thing(1)), scene(2, dog), scene(3, dog, thing(2))]
    assert Run(scenes, only_if=[{"labels": ["puppy"], "op": "==", "number": 0, **only}]).times == times


@pytest.mark.parametrize(("value", "sent"), [(True, 1), ("yes", 1), (False, 0), ("no", 0)])
def test_a_question_as_a_condition(monkeypatch, value, sent):
    monkeypatch.setattr("llmcam.llm.vision.Vision.confirm", lambda *_: True)
    assert len(Run(Storyboard(visits(1)), only_if=[{"question": "Is it open?", "value": value}]).alerts) == sent


@pytest.mark.parametrize(
    ("trigger", "only", "says"),
    [
        ({}, {"question": "Is it open?", "value": "closed"}, "yes or no"),
        ({}, {"question": "Is it open?", "value": 0}, "yes or no"),
        ({}, {"state": "gate", "value": ""}, "needs value"),
        ({"event": "state", "state": "", "value": "open"}, None, "needs state"),
        (AWAY[0], None, "put it in only_if"),
        ({"time": "20:00"}, None, "use start and end"),
    ],
)
def test_a_rule_that_would_not_be_checked_goes_back_to_the_model(trigger, only, says):
    def answer(messages):
        heard.append(str(messages[-1]))
        return dutiful(PERSON_APPEARS | trigger, only_if=[only] if only else [])(messages)

    heard = []
    with llmcam.watch("Visitors.", Storyboard(visits(1)), model=ScriptedModel(then=answer)) as running:
        assert running.wait(60) and running.declined and says in heard[1]


def test_a_blind_camera_does_not_hold_an_alert_back():
    scenes = [scene(t, thing(1), usable=t < 2, blind="it is dark" if t >= 2 else None) for t in range(7)]
    nobody = [{"labels": ["person"], "op": "==", "number": 0}]
    [alert] = Run(Storyboard(scenes), {"event": "every", "seconds": 5}, only_if=nobody).alerts
    assert alert.unchecked and "could not see" in alert.message


@pytest.mark.parametrize(("field", "ids"), [("from_zone", [1]), ("not_from_zone", [2, 3])])
def test_coming_up_the_path_is_not_going_down_it(field, ids):
    up, down = walk(0.1, 0.4, 0.8, None), walk(0.8, 0.55, 0.1, None, id=2, at=10)
    camera = Storyboard([scene(0), *up, *down, *walk(0.9, id=3, at=20)], zone("path", 0, 0.6) | zone("door", 0.5, 1))
    run = Run(camera, PERSON_APPEARS | {"zone": "door", field: "the Path"})
    assert [alert.things[0]["id"] for alert in run.alerts] == ids


def test_a_place_that_was_never_drawn_is_left_out_aloud():
    run = Run(visits(1), PERSON_APPEARS | {"ignore": ["street"], "from_zone": "lane"})
    assert len(run.alerts) == 1 and len(run.plan.json()["left_out"]) == 2 and "'street'" in str(run.plan)


def test_an_ignored_place_counts_for_no_trigger():
    street = [scene(0), *walk(0.1, 0.2, 0.29, 0.31, 0.29, 0.1, None)]
    triggers = PERSON_APPEARS, {"event": "stays", "labels": ["person"], "seconds": 2}
    triggers += ({"event": "count", "labels": ["person"], "op": ">", "number": 0},)
    camera = Storyboard(street, zone("street", 0, 0.3))
    assert not Run(camera, *(trigger | {"ignore": ["street"]} for trigger in triggers)).alerts


def test_quiet_waits_for_the_place_to_be_empty():
    weeding = [scene(t, *[thing(t // 20, t)] * (t % 20 < 15)) for t in range(20, 200)]
    run = Run([scene(0), *weeding, scene(230), scene(240, thing(99, 240))], quiet=30)
    assert run.times == [20, 240] and "8 more since the last alert" in run.alerts[1].message


@pytest.mark.parametrize(
    ("start", "clock", "seconds"),
    [
        ("2026-03-28T12:00:01Z", "02:00", [46800, 129600]),
        ("2026-03-28T12:00:01Z", "02:30", [46800, 131400]),
        ("2026-10-24T12:00:01Z", "02:30", [45000, 135000]),
    ],
)
def test_daylight_saving_neither_skips_nor_doubles_a_time_of_day(monkeypatch, start, clock, seconds):
    monkeypatch.setenv("TZ", OSLO)
    time.tzset()
    try:
        scenes = [scene(t, start=datetime.fromisoformat(start)) for t in range(0, 2 * 86400, 600)]
        assert Run(scenes, {"event": "at", "time": clock}).times == seconds
    finally:
        monkeypatch.undo()
        time.tzset()


def test_a_time_of_day_keeps_to_its_days():
    monday = datetime(2026, 6, 1).astimezone()
    scenes = [scene(t, start=monday) for t in range(0, 7 * 86400, 1800)]
    assert Run(scenes, {"event": "at", "time": "20:00"}, days=["wed"]).times == [(2 * 24 + 20) * 3600]


def restarted(running, later, model, camera):
    running.stop(resumable=True)
    running.wait(60)
    with time_machine.travel(datetime.now(UTC) + later):
        [again] = llmcam.resume(model=model, cameras=[camera])
    return again


@pytest.mark.parametrize(("minutes", "state"), [(30, "paused"), (61, "watching")])
def test_a_timed_pause_ends_by_itself_across_a_restart(minutes, state):
    running = llmcam.watch("Visitors.", camera := Live(), model=(model := scripted()))
    assert running.wait_for_plan(60)
    running.pause(seconds=3600)
    with restarted(running, timedelta(minutes=minutes), model, camera) as again:
        assert again.state == state
        assert state == "watching" or abs((again.resumes_at - datetime.now(UTC)).total_seconds() - 1800) < 60
        for bad in 0, -1, float("nan"), "1h":
            with pytest.raises(LLMCamError, match="number of seconds"):
                again.pause(bad)


def test_quiet_lasts_across_a_restart():
    running = llmcam.watch("Visitors.", camera := Live(), model=(model := scripted(quiet=600)))
    assert running.wait_for_plan(60)
    camera.visit()
    until(lambda: running.sent)
    soon = restarted(running, timedelta(minutes=1), model, camera)
    camera.visit()
    with restarted(soon, timedelta(minutes=20), model, camera) as later:
        camera.visit()
        until(lambda: later.sent == 2)
        assert later.notifications[0].things[0]["id"] == 3


def test_a_time_of_day_that_came_while_it_was_down_is_reported_once():
    model = scripted({"event": "at", "time": f"{datetime.now() + timedelta(minutes=10):%H:%M}"})
    (camera := Live()).show()
    running = llmcam.watch("A picture.", camera, model=model)
    assert running.wait_for_plan(60)
    running.stop(resumable=True)
    running.wait(60)
    with time_machine.travel(datetime.now(UTC) + timedelta(minutes=15)):
        [again] = llmcam.resume(model=model, cameras=[camera])
        until(lambda: again.sent)
        with restarted(again, timedelta(minutes=1), model, camera) as third:
            assert third.wait(1.5) is None and third.sent == 1


def test_a_time_of_day_that_came_during_a_pause_is_not_reported_after_a_restart():
    model = scripted({"event": "at", "time": f"{datetime.now() + timedelta(minutes=10):%H:%M}"})
    running = llmcam.watch("A picture.", camera := Live(), model=model)
    assert running.wait_for_plan(60)
    running.pause()
    with time_machine.travel(datetime.now(UTC) + timedelta(minutes=15)):
        before = Store().rows("SELECT json_extract(progress, '$.marks') FROM watches")[0][0]
        until(lambda: Store().rows("SELECT json_extract(progress, '$.marks') FROM watches")[0][0] != before)
        running.resume()
        with restarted(running, timedelta(0), model, camera) as again:
            assert again.wait(1) is None and not again.sent


def test_a_state_that_changed_while_it_was_down_is_reported_once():
    model = scripted({"event": "state", "state": "presence", "value": "away"})
    running = llmcam.watch("When we leave.", camera := Live(), model=model)
    assert running.wait_for_plan(60)
    running.stop(resumable=True)
    running.wait(60)
    set_state("presence", "away")
    [again] = llmcam.resume(model=model, cameras=[camera])
    until(lambda: again.sent)
    assert "while llmcam was not running" in again.notifications[0].message
    with restarted(again, timedelta(0), model, camera) as third:
        assert third.wait(1) is None and third.sent == 1


@pytest.mark.parametrize("partial", [False, True])
def test_a_later_start_that_is_asked_of_a_running_watch_counts_from_now(partial):
    plans = [call("wait_for", triggers=[PERSON_APPEARS], **more) for more in ({}, {"starts_in": 600, "duration": 60})]
    running = llmcam.watch("Visitors.", camera := Live(), model=(model := ScriptedModel(*plans)))
    assert running.wait_for_plan(60)
    with restarted(running, timedelta(hours=2), model, camera) as again:
        reading = again.change("Start in 10 minutes, for one minute.", partial=partial)
        assert (round(reading.plan.starts_in / 600), reading.plan.duration) == (13, 60)
        assert "10 min from now" in str(reading) and again.wait(0.3) is None


def test_the_chat_mutes_all_and_sets_presence_back():
    said = [call("pause_watch", until="1 h"), call("set_state", name="presence", value="away", until="2 h")]
    model = ScriptedModel(*3 * [call("wait_for", triggers=[PERSON_APPEARS])], said, "Done.")
    with Assistant({"porch": Live()}, model=model) as assistant:
        for _ in range(3):
            assert assistant.service.find(assistant.service.start("Visitors.")).wait_for_plan(60)
        assistant.watches[1].pause(86400)
        assistant.watches[2].pause()
        assistant("Quiet for an hour; I'm out for two.")
        assert [(each.state, bool(each.resumes_at)) for each in assistant.watches] == [
            ("paused", True),
            ("paused", True),
            ("paused", False),
        ]
        assert assistant.watches[1].resumes_at - assistant.watches[0].resumes_at > timedelta(hours=22)
    assert get_state("presence") == "away"
    with time_machine.travel(datetime.now(UTC) + timedelta(hours=2, minutes=1)):
        assert get_state("presence") == "home"


def on_entry(footage, *triggers, **limits):
    """The seconds of the alerts on a clip in which six people come, one at a time, and go out to the right."""
    model = scripted(*triggers, **limits)
    with llmcam.watch("Visitors.", footage / "entry.mp4", model=model) as running:
        assert running.wait(600)
    return [round(alert.t) for alert in running.notifications]


@pytest.mark.full
@pytest.mark.parametrize(("presence", "alerts"), [("home", 0), ("away", 6)])
def test_only_when_away_on_footage(footage, presence, alerts):
    set_state("presence", presence)
    assert len(on_entry(footage, only_if=AWAY)) == alerts


@pytest.mark.full
@pytest.mark.parametrize(
    ("trigger", "limits", "alerts"),
    [
        ({"event": "leaves", "from_zone": "left half"}, {}, 2),
        ({"event": "leaves", "not_from_zone": "left half"}, {}, 4),
        ({}, {"only_if": [{"labels": ["person"], "op": ">", "number": 0, "zone": "left half"}]}, 2),
        ({}, {"quiet": 10}, 1),
        ({}, {"starts_in": 60}, 3),
    ],
)
def test_rules_on_footage(footage, trigger, limits, alerts):
    assert len(on_entry(footage, PERSON_APPEARS | trigger, **limits)) == alerts


@pytest.mark.full
def test_a_time_of_day_a_state_and_a_timed_pause_on_footage(footage):
    def answer(messages):
        if "became away" in str(messages[1]).rpartition("Event: ")[2]:
            watches[0].pause(seconds=45)
        set_state("presence", "away" if "Event: " in str(messages[1]) else "home")
        return dutiful(*triggers)(messages)

    at = {"event": "at", "time": f"{datetime.now() + timedelta(seconds=135):%H:%M}"}
    triggers = PERSON_APPEARS, {"event": "state", "state": "presence", "value": "away"}, at
    watches = [llmcam.watch("Visitors.", footage / "entry.mp4", model=ScriptedModel(then=answer))]
    assert watches[0].wait(600)
    events = [alert.event for alert in watches[0].notifications]
    assert events[:2] == ["appears", "state"] and sorted(events[2:]) == ["appears", "appears", "appears", "at"]
