"""The embedded model's reader, where a request uses one quantity twice."""

import json
import re

import pytest

from llmcam.agents.watching.grounding import Grounding
from llmcam.agents.watching.reading import CameraReader
from llmcam.agents.watching.rehearsal import rehearse
from llmcam.core.quantities import quantities
from llmcam.llm.model import Reply

LABELS = ["person", "car", "dog"]
CROWD = "person count is over 5"
HOURS = {"start": "08:00", "end": "17:00"}
# The request, the model's answers, and the limits of the plan
CASES = [
    ("Tell me when there are more than 5 people. Stop after 5 hours.", [CROWD], {"duration": 18000}),
    ("More than five people? Stop after 5 alerts.", [CROWD], {"max_notifications": 5}),
    ("At most 5 alerts, for more than 5 people.", [CROWD], {"max_notifications": 5}),
    ("Over 5 people, at most 5 min between alerts.", [CROWD, "wait 5 min between alerts"], {"min_gap": 300}),
    ("Over 5 people. I mean it: over 5 people.", [CROWD], {}),
    ("Ring 3 times when a dog comes. Stop after 2.", ["dog appears"], {"max_notifications": 2}),
    ("Over 2.5 cars. Stop after 2 alerts.", ["car count is over 2.5"], {"max_notifications": 2}),
    ("A dog stays 10 minutes. Quit after 10 minutes.", ["dog stays for 10 min"], {"duration": 600}),
    ("A photo every 2 minutes, for the next 2 minutes.", ["photo every 2 min"], {"duration": 120}),
    (
        "Watch for a dog that stays 3 min or a car that stays 3 min.",
        ["dog or car stays for 3 min", "the event lasts 3 min"],
        {},
    ),
    ("Cars between 8:00 and 17:00. Stop at 17:00.", ["car appears"], HOURS | {"stop_at": "17:00"}),
    ("Stop at 8:00. Report cars between 8:00 and 17:00.", ["car appears"], HOURS | {"stop_at": "08:00"}),
    ("Cars between 8:00 and 17:00, then stop after 8 alerts.", ["car appears"], HOURS | {"max_notifications": 8}),
    ("Dogs before 6 pm. Stop at 6 pm.", ["dog appears"], {"end": "18:00", "stop_at": "18:00"}),
]


class Answers:
    """Gives the next of its answers if the grammar allows it, and fails otherwise."""

    def __init__(self, answers):
        self.left = list(answers)

    def write(self, examples, prompt, pattern):
        assert self.left and re.fullmatch(pattern, f" {self.left[0]}\n"), (prompt, pattern)
        return Reply(self.left.pop(0))


@pytest.mark.parametrize(("words", "answers", "limits"), CASES)
def test_each_mention_of_a_quantity_gets_its_own_role(words, answers, limits):
    [made] = CameraReader(Grounding(LABELS)).read(Answers(answers), words).calls
    plan = json.loads(made.arguments)
    assert plan.pop("triggers") and plan == limits


@pytest.mark.parametrize("wrong", ["person appears", "person count is at most 5"])
def test_a_duration_lends_its_words_to_no_count(wrong):
    with pytest.raises(AssertionError):
        CameraReader(Grounding(LABELS)).read(Answers([wrong]), "More than 5 people. Stop after at most 5 hours.")


def test_one_spoken_time_leaves_another_alone():
    assert quantities("from half past 1 pm, and stop at half past 10 pm").clocks == ("13:30", "22:30")


@pytest.mark.full
@pytest.mark.parametrize("case", [0, 1, 7, 10])
def test_the_embedded_model_reads_both_mentions(case):
    words, _, limits = CASES[case]
    plan = rehearse(words, Grounding(LABELS), "local").json()
    assert {name: plan.get(name) for name in limits} == limits
    assert plan["triggers"][0]["event"] == {7: "stays", 10: "appears"}.get(case, "count")
