"""When the vision model is asked, which one, and when it is believed."""

import base64
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from fakes import PERSON_APPEARS, Storyboard, dutiful, scene, scripted, thing, visits
from openai_server import error

from llmcam import LLMCamError, watch
from llmcam.core.fc import complete, form_msgs
from llmcam.core.fn_to_schema import function_schema
from llmcam.llm import vision
from llmcam.llm.model import call, text_of
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.scene import Frame

HAT = PERSON_APPEARS | {"question": "Is the person wearing a hat?"}
GATE = {"event": "changes", "question": "Is the gate open?"}


@pytest.fixture
def embedded(monkeypatch):
    """Stands in for the embedded model's network, which gives its `answers` in turn."""

    class Network:
        answers, asked, loaded, fault, alive = itertools.repeat("y"), [], [], None, True

        def __init__(self, name):
            self.loaded.append(name)
            if self.fault:
                raise self.fault

        def call(self, method, *arguments):
            return getattr(self, method)(*arguments)

        def chance(self, jpeg, question):
            self.asked.append(question)
            return float(next(self.answers) == "y")

        def write(self, jpeg, question):
            return " A grey wall."

    monkeypatch.setattr(vision, "_start", Network)
    monkeypatch.setattr(vision, "_embedded", vision.functools.cache(vision._EmbeddedVision))
    return Network


def stays(count):
    """One visitor every twenty seconds, each for eight."""
    for t in np.arange(0, 20 * count, 0.5):
        yield scene(t, *[thing(t // 20, t // 20 * 20 + 2)] * bool(2 <= t % 20 < 10))


def run(scenes, model=None, **options):
    reports = []
    stopped = watch("Hats.", Storyboard(scenes), model=model, on_report=reports.append, **options).wait(60)
    return stopped, [report for report in reports if report.type == "status"]


def pictures(body):
    parts = [
        part for message in body["messages"] if isinstance(message["content"], list) for part in message["content"]
    ]
    files = [base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts if "image_url" in part]
    return [cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR) for file in files]


def seeing(answer, *triggers):
    return lambda body: answer if pictures(body) else dutiful(*triggers)(body)


@pytest.mark.parametrize("answers, alerts", [("ynnnn", 0), ("ynyny", 0), ("nnnny", 0), ("yy", 1), ("nynyy", 1)])
def test_only_two_yeses_in_a_row_are_an_alert(embedded, answers, alerts):
    embedded.answers = iter(answers)
    stopped, notices = run(stays(1), scripted(HAT))
    assert (stopped.notifications, len(embedded.asked), notices) == (alerts, len(answers), [])


@pytest.mark.parametrize("seconds, answers, alerts", [(8, "nnn", 0), (8, "yy", 1), (1.5, "yy", 1)])
def test_views_that_the_edge_cuts_off_are_a_last_resort(embedded, seconds, answers, alerts):
    embedded.answers = iter(answers)
    entering = (
        scene(t, *[thing(1, 2, x=0.04 if t < 3.5 else 0.5)] * bool(2 <= t < 2 + seconds)) for t in np.arange(0, 12, 0.5)
    )
    assert (run(entering, scripted(HAT))[0].notifications, len(embedded.asked)) == (alerts, len(answers))


def test_nothing_is_asked_while_nothing_changes(embedded):
    run((scene(t) for t in range(600)), scripted(HAT))
    assert not embedded.loaded
    stopped, _ = run((scene(t) for t in range(600)), scripted(GATE))
    assert (len(embedded.asked), stopped.notifications) == (2, 1)  # At the start, and once to be sure


def test_a_crowd_meets_the_rate_limit_and_the_user_is_told(embedded):
    embedded.answers = itertools.repeat("n")
    crowd = (scene(t / 2, *(thing(n, 1) for n in range(20 * (t > 1)))) for t in range(60))
    _, [notice] = run(crowd, scripted(HAT))
    assert len(embedded.asked) == 40 and "questions a minute" in notice.message


def test_a_dead_vision_model_gives_one_notice_that_counts_toward_no_limit(embedded):
    embedded.fault = LLMCamError("Could not download it.")
    stopped, [notice] = run(stays(5), scripted(HAT, max_notifications=1))
    assert notice.state == "unanswered" and "Could not download it." in notice.message
    assert (stopped.notifications, stopped.reason, len(embedded.loaded)) == (0, "the story ended", 1)


def test_frames_reach_a_hosted_model_only_for_a_question_and_are_counted(serve_model, embedded):
    server = serve_model(seeing("Yes."))
    assert run(stays(2))[0].notifications == 2 and "base64" not in json.dumps(server.requests)
    server = serve_model(seeing("Yes.", HAT))
    stopped, _ = run(stays(2))
    shown = [body for body in server.requests if pictures(body)]
    assert [text_of(body["messages"][-1]) for body in shown] == [HAT["question"]] * 4
    assert pictures(shown[0])[0].shape[1] < 20  # The visitor, and not the room
    assert (stopped.notifications, stopped.llm_calls, server.rejected, embedded.loaded) == (2, 7, [], [])


def test_questions_obey_the_budget(serve_model, monkeypatch, home):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text("[budget]\ncalls = 4")
    monkeypatch.setenv("LLMCAM_VISION_MODEL", "gpt-4.1")
    server = serve_model(seeing("No.", HAT))
    _, notices = run(stays(3))
    assert [body["model"] for body in server.requests if pictures(body)] == ["gpt-4.1"] * 3
    assert [notice.state for notice in notices] == ["over_budget", "unanswered"]


@pytest.mark.parametrize(
    "refusal",
    [
        (400, error("Invalid content type. image_url is only supported by certain models.")),
        (400, error("messages[1].content must be a string")),
        (404, error("No endpoints found that support image input")),
        (500, error("image input is not supported"), {"Retry-After": "0"}),
        "No attachment.",
    ],
)
def test_a_text_only_server_falls_back(serve_model, embedded, caplog, refusal):
    server = serve_model(seeing(refusal, HAT))
    stopped, notices = run(stays(2))
    assert (stopped.notifications, len(embedded.asked), notices) == (2, 4, [])
    assert caplog.text.count("takes no pictures") == 1
    assert sum(bool(pictures(body)) for body in server.requests) == (3 if refusal[0] == 500 else 1)


def test_an_outage_is_not_a_refusal_of_pictures(serve_model, embedded):
    serve_model(seeing((401, error("Incorrect API key.")), HAT))
    _, notices = run(stays(2))
    assert [notice.state for notice in notices].count("unanswered") == 1 and not embedded.loaded


def test_a_local_vision_model_keeps_frames_at_home(serve_model, embedded, monkeypatch):
    monkeypatch.setenv("LLMCAM_VISION_MODEL", "local:some/model")
    server = serve_model(dutiful(HAT))
    assert run(stays(1))[0].notifications == 1
    assert embedded.loaded == ["some/model"] and "base64" not in json.dumps(server.requests)


def test_the_sub_agent_asks_about_the_picture_of_its_event(serve_model):
    def answer(body):
        if shown := pictures(body):
            return f"Brightness {shown[0].mean():.0f}."
        if body["messages"][-1]["role"] == "tool":
            return call("send_notification", msg=text_of(body["messages"][-1]))
        woken = "Event: " in text_of(body["messages"][1])
        return call("ask_image", question="How bright?") if woken else dutiful()(body)

    server = serve_model(answer)
    lit = (replace(one, frame=Frame(np.full((36, 64, 3), int(10 * one.t), np.uint8))) for one in visits(2))
    running = watch("Visitors.", Storyboard(lit))
    assert running.wait(30).llm_calls == 7 and not server.rejected
    assert [alert.message[:27] for alert in running.notifications] == [
        f"How bright? Brightness {n}." for n in (100, 200)
    ]


class Still(Storyboard):
    def look(self):
        return self.step()


def test_a_camera_answers_about_its_view_by_the_model_that_asks(serve_model, embedded):
    server = serve_model(lambda body: "A yard.")
    camera = Still([scene(0), scene(1), scene(2, blind="the lens is covered")])
    assert camera.ask_image("What is there?") == "A yard."
    model, messages = (
        ScriptedModel(call("ask_image", question="What is there?"), "Done."),
        form_msgs([("user", "Look.")]),
    )
    complete(messages, [function_schema(camera.ask_image)], model=model)
    assert "A grey wall." in text_of(messages[-2]) and len(server.requests) == 1
    with pytest.raises(LLMCamError, match="covered"):
        camera.ask_image("What is there?")


def test_threads_share_one_load_and_wait_only_so_long(embedded, monkeypatch):
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: vision.Vision().confirm(b"", "Is it day?"), range(32)))
    assert len(embedded.loaded) == 1
    monkeypatch.setattr(vision, "_WAIT", 0.01)
    busy = vision.Vision()
    busy._embedded._worker._lock = threading.Semaphore(0)
    with pytest.raises(LLMCamError, match="busy"):
        busy.confirm(b"", "Is it day?")


@pytest.mark.parametrize(
    "question, plain",
    [
        ("Is the person without a helmet?", {"Is the person with a helmet?": False}),
        ("Is the worker missing a vest?", {"Is the worker with a vest?": False}),
        ("Does the dog have no collar?", {"Does the dog have any collar?": False}),
        ("Is the light no longer on?", {"Is the light on?": False}),
        ("Is no one at the desk?", {"Is anyone at the desk?": False}),
        ("Is the bin gone from the kerb?", {"Is the bin visible in the kerb?": False}),
        ("Is anyone not wearing a mask?", {"Is anyone wearing a mask?": False, "Can you see anyone?": True}),
        ("Is there a car with no plate?", {"Is there a car with any plate?": False, "Can you see a car?": True}),
        ("Is the door open and nobody there?", None),
        ("Is a chair missing?", None),
        ("Is there a notebook?", None),
    ],
)
def test_a_negation_is_turned_round_where_that_keeps_its_meaning(question, plain):
    assert dict(vision._without_negation(question)) == (plain or {question: True})


@pytest.mark.full
@pytest.mark.parametrize("name", ["by-appearance", "cars-from-above"])
def test_hard_cases_on_real_footage(footage, name):
    case = next(case for case in json.loads((footage / "cases.json").read_text()) if case["name"] == name)
    hair = PERSON_APPEARS | {"question": "Does the person have long hair?"}
    trigger = hair if name == "by-appearance" else {"event": "appears", "labels": ["car"]}
    running = watch(case["request"], footage / case["clip"], model=scripted(trigger))
    running.wait(600)
    times = [alert.t for alert in running.notifications]
    print(name, times)
    assert all(any(start <= t <= end for start, end in case["alerts"]) for t in times)
    for start, end in case["alerts"]:
        alerts = sum(start <= t <= end for t in times)
        assert 1 <= alerts <= 1 + ([start, end] in case.get("may_alert", []))
