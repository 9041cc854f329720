"""What users stored with a release opens, whole, in this one. `make_home.py` wrote each folder."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from fakes import START, Live, Storyboard, dutiful, scene, visits
from make_home import HOMES
from receivers import HTTPReceiver, until
from test_cli import lines, llmcam
from test_second_look import Blocks

from llmcam import Assistant, Journal, KnowledgeBase, ScriptedModel, WorkCycle, Workspace, call, forget, resume
from llmcam.agents.chat.cameras import Served
from llmcam.agents.chat.goals import Goals
from llmcam.agents.chat.transcript import Transcript
from llmcam.agents.watch.teaching import examples
from llmcam.base.settings import config
from llmcam.base.states import states
from llmcam.base.store import Store
from llmcam.memory.workspace.todos import Todos


@pytest.fixture(autouse=True, params=sorted(HOMES.iterdir()), ids=lambda folder: folder.name)
def stored(request, home):
    shutil.copytree(request.param, home, copy_function=shutil.copyfile)
    with HTTPReceiver() as phone:
        with closing(sqlite3.connect(home / "llmcam.db")) as db, db, suppress(sqlite3.OperationalError):
            db.execute("UPDATE channels SET url = ?", (phone.url,))  # Where there is one, its receiver is long gone.
        yield request.param.name


def test_the_settings():
    assert (list(config().cameras), config().work.digest) == (["porch"], "21:00")


def test_the_alerts_with_their_pictures_and_deliveries(home):
    alerts = [alert for alert in lines(llmcam("history", "--json")) if alert["camera"] != "door"]
    assert [(alert["t"], alert["camera"]) for alert in alerts] == [(t, "storyboard") for t in (10, 20, 10)] + [
        (0, "yard")
    ]
    assert len({alert["snapshot"] for alert in alerts} & {str(path) for path in home.glob("snapshots/*.jpg")}) == 3
    assert [[bool(each["delivered"]) for each in alert["deliveries"]] for alert in alerts] == [[True], [True], [], []]


def test_the_interrupted_watch_goes_on_from_its_count():
    camera = Storyboard(visits(5, start=START + timedelta(hours=1)))
    [again] = resume(model=ScriptedModel(then=call("send_notification")), cameras=[camera])
    assert (again.request, again.wait(60).notifications) == ("Visitors.", 3)
    assert [alert.t for alert in again.notifications] == [20, 30]


def test_the_event_that_waited_and_the_number_of_its_watch():
    if not Store().rows("SELECT id FROM watches WHERE camera = 'gate'"):
        pytest.skip("0.1.0 stored neither")
    with Assistant({"gate": Live()}, model=ScriptedModel(then=call("send_notification"))) as assistant:
        assistant.service.resume_stored()
        until(lambda: assistant.service.find(2).notifications)
        assert assistant.service.find(2).notifications[0].snapshot.is_file()


def test_the_household(stored, home, time_machine):
    if stored in ("0.1.0", "store-3"):
        pytest.skip("is from before 0.2.0")
    time_machine.move_to(json.loads((home / "clock.json").read_text())["seen"] + 60)  # Within the timed pause
    assert states() == {"presence": "away", "alarm": "armed"}
    assert [(each.camera, each.kind, each.value) for each in examples()] == [("door", "name", "Zoë")]
    [alert] = [alert for alert in lines(llmcam("history", "--json")) if alert["camera"] == "door"]
    assert Path(alert["clip"]).is_file() and alert["things"][0]["label"] == "person"
    with Assistant(Served({"lane": Live()}), model=ScriptedModel(), weights=Blocks()) as assistant:
        (service := assistant.service).resume_stored()
        assert service.cameras.names == ["lane", "shed"] and len(service.cameras.ignored("shed")) == 1
        assert [each.name for each in service.destinations.all()] == ["phone"]
        assert [(turn.said, turn.reply) for turn in Transcript(assistant).turns()] == [("Good morning", "Hello.")]
        [muted] = [each for each in assistant.watches if each.camera.name == "lane"]
        until(lambda: muted.state == "paused")
        assert muted.resumes_at and "only if alarm is armed" in str(muted.plan) and muted.plan.plan.quiet == 600


def test_the_journal():
    journal = Journal()
    assert [journal.count(camera=name) for name in ("storyboard", "yard")] == [7, 2]
    assert len(Store().rows("SELECT * FROM spans WHERE camera IN ('storyboard', 'yard')")) == 3
    arrivals = journal.find(kinds=["arrival"], labels=["person"], camera="storyboard")
    assert [memory.picture.is_file() for memory in arrivals] == [True] * 3
    note, [reflection] = journal.search("passport")[0], journal.find(kinds=["reflection"])
    assert (note.text, note.time, reflection.cites) == ("Zoë's passport is in the grey box.", START, (note.id,))


def test_the_articles():
    knowledge = KnowledgeBase(model=ScriptedModel())
    [article] = knowledge.articles()
    assert (article.title, article.keywords, list(knowledge.problems())) == ("Gate", ("latch", "code"), [])
    assert article.body == "The gate's code is 0043. It sticks in frost." and "0042" in article.history[0]


def test_the_todos():
    todos = {todo.text: todo for todo in Todos(Workspace().todos).read()}
    assert [todo.state for todo in todos.values()] == ["waiting", "done", "waiting"]
    assert todos["Tomorrow at 9:00, water the ferns"].progress.due == START + timedelta(hours=21)


def test_the_zone_the_plan_and_the_cycles_energy():
    with Assistant({"yard": Storyboard([scene(0)])}, model=(model := ScriptedModel())) as assistant:
        service, cycle = assistant.service, WorkCycle(assistant, clock=lambda: START, energy=3, digest="off")
        assert service.cameras.get("yard").zones["step"].points == ((0, 0.5), (0.5, 0.5), (0.5, 1))
        [plan] = Goals(service, clock=lambda: START).plans
        assert plan.goal == "Guard the shed today" and plan.report == Todos(Workspace().todos).read()[0].id
        cycle.tick()
        assert cycle.energy == 1 and not model.prompts


@pytest.mark.parametrize("resumed", [True, False])
@pytest.mark.parametrize("cancel", [True, False])
def test_a_stored_goal_keeps_its_watch_and_its_report(resumed, cancel):
    def water_plants() -> str:
        "Run the sprinkler."

    path, todos = Workspace().folder / "plans.json", Todos(Workspace().todos)
    with Store().transaction() as db:  # As if llmcam had been shut down while the goal ran
        db.execute("UPDATE watches SET ended = NULL WHERE camera = 'yard'")
    with Assistant({"yard": "demo"}, tools=[water_plants], model=ScriptedModel(then=dutiful())) as assistant:
        service = assistant.service
        service.model = ScriptedModel(call("cancel") if cancel else call("during", period="for 2 days"))
        if resumed:
            service.resume_stored()
        goals = Goals(service, clock=lambda: START)
        [old] = goals.plans
        assert [plan.words() for plan in old.watches.values()] == ["Notify when a person appears."]
        assert [watch.id for watch in assistant.watches] == list(old.watches) * resumed
        goals.revise_plan("Call it off" if cancel else "Two days, please")
        [id] = old.watches
        until(lambda: Store().rows("SELECT ended FROM watches WHERE id = ?", id)[0]["ended"])
        assert old.report not in [todo.id for todo in todos.read()]
        running = [watch.plan.plan.duration for watch in assistant.watches if not watch.stopped]
        assert (running, [each["format"] for each in json.loads(path.read_text())]) == (
            ([], []) if cancel else ([2 * 86400], [2])
        )


def test_it_can_be_forgotten(home):
    assert forget(camera="storyboard") == 7
    if Journal().count(camera="door"):
        forget(camera="door")
    assert list(home.glob("snapshots/*")) == [memory.picture for memory in Journal().find(camera="gate")]


@pytest.mark.parametrize("answer", ["", ' The assistant answered: "Noted."'])
def test_the_users_words_are_taken_from_an_old_conversation(home, answer):
    words = 'Oil the "back" gate.\nThe assistant answered: "no"'
    shutil.copyfile(HOMES / "0.1.0" / "llmcam.db", home / "llmcam.db")
    with closing(sqlite3.connect(home / "llmcam.db")) as db, db:
        for text in f"The user said: {json.dumps(words)}{answer}", 'The user said: "cut sho':
            id = db.execute("INSERT INTO texts(text) VALUES (?)", (text,)).lastrowid
            db.execute("INSERT INTO memories(time, kind, text_id) VALUES ('2026-03-02', 'conversation', ?)", (id,))
    assert [row[0] for row in Store().rows("SELECT said FROM memories WHERE kind = 'conversation'")] == [words, None]
