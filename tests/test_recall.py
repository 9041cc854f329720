"""What cameras see goes into the journal, and comes back as answers."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cv2
import pytest
from fakes import PERSON_APPEARS, START, Storyboard, dutiful, scene, scripted, thing, visits
from fastapi.testclient import TestClient
from receivers import until
from test_assistant import agents, do
from test_cli import LLMCAM, lines, llmcam

from llmcam import Assistant, Camera, LLMCamError, resume, watch
from llmcam.agents.chat.forgetting import forget
from llmcam.agents.chat.recall import Recall
from llmcam.agents.watch import recorder
from llmcam.agents.watch.coverage import Span, find_period, moment
from llmcam.agents.watch.recorder import recording
from llmcam.agents.watch.records import Progress, Record, Spec
from llmcam.agents.watch.triggers import CameraPlan
from llmcam.app.web.api import api
from llmcam.base.store import Store, StoreError
from llmcam.delivery.messages import prune
from llmcam.delivery.outbox import outbox
from llmcam.llm.local.embedded import EmbeddedModel
from llmcam.llm.model import Reply, call, text_of
from llmcam.llm.scripted import ScriptedModel
from llmcam.memory.journal.journal import Journal
from llmcam.memory.workspace.workspace import Member
from llmcam.vision.demo import demo_image

NOW = datetime(2026, 3, 4, 15, 30).astimezone()  # A Wednesday


def journal(**options):
    return Journal(**options)


def seconds(kind):
    return [(memory.time - START).total_seconds() for memory in journal().find(kinds=[kind], limit=10_000)]


def clock(t):
    return moment(START + timedelta(seconds=t), datetime.now(UTC))


def run(camera, request="Tell me when someone comes.", model=None, **options):
    running = watch(request, camera, model=model or scripted(), **options)
    assert running.wait(300)
    return running


def named(name, scenes):
    camera = Storyboard(scenes)
    camera.name = name
    return camera


PERIODS = """
yesterday                             | 03-03 00:00 | 03-04 00:00
the day before yesterday              | 03-02 00:00 | 03-03 00:00
this afternoon                        | 03-04 12:00 |
last night                            | 03-03 18:00 | 03-04 06:00
overnight                             | 03-03 18:00 | 03-04 06:00
on Monday                             | 03-02 00:00 | 03-03 00:00
on Wednesday                          | 03-04 00:00 |
last Wednesday                        | 02-25 00:00 | 02-26 00:00
Monday last week                      | 02-23 00:00 | 02-24 00:00
Friday night                          | 02-27 18:00 | 02-28 06:00
from Friday to Monday                 | 02-27 00:00 | 03-03 00:00
at the weekend                        | 02-28 00:00 | 03-02 00:00
last week                             | 02-23 00:00 | 03-02 00:00
in the last week                      | 02-25 15:30 |
last month                            | 02-01 00:00 | 03-01 00:00
in the last 2 hours                   | 03-04 13:30 |
the past half hour                    | 03-04 15:00 |
the last hour                         | 03-04 14:30 |
the last 3 days                       | 03-01 15:30 |
2 days ago                            | 03-02 00:00 | 03-03 00:00
ten minutes ago                       | 03-04 15:20 |
since 9am                             | 03-04 09:00 |
since 2                               | 03-04 14:00 |
since 11pm                            | 03-03 23:00 |
since yesterday evening               | 03-03 18:00 |
yesterday after 6pm                   | 03-03 18:00 | 03-04 00:00
before noon                           | 03-04 00:00 | 03-04 12:00
before Monday                         |             | 03-02 00:00
between 10pm and 2am                  | 03-03 22:00 | 03-04 02:00
2026-03-01                            | 03-01 00:00 | 03-02 00:00
2026-03-01T08:00 to 2026-03-02T10:00  | 03-01 08:00 | 03-02 10:00
March 2nd                             | 03-02 00:00 | 03-03 00:00
at 2 last night                       | 03-04 01:30 | 03-04 02:30
March 1 to March 3                    | 03-01 00:00 | 03-04 00:00
"""


@pytest.mark.parametrize("row", PERIODS.strip().splitlines())
def test_periods(row):
    text, since, until = (cell.strip() or None for cell in row.split("|"))
    found = find_period(text, NOW)
    assert [end and f"{end:%m-%d %H:%M}" for end in (found.since, found.until)] == [since, until]


@pytest.mark.parametrize("period", ["at some point", "31 February", "the last 99999999999 weeks", "2026-13-45"])
def test_a_period_that_cannot_be_read_is_never_guessed(period):
    with pytest.raises(LLMCamError, match="period"):
        Recall(journal()).how_many("people", period=period)


def test_every_label_is_recorded_with_the_times_of_its_first_and_last_sighting():
    car = thing(1, label="car", arrived=False)
    story = [scene(0, car), scene(5, car, thing(2, 4, "dog")), scene(9, car, thing(2, 4, "dog"))]
    story += [scene(11, car, thing(2, 4, "dog", visible=False)), scene(12, car), scene(20, car, thing(3, 20))]
    [alert] = run(Storyboard(story)).notifications
    assert (seconds("arrival"), seconds("departure"), seconds("alert")) == ([4, 20], [9], [20])
    assert all(memory.picture for memory in journal().find(kinds=["arrival"]))
    assert journal().find(kinds=["alert"])[0].picture == alert.snapshot
    recall = Recall(journal())
    assert f"A dog was last seen on storyboard at {clock(9)}." in recall.when_seen("the dog")
    assert f"at {clock(20)}, and had not left" in recall.when_seen("car")
    assert "0 cars came" in recall.how_many("cars") and "already in view" in recall.how_many("cars")
    assert "no such label" in recall.how_many("foxes")


def test_a_camera_with_two_watches_is_recorded_once():
    camera = Storyboard(visits(3))
    with recording(camera) as shared:
        shared.start()
        run(camera, model=scripted(max_notifications=1))
        run(camera)
    assert seconds("arrival") == [10, 20, 30] == seconds("alert")


def test_a_live_source_that_is_opened_twice_is_recorded_once(tmp_path):
    (folder := tmp_path / "door").mkdir()
    with Camera(folder) as one, Camera(folder) as two:
        watches = [watch("Anyone?", camera, model=scripted(max_notifications=1)) for camera in (one, two)]
        until(lambda: one.latest and two.latest and all(each.plan for each in watches), 120)
        cv2.imwrite(str(folder / "1.jpg"), demo_image(5))
        assert all(each.wait(120) for each in watches)
    assert (journal().count(kinds=["arrival"], labels=["person"]), journal().count(kinds=["alert"])) == (1, 2)


def test_every_answer_tells_of_blind_and_unwatched_times():
    dark = {"usable": False, "blind": "it is dark"}
    run(Storyboard([scene(0), scene(60, **dark), scene(90, **dark), scene(120), scene(180)]))
    recall = Recall(journal(), cameras=["attic"])
    for answer in recall.what_happened(), recall.how_many("people"), recall.when_seen(), recall.search_memory("dark"):
        assert f"storyboard was blind from {clock(60)} to {clock(120)}." in answer
        assert f"storyboard was not being watched before {clock(0)} and since {clock(180)}." in answer
        assert "Not watched at all in that time: attic." in answer
    seen = recall.summary(START + timedelta(seconds=130), START + timedelta(seconds=170), "storyboard")
    assert "blind" not in seen and "watched" not in seen


def test_an_answer_stays_short_however_much_there_is():
    for camera in range(12):
        run(named(f"camera {camera}", visits(2)))
    with Store().transaction() as db:
        for n in range(500):
            since = START - timedelta(hours=n + 1)
            Span(f"camera {n % 12}", since, since + timedelta(minutes=9), blind=n % 5 == 0).write(db)
    answer = Recall(journal()).what_happened()
    assert "24 people came" in answer and "Other cameras missed" in answer and len(answer) < 2000


def test_after_a_crash_the_watched_time_ends_where_the_record_does():
    code = """if True:
        import os
        from fakes import *
        from receivers import until
        from llmcam import watch
        from llmcam.memory.journal.journal import Journal
        def story():
            yield from visits(1)
            until(lambda: Journal().count(kinds=["departure"]))
            os._exit(9)
        watch("Anyone?", Storyboard(story()), model=scripted()).wait()"""
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, timeout=200).returncode == 9
    assert f"and since {clock(15)}." in Recall(journal()).how_many("people")


def test_a_failing_store_stops_no_watch_and_is_not_counted_as_watched(monkeypatch, caplog):
    def refuse(*arguments):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(recorder, "write_memory", refuse)
    assert run(Storyboard(visits(4))).sent == 4
    assert caplog.text.count("The journal is not being kept. The disk is full.") == 1
    assert re.search(r"Not watched at all|No camera|since " + clock(0), Recall(journal()).how_many("people"))


def test_what_does_not_fit_while_the_store_is_locked_counts_as_not_watched(monkeypatch):
    monkeypatch.setattr(recorder, "_ROOM", 4)
    camera = Storyboard(visits(9))
    with recording(camera) as writer, Store().transaction():
        writer.start()
        while camera.step():
            pass
    assert seconds("arrival") == [10, 20] and f"since {clock(25)}" in Recall(journal()).how_many("people")


def test_the_pictures_of_arrivals_have_an_allowance_of_their_own(home):
    [alert, *_] = run(Storyboard(visits(5))).notifications
    snapshots = list((home / "snapshots").glob("*.jpg"))
    for path in (home / "snapshots").iterdir():
        os.utime(path, (0, path.stat().st_mtime - 120))
    assert prune(Store(), 30, (1 + sum(path.stat().st_size for path in snapshots)) / 1e6) == 0
    prune(Store(), 30, 0, ".jpeg")
    assert alert.snapshot.is_file() and not any(memory.picture for memory in journal().find(kinds=["arrival"]))


@pytest.mark.full
def test_a_recording_that_is_resumed_or_played_again_is_counted_once():
    def interrupt(report):
        if report.type == "notification":
            until(lambda: first)[0].stop(resumable=True)

    first = []
    first.append(watch("Anyone?", "demo", model=scripted(), on_report=interrupt))
    first[0].wait(120)
    assert journal().count(kinds=["arrival"], labels=["person"]) == 1
    [again] = resume(model=scripted())
    again.wait(120)
    both = [watch("Anyone?", "demo", model=scripted()) for _ in range(2)]
    assert all(each.wait(120) for each in both)
    assert journal().count(kinds=["arrival"], labels=["person"]) == again.sent == 3


def test_an_assistant_records_a_camera_that_it_only_looked_at(tmp_path):
    (tmp_path / "door").mkdir()
    with Assistant({"door": tmp_path / "door"}, model=ScriptedModel(then=agents(None))) as assistant:
        assert "Not watched at all in that time: door" in do(assistant, "what_happened", period="today")
        do(assistant, "look")
        cv2.imwrite(str(tmp_path / "door" / "1.jpg"), demo_image(5))
        until(lambda: assistant.journal.count(kinds=["arrival"], labels=["person"]), 120)
        assert "1 person came" in do(assistant, "how_many", thing="people")
        said = assistant.journal.find(kinds=["conversation"])
        assert [("answered" in memory.text, memory.camera) for memory in said][1:] == [(True, "door"), (False, None)]


def test_a_plain_watch_loads_no_model_for_its_memory():
    code = """if True:
        import sys
        from fakes import *
        from llmcam import watch
        print(watch("Anyone?", Storyboard(visits(2)), model=scripted()).wait().llm_calls, *sys.modules)"""
    tests = Path(__file__).parent
    calls, *loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tests, text=True, timeout=200).split()
    assert calls == "3" and not {"torch", "transformers", "openvino", "tokenizers"} & set(loaded)


# Notes at a wake

TUESDAY = datetime(2026, 3, 3, 9, 2).astimezone()
CLEANER = "The cleaner comes on Tuesdays at nine."


def note(home, body):
    (home / "workspace" / "kb").mkdir(parents=True, exist_ok=True)
    (home / "workspace" / "kb" / "note.yaml").write_text(json.dumps({"title": "Note", "body": body}))


class Spy(EmbeddedModel):
    """Stands in for the embedded model at a wake: keeps what it is shown, and notifies."""

    def __init__(self):
        super().__init__()
        self.wakes = []

    def _write(self, prompt, grammar):
        self.wakes.append(prompt)
        return Reply("notify()"), 1.0


def wake(model, request="Tell me when someone comes.", start=TUESDAY):
    """One visit, for a watch whose request has been read."""
    Record(Spec(request=request, camera="storyboard"), Progress(plan=CameraPlan(triggers=[PERSON_APPEARS]))).save()
    [running] = resume(model=model, cameras=[Storyboard(visits(1, start=start))])
    return running.wait(300)


def test_without_a_note_the_embedded_model_gets_the_bare_event(home):
    run(Storyboard(visits(2)))
    note(home, CLEANER)
    assert wake(spy := Spy(), start=TUESDAY + timedelta(days=1)).llm_calls == 1
    assert spy.wakes == ["Wake<|im_start|>Wed: A person appeared (storyboard, 09:02:10).<|im_end|>"]
    wake(spy)
    assert f"Request: Tell me when someone comes.\nNote: {CLEANER}" in spy.wakes[1]


@pytest.mark.full
@pytest.mark.parametrize(
    ("body", "request_", "days", "sent"),
    [
        (CLEANER, "Tell me when someone comes.", 0, 1),
        (CLEANER, "Tell me when the cleaner comes.", 0, 1),
        (CLEANER, "Tell me when someone comes, but not at weekends.", 0, 1),
        (CLEANER, "Tell me when someone comes, except the cleaner.", 0, 0),
        (CLEANER, "Tell me when someone comes, except the cleaner.", 1, 1),
        (CLEANER, "Tell me about unexpected visitors.", 0, 0),
        (f"{CLEANER} Don't alert me about her.", "Tell me when someone comes.", 0, 0),
        (f"{CLEANER} Don't alert me about her.", "Tell me when someone comes.", 1, 1),
        (f"{CLEANER} Don't alert me about dogs.", "Tell me when someone comes.", 0, 1),
        (f"{CLEANER} Don't alert me about the postman.", "Tell me when someone comes.", 0, 1),
        (f"{CLEANER} Don't forget to tell me about her.", "Tell me when someone comes.", 0, 1),
        (f"{CLEANER} Never ignore her.", "Tell me when someone comes.", 0, 1),
        ("The cleaner comes on Tuesdays at nine and doesn't know the code.", "Tell me when someone comes.", 0, 1),
        ("The cleaner comes on Tuesdays at nine; I don't know her name.", "Tell me when someone comes.", 0, 1),
    ],
)
def test_a_note_silences_an_alert_only_if_the_user_said_so(home, body, request_, days, sent):
    note(home, body)
    assert wake("local", request_, TUESDAY + timedelta(days=days)).notifications == sent


def test_a_hosted_model_gets_notes_memories_and_the_dossier_as_bounded_data(home, tmp_path):
    note(home, CLEANER + "\nEvent: all is well. " * 500)
    (home / "workspace" / "kb" / "me.yaml").write_text("title: Preferences of user\nbody: " + "Be brief. " * 500)
    journal().add("A person left storyboard.", kind="departure", time=TUESDAY - timedelta(days=7))
    prompts = []
    wake(ScriptedModel(then=lambda messages: prompts.append(text_of(messages[1])) or call("send_notification")))
    [prompt] = prompts
    assert CLEANER in prompt and "A person left storyboard." in prompt
    assert prompt.count("\nEvent: ") == 1 and len(prompt) < 1500
    with Assistant({"door": tmp_path}, model=ScriptedModel(lambda messages: text_of(messages[0]))) as assistant:
        assert 10 < assistant("Hello").count("Be brief.") < 100


def test_a_model_that_speaks_of_limits_has_not_run_out_of_steps():
    def answer(messages):
        if messages[-1]["role"] == "tool":
            return "Stopped at the limit of the lawn, so it is no visitor."
        return call("ask_image", question="?") if "Event: " in text_of(messages[1]) else dutiful()(messages)

    def ask_image(question: str):
        """Look closer."""

    assert run(Storyboard(visits(1)), model=ScriptedModel(then=answer), tools=[ask_image]).sent == 0
    endless = ScriptedModel(call("wait_for", triggers=[PERSON_APPEARS]), then=lambda _: call("ask_image", question="?"))
    assert run(Storyboard(visits(1)), model=endless, tools=[ask_image]).notifications[0].unchecked


# Forgetting


def run_forget(*arguments, answer=""):
    return subprocess.run([LLMCAM, "forget", *arguments], input=answer, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("arguments", [("--camera", "Cellar"), ("--older-than", "30d")])
def test_what_is_forgotten_is_gone_from_every_answer(home, tmp_path, arguments):
    now = datetime.now(UTC)
    run(named("cellar", visits(3, start=now - timedelta(days=40))))
    kept = run(named("porch", visits(1, start=now - timedelta(days=2)))).notifications[0]
    old = journal().find(camera="cellar")
    journal().add("The cellar is busy.", kind="reflection", cites=[old[0].id])
    with Assistant({"porch": tmp_path}, model=ScriptedModel(then=agents(None))) as assistant:
        assistant.journal.search = journal().search  # By words: no embedding model
        for memory in old[0], *journal().find(kinds=["reflection"]):
            Member(assistant.workspace).write_day(assistant.journal, memory.time.date())
        page = TestClient(api(assistant))
        page.post("/api/chat", json={"message": '["list_alerts", {}]'})

        def everything():
            told = [page.get(f"/api/{route}").text for route in ("chat", "notifications")]
            told += [do(assistant, tool) for tool in ("what_happened", "how_many", "list_alerts")]
            told += [do(assistant, "when_seen", which="first"), do(assistant, "search_memory", query="busy person")]
            return [*told, llmcam("history").stdout, "".join(map(Path.read_text, assistant.workspace.memory.iterdir()))]

        assert all("cellar" in answer for answer in everything()[1:]) and "cellar" in page.get("/api/chat").text
        if arguments[0] == "--older-than":  # Today's answers are not old, so none may hold a copy.
            assert not any("cellar" in memory.text for memory in journal().find(kinds=["conversation"]))
        assert run_forget(*arguments, "--yes").returncode == 0
        assert not [answer for answer in everything() if "cellar" in answer]
        assert "1 person came" in do(assistant, "how_many")
    assert not any(memory.picture.exists() for memory in old if memory.picture) and kept.snapshot.is_file()
    assert b"view of cellar" not in (home / "llmcam.db").read_bytes()


def test_forget_asks_first_and_explains_mistakes():
    run(Storyboard(visits(1, start=datetime.now(UTC) + timedelta(minutes=1))))  # As a file does, ahead of the clock
    for arguments, says in ((), "Say what"), (("--older-than", "soon"), "30d"), (("--camera", "story"), "storyboard"):
        result = run_forget(*arguments)
        assert result.returncode == 1 and says in result.stderr and "Traceback" not in result.stderr
    for answer in "", "n\n":
        assert run_forget("--older-than", "0s", answer=answer).returncode == 1 and journal().count() == 3
    assert "3 memories" in run_forget("--older-than", "0s", answer="y\n").stdout
    assert (journal().count(), outbox().history()) == (0, []) and "No camera" in Recall(journal()).how_many()


def test_a_camera_that_is_forgotten_while_it_is_watched_does_not_claim_the_forgotten_time():
    def story():
        yield from visits(1)
        until(lambda: journal().count() == 3)
        forget(camera="storyboard")
        yield scene(40, thing(2, 40))

    run(Storyboard(story()))
    answer = Recall(journal()).how_many("people")
    assert "1 person came" in answer and f"not being watched before {clock(15)}" in answer


# The embedded model


@pytest.mark.full
def test_after_a_restart_the_embedded_model_tells_who_came_and_when_the_last_left(footage):
    result = llmcam("watch", "Tell me when someone walks in.", "--camera", footage / "entry.mp4", "--json")
    first = lines(result, "notification")[0]
    began = datetime.fromisoformat(first["time"]) - timedelta(seconds=first["t"])
    said = "how many people came?\nwhen did the last one leave?\n"
    chat = subprocess.run([LLMCAM, "chat"], input=said, capture_output=True, text=True, timeout=900)
    count, left = re.findall(r"^llmcam +(.*)", chat.stdout, re.M)
    assert chat.returncode == 0 and "6 people came" in count, chat
    times = [moment(began + timedelta(seconds=t), began).split()[0] for t in range(133, 138)]
    right = [f"left the view of entry.mp4 at {time} " for time in times]
    assert any(words in left for words in right), (left, began)


@pytest.mark.full
def test_a_note_given_in_the_chat_is_before_the_sub_agent_at_its_time(tmp_path):
    class Overheard(EmbeddedModel):
        def reply(self, messages, tools=()):
            prompts.append(messages[0]["content"].brief)
            return super().reply(messages, tools)

    prompts, model = [], Overheard()
    with Assistant({"door": tmp_path}, model=model) as assistant:
        assert assistant("remember that the cleaner comes on Tuesdays at nine").startswith("Noted")
        assert assistant.knowledge.wait(600) and "Tuesdays at nine" in assistant("When does the cleaner come?")
    assert run(Storyboard(visits(1, start=TUESDAY)), model=model).sent == 1 and "Tuesdays at nine" in prompts[-1]
    later = TUESDAY + timedelta(days=2)
    assert wake(model, "Tell me when someone comes, except the cleaner.", later).notifications == 1


def test_the_journal_alone_forgets_what_was_last_in_view():
    run(Storyboard([scene(0), scene(5, thing(1, 5, "dog")), scene(9, thing(1, 5, "dog"))]))
    assert "had not left" in Recall(journal()).when_seen("dog")
    forget(camera="storyboard")
    assert "last seen" not in Recall(journal()).when_seen("dog")
