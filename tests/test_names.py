"""A watch's number and a zone's name keep their meaning."""

from datetime import UTC, datetime

import pytest
from fakes import PERSON_APPEARS, Live, scripted
from receivers import until

from llmcam import Assistant, Camera, LLMCamError, forget

LEFT, RIGHT = [(0, 0), (0.4, 0), (0.4, 1), (0, 1)], [(0.6, 0), (1, 0), (1, 1), (0.6, 1)]
ON_THE_STEP = PERSON_APPEARS | {"zone": "step"}


@pytest.fixture
def serve():
    """`serve()` starts llmcam afresh, and leaves the watches of the last start stored."""
    started = []

    def serve(*triggers, camera=None):
        if started:
            started[-1].close(resumable=True)
        started.append(service := Assistant({"porch": camera or Live()}, model=scripted(*triggers)).service)
        service.resume_stored()
        return service

    yield serve
    started[-1].close()


def start(service, request="Visitors."):
    running = service.find(service.start(request))
    assert running.wait_for_plan(60)
    return running


def test_a_watch_keeps_its_number_and_no_other_gets_it(serve):
    service = serve()
    for request in "First.", "Second.", "Third.", "Fourth.":
        start(service, request)
    service.find(1).stop()
    service.find(4).stop()
    service = serve()
    assert {number: each.request for number, each in service.watches.items()} == {2: "Second.", 3: "Third."}
    forget(before=datetime.now(UTC))
    assert service.start("Fifth.") == 5


def test_a_redrawn_zone_applies_at_once(serve):
    service = serve(ON_THE_STEP, camera=(camera := Live()))
    service.cameras.set_zone("porch", "step", LEFT)
    running = start(service)
    camera.visit(x=0.2)
    service.cameras.set_zone("porch", "step", RIGHT)
    camera.visit(x=0.2)
    camera.visit(x=0.2)
    camera.visit(x=0.8)
    last = camera.latest.time
    until(lambda: running.sent and running.notifications[-1].time == last)
    assert running.sent == 2


@pytest.mark.parametrize("points", [None, [(0.5, 0), (0.5, 1)]])
def test_a_zone_in_use_stays_an_area(serve, points):
    service = serve(ON_THE_STEP)
    service.cameras.set_zone("porch", "step", LEFT)
    running = start(service, "Callers on the step.")
    with pytest.raises(LLMCamError, match="'Callers on the step.' uses 'step'"):
        service.cameras.set_zone("porch", "step", points)
    running.stop()
    service.cameras.set_zone("porch", "step", points)


def test_a_watch_whose_zone_is_taken_away_ends_and_says_why(serve):
    service = serve(ON_THE_STEP, camera=(camera := Live()))
    service.cameras.set_zone("porch", "step", LEFT)
    running = start(service)
    del camera.zones["step"]
    camera.show()
    assert running.wait(60).reason == "its zone 'step' was removed"


def test_a_removed_zone_does_not_return_with_a_stored_watch(serve):
    service = serve()
    service.cameras.set_zone("porch", "step", LEFT)
    start(service)
    service.watches[1].stop(resumable=True)
    service.cameras.set_zone("porch", "step", None)
    service = serve()
    assert (list(service.watches), service.cameras.get().zones) == ([1], {})


def test_a_zone_from_the_settings_is_removed_there(home):
    home.mkdir(exist_ok=True)
    (home / "llmcam.toml").write_text('[cameras.porch]\nsource = "demo"\nzones.gate = [[0.5, 0], [0.5, 1]]')
    with Assistant(model=scripted()) as assistant, pytest.raises(LLMCamError, match="in the settings file"):
        assistant.service.cameras.set_zone("porch", "gate", None)


@pytest.mark.parametrize(
    ("name", "points", "cause"),
    [
        ("gate", [(0.5, 0.2), (0.5, 0.2), (0.5, 0.9), (0.5, 0.9)], "no area"),
        ("gate", [(0, 0), (0.3, 0.3), (0.9, 0.9)], "no area"),
        ("STEP", RIGHT, "'step' already"),
    ],
)
def test_a_zone_that_could_not_work_is_refused(serve, name, points, cause):
    (cameras := serve().cameras).set_zone("porch", "step", LEFT)
    with pytest.raises(LLMCamError, match=cause):
        cameras.set_zone("porch", name, points)
    with pytest.raises(LLMCamError, match=cause):
        Camera("demo", zones={"step": LEFT, name: points})
