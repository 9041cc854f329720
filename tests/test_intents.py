"""Which actions the embedded model may choose from. A cue word alone must not take an ordinary turn away."""

import re

import pytest

from llmcam.agents.chat.intents import _ACTIONS, Setting, read_intent
from llmcam.agents.watching.vocabulary import Vocabulary
from llmcam.llm.model import Reply

RARE = {"remember", "search_knowledge", "plan_goal", "revise_plan", "add_todo"}
TURNS = """
remind me what you're watching => list_watches
can you let me know about any dogs? => start_watch
the truck is here, you can stop that one => stop_watch
the dog alerts are annoying, mute them => pause_watch
you don't need to keep an eye on the garden any more => stop_watch
never mind the door watch => stop_watch
is the gate secure? => ask_image
add dogs to the watch list => start_watch
keep the dog watch off for now => pause_watch
how many people can be seen at the door? => look
keep an eye on the garden for foxes => start_watch
keep an eye on the door and tell me about any movement => start_watch
we are expecting a delivery, look out for a truck => start_watch
keep the dog off the sofa => plan_goal
keep an eye on the stall for us => plan_goal
mind the barn for a couple of hours => plan_goal
our milk comes every friday => remember
remind me to call the vet at 5 => add_todo
what do you know about the neighbours? => search_knowledge
"""


class Menu:
    """Notes what it was allowed to answer."""

    def write(self, fixed, prompt, pattern):
        self.offered = {action for words, action in _ACTIONS.items() if re.fullmatch(pattern, f" {words}\n")}
        return Reply("just talk")


@pytest.mark.parametrize("turn", TURNS.strip().splitlines())
def test_the_action_meant_is_offered_and_no_rare_one_besides(turn):
    (sentence, meant), menu = turn.split(" => "), Menu()
    read_intent(menu, sentence, Setting(Vocabulary(["person", "dog", "truck"]), ["watching"]))
    assert meant in menu.offered and menu.offered & RARE <= {meant}


@pytest.mark.parametrize(
    ("sentence", "past"), [("Somebody by the gate?", False), ("Somebody by the gate today?", True)]
)
def test_a_question_without_its_verb_is_about_the_present(sentence, past):
    read_intent(menu := Menu(), sentence, Setting(Vocabulary(["person"])))
    assert "look" in menu.offered and ("recall" in menu.offered) == past
