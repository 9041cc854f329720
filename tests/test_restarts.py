"""What survives: crashes, a receiver that is down, a model that is down, and a store that cannot be written."""

import json
import random
import signal
import subprocess
import time

import pytest
from fakes import PERSON_APPEARS, Storyboard, dutiful, scene, scripted, thing, visits
from receivers import HTTPReceiver, until
from test_cli import LLMCAM, lines, llmcam

from llmcam import Camera, LLMCamError, resume, watch
from llmcam.agents.watch.records import interrupted
from llmcam.base.store import Store, StoreError
from llmcam.delivery.outbox import outbox
from llmcam.llm.model import call
from llmcam.llm.scripted import ScriptedModel

SENDS = call("send_notification")


def interrupt_after(alerts, camera, **options):
    """Run a watch until it has sent so many alerts, and leave it in the store."""
    box = []

    def listener(report):
        until(lambda: box)
        if report.type == "notification" and len(box[0].notifications) == alerts:
            box[0].stop(resumable=True)

    box.append(watch("Visitors.", camera, on_report=listener, **options))
    box[0].wait(30)
    return box[0]


def test_a_resumed_watch_keeps_its_plan_and_count_and_repeats_nothing():
    def crowd():
        return Storyboard([scene(0), *(scene(t, *(thing(10 * t + n, t) for n in range(3))) for t in (1, 2, 3))])

    first = interrupt_after(4, crowd(), model=scripted(max_notifications=7))
    model = ScriptedModel(then=SENDS)
    [second] = resume(model=model, cameras=[crowd()])
    assert (second.id, second.wait(30).notifications, len(model.prompts)) == (first.id, 7, 3)
    assert [alert.t for alert in first.notifications + second.notifications] == [1, 1, 1, 2, 2, 2, 3]
    assert list(interrupted()) == []


def test_a_watch_waits_in_the_store_for_what_it_needs(caplog):
    def beep():
        """Beep."""

    inbox = []
    interrupt_after(1, Storyboard(visits(3)), model=scripted(), notify=inbox.append, tools=[beep])
    assert resume(model=scripted(), cameras=[Storyboard(visits(3))]) == []
    assert "It needs notify and beep" in caplog.text
    [again] = resume(model=scripted(), cameras=[Storyboard(visits(3))], notify=inbox.append, tools=[beep])
    again.wait(30)
    assert [alert.t for alert in inbox] == [10, 20, 30]


def test_a_watch_resumed_while_its_first_life_still_delivers_keeps_its_callback():
    inbox = []
    with HTTPReceiver(up=False) as phone:
        timer = call("wait_for", triggers=[{"event": "every", "seconds": 0.1}])
        first = watch(
            "Pictures.", "demo", model=ScriptedModel(timer, then=SENDS), notify=[phone.url, inbox.append], realtime=True
        )
        until(lambda: inbox)
        first.stop(resumable=True)
        [again] = resume(model=ScriptedModel(then=SENDS), notify=inbox.append)
        with again:
            phone.up()
            first.wait(60)
            so_far = again.sent
            until(lambda: len(inbox) > so_far + 1)
        again.wait(60)


def test_resume_takes_no_new_channels():
    with pytest.raises(LLMCamError, match="keeps its channels"):
        resume(notify="json://127.0.0.1:9/hook")


def test_a_running_or_stopped_watch_is_not_resumed():
    with watch("Visitors.", "demo", model=scripted(), realtime=True):
        assert resume(model=scripted()) == []
    assert resume(model=scripted()) == []


def test_a_resumed_watch_keeps_trying_a_camera_that_is_down(tmp_path):
    (folder := tmp_path / "drop").mkdir()
    first, reports = watch("Visitors.", folder, model=scripted()), []
    until(lambda: first.plan)
    first.stop(resumable=True)
    folder.rmdir()
    [again] = resume(model=scripted(), on_report=reports.append)
    with again:
        until(lambda: len(reports) > 1)
        assert reports[1].state == "blind" and not again.stopped


def test_too_many_watches_are_refused_before_a_camera_is_opened(home):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text("max_watches = 1")
    with watch("Visitors.", "demo", model=scripted(), realtime=True), pytest.raises(LLMCamError, match="max_watches"):
        watch("More visitors.", "missing.mp4", model=scripted())


def test_a_spent_budget_is_told_once_and_loses_no_visit(home, serve_model):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text("[budget]\ncalls = 3")
    server, reports = serve_model(dutiful()), []
    running = watch("Visitors.", Storyboard(visits(5)), on_report=reports.append)
    running.wait(60)
    assert [alert.unchecked for alert in running.notifications] == [False, False, True, True, True]
    assert [r.state for r in reports if r.type == "status"] == ["over_budget"] and len(server.requests) == 3


def test_notices_and_an_unforeseen_end_reach_the_phone():
    story = [scene(0), scene(9, usable=False, blind="it is dark"), scene(12), scene(99)]
    with HTTPReceiver() as phone:
        watch("Visitors.", Storyboard(story), model=scripted(duration=60), notify=phone.url).wait(60)
    told = [request.json["message"] for request in phone.requests]
    assert all(w in m for w, m in zip(["cannot see", "can see again", "time is up"], told, strict=True))


def test_a_store_that_fails_midway_is_told_once_and_alerts_go_on(monkeypatch):
    def full(self):
        raise StoreError("The disk is full.")

    def listener(report):
        reports.append(report)
        monkeypatch.setattr(Store, "transaction", full)

    reports, inbox = [], []
    watch("Visitors.", Storyboard(visits(3)), model=scripted(), notify=inbox.append, on_report=listener).wait(60)
    assert len(inbox) == 3 and [r.state for r in reports if r.type == "status"] == ["store_down"]


def test_a_corrupt_store_is_one_line_and_left_alone(home):
    home.mkdir(exist_ok=True)
    (home / "llmcam.db").write_bytes(rubbish := b"not a database" * 500)
    for command in ["history"], ["watch", "cats", "--camera", "demo"]:
        result = llmcam(*command)
        assert result.returncode == 1 and "Traceback" not in result.stderr and "llmcam.db" in result.stderr
    assert (home / "llmcam.db").read_bytes() == rubbish


def test_sigterm_leaves_the_watch_for_the_same_command(serve_model, tmp_path):
    server = serve_model(dutiful())
    command = [LLMCAM, "watch", "Visitors.", "--camera", str(tmp_path), "--json"]
    for ending, status in (signal.SIGTERM, 0), (signal.SIGINT, 130):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            assert json.loads(process.stdout.readline())["type"] == "plan"
            time.sleep(0.2)
            process.send_signal(ending)
            assert process.wait(60) == status
    assert len(server.requests) == 1 and list(interrupted()) == []


@pytest.mark.full
def test_twenty_kills_lose_nothing_and_repeat_nothing(serve_model, footage):
    serve_model(dutiful(PERSON_APPEARS, {"event": "every", "seconds": 0.25}, max_notifications=300))
    chance, phone = random.Random(4), HTTPReceiver(up=False)
    command = ["watch", "Visitors, and pictures.", "--camera", footage / "entry.mp4", "--notify", phone.url, "--json"]
    for _ in range(20):
        with subprocess.Popen([LLMCAM, *map(str, command)], stdout=subprocess.PIPE) as process:
            for _ in range(chance.randrange(10)):  # From before it has started, to the middle of its alerts
                process.stdout.readline()
            time.sleep(chance.uniform(0, 0.05) if chance.random() < 0.8 else chance.uniform(0, 0.4))
            assert process.poll() is None
            process.kill()
    before = {entry.report.id for entry in outbox().history(1000) if entry.report.type == "notification"}
    assert 20 < len(before) < 300
    with phone:
        phone.up()
        assert llmcam(*command).returncode == 0
    stored = lines(llmcam("history", "--json"), "notification")
    ids = {line["id"] for line in stored}
    assert len(ids) == len({(line["t"], line["why"]) for line in stored}) == 300 and before <= ids
    assert ids == set(phone.ids)


@pytest.mark.full
def test_no_visit_is_lost_while_the_model_is_down(serve_model, footage):
    def answer(body):
        down = camera.latest and camera.duration / 3 < camera.latest.t < camera.duration * 2 / 3
        return (503, {"error": {"message": "Overloaded"}}) if down else dutiful()(body)

    def wait_out_the_pause(scene):
        if scene and abs(scene.t - 110) < 0.1:  # The file runs far faster than the pause between retries.
            time.sleep(5)

    serve_model(answer)
    with Camera(footage / "entry.mp4", realtime=False) as camera:
        camera.subscribe(wait_out_the_pause)
        running = watch("Visitors.", camera, on_report=(reports := []).append)
        running.wait(300)
    assert [alert.unchecked for alert in running.notifications][:4] == [False, False, True, True]
    assert len(running.notifications) == 6 and not running.notifications[5].unchecked
    assert [r.state for r in reports if r.type == "status"] == ["model_down", "model_up"]
