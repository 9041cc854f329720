import contextlib
import os
import threading
from datetime import datetime, timedelta

import pytest
from fakes import Storyboard, dutiful, scene, visits
from receivers import until

from llmcam.agents.chat.assistant import Assistant
from llmcam.agents.chat.forgetting import forget
from llmcam.agents.chat.goals import Goals
from llmcam.agents.watch.coverage import Span
from llmcam.agents.work.cycle import WorkCycle
from llmcam.base.errors import LLMCamError
from llmcam.base.store import Store
from llmcam.core.reports import Notification
from llmcam.delivery.outbox import outbox
from llmcam.llm.model import ModelError, call, text_of
from llmcam.llm.scripted import ScriptedModel
from llmcam.memory.journal.journal import Journal
from llmcam.memory.workspace.todos import Todos

WATER = (call("water_plants"), call("mark_done", result="Watered."))


class House:
    """An assistant with a sprinkler, and its work cycle on a clock that the test turns."""

    def __init__(self, model, camera=None, **options):
        self.now, self.watered, self.heard = datetime(2026, 3, 2, 9).astimezone(), 0, []
        self.model, self.options = model, options
        cameras = {"yard": camera or Storyboard([scene(0)])}
        self.assistant = Assistant(cameras, tools=[self.water_plants], model=model, notify=self.heard.append)
        self.restart()
        self.journal, self.todos = Journal(clock=lambda: self.now), Todos(self.assistant.workspace.todos)

    def water_plants(self) -> str:
        "Run the sprinkler."
        self.watered += 1
        return "The sprinkler ran."

    def restart(self):
        self.cycle = WorkCycle(self.assistant, clock=lambda: self.now, **self.options)

    def type(self, text, name="list.txt"):
        (self.todos.folder / name).write_text(text)

    def tick(self, **later):
        self.now += timedelta(**later)
        return [memory.text for memory in self.cycle.tick()]

    def states(self):
        return {todo.text: todo.state for todo in self.todos.read()}

    def told(self):
        outbox().flush()
        return [str(message) for message in self.heard]

    def see(self, *labels):
        for minutes, label in enumerate(labels, 1):
            text, time = f"A {label} came into view of yard.", self.now - timedelta(minutes=minutes)
            yield self.journal.add(text, kind="arrival", camera="yard", label=label, time=time).id


@pytest.fixture
def house():
    with contextlib.ExitStack() as stack:

        def build(*turns, then=None, model=None, **options):
            built = House(model or ScriptedModel(*turns, then=then), **options)
            stack.enter_context(built.assistant)
            return built

        yield build


def thinker(messages):
    if text_of(messages[0]).startswith("Rate"):
        return "routine"
    return "Dogs kept coming in the morning."


def test_a_typed_todo_is_done_once_and_logged_and_its_file_is_untouched(house):
    home = house(*WATER)
    home.type("Water the plants")
    assert home.tick() == home.told() == ['Done: "Water the plants" Watered. (Used water_plants.)']
    home.restart()
    assert home.tick(minutes=1) == [] and home.watered == 1
    assert (home.todos.folder / "list.txt").read_text() == "Water the plants"
    assert 'Done: "Water the plants"' in (home.assistant.workspace.memory / "2026-03-02.md").read_text()


def test_an_edit_made_while_the_agent_works_is_kept(house):
    def meanwhile(messages):
        home.type("Buy stamps\nWater the plants")
        return WATER[0]

    home = house(meanwhile, WATER[1], call("hand_to_user"))
    home.type("Water the plants")
    home.tick(), home.tick()
    assert home.states() == {"Buy stamps": "yours", "Water the plants": "done"}
    home.type("[x] Buy stamps\nWater the plants")
    assert home.tick() == [] and set(home.states().values()) == {"done"}


@pytest.mark.parametrize(
    "turns",
    [
        ["I have done it."],
        [call("mark_done", result="Done.")] * 6,
        [call("look", camera="attic"), call("mark_done", result="Done."), "Done."],
        [call("list_watches"), "I cannot do that."],
        [call("water_plants"), ModelError("It is down.")],
    ],
)
def test_what_was_not_done_goes_to_the_user(house, turns):
    home = house(*turns)
    home.type("Paint the fence")
    home.tick()
    assert home.states() == {"Paint the fence": "yours"} and home.told()[0].startswith('For you: "Paint the fence"')


def test_with_no_words_from_the_model_the_user_gets_the_results(house):
    home = house(WATER[0], call("mark_done"), call("look", camera="attic"), call("hand_to_user"))
    home.type("Water the plants\nLook in the attic")
    done, yours = home.tick()
    assert "The sprinkler ran." in done and "There is no camera 'attic'" in yours
    assert home.model.prompts[0][0][0]["content"].brief == "To-do\nCameras: yard"


def test_a_model_that_is_down_is_tried_three_times(house):
    home = house(then=ModelError("It is down."))
    home.type("Water the plants")
    for _ in range(30):
        home.tick(minutes=1)
    assert len(home.model.prompts) == 3 and "It is down." in home.told()[0]


def test_a_todo_that_a_crash_cut_short_is_not_repeated(house):
    def crash(messages):
        raise KeyboardInterrupt

    home = house(WATER[0], crash)
    home.type("Water the plants")
    with pytest.raises(KeyboardInterrupt):
        home.tick()
    home.restart()
    assert "interrupted" in home.tick()[0] and home.watered == 1


def test_times_and_repeats(house):
    home = house(*WATER * 3, digest="off")
    home.type("Water the plants every day at 10:00", "daily.md")
    watered = [(home.tick(hours=hours), home.watered)[1] for hours in (0, 1, 1, 22, 1)]
    assert watered == [0, 1, 1, 1, 2]


def test_splitting_has_a_depth_and_the_whole_is_done_with_its_parts(house):
    def splitter(messages):
        job = text_of(messages[1])
        if "split_todo" in str(home.model.prompts[-1][1]):
            return call("split_todo", steps=[f"{job} left", f"{job} right"])
        return WATER

    home = house(then=splitter)
    home.type("Water")
    home.tick(), home.tick()
    assert home.states()["Water"] == "split" and home.watered == 0
    for _ in range(4):
        home.tick()
    assert home.watered == 4 and list(home.states().values()) == ["done"] * 7


def sub_agent_or(*turns):
    script = list(turns)
    return lambda messages: script.pop(0) if "to-do" in text_of(messages[0]) else dutiful()(messages)


def test_a_watch_takes_over_and_sleep_does_not_silence_it(house):
    asleep = threading.Event()

    def later():
        asleep.wait(60)
        yield from visits(2)

    handing = sub_agent_or(call("start_watch", request="anyone"), call("mark_done", result="Watching."))
    home = house(then=handing, camera=Storyboard(later()), energy=2)
    home.type("Tell me of visitors")
    assert home.tick()[-1].startswith("Asleep") and home.states() == {"Tell me of visitors": "watching"}
    asleep.set()
    [watch] = home.assistant.watches
    watch.wait(60)
    assert len(watch.notifications) == 2 and home.cycle.energy == 0
    home.tick()
    assert home.states() == {"Tell me of visitors": "done"}


@pytest.mark.parametrize("hours, state", [(0, "dropped"), (2, "done")])
def test_a_watch_with_no_alert_has_done_its_todo_only_if_its_time_is_up(house, hours, state):
    script = [call("start_watch", request="a  bear, for an hour"), call("mark_done")]
    bear = dutiful({"event": "appears", "labels": ["bear"]}, duration=3600)
    home = house(then=lambda m: script.pop(0) if "to-do" in text_of(m[0]) else bear(m), camera="demo", digest="off")
    home.now = datetime.now().astimezone()
    home.type("Look out for bears")
    home.tick()
    assert home.states() == {"Look out for bears": "watching"}
    [watch] = home.assistant.watches
    watch.stop(), watch.wait(60), home.tick(hours=hours)
    assert home.states() == {"Look out for bears": state}


def test_a_repeating_todo_starts_no_second_watch_beside_its_first(house):
    handing = sub_agent_or(call("start_watch", request="anyone"), call("mark_done", result="Watching."))
    home = house(then=handing, camera="demo", digest="off")
    home.type("Every day at 10:00, tell me of visitors")
    home.tick(), home.tick(hours=1)
    [watch] = home.assistant.watches
    watch.pause()
    home.tick(hours=24)
    assert home.assistant.watches == [watch]
    watch.stop(), watch.wait(60), home.tick()
    assert list(home.states().values()) == ["waiting"]


def test_energy_runs_out_survives_a_restart_and_is_restored_by_sleep(house):
    home = house(*WATER * 3, energy=4)
    home.type("Water the roses\nWater the beans\nWater the lawn")
    assert home.tick()[-1].startswith("Asleep until Tue 09:00") and home.watered == 2
    home.restart()
    assert home.tick(hours=12)[0].startswith("Digest") and (home.cycle.energy, len(home.model.prompts)) == (0, 4)
    assert home.tick(hours=12)[0].startswith("Awake") and home.watered == 3


def test_a_day_yields_a_reflection_and_a_digest_and_then_no_call(house):
    home = house(then=thinker)
    seen = tuple(home.see("dog", "dog", "car"))
    with Store().transaction() as db:
        Span("yard", home.now - timedelta(hours=1), home.now).write(db)
        Span("yard", home.now, home.now + timedelta(hours=2), blind=True).write(db)
    for _ in range(12):
        home.tick(hours=1)
    [reflection], [digest] = (home.journal.find(kinds=[kind]) for kind in ("reflection", "digest"))
    assert reflection.cites == seen and digest.cites == (*seen, reflection.id)
    assert all(home.journal.get(id).importance for id in seen)
    for words in "2 dogs and 1 car came", "blind from 09:00 today to 11:00", "not being watched", reflection.text:
        assert words in digest.text
    assert digest.text in home.told()
    calls = len(home.model.prompts)
    for _ in range(72):
        home.restart(), home.tick(hours=1)
    assert len(home.model.prompts) == calls and home.journal.count(kinds=["digest"]) == 4


def test_what_is_forgotten_leaves_the_digest_the_logs_and_the_pages(house):
    home = house(call("how_many", thing="dog"), call("mark_done", result="Three dogs."), then=thinker)
    list(home.see("dog", "dog", "dog"))
    home.type("How many came?")
    home.tick(), home.tick(hours=12)
    assert "Three dogs" in (page := home.assistant.workspace.memory / "2026-03-02.md").read_text()
    forget(camera="yard")
    home.tick()
    assert not page.exists() and home.journal.count() == 0
    assert not outbox().history()


def test_messages_become_todos_and_articles_once(house):
    def model(messages):
        asked, text = text_of(messages[0]), text_of(messages[-1])
        if asked.startswith("Is the user's message"):
            return "task" if "gutter" in text else "fact"
        if "working alone" in asked:
            return call("hand_to_user")
        return call("add_todo", text=text) if "stamps" in text and messages[-1]["role"] == "user" else "I see."

    home = house(then=model)
    home.now = datetime.now().astimezone()
    for message in "The gutter needs clearing.", "The boiler is in the cellar.", "We have to buy stamps.":
        home.assistant(message)
    home.tick(minutes=1), home.tick()
    assert home.states() == {"The gutter needs clearing.": "yours", "We have to buy stamps.": "yours"}
    assert [article.body for article in home.assistant.knowledge.articles()] == ["The boiler is in the cellar."]


def test_a_long_chat_leaves_half_of_the_energy_for_todos(house):
    home = house(then="chat", energy=4)
    home.now = datetime.now().astimezone()
    for number in range(5):
        home.assistant(f"Hello {number}")
    home.tick(minutes=1)
    assert home.cycle.energy == 2


def test_a_file_that_cannot_be_read_is_named_once_and_left_alone(house):
    home = house(*WATER)
    (home.todos.folder / "old.txt").write_bytes(legacy := "Café".encode("cp1252"))
    (home.todos.folder / ".list.txt.swp").write_bytes(b"\0\1")
    home.type("Water the plants\nPay on 03/04/2026")
    home.tick(), home.tick()
    assert [line.split()[0] for line in home.told()] == ["Skipped", "For", "Done:"]
    assert "old.txt" in home.told()[0] and (home.todos.folder / "old.txt").read_bytes() == legacy


def test_a_shared_todo_is_done_by_one_agent_and_private_memories_stay_out(house, tmp_path, monkeypatch):
    def while_the_other_tries(messages):
        assert second.tick() == []
        return WATER[0]

    first = house(while_the_other_tries, WATER[1], shared=[tmp_path / "team"])
    first.journal.add("The safe is behind the mirror.", kind="plan")
    monkeypatch.setenv("LLMCAM_HOME", str(tmp_path / "another"))
    second = house(*WATER, shared=[tmp_path / "team"])
    (tmp_path / "team" / "todos" / "jobs.md").write_text("- Water the plants")
    first.tick(), second.tick()
    [page] = (tmp_path / "team" / "memory").iterdir()
    assert (first.watered, second.watered) == (1, 0)
    assert "Water the plants" in page.read_text() and "safe" not in page.read_text()


def test_in_the_background_and_one_cycle_at_a_time(house):
    home, done = house(*WATER), threading.Event()
    home.assistant.service.listeners.append(lambda number, report: isinstance(report, Notification) and done.set())
    home.type("Water the plants")
    os.utime(home.todos.folder / "list.txt", (0, 0))
    with home.cycle:
        assert done.wait(60)
        with pytest.raises(LLMCamError, match="already runs"):
            WorkCycle(home.assistant).tick()
    assert home.tick() == []


def test_in_the_background_the_cameras_are_recorded_without_a_watch(house):
    home = house(camera=(camera := Storyboard(visits(2))), then=thinker)
    with home.cycle:
        until(lambda: camera._listeners)  # The first round has begun to record
        while camera.step():
            pass
        until(lambda: home.journal.count(kinds=["arrival"]) == 2)


def planning(home, *answers):
    home.assistant.service.model = ScriptedModel(*answers)
    goals = Goals(home.assistant.service, clock=lambda: home.now)
    return goals, lambda: [watch for watch in home.assistant.watches if not watch.stopped]


def plan(label, **fields):
    return call("wait_for", triggers=[{"event": "appears", "labels": [label]}], **fields)


def during(period):
    return call("during", period=period)


def test_a_goal_is_planned_stored_and_revised(house):
    home = house(then=dutiful(), camera="demo")
    goals, running = planning(home, [during("today"), plan("bear"), plan("cow", start="18:00", end="08:00")])
    said = goals.plan_goal("Mind the stall today")
    assert said.startswith("The plan on yard, from Mon 02 Mar 09:00 to Tue 03 Mar 00:00:\nWatch 1")
    bear, cow = running()
    assert (cow.plan.plan.start, cow.plan.plan.duration) == ("18:00", 15 * 3600) and not home.model.prompts

    later = [plan("bear"), plan("cow", start="16:00", end="08:00")]
    goals, _ = planning(home, later, "What should change?", during("until 5pm"), call("cancel"))
    goals.revise_plan("We shut at four today")
    assert running()[0] is bear and cow.stopped and running()[1].plan.plan.start == "16:00"
    with pytest.raises(LLMCamError, match="Nothing was changed. What should change"):
        goals.revise_plan("Lovely")
    goals.revise_plan("Knock off at five", camera="Yard")
    assert [(w.plan.plan.start, w.plan.plan.duration) for w in running()] == [(None, 8 * 3600), ("16:00", 8 * 3600)]
    assert list(home.states()) == ["2026-03-02 17:00: What happened on yard in the last 8 hours?"]
    goals.revise_plan("Call it off")
    assert (running(), home.states(), goals.plans) == ([], {}, [])


@pytest.mark.parametrize(
    "period, waits, lasts", [("for 1 month", 0, 31 * 24), ("tomorrow", 15, 24), ("tonight", 9, 12)]
)
def test_code_times_a_goals_watches(house, period, waits, lasts):
    goals, running = planning(house(then=dutiful(), camera="demo"), during(period), plan("bear", duration=5))
    goals.plan_goal("Guard the house")
    [timed] = [watch.plan.plan for watch in running()]
    assert (timed.starts_in or 0, timed.duration) == (
        waits * 3600,
        pytest.approx(lasts * 3600, abs=3600 * (lasts > 24)),
    )


def test_a_correction_shows_the_period_and_the_plans(house):
    home, seen = house(then=dutiful(), camera="demo"), []
    first = [during("tomorrow"), plan("bear", start="18:00", end="08:00")]
    goals, _ = planning(home, first, lambda messages: seen.append(messages[0]["content"].brief) or call("cancel"))
    goals.plan_goal("No bears tomorrow"), goals.revise_plan("Call it off")
    assert seen == ["Revise\nPeriod: tomorrow 00:00 to tomorrow 23:59\nNow: appears bear; start 18:00; end 08:00"]


@pytest.mark.parametrize(
    "answer",
    [
        "A camera cannot hear.",
        [during("some day"), plan("cow")],
        [during("yesterday")],
        [during("5pm")],
        [during("for 2 years")],
        [plan("cow"), call("wait_for", triggers=[])],
        [plan("cow"), call("wait_for", triggers=[{"event": "value", "tool": "no_such_tool"}])],
        [call("no_such_tool")],
    ],
)
def test_a_revision_that_cannot_be_watched_changes_nothing(house, answer):
    goals, running = planning(house(then=dutiful(), camera="demo"), [during("today"), plan("bear")], answer)
    goals.plan_goal("Guard the yard")
    before = running(), goals.plans
    with pytest.raises(LLMCamError):
        goals.revise_plan("And tell me if the bell rings")
    assert (running(), goals.plans) == before


@pytest.mark.parametrize(
    "text, when, first, line",
    [
        ("Ring the vet", "tomorrow 9am", "Tue 09:00", "Ring the vet"),
        ("Ring the vet", "fri noon", "Fri 12:00", "Ring the vet"),
        ("Ring the vet at 5pm", None, "Mon 17:00", "Ring the vet at 5pm"),
        ("Ring the vet", "every friday 8am", "Fri 08:00", "every friday 8am: Ring the vet"),
        ("Ring the vet every Friday at 8", "every friday 8am", "Fri 08:00", "every friday 8am: Ring the vet"),
    ],
)
def test_a_todo_is_added_for_its_time(house, text, when, first, line):
    planning(home := house())[0].add_todo(text, when)
    [todo] = home.todos.read()
    assert (f"{todo.progress.due.astimezone():%a %H:%M}", todo.text) == (first, line)


@pytest.mark.parametrize("when", ["some day", "yesterday", "every 2 hours", "every month", "03/04/2026"])
def test_a_time_that_cannot_be_kept_adds_no_todo(house, when):
    with pytest.raises(LLMCamError):
        planning(home := house())[0].add_todo("Ring the vet", when)
    assert home.states() == {}


@pytest.mark.full
def test_a_day_with_the_embedded_model(house):
    home = house(model="local", camera="demo", energy=60)
    seen = tuple(home.see("dog", "dog", "car"))
    home.type("- water the plants\n- how many people can you see?\n- renew the car insurance")
    home.tick()
    plants, question, insurance = home.states().values()
    assert (plants, insurance, home.watered) == ("done", "yours", 1)
    assert home.journal.find(kinds=["reflection"])[0].cites == seen
    assert "2 dogs and 1 car came" in home.tick(hours=12)[-1]
    home.options["energy"] = 60 - home.cycle.energy + 1
    home.restart()
    home.type("Sweep the cellar\nPost the parcel", "more.txt")
    assert home.tick()[-1].startswith("Asleep") and home.states()["Post the parcel"] == "waiting"
    print(*home.told(), sep="\n")
    assert question == "done"


@pytest.mark.full
@pytest.mark.xfail(reason="it guards the shop as an empty building, with no opening hours")
def test_a_goal_with_the_embedded_model(house):
    home = house(model="local", camera="demo")
    goals = Goals(home.assistant.service)
    planned = goals.plan_goal("Keep an eye on the shop tomorrow")
    revised = goals.revise_plan("We close at five, not six")
    print(planned, revised, sep="\n")
    assert "stays for 15 min" in planned and "from 08:00 to 18:00" in planned
    assert planned.count("Stop a") == planned.count("\nWatch ")
    assert "from 08:00 to 17:00" in revised and "18:00" not in home.assistant.service.list_watches()
