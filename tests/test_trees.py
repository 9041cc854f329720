"""Behaviour trees: the nodes alone, and routines on scripted scenes, a live camera and real footage."""

import json
import subprocess
import sys
import threading

import py_trees
import pytest
from fakes import FRAME, Storyboard, scene, thing, visits
from hypothesis import given
from py_trees.blackboard import Blackboard
from py_trees.common import Status
from py_trees.composites import Parallel, Selector, Sequence
from receivers import HTTPReceiver, until
from stories import LENGTH, Visit, casts, seeded, story

from llmcam import LLMCamError, resume
from llmcam.agents.trees import Ask, Look, Notify, Use, WaitFor, routine
from llmcam.agents.trees.camera_nodes import wait_queues
from llmcam.llm.model import ModelError, text_of
from llmcam.llm.scripted import ScriptedModel
from llmcam.llm.vision import Vision
from llmcam.memory.journal.journal import Journal


def lingers(seconds=10):
    return [WaitFor("appears", "person"), WaitFor("stays", "person", seconds=seconds, about="seen")]


def carries():
    nothing = [Look("Is this person carrying anything?", expect=False), Notify("Nothing is seen carried.")]
    something = [Look("What is this person carrying?", otherwise="Not known."), Notify("Carrying: {answer}")]
    return Selector("load", True, [Sequence("nothing", True, nothing), Sequence("something", True, something)])


def run(tree, scenes, **options):
    """A whole routine, with its `reports`, its `notices` and the `times` of its alerts."""
    reports = []
    options.setdefault("model", ScriptedModel())
    with routine(tree, Storyboard(scenes), on_report=reports.append, **options) as done:
        assert done.wait(60)
    done.reports, done.notices = reports, [report for report in reports if report.type == "status"]
    done.times = [alert.t for alert in done.notifications]
    return done


def finish(node):
    until(lambda: node.tick_once() or node.status != Status.RUNNING)
    return node.status


@pytest.fixture
def answers(monkeypatch):
    """A list of what the vision model is to answer or raise, in order."""
    script = []

    def answer(self, picture, question, spend):
        if isinstance(result := script.pop(0), Exception):
            raise result
        return result

    monkeypatch.setattr(Vision, "ask", answer)
    monkeypatch.setattr(Vision, "confirm", answer)
    return script


class Live(Storyboard):
    """A camera that runs by itself, as far as a routine can tell. The test takes its steps."""

    stepped, live = False, True


def test_a_tick_never_waits_for_the_model():
    go = threading.Event()
    model = ScriptedModel(lambda messages: go.wait(30) and "Hello.")
    node = Ask(model=model, input_key="question", output_key="reply")
    Blackboard.set("question", "Hi.")
    for _ in range(50):
        node.tick_once()
        assert node.status == Status.RUNNING
    go.set()
    assert (finish(node), Blackboard.get("reply"), len(model.prompts)) == (Status.SUCCESS, "Hello.", 1)


def test_an_interrupted_call_gives_no_answer_to_the_next_question():
    go = threading.Event()
    model = ScriptedModel(then=lambda messages: go.wait(30) and text_of(messages[-1]))
    node = Ask(model=model)
    for question in ["old", "older", "new"]:
        node.stop(Status.INVALID)
        Blackboard.set("in", question)
        node.tick_once()
    go.set()
    assert (finish(node), Blackboard.get("out"), len(model.prompts)) == (Status.SUCCESS, "new", 2)


@pytest.mark.parametrize(
    ("value", "why"), [([], "must be a text"), (["Hi."], "must be a text"), ("x" * 9000, "Shorten")]
)
def test_bad_input_fails_the_node(value, why):
    Blackboard.set("in", value)
    node = Ask(model=ScriptedModel(then="Hello."))
    assert finish(node) == Status.FAILURE and why in node.feedback_message


def test_look_works_alone_on_a_picture(answers):
    answers.append("A wall.")
    Blackboard.set("photo", FRAME.image)
    assert finish(Look("What is it?", about="photo")) == Status.SUCCESS and Blackboard.get("answer") == "A wall."


@seeded
@given(casts)
def test_everyone_who_stays_gets_one_alert_however_they_overlap(cast):
    stayers = [v for v in cast if v.label == "person" and v.came > 0 and v.came + 10 < min(v.went, LENGTH)]
    assert run([*lingers(), Notify()], story(cast)).times == sorted(visit.came + 10 for visit in stayers)


def test_the_routine_with_a_hosted_model(serve_model):
    def answer(body):
        content = body["messages"][-1]["content"]
        return f"Look: {content}" if isinstance(content, str) else "a {parcel}"

    serve_model(answer)
    steps = [*lingers(), Look("What does this {seen.label} carry?"), Ask("{answer}"), Notify("{out}.")]
    with HTTPReceiver() as phone:
        done = run(steps, story([Visit("person", 2, 6), Visit("person", 20, 40)]), model=None, notify=phone.url)
        [request] = phone.requests
    [alert] = done.notifications
    assert alert.message.startswith("Look: a {parcel}. A person has stayed for 10 s (storyboard, ") and alert.t == 30
    assert alert.message in request.json["message"] and request.json["attachments"] and alert.snapshot.exists()
    assert (done.stopped.llm_calls, done.stopped.notifications, done.stopped.reason) == (2, 1, "the story ended")


def test_no_model_is_called_while_nothing_happens():
    model = ScriptedModel()
    done = run([*lingers(), Ask("{seen}"), Notify()], story([Visit("dog", 3, 50), Visit("person", 9, 12)]), model=model)
    assert not (model.prompts or done.times or done.notices)


def test_a_routine_writes_the_journal_like_a_watch():
    run([*lingers(), Notify()], story([Visit("person", 2, 6), Visit("person", 20, 40)]))
    until(lambda: (Journal().count(kinds=["arrival"]), Journal().count(kinds=["alert"])) == (2, 1))


def test_the_limit_holds_even_within_one_tick():
    done = run([WaitFor("appears", "person"), Notify("a"), Notify("b")], visits(9), max_notifications=3)
    assert (done.times, done.sent, done.stopped.reason) == ([10, 10, 20], 3, "3 notifications sent, as asked")


def test_blindness_is_said_and_counts_toward_nothing():
    done = run([*lingers(), Notify()], story([Visit("person", 5, 20)], blackouts={8: 30}))
    assert done.times == [45] and [notice.state for notice in done.notices] == ["blind", "seeing"]


@pytest.mark.parametrize(("person", "times"), [(3, []), (14, [14]), (15, [15]), (16, [])])
def test_a_later_step_counts_only_what_follows_within_its_time(person, times):
    steps = [WaitFor("appears", "car"), WaitFor("appears", "person", within=5), Notify()]
    assert run(steps, story([Visit("car", 10, 50), Visit("person", person, 50)])).times == times


def test_a_selector_takes_the_other_branch_when_they_leave_early():
    arrives, stays = lingers()
    either = Selector("", memory=True, children=[Sequence("", True, [stays, Notify("Stayed.")]), Notify("Passed.")])
    done = run([arrives, either], story([Visit("person", 2, 6), Visit("person", 20, 40)]))
    assert [alert.message.split()[0] for alert in done.notifications] == ["Passed.", "Stayed."]


def test_a_parallel_waits_for_either():
    policy = py_trees.common.ParallelPolicy.SuccessOnOne()
    either = Parallel("either", policy, [WaitFor("appears", "dog"), WaitFor("appears", "car")])
    tree = py_trees.trees.BehaviourTree(Sequence("", True, [either, Notify("{seen.label}")]))
    done = run(tree, story([Visit("car", 2, 9), Visit("dog", 5, 9)]))
    assert [(alert.t, alert.message.split()[0]) for alert in done.notifications] == [(2, "car"), (5, "dog")]


def test_what_happens_behind_a_closed_guard_is_not_news_later():
    camera = Storyboard(visits(4))
    steps = [Use(lambda: camera.latest.t > 22), WaitFor("appears", "person"), Notify()]
    done = routine(steps, camera, model=ScriptedModel())
    assert done.wait(60) and [alert.t for alert in done.notifications] == [30, 40]


def test_timers_and_values_are_triggers_too():
    readings = iter(range(100))

    def warmth() -> int:
        return next(readings)

    assert run([WaitFor("every", seconds=25), Notify()], story([])).times == [25, 50]
    [alert] = run([WaitFor("value", tool=warmth, op="==", number=7), Notify()], story([])).notifications
    assert alert.message.startswith("warmth returned 7")


def test_a_yes_no_look_is_a_condition(answers):
    answers += [False, True, False]
    done = run([WaitFor("appears", "person"), Look("A hat?", expect=True), Notify()], visits(3))
    assert (done.times, done.notices) == ([20], [])


def test_an_open_question_is_asked_only_after_a_yes(answers):
    answers += [False, True, "A box.", ModelError("Down."), ModelError("Down.")]
    done = run([WaitFor("appears", "person"), carries()], visits(3))
    said = [(alert.message.partition(".")[0], alert.unchecked) for alert in done.notifications]
    assert said == [("Nothing is seen carried", False), ("Carrying: A box", False), ("Carrying: Not known", True)]


def test_a_question_about_someone_who_left_is_heard_out(answers):
    answers += [True] * 3
    steps = [WaitFor("appears", "person"), WaitFor("leaves", "person", question="A bag?", about="seen"), Notify()]
    assert run(steps, story([Visit("person", 2, 9)])).times == [10]


@pytest.mark.parametrize(
    ("otherwise", "alerts"),
    [(None, [("a", False), ("b", False)]), ("?", [("a", False), ("?", True), ("?", True), ("b", False)])],
)
def test_a_failing_step_is_said_once_and_no_old_answer_is_sent(answers, otherwise, alerts):
    answers += ["a", ModelError("It is down."), ModelError("It is down."), "b"]
    done = run([WaitFor("appears", "person"), Look("What?", otherwise=otherwise), Notify("{answer}")], visits(4))
    assert [(alert.message[0], alert.unchecked) for alert in done.notifications] == alerts
    assert [notice.state for notice in done.notices] == ["tool_down", "tool_up"]
    assert done.notices[0].message == 'The step [look: "What?"] failed: It is down.'


def test_one_model_stands_in_for_another():
    models = [Ask("{seen}", model=ScriptedModel()), Ask("{seen}", model=ScriptedModel(then="Spare."))]
    done = run([WaitFor("appears", "person"), Selector("", True, models), Notify("{out}")], visits(2))
    assert [(alert.message[:6], alert.unchecked) for alert in done.notifications] == [("Spare.", False)] * 2


def test_the_budget_caps_the_calls(home):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text("[budget]\ncalls = 2\n")
    done = run([WaitFor("appears", "person"), Ask("{seen}"), Notify()], visits(5), model=ScriptedModel(then="Yes."))
    assert done.times == [10, 20] and "budget" in done.notices[0].message


def test_a_tool_that_hangs_times_out_and_is_not_run_twice_at_once():
    go, calls = threading.Event(), []
    done = run(
        [WaitFor("appears", "person"), Use(lambda: calls.append(1) or go.wait(60), timeout=0.2), Notify()], visits(3)
    )
    go.set()
    assert (done.times, calls) == ([], [1]) and "no result in 0.2 s" in done.notices[0].message


def test_stop_does_not_wait_for_a_step_and_nothing_follows_it():
    began, go = threading.Event(), threading.Event()
    steps = [WaitFor("appears", "person"), Use(lambda: began.set() or go.wait(60)), Notify()]
    running = routine(steps, Storyboard(visits(2)), model=ScriptedModel())
    assert began.wait(30) and running.state == "watching" and resume() == []
    running.stop(resumable=True)
    go.set()
    assert (running.wait(30).reason, running.notifications, resume()) == ("it was stopped", [], [])
    assert run(steps, visits(2)).times == [10, 20]  # The same nodes serve again.


def test_a_node_that_raises_ends_the_routine_and_the_channels_hear_why():
    class Broken(py_trees.behaviour.Behaviour):
        def update(self):
            raise ValueError("no good")

    with HTTPReceiver() as phone:
        with pytest.raises(LLMCamError, match="ValueError: no good"):
            run([WaitFor("appears", "person"), Broken("broken")], visits(1), notify=phone.url)
        assert "no good" in phone.requests[0].json["message"]


def test_a_node_that_cannot_shut_down_does_not_hide_the_end(caplog):
    class Stuck(py_trees.behaviours.Success):
        def shutdown(self):
            raise OSError("the valve is stuck")

    done = run([WaitFor("appears", "person"), Stuck("valve"), Notify()], visits(1))
    assert done.reports[-1] == done.stopped and done.times == [10] and "the valve is stuck" in caplog.text


@pytest.mark.parametrize("tool", [lambda: FRAME.image.mean() < 0, lambda: sys.exit(3)])
def test_numpys_false_and_an_exit_fail_the_step(tool):
    assert finish(Use(tool)) == Status.FAILURE


def test_two_routines_keep_their_keys_apart_and_leave_none():
    before, both = set(Blackboard.storage), threading.Barrier(2)

    def start(name):
        steps = [
            WaitFor("appears", "person"),
            py_trees.behaviours.SetBlackboardVariable("name", "who", name, overwrite=True),
            Use(lambda: both.wait(30)),
            Notify("{who} {/shared/house}"),
        ]
        return routine(steps, Storyboard(visits(2)), model=ScriptedModel())

    Blackboard.set("/shared/house", "home")
    for name, each in [(name, start(name)) for name in ("front", "back")]:
        assert each.wait(60) and each.blackboard["who"] == name
        assert [alert.message.split()[:2] for alert in each.notifications] == [[name, "home"]] * 2
    assert set(Blackboard.storage) - before <= {"/shared/house"}


@pytest.mark.parametrize(("people", "alerts", "notices"), [(5, 5, []), (40, 33, ["overloaded"])])
def test_on_a_live_camera_events_queue_while_a_step_works(people, alerts, notices):
    camera, began, go, reports = Live(visits(people)), threading.Event(), threading.Event(), []
    steps = [WaitFor("appears", "person"), Use(lambda: began.set() or go.wait(60)), Notify()]
    running = routine(steps, camera, model=ScriptedModel(), on_report=reports.append)
    assert running.wait_for_plan(30) and camera.step() and camera.step() and began.wait(30)
    while camera.step():
        pass
    until(lambda: any(event.evidence.about[0].id == people for event in wait_queues(steps[0])[steps[0]].events.copy()))
    go.set()
    assert running.wait(60).notifications == alerts
    assert [report.state for report in reports if report.type == "status"] == notices


def test_pause_and_change():
    camera = Live([scene(0), scene(1, thing(1, 1)), scene(2), scene(3, thing(2, 3))])
    with routine([WaitFor("appears", "person"), Notify()], camera, model=ScriptedModel()) as running:
        assert running.wait_for_plan(30) and camera.step()
        with pytest.raises(LLMCamError, match="cannot be reworded"):
            running.change("dogs")
        running.pause()
        camera.step(), camera.step()
        running.resume()
        camera.step(), camera.step()
        assert running.wait(30).notifications == 1 and running.notifications[0].time.second == 3


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: "tell me when someone comes", "use watch"),
        (lambda: [], "needs a WaitFor"),
        (lambda: [Notify(), *lingers()], "while nothing happens"),
        (lambda: Sequence("door", False, lingers()), "memory=True"),
        (lambda: lingers() * 2, "only one place"),
        (lambda: [*lingers(), Look("What?"), Notify("{anwser}")], "Did you mean 'answer'"),
        (lambda: [WaitFor("arrives", "person")], "event: Input should be 'appears'"),
        (lambda: [WaitFor("stays", "person", seconds=-1)], "seconds: Input should be greater than 0"),
        (lambda: [WaitFor("appears", "person", secs=1)], "secs: Extra inputs"),
        (lambda: [WaitFor("appears", "person", within="1")], "must be a number"),
        (lambda: [WaitFor("changes", about="seen")], "`about` needs"),
        (lambda: [WaitFor("leaves", "wombat", about="seen")], "cannot follow"),
        (lambda: [WaitFor("value", tool=lambda room: 1)], "needs no arguments"),
        (lambda: [*lingers(), Look("A hat?", expect="yes")], "True or False"),
        (lambda: [*lingers(), Look(" ")], "needs some text"),
        (lambda: [*lingers(), Look("What?", output_key="a b")], "no blackboard key"),
        (lambda: [*lingers(), Use(lambda room: 1)], "needs 'room'"),
        (lambda: [*lingers(), Use(lambda room: 1, {"rom": 1})], "Did you mean 'room'"),
        (lambda: [*lingers(), Use(lambda: 1, timeout=0)], "must be a number"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(build, why):
    with pytest.raises(LLMCamError, match=why):
        run(build(), visits(1))


def test_a_missing_extra_is_one_line():
    code = "import sys; sys.modules['py_trees'] = None; import llmcam.agents.trees"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120).stderr
    assert "the extra [trees]" in errors.splitlines()[-1] and "ModuleNotFoundError" not in errors


@pytest.mark.full
@pytest.mark.parametrize(("seconds", "case", "delay"), [(10, "visits", 10), (16, "lingering", 0)])
def test_the_routine_on_real_footage(footage, seconds, case, delay):
    [windows] = [each["alerts"] for each in json.loads((footage / "cases.json").read_text()) if each["name"] == case]
    steps = [*lingers(seconds), carries()]
    reports = []
    with routine(steps, footage / "entry.mp4", model="local", on_report=reports.append) as running:
        assert running.wait(900)
    assert len(running.notifications) == len(windows) and not [r for r in reports if r.type == "status"]
    for alert, (first, last) in zip(running.notifications, windows, strict=True):
        assert first + delay <= alert.t <= last + delay and alert.snapshot.exists() and not alert.unchecked
        assert f"A person has stayed for {seconds} s" in alert.message
        assert seconds != 10 or alert.message.startswith("Nothing is seen carried.")  # Their backs are turned.
