"""Every event has one outcome, in time, whatever hangs or lies. What hangs here does so until the test is over."""

import itertools
import multiprocessing
import os
import random
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest
import time_machine
from fakes import PERSON_APPEARS, Live, Storyboard, dutiful, scene, scripted, visits
from receivers import HTTPReceiver, until
from stories import Run

from llmcam import ScriptedModel, call, forget, resume, watch
from llmcam.base.store import Store
from llmcam.core.notification import StreamThread
from llmcam.delivery.outbox import outbox
from llmcam.llm.model import ModelError

SENDS, DOG_APPEARS = call("send_notification"), {"event": "appears", "labels": ["dog"]}
KILLS = 200


@pytest.fixture
def hang():
    """`hang()` returns when the test is over, or after `hang.over.set()`. `hang.calls` grows with each call."""

    def hang(*_):
        hang.calls.append(1)
        hang.over.wait(300)
        return SENDS

    hang.over, hang.calls = threading.Event(), []
    yield hang
    hang.over.set()


@pytest.fixture
def hurried(home):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text("[models]\ndeadline = 1")


@pytest.fixture
def wall():
    """`wall.shift(seconds)` sets the wall clock, and leaves the monotonic one alone."""
    with time_machine.travel(time.time()) as traveller:
        yield traveller


def plan(*triggers, **limits):
    return call("wait_for", triggers=list(triggers or [PERSON_APPEARS]), **limits)


def started(camera, model, **options):
    running = watch("Visitors.", camera, model=model, **options)
    assert running.wait_for_plan(60)
    return running


def states(reports):
    return [report.state for report in reports if report.type == "status"]


@pytest.mark.parametrize("wrong", [call("send_sms"), call("send_notification", msg=[1]), call("ask_image"), plan()])
def test_a_claim_to_have_sent_is_no_decision(wrong):
    running = watch("Visitors.", Storyboard(visits(3)), model=ScriptedModel(plan(), *[wrong, "Sent!"] * 3))
    running.wait(60)
    assert [alert.unchecked for alert in running.notifications] == [True] * 3


def test_an_action_is_no_closer_look():
    def lamp():
        """Switch the lamp on."""

    model = ScriptedModel(plan(actions=["lamp"]), call("lamp"), "Sent!")
    assert watch("Visitors.", Storyboard(visits(1)), model=model, tools=[lamp]).wait(60).notifications == 1


def test_words_after_a_closer_look_are_a_reason_to_pass():
    def expected() -> bool:
        """Whether a visitor is expected."""
        return True

    model, reports = ScriptedModel(plan(), call("expected"), "That one was expected."), []
    watch("Strangers.", Storyboard(visits(1)), model=model, tools=[expected], on_report=reports.append).wait(60)
    assert [report.type for report in reports] == ["plan", "passed", "stopped"]


@pytest.mark.parametrize(
    ("reply", "outcomes"),
    [
        ([call("let_pass"), SENDS], ["notification"]),
        ([call("let_pass")] * 2, ["passed"]),
        (call("stop_stream"), ["passed"]),
    ],
)
def test_one_reply_gives_one_outcome(reply, outcomes):
    watch("Visitors.", Storyboard(visits(1)), model=ScriptedModel(plan(), reply), on_report=(got := []).append).wait(60)
    assert [report.type for report in got[1:-1]] == outcomes


def test_a_plan_that_the_model_changes_is_announced():
    with HTTPReceiver() as phone:
        watch(
            "Visitors.", Storyboard(visits(3)), model=ScriptedModel(plan(), plan(DOG_APPEARS)), notify=phone.url
        ).wait(60)
    assert [request.json["message"].splitlines()[0] for request in phone.requests] == [
        "The watch has changed its own plan: Notify when a dog appears."
    ]


@pytest.mark.parametrize(
    ("limits", "looser", "alerts"),
    [
        ({"max_notifications": 2}, {"max_notifications": 99}, 2),
        ({"duration": 25}, {"duration": 9999}, 2),
        ({"duration": 25}, {"starts_in": 15}, 2),
        ({"min_gap": 25}, {"min_gap": 1}, 2),
        ({"max_notifications": 5}, {"max_notifications": 3}, 3),
    ],
)
def test_the_model_can_only_tighten_a_limit(limits, looser, alerts):
    model = ScriptedModel(plan(**limits), then=[SENDS, plan(**looser)])
    assert watch("Visitors.", Storyboard(visits(6)), model=model).wait(60).notifications == alerts


def test_a_plan_that_keeps_changing_makes_few_notices():
    model = ScriptedModel(*(plan(condition=f"if it is visitor {n}") for n in range(11)))
    watch("Visitors.", Storyboard(visits(10)), model=model).wait(60)
    assert [entry.report.state for entry in outbox().history()] == ["plan_changed"] * 3


def test_the_model_cannot_drop_a_stop_rule_but_the_user_can():
    model = ScriptedModel(plan(PERSON_APPEARS, DOG_APPEARS | {"stops": True}, max_notifications=2), [plan(), SENDS])
    with started(camera := Live(), model) as running:
        camera.visit()
        until(lambda: running.sent)
        assert "or when a dog appears" in str(running.plan)
        model._turns.append(plan(max_notifications=9))
        assert str(running.change("Nine visitors.")) == "Notify when a person appears. Stop after 9 notifications."


def test_only_the_first_alert_waits_for_a_server_that_never_answers(hurried, serve_model, hang):
    answers = iter([dutiful()])
    serve_model(lambda body: next(answers, hang)(body))
    running = watch("Visitors.", Storyboard(visits(60)), on_report=(reports := []).append)
    assert running.wait(200).notifications == 60 and all(alert.unchecked for alert in running.notifications)
    assert states(reports) == ["model_down"] and len(hang.calls) < 10


def test_a_model_that_is_back_is_found_without_an_event(hurried, hang):
    model, reports = ScriptedModel(plan(), hang, then=SENDS), []
    with started(camera := Live(), model, on_report=reports.append) as running:
        camera.visit()
        until(lambda: states(reports) == ["model_down", "model_up"])
        assert running.sent == 1
        camera.visit()
        until(lambda: running.sent == 2)
    assert [alert.unchecked for alert in running.notifications] == [True, False]


def test_a_tool_that_hangs_is_waited_for_once(hurried, hang):
    def lamp():
        """Switch the lamp on."""
        hang()

    model, reports = ScriptedModel(plan(), then=[call("lamp"), SENDS]), []
    running = watch("Visitors.", Storyboard(visits(6)), model=model, tools=[lamp], on_report=reports.append)
    assert (running.wait(50).notifications, len(hang.calls), states(reports)) == (6, 1, ["tool_down"])


def test_a_tool_that_uses_up_the_time_is_named(hurried, hang):
    def lamp():
        """Switch the lamp on."""
        hang()

    model, reports = ScriptedModel(plan(), call("lamp")), []
    watch("Visitors.", Storyboard(visits(1)), model=model, tools=[lamp], on_report=reports.append).wait(50)
    assert "lamp gave no result" in str(reports[1]) and reports[2].unchecked


def test_a_listener_may_stop_its_watch_at_a_notice(caplog):
    running = started(camera := Live(), scripted(), on_report=lambda report: states([report]) and running.stop())
    camera.show(blind="it is dark")
    assert running.wait(60).reason == "it was stopped" and "still behind" not in caplog.text


def test_a_store_that_is_locked_does_not_stop_the_camera(caplog):
    with started(camera := Live(), scripted()) as running:
        with Store().transaction():
            camera.visit()
            camera.visit()
        until(lambda: running.sent == 2)
    assert "Storing an event has taken" in caplog.text and "locked" not in caplog.text


def test_a_result_that_is_no_valid_text_can_be_stored():
    def newest():
        """The newest file."""
        return "caf\udce9.jpg"

    model = scripted({"event": "value", "tool": "newest"}, max_notifications=1)
    assert started(Live(), model, tools=[newest]).wait(60).notifications == 1


def test_a_sender_that_hangs_is_reported_and_not_repeated(hurried, hang, caplog):
    def send_notification(msg: str):
        """Send."""
        hang()

    model = ScriptedModel(
        plan({"event": "every", "seconds": 0.01}, max_notifications=2), then=call("send_notification", msg="")
    )
    (stream := StreamThread(1, [send_notification], [{"role": "user", "content": "Tick."}], model=model)).start()
    stream.join(50)
    assert (stream.stopped.notifications, len(hang.calls)) == (2, 2) and "has not returned" in caplog.text


def test_a_listener_that_hangs_holds_up_no_alert_and_misses_none(hang, caplog):
    reports, inbox = [], []
    listener = lambda report: reports.append(report.type) or hang()  # noqa: E731
    running = watch("Visitors.", Storyboard(visits(6)), model=scripted(), notify=inbox.append, on_report=listener)
    until(lambda: len(inbox) == 6)
    assert reports == ["plan"] and "A listener has taken over" in caplog.text
    hang.over.set()
    running.wait(60)
    assert reports == ["plan", *["notification"] * 6, "stopped"]


def test_a_polled_tool_that_hangs_holds_up_no_visit(hang, monkeypatch):
    def gauge():
        """The level."""
        return hang()

    monkeypatch.setattr("llmcam.core.timers._PATIENCE", 0.01)
    monkeypatch.setattr("llmcam.core.timers._TOOL_TIMEOUT", 0)
    run = Run(visits(3), PERSON_APPEARS, {"event": "value", "tool": "gauge"}, tools=[gauge])
    assert (run.times, [state for _, state in run.notices]) == ([10, 20, 30], ["tool_down"])


def test_a_tool_that_fails_on_every_other_poll_makes_few_notices():
    def gauge():
        """The level."""
        return 1 / (next(polls) % 2 if camera.latest.t < 140 else 1)

    polls, camera = itertools.count(), Storyboard(scene(t) for t in [*range(141), 1000, 2000, 2001])
    run = Run(camera, {"event": "value", "tool": "gauge", "op": ">", "number": 5}, tools=[gauge])
    assert [state for _, state in run.notices] == ["tool_down", "tool_up"] * 3 and run.notices[-1][0] == 2000


def test_a_camera_that_flaps_makes_few_notices():
    run = Run([scene(t, blind="it is dark" if t % 2 else None) for t in range(100)], PERSON_APPEARS)
    assert [state for _, state in run.notices] == ["blind", "seeing", "blind", "seeing", "blind"]


def interrupted_with_three_waiting(hang):
    first = started(camera := Live(), ScriptedModel(plan(), then=hang))
    for _ in range(3):
        camera.visit()
    until(lambda: hang.calls)
    first.stop(resumable=True)


def test_events_that_wait_survive_a_restart(hang):
    interrupted_with_three_waiting(hang)
    [again] = resume(model=ScriptedModel(then=SENDS), cameras=[Live()])
    until(lambda: not Store().rows("SELECT id FROM events"))
    assert [alert.snapshot.is_file() for alert in again.notifications] == [True] * 3
    again.stop()


def test_events_that_wait_can_be_forgotten(hang):
    interrupted_with_three_waiting(hang)
    forget(camera="storyboard")
    assert Store().rows("SELECT * FROM events") == []


@pytest.mark.parametrize("jump", [-3600, 40 * 86400])
def test_lengths_of_time_ignore_the_wall_clock(wall, jump):
    timer = started(Live(), scripted({"event": "every", "seconds": 0.05}, duration=3000))
    gapped = started(camera := Live(), scripted(min_gap=0.01))
    patient = started(camera, scripted(min_gap=1800))
    camera.visit()
    until(lambda: timer.sent and gapped.sent and patient.sent)
    wall.shift(timedelta(seconds=jump))
    time.sleep(0.02)
    camera.visit()
    so_far = timer.sent
    until(lambda: timer.sent > so_far + 1 and gapped.sent == 2)
    assert patient.sent == 1 and not timer.stopped and 0 < timer.notifications[-1].t < 600
    for each in timer, gapped, patient:
        each.stop(resumable=True)
    again = resume(model=scripted(), cameras=[Live()])
    until(lambda: again[0].notifications)
    for each in again:
        each.stop()


def test_a_duration_ends_though_the_clock_was_set_back(wall):
    running = started(Live(), scripted(duration=0.5))
    wall.shift(-3600)
    assert running.wait(60).reason == "the time is up after 0.5 s"


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_faults(seed, home, hang, wall, monkeypatch):
    """Random replies, hangs, refusals, clock jumps and restarts. An event is known by its `t`."""

    def lamp():
        """Switch the lamp on."""
        return replies.choice([hang, lambda: 1 / 0, dict, dict])()

    def reply(messages):
        moves = [SENDS, SENDS, [call("lamp"), SENDS], [SENDS, SENDS], call("let_pass"), [call("let_pass"), SENDS]]
        moves += ["Sent!", call("send_sms"), call("lamp"), plan(max_notifications=99), ModelError("Overloaded."), hang]
        return move() if (move := replies.choice(moves)) is hang else move

    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text("[models]\ndeadline = 0.3")
    monkeypatch.setattr("llmcam.core.budget.backoff", lambda *_: 0.01)
    monkeypatch.setattr("llmcam.agents.watch.watch._FLUSH", 0.2)
    chance, replies, reports, restarts = random.Random(seed), random.Random(seed), [], 0
    limit, visitors = [5, 50][seed % 2], 20
    model = ScriptedModel(plan(max_notifications=limit), then=reply)

    def outcomes():
        return Counter(report.t for report in list(reports) if report.type in ("notification", "passed"))

    with HTTPReceiver() as phone, HTTPReceiver(answer=lambda request: random.choice([200, 400, 403, 500])) as broken:
        options = {"tools": [lamp], "on_report": reports.append}
        running = started(camera := Live(), model, notify=[broken.url, phone.url], **options)
        for _ in range(visitors):
            camera.visit()
            time.sleep(chance.choice([0.002, 0.002, 0.1]))
            if chance.random() < 0.15:
                wall.shift(chance.choice([-3600, 40 * 86400]))
            if chance.random() < 0.1 and not running.stopped:
                running.stop(resumable=True)
                running, restarts = [*resume(model=model, cameras=[camera], **options), running][0], restarts + 1
        until(lambda: running.stopped or len(outcomes()) == visitors)
        running.stop()
        alerts = {report.id for report in reports if report.type == "notification"}
        until(lambda: alerts <= set(phone.ids))
    assert set(outcomes().values()) == {1} and len(alerts) == running.sent <= limit
    assert len(outcomes()) == visitors or len(alerts) == limit
    assert len(states(reports)) <= 8 * (restarts + 1)


def live_until_killed(home, url, visits, seed):
    """Tells the pipe `visits` of each visitor that the camera has shown, while a slow model works through them."""
    os.environ["LLMCAM_HOME"], chance, camera = home, random.Random(seed), Live()
    model = ScriptedModel(then=lambda messages: time.sleep(chance.uniform(0, 0.03)) or dutiful()(messages))
    [running] = resume(model=model, cameras=[camera]) or [watch("Visitors.", camera, model=model, notify=url)]
    running.wait_for_plan(60)
    until(lambda: len(Store().rows("SELECT id FROM events")) < 4)  # Or the backlog would outgrow the queue's bound
    while True:
        for _ in range(chance.randrange(1, 4)):
            camera.visit()
            visits.send(camera.latest.time)
        time.sleep(0.2)


@pytest.mark.full
def test_kills_lose_no_alert_and_no_waiting_event(home):
    processes, chance, shown, interrupted = multiprocessing.get_context("forkserver"), random.Random(0), [], 0
    processes.set_forkserver_preload(["llmcam.agents.watch.start", "apprise", "pytest", "hypothesis"])
    with HTTPReceiver() as phone:
        for seed in range(KILLS):
            ours, theirs = processes.Pipe(duplex=False)
            (child := processes.Process(target=live_until_killed, args=(str(home), phone.url, theirs, seed))).start()
            assert ours.poll(60)
            time.sleep(chance.uniform(0, 0.3))
            child.kill()
            child.join(60)
            while ours.poll():
                shown.append(ours.recv())
            interrupted += bool(Store().rows("SELECT id FROM events"))
        with resume(model=scripted(), cameras=[Live()])[0]:
            until(lambda: not Store().rows("SELECT id FROM events") and not outbox().flush())
    alerts = [entry.report for entry in outbox().history(100_000) if entry.report.type == "notification"]
    times = Counter(alert.time for alert in alerts)
    print(f"{KILLS} kills, {interrupted} with events waiting: {len(shown)} visits, {len(alerts)} alerts")
    assert interrupted and set(shown) <= set(times) and set(times.values()) == {1}
    assert {alert.id for alert in alerts} <= set(phone.ids)
