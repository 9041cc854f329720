"""Writes a small data folder with this version of llmcam, into `data/homes/`, for later versions to open."""

import os
import platform
import sys
import tempfile
import threading
import time
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

from fakes import PERSON_APPEARS, START, Live, Storyboard, dutiful, scene, scripted, visits
from receivers import HTTPReceiver
from test_restarts import interrupt_after
from test_second_look import RED, Blocks, film, picture, visit

from llmcam import Assistant, Journal, KnowledgeBase, ScriptedModel, WorkCycle, Workspace, call, set_state, teach, watch
from llmcam.agents.chat.cameras import Served
from llmcam.agents.chat.goals import Goals
from llmcam.agents.chat.transcript import Transcript

HOMES = Path(__file__).with_name("data") / "homes"


def alerts():
    """A watch that has ended, and one that was interrupted after the first of its three alerts."""
    with HTTPReceiver() as phone:
        model = scripted(max_notifications=2)
        watch("Two visitors.", Storyboard(visits(2)), model=model, notify=phone.url).wait(60)
    interrupt_after(1, Storyboard(visits(3, start=START + timedelta(hours=1))), model=scripted(max_notifications=3))


def notes():
    journal = Journal(clock=lambda: START)
    note = journal.add("Zoë's passport is in the grey box.")
    journal.add("The grey box holds papers.", kind="reflection", cites=[note.id])
    model = ScriptedModel("Gate | latch, code | The side gate", "1: The gate's code is 0043.")
    knowledge = KnowledgeBase(model=model, clock=lambda: START)
    knowledge.create("The gate's code is 0042. It sticks in frost.").result(60)
    knowledge.update("Gate", "The code is now 0043.").result(60)


def work():
    """A zone, a plan, and to-dos of which one is done and one is not yet due."""

    def water_plants() -> str:
        "Run the sprinkler."
        return "The sprinkler ran."

    (Workspace().todos / "list.md").write_text("- Water the plants\n- Tomorrow at 9:00, water the ferns\n", "utf-8")
    model = ScriptedModel(call("water_plants"), call("mark_done", result="Watered."), then=dutiful())
    with Assistant({"yard": Storyboard([scene(0)])}, tools=[water_plants], model=model) as assistant:
        service = assistant.service
        service.cameras.set_zone("yard", "step", [(0, 0.5), (0.5, 0.5), (0.5, 1)])
        WorkCycle(assistant, clock=lambda: START, energy=3).tick()
        service.model = ScriptedModel([call("during", period="today"), call("wait_for", triggers=[PERSON_APPEARS])])
        goals = Goals(service, clock=lambda: START)
        goals.plan_goal("Guard the shed today")


def waiting():
    """A live watch with a number, interrupted while the model thinks about its first visitor."""
    thinking, camera = threading.Event(), Live()
    model = ScriptedModel(dutiful(), lambda messages: thinking.set() or time.sleep(60))
    service = Assistant({"gate": camera}, model=model).service
    service.find(service.start("Callers at the gate.")).wait_for_plan(60)
    camera.visit()
    thinking.wait(60)
    service.close(resumable=True)


def household():
    """States, what was set up on the page, a conversation, a taught name, and a muted watch with rules."""
    set_state("presence", "away", until="2h")
    set_state("alarm", "armed")
    with tempfile.TemporaryDirectory() as folder:
        clip = film(Path(folder) / "door.avi", [picture()] * 10 + visit(RED))
        with Assistant({"door": clip}, model=scripted(), weights=Blocks()) as assistant:
            (running := assistant.service.find(assistant.service.start("Callers at the door."))).wait(60)
        teach(running.notifications[0], name="Zoë")
    rules = {"only_if": [{"state": "alarm", "value": "armed"}], "quiet": 600}
    assistant = Assistant(Served({"lane": Live()}), model=ScriptedModel("Hello.", dutiful(**rules)), weights=Blocks())
    Transcript(assistant).send("Good morning").result(60)
    service = assistant.service
    (muted := service.find(service.start("Walkers, if the alarm is armed."))).wait_for_plan(60)
    muted.pause(3600)
    service.cameras.add("shed", "demo")
    service.cameras.ignore("shed", (0.1, 0.1, 0.2, 0.3))
    service.destinations.add("phone", "json://127.0.0.1:9/alerts")
    service.close(resumable=True)


if __name__ == "__main__":
    if (folder := HOMES / (sys.argv[1] if sys.argv[1:] else version("llmcam"))).exists():
        sys.exit(f"{folder} exists. Raise the version first, or give the new home a name.")
    os.environ.update(LLMCAM_HOME=str(folder), LLMCAM_EMBEDDINGS="none", LLMCAM_SECOND_LOOK="none", TZ="UTC")
    time.tzset()
    platform.node = lambda: "home"
    folder.mkdir(parents=True)
    (folder / "llmcam.toml").write_text('[cameras]\nporch = "demo"\n\n[work]\ndigest = "21:00"\n', "utf-8")
    alerts()
    notes()
    work()
    waiting()
    os.environ["LLMCAM_SECOND_LOOK"] = "colours"
    household()
    for lock in folder.rglob("*.lock"):
        lock.unlink()
