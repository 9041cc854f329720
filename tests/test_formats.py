"""What the embedded model is shown and may write, without the model."""

import json
import re

import pytest

from llmcam import Assistant, ScriptedModel, call
from llmcam.agents.watch.grounding import Grounding
from llmcam.agents.watch.triggers import CameraPlan
from llmcam.core.agent import Agent
from llmcam.core.fc import form_msgs
from llmcam.core.fn_to_schema import function_schema
from llmcam.core.notification import StreamThread
from llmcam.core.reading import read_request, wait_for_tool
from llmcam.llm.local.embedded import EmbeddedModel
from llmcam.llm.local.formats import Format, ShortFormat
from llmcam.llm.model import Reply

llguidance = pytest.importorskip("llguidance")


def allows(grammar, text):
    matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


class Scripted(EmbeddedModel):
    """The embedded model's whole path, with these answers in place of the network's."""

    def __init__(self, *answers):
        super().__init__()
        self.answers, self.prompts = list(answers), []

    def _write(self, prompt, grammar):
        self.prompts.append(prompt.replace("<|im_start|>", "[").replace("<|im_end|>", "]"))
        assert allows(grammar, " " + self.answers[0].replace("\n", "\n ")), self.answers[0]
        return Reply(self.answers.pop(0)), 1.0


def set_lamp(room: str, level: int = 100):
    """Switch a lamp on."""


def test_a_request_is_shown_with_what_is_at_hand():
    model = Scripted("appears vest; do set_lamp; omit in fog")
    reading = read_request("Lamp on for vests, in fog.", Grounding(["vest"]), model, [function_schema(set_lamp)])
    assert model.prompts == [
        "Plan\nLabels: vest\nset_lamp(room: str, level?: int) Switch a lamp on.[Lamp on for vests, in fog.]"
    ]
    assert (reading.json()["actions"], reading.json()["left_out"]) == (["set_lamp"], ["in fog"])
    assert "call set_lamp" in str(reading) and "in fog" in str(reading)


@pytest.mark.parametrize(("answer", "cause"), [("changes; stop february 31", "february 31"), ("every 0 s", "seconds")])
def test_a_plan_that_cannot_be_is_declined_with_the_cause(answer, cause):
    assert cause in read_request("Anything.", Grounding(["cat"]), Scripted(answer, answer)).message.lower()


def test_a_forgotten_action_is_asked_for_again_and_then_reported():
    def oven():
        """The oven's state."""
        return next(states, "off")

    def send_notification(msg: str):
        """Notify."""
        inbox.append(msg)

    states, inbox, reports = iter(["hot", "smoking"]), [], []
    answers = "notify()", 'set_lamp(room="den")', "notify()", "say No."
    model = Scripted("value oven every 0.01 s; max 2; do set_lamp", *answers)
    Agent(
        [oven, set_lamp, send_notification], form_msgs([("user", "Oven?")]), model=model, listener=reports.append
    ).run()
    assert inbox == ['oven returned "hot".', 'oven returned "smoking".'] and not model.answers
    assert re.fullmatch(
        r'Wake\nRequest: Oven\?\nDo: set_lamp\nset_lamp\(.*\[\w{3}: oven returned "hot".]', model.prompts[1]
    )
    assert [str(each) for each in reports if each.type == "status"] == [
        "The alert went out, but the model did not call set_lamp."
    ]


def test_a_chat_changes_moves_and_stops_a_watch(tmp_path):
    model = Scripted('start_watch(camera="dock")', "stays cat for 1 min; max 2", "change_watch(watch=1, partial=true)")
    model.answers += ["stays dog for 1 min; max 2", 'change_watch(watch=1, camera="shed")', "stop_watch(watch=2)"]
    with Assistant({"dock": "demo", "shed": "demo"}, model=model) as chat:
        assert chat("Cats that linger.").startswith("Watch 1 on dock: Notify when a cat stays for 1 min.")
        chat("Dogs, rather.")
        assert model.prompts[2].startswith("Chat\nCameras: dock, shed\n1 dock: stays cat for 1 min; max 2[Cats that")
        assert model.prompts[3].endswith("Now: stays cat for 1 min; max 2[Dogs, rather.]")
        assert chat.watches[0].request == "Notify when a dog stays for 1 min. Stop after 2 notifications."
        assert "now watch 2 on shed" in chat("Wrong camera.") and chat.watches[0].stopped
        assert chat("Enough.") == f"Watch 2 on shed is stopped. It was: {chat.watches[0].request}"


def test_a_plan_waits_until_it_starts():
    def send_notification(msg: str):
        """Notify."""

    plan = call("wait_for", triggers=[{"event": "every", "seconds": 0.01}], starts_in=3600, duration=0.05)
    stream = StreamThread(1, [send_notification], form_msgs([("user", "Later.")]), model=ScriptedModel(plan))
    stream.start()
    stream.join(0.5)
    stream.stop()
    stream.join(30)
    assert (stream.stopped.reason, stream.stopped.notifications) == ("it was stopped", 0)


def test_the_grammar_does_not_depend_on_the_words():
    tools = [wait_for_tool(CameraPlan), function_schema(set_lamp)]
    assert len({ShortFormat(form_msgs([("user", words)]), tools).grammar() for words in ("3 dogs", "nichts")}) == 1


def test_a_model_without_the_adapter_gets_whole_schemas_and_calls_by_them():
    form = Format(form_msgs([("user", "Any cats?")]), [wait_for_tool(CameraPlan)])
    assert "max_notifications" in form.prompt()[0]["content"] and not allows(form.grammar(), " appears cat")
    assert allows(form.grammar(), ' wait_for(triggers=[{"event": "appears", "labels": ["cat"]}], start="21:00")')


def test_no_schema_has_a_pattern_that_llama_cpp_refuses():
    assert "\\\\d" not in json.dumps(wait_for_tool(CameraPlan))
