import json
import re

import pytest
from fakes import PERSON_APPEARS, Storyboard, dutiful, scene, scripted, thing, visits

from llmcam import LLMCamError, watch
from llmcam.llm.model import ModelError, call
from llmcam.llm.scripted import ScriptedModel


def test_an_alert_costs_one_call_with_a_prompt_that_does_not_grow(serve_model):
    server = serve_model(dutiful())
    stopped = watch("Say when a visitor comes.", Storyboard(visits(1000))).wait(300)
    assert (stopped.notifications, stopped.llm_calls, server.rejected) == (1000, 1001, [])
    tenth, last = (re.sub(r"\d+|\w+day", "0", json.dumps(server.requests[n])) for n in (10, 1000))
    assert tenth == last
    assert len(json.dumps(server.requests[1000])) / 3 < 4096 / 2  # Half a small context, at three characters a token


def test_a_sub_agent_passes_changes_its_trigger_notifies_and_stops(serve_model):
    turns = iter(
        [
            call("wait_for", triggers=[PERSON_APPEARS]),
            call("let_pass", reason="Only the first."),
            call("wait_for", triggers=[{"event": "leaves", "labels": ["person"]}]),
            [call("send_notification", msg="Gone again."), call("stop_stream")],
        ]
    )
    server, reports = serve_model(lambda body: next(turns)), []
    running = watch("Tell me when the second visitor has gone.", Storyboard(visits(5)), on_report=reports.append)
    stopped = running.wait(30)
    assert [r.type for r in reports] == ["plan", "passed", "plan", "passed", "notification", "stopped"]
    assert reports[1].reason == "Only the first." and running.plan.json()["max_notifications"] is None
    [alert] = running.notifications
    assert alert.t == 25 and alert.message.startswith("Gone again. A person left") and alert.snapshot.is_file()
    assert stopped.reason == "the sub-agent decided that it is done" and not server.rejected


def test_nothing_happening_costs_no_calls():
    stopped = watch("Any dogs?", Storyboard(visits(50)), model=scripted({"event": "appears", "labels": ["dog"]})).wait(
        30
    )
    assert (stopped.llm_calls, stopped.notifications, stopped.reason) == (1, 0, "the story ended")


def test_the_limit_holds_when_a_crowd_arrives_at_once():
    crowd = [scene(0), scene(1, *(thing(n, 1) for n in range(6)))]
    assert watch("Three visitors.", Storyboard(crowd), model=scripted(max_notifications=3)).wait(30).notifications == 3


def test_a_watch_never_falls_back_to_polling():
    reports = []
    watch("Hm.", Storyboard(visits(3)), model=ScriptedModel(then="What for?"), on_report=reports.append).wait(30)
    assert [(r.type, str(r)) for r in reports][0] == ("declined", "What for?") and len(reports) == 2


def test_a_model_that_cannot_make_a_valid_plan_is_named_as_the_cause():
    running = watch("Visitors.", Storyboard(visits(3)), model=ScriptedModel(then=call("wait_for", triggers=[])))
    running.wait(30)
    assert "no valid plan" in running.declined.message


def test_a_model_that_is_down_from_the_start_is_an_error():
    with pytest.raises(LLMCamError, match="No credit"):
        watch("Visitors.", Storyboard(visits(3)), model=ScriptedModel(ModelError("No credit."))).wait(30)


def test_a_failing_callback_ends_nothing(caplog):
    running = watch("Visitors.", Storyboard(visits(2)), model=scripted(), notify=lambda alert: 1 / 0)
    assert running.wait(30).notifications == 2
    assert caplog.text.count("Cannot deliver to callback") == 1 and "ZeroDivisionError" in caplog.text
