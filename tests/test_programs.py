"""llmcam as part of a program: events and counts as data, alerts with fields, and asyncio."""

import asyncio
import csv
import io
import json
import shutil
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from fakes import PERSON_APPEARS, START, Live, Storyboard, dutiful, scene, scripted, visits
from receivers import HTTPReceiver, until
from typer.testing import CliRunner

import llmcam
from llmcam import Assistant, Journal, LLMCamError, Notification, ScriptedModel, call, needs_approval, watch
from llmcam.agents.watch.coverage import Span
from llmcam.app.cli import app
from llmcam.app.web.views import AlertView
from llmcam.base.store import Store
from llmcam.core.fc import complete, form_msgs
from llmcam.delivery.outbox import outbox

HOUR = timedelta(hours=1)


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_events_are_the_lines_of_the_command_without_the_last(monkeypatch):
    story = [*visits(2), scene(30, blind="it is dark")]
    rows = list(llmcam.events(Storyboard(story)))
    assert [row.get("event") or row["state"] for row in rows] == ["appears", "leaves"] * 2 + ["blind"]
    monkeypatch.setattr("llmcam.vision.sharing.Camera", type("Story", (Storyboard,), {"__init__": opening(story)}))
    *lines, last = map(json.loads, command("events", "--camera", "story", "--json").splitlines())
    assert lines == rows and (last["type"], last["t"]) == ("stopped", 30)


def opening(story):
    return lambda self, *_, **options: Storyboard.__init__(self, story)


def test_events_say_when_the_camera_fails(tmp_path):
    with pytest.raises(LLMCamError, match="missing.mp4"):
        llmcam.events(tmp_path / "missing.mp4")
    (camera := Storyboard(visits(1))).failed = True
    rows = llmcam.events(camera)
    assert [next(rows)["event"] for _ in range(2)] == ["appears", "leaves"]
    with pytest.raises(LLMCamError, match="end early"):
        next(rows)
    assert camera._listeners == []


@pytest.fixture
def zone(monkeypatch):
    """`zone(name)` sets the local time zone."""
    if not hasattr(time, "tzset"):
        pytest.skip("needs time.tzset")
    with monkeypatch.context() as patch:
        yield lambda name: patch.setenv("TZ", name) or time.tzset()
    time.tzset()


def record(camera, start, spans=(), arrivals=()):
    """Spans of (from, to, blind) and arrivals of people, in hours after `start`."""
    with Store().transaction() as db:
        for since, end, blind in spans:
            Span(camera, start + since * HOUR, start + end * HOUR, blind).write(db)
    for hours in arrivals:
        Journal().add("A person came.", kind="arrival", time=start + hours * HOUR, camera=camera, label="person")


def table(*arguments):
    """The CSV's lines after the header. What is not in quotes is read as a number."""
    lines = command("counts", "--csv", *arguments).partition("\n")[2]
    return list(csv.reader(io.StringIO(lines), quoting=csv.QUOTE_NONNUMERIC))


def test_counts_tell_empty_from_blind_and_from_not_watched(zone):
    zone("UTC")
    record("door", START, [(0, 2, False), (2, 3.25, True), (3.25, 3.5, False)], [0, 0.5, 3.3])
    record("Door.mp4", START, [(0.5, 1.5, True), (5, 5.5, False)], [5.1])
    record("yard", START, [(0, 0.5, False)])
    assert [row[3:] for row in table("--camera", "DOOR")] == [
        [2, 3600, 0, 0],
        [0, 3600, 0, 0],
        ["", 0, 3600, 0],
        [1, 900, 900, 1800],
        ["", 0, 0, 3600],
        [1, 1800, 0, 1800],
    ]
    assert command("counts", "--by", "day").splitlines() == [
        "Mon 2026-03-02  door  4 people; blind for 1 h 15 min; not watched for 20 h",
        "Mon 2026-03-02  yard  nothing came; not watched for 23 h 30 min",
    ]
    with pytest.raises(LLMCamError, match="Nothing is on record of a camera 'dor'"):
        command("counts", "--camera", "dor")


@pytest.mark.parametrize(
    ("name", "day", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", 23),
        ("Europe/Berlin", "2025-10-26", 25),
        ("America/Santiago", "2025-09-07", 23),  # It has no midnight
        ("America/Havana", "2025-11-02", 25),  # It has two
        ("Australia/Lord_Howe", "2025-10-05", 23.5),
        ("Asia/Kathmandu", "2026-03-02", 24),
    ],
)
def test_counts_across_daylight_saving(zone, name, day, hours):
    zone(name)
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - 24 * HOUR
    record("door", start, [(0, 72, False)], [n / 2 for n in range(144)])
    [whole], parts = ([row for row in table("--by", by) if row[0].startswith(day)] for by in ("day", "hour"))
    assert whole[3:] == [2 * hours, 3600 * hours, 0, 0]
    assert len({row[0] for row in parts}) == len(parts) == round(hours)
    assert all(row[4] == 1800 * row[3] <= 3600 for row in parts)


@pytest.mark.parametrize("name", ["=cmd", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "007", 'a,"b"\n=c', "Tür"])
def test_in_the_csv_text_stays_text(name):
    record(name, START, [(0, 0.1, False)], [0])
    [(_, camera, _, *numbers)] = table()
    assert camera.removeprefix("'").split() == name.split() and camera.lstrip()[0] not in "=+-@"
    assert all(isinstance(number, float) for number in numbers)


def test_counts_of_a_watch_and_of_nothing():
    assert table() == [] and command("counts") == ""
    watch("Visitors.", Storyboard(visits(3)), model=scripted()).wait(60)
    assert sum(row[3] for row in table()) == 3


def test_an_alert_keeps_its_fields_everywhere(home):
    with HTTPReceiver() as hook, HTTPReceiver() as form:
        heard, urls = [], [hook.url, form.url.replace("json", "form") + "?:camera=mine"]
        watched = watch("Visitors.", Storyboard(visits(1)), notify=[*urls, heard.append], model=scripted())
        watched.wait(60)
    [alert] = watched.notifications
    assert heard == [alert]
    line = json.loads(json.dumps(alert.json()))
    fields = {name: line[name] for name in ("camera", "watch", "event", "things", "clip")}
    assert [*fields.values()][:3] == ["storyboard", watched.id, "appears"] and fields["things"][0]["label"] == "person"
    assert fields.items() <= hook.requests[0].json.items()
    assert fields.items() <= json.loads(command("history", "--json").splitlines()[0]).items()
    assert len(form.tried) == 1 and alert.snapshot.read_bytes() in form.requests[0].body
    assert b"mine" in form.requests[0].body and json.dumps(fields["things"]).encode() in form.requests[0].body
    view = AlertView.of(outbox().history()[0], 7)
    assert (view.watch, view.event, view.things[0].label, view.things[0].name) == (7, "appears", "person", None)


def test_a_clip_is_stored_as_a_path_and_a_form_holds_text(home):
    alert = Notification("a", 0, START, "Hello.", clip=home / "clips" / "a.mp4")
    with HTTPReceiver() as form:
        outbox().post(alert, watch="w", camera="door", urls=[form.url.replace("json", "form")])
        assert outbox().flush() == []
    [stored] = outbox().history()
    assert stored.report == alert and AlertView.of(stored, None).clip == "a.mp4"
    sent = parse_qs(form.requests[0].body.decode())
    assert (sent["camera"], sent["watch"], sent["things"]) == (["door"], ["w"], ["[]"])


@pytest.mark.parametrize("version", ["0.1.0", "store-3"])
def test_older_alerts_get_their_camera_and_watch(home, version):
    shutil.copytree(Path(__file__).parent / "data" / "homes" / version, home)
    alerts = [each for each in outbox().history() if isinstance(each.report, Notification)]
    assert alerts and all(each.camera and each.watch for each in alerts)
    for each in alerts:
        assert each.report == replace(each.report, camera=each.camera, watch=each.watch, things=(), clip=None)


def run(main):
    asyncio.run(asyncio.wait_for(main, 120), debug=True)


def noting(loops):
    """An async function that notes the loop on which it runs."""

    async def note(*_):
        "Take a note."
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())
        return True

    return note


def test_async_for_gives_old_alerts_and_new_ones_and_can_be_cancelled():
    async def main():
        async def collect():
            return [alert async for alert in watched]

        with watch("Visitors.", camera := Live(), model=scripted(max_notifications=3)) as watched:
            assert watched.wait_for_plan(60)
            camera.visit()
            until(lambda: watched.sent)
            cancelled, kept = asyncio.create_task(collect()), asyncio.create_task(collect())
            async for _ in watched:
                cancelled.cancel()
                camera.visit()
            assert await kept == await collect() == watched.notifications and watched.sent == 3
            assert cancelled.cancelled()

    run(main())


def test_async_for_raises_after_the_alerts_if_the_watch_failed():
    async def main():
        (camera := Storyboard(visits(2))).failed = True
        with pytest.raises(LLMCamError, match="The watch failed"):
            async for alert in watch("Visitors.", camera, model=scripted()):
                heard.append(alert)

    heard = []
    run(main())
    assert len(heard) == 2


def test_callbacks_tools_and_approvers_run_on_the_loop_that_gave_them():
    notify, report, tool, approve = lists = [], [], [], []
    gated = needs_approval(noting(tool), noting(approve))  # Before there is a loop
    model = ScriptedModel(call("wait_for", triggers=[PERSON_APPEARS]), call("note"), then=dutiful())

    async def main():
        given = {"notify": noting(notify), "on_report": noting(report), "tools": [gated]}
        assert [alert async for alert in watch("Visitors.", Storyboard(visits(1)), model=model, **given)]
        assert [set(loops) for loops in lists] == [{asyncio.get_running_loop()}] * 4

    run(main())


def test_an_assistant_keeps_the_loop_when_it_is_called_from_a_thread():
    notify, tool, approve = lists = [], [], []
    start = call("start_watch", request="Visitors.")
    model = ScriptedModel(call("note"), start, call("wait_for", triggers=[PERSON_APPEARS]), "Done.", then=dutiful())

    async def main():
        given = {"notify": noting(notify), "tools": [needs_approval(noting(tool))], "approve": noting(approve)}
        with Assistant({"door": (camera := Live())}, model=model, **given) as assistant:
            assert await asyncio.to_thread(assistant, "Take a note, and watch.") == "Done."
            camera.visit()
            await asyncio.to_thread(until, lambda: notify)
        assert [set(loops) for loops in lists] == [{asyncio.get_running_loop()}] * 3

    run(main())


def test_nothing_waits_for_a_loop_that_is_blocked():
    async def main():
        notify, report, tool = [], [], []
        story = Storyboard(visits(2))
        watch("Visitors.", story, model=scripted(), notify=noting(notify), on_report=noting(report)).wait(60)
        with watch("Visitors.", Live(), model=scripted(), on_report=noting(report)) as watched:
            watched.wait_for_plan(60)
        complete(form_msgs([("user", "Note.")]), [noting(tool)], model=ScriptedModel(call("note"), "Done."))
        given = {"tools": [needs_approval(noting(tool))], "approve": noting(tool)}
        with Assistant({"door": Live()}, model=ScriptedModel(call("note"), "Done."), **given) as assistant:
            assistant("Note.")
        await asyncio.sleep(0.01)  # None of them runs again when the loop is free.
        assert (len(notify), len(report), len(tool)) == (2, 6, 3)

    run(main())


def test_a_callback_that_has_begun_does_not_hold_up_the_others_when_the_loop_blocks():
    async def main():
        begun, heard = asyncio.Event(), []

        async def notify(alert):
            if not begun.is_set():
                begun.set()
                await asyncio.sleep(600)
            heard.append(alert)

        watched = watch("Visitors.", Storyboard(visits(2)), model=scripted(), notify=notify)
        await begun.wait()
        watched.wait(60)
        assert heard == watched.notifications and len(heard) == 2

    run(main())


def test_a_watch_outlives_its_loop():
    async def main():
        started.append(watch("Visitors.", camera, model=scripted(max_notifications=1), notify=noting(loops)))

    started, loops, camera = [], [], Live()
    run(main())
    assert started[0].wait_for_plan(60)
    camera.visit()
    assert started[0].wait(60) and len(loops) == 1


def test_an_async_listener_may_stop_its_watch_or_exit(caplog):
    async def main():
        async def listener(report):
            if report.type == "notification":
                watched.stop()
                threads.append(threading.current_thread())
                raise SystemExit

        watched = watch("Visitors.", camera := Live(), model=scripted(), on_report=listener)
        await asyncio.to_thread(watched.wait_for_plan, 60)
        camera.visit()
        assert len([alert async for alert in watched]) == 1

    threads = []
    run(main())
    assert threads == [threading.main_thread()] and "still behind" not in caplog.text
