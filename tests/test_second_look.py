"""Labels, teaching, states from the picture and search: with drawn cameras and a toy model, then on footage."""

import json
import logging
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import cv2
import numpy as np
import pytest
from fakes import PERSON_APPEARS, scripted
from receivers import until

import llmcam
from llmcam import Assistant, LLMCamError, ScriptedModel, call
from llmcam.agents.chat.forgetting import forget
from llmcam.agents.chat.transcript import Transcript
from llmcam.agents.watch.search import search
from llmcam.agents.watch.teaching import delete_examples, examples, teach
from llmcam.base.background import in_background
from llmcam.base.states import get_state, states
from llmcam.base.store import Store
from llmcam.vision.camera import Camera
from llmcam.vision.demo import demo_image
from llmcam.vision.detection.detectors import Detector
from llmcam.vision.embedding.crops import prune_pictures
from llmcam.vision.embedding.model import Colours, needed_model, unit
from llmcam.vision.sources.source import Video

RED, GREEN, BLUE = (0, 0, 255), (0, 255, 0), (255, 0, 0)
BACKGROUND = cv2.cvtColor(cv2.cvtColor(cv2.resize(demo_image(0), (320, 180)), cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


class Blocks(Detector):
    """Gives its first label to any block of a strong colour."""

    def __init__(self, *labels):
        super().__init__("blocks", labels or ["person"])

    def find(self, image, size):
        x, y, w, h = cv2.boundingRect((np.ptp(image, axis=2) > 150).astype(np.uint8))
        return [(0, np.divide((x, y, x + w, y + h), image.shape[1::-1] * 2), 0.9)] if w else []


def picture(colour=None, x=130):
    image = BACKGROUND.copy()
    return cv2.rectangle(image, (x, 40), (x + 50, 160), colour, cv2.FILLED) if colour else image


def visit(colour, step=12, x=20):
    return [picture(colour, x + n * step) for n in range(12)] + [picture()] * 20


def film(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 5, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


@pytest.fixture
def clip(tmp_path):
    return lambda *visits, name="door": film(tmp_path / f"{name}.avi", [picture()] * 10 + sum(visits, []))


@pytest.fixture(autouse=True)
def toy(home, monkeypatch):
    monkeypatch.setenv("LLMCAM_SECOND_LOOK", "colours")


@pytest.fixture
def use(monkeypatch):
    return lambda model: monkeypatch.setattr("llmcam.vision.camera.image_text_model", lambda: model)


def alerts(path, weights=None, limits=None, **trigger):
    model = scripted(PERSON_APPEARS | trigger, **limits or {})
    with llmcam.watch("Tell me.", path, model=model, weights=weights or Blocks()) as running:
        assert running.wait(300)
    return running.notifications


def names(found):
    return [alert.things[0]["name"] for alert in found]


def teach_elsewhere(alert, lesson):
    code = f"from llmcam import teach; teach({alert.id!r}, {lesson})"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=600)


def test_a_name_from_another_process_narrows_triggers_and_is_said(clip):
    door = clip(visit(RED), visit(BLUE), visit(RED))
    plain = alerts(door)
    teach_elsewhere(plain[0], "name='Max'")
    assert names(found := alerts(door)) == ["Max", None, "Max"] and found[0].message.startswith("Max appeared")
    assert [alert.t for alert in found] == [alert.t for alert in plain]
    assert names(alerts(door, names=["max"])) == ["Max", "Max"]
    assert [(alert.t, alert.unchecked) for alert in alerts(door, except_names=["Max"])] == [(plain[1].t, False)]
    assert names(alerts(clip(visit(RED), name="yard"))) == [None]


def test_an_alert_of_a_watch_that_ended_with_it_can_be_taught(clip):
    door = clip(visit(RED), visit(BLUE))
    teach(alerts(door, limits={"max_notifications": 1})[0], name="Max")
    assert names(alerts(door)) == ["Max", None]


def test_waiting_for_a_name_loses_no_part_of_the_path(clip):
    door = clip(visit(RED), visit(BLUE))
    teach(alerts(door)[0], name="Max")
    with Camera(door, weights=Blocks(), realtime=False, zones={"line": [(0.35, 0), (0.35, 1)]}) as camera:
        assert names(alerts(camera, zone="line", except_names=["Max"])) == [None]


def test_wrong_hides_only_the_same_looks_in_the_same_place(clip):
    coat = visit(GREEN, step=0, x=130)
    door = clip(coat, visit(RED, step=0, x=130), visit(GREEN, step=0, x=20), coat)
    plain = alerts(door)
    teach(plain[0].id, wrong=True)
    assert [alert.t for alert in alerts(door)] == [alert.t for alert in plain[1:3]]


def test_someone_who_takes_over_the_track_of_a_false_alarm_is_reported(clip):
    coat = visit(GREEN, step=0, x=130)
    teach(alerts(clip(coat))[0], wrong=True)
    assert len(alerts(clip(coat[:12], visit(RED, step=8, x=130)))) == 1
    assert len(alerts(clip(coat[:12], [picture()] * 4, visit(RED, step=0, x=130)))) == 1


def test_a_taught_label_can_carry_a_name(clip):
    door, weights = clip(visit(RED), visit(BLUE)), Blocks("person", "dog")
    teach(alerts(door, weights)[0], name="Rex", label="Puppy")
    assert names(alerts(door, weights, labels=["dog"])) == ["Rex"] and names(alerts(door, weights)) == [None]


class Zoo(Colours):
    """Red is a dog, green a bush and blue a cow."""

    def texts(self, texts, keep=False):
        kinds = ["a dog.", "-", "a bush.", "-", "a cow.", "-", "-", ""]
        return unit(np.array([[text.endswith(kind) for kind in kinds] for text in texts], float))


@pytest.mark.parametrize(
    ("said", "seen", "step", "labels"),
    [
        ("cow", RED, 12, {"dog"}),
        ("cow", BLUE, 12, {"cow"}),
        ("cow", GREEN, 0, set()),
        ("cow", GREEN, 12, {"cow"}),
        ("cell phone", RED, 12, {"dog"}),
        ("cell phone", RED, 0, {"cell phone"}),
        ("person", GREEN, 0, {"person"}),
        ("person", RED, 12, {"person"}),
    ],
)
def test_a_doubtful_label_is_settled_from_its_first_scene(clip, use, said, seen, step, labels):
    use(Zoo())
    with Camera(clip(visit(seen, step)[:12]), weights=Blocks(said, "dog"), realtime=False) as camera:
        scenes = list(iter(camera.step, None))
    assert {thing.label for scene in scenes for thing in scene.things} == labels
    assert [scene.t for scene in scenes] == [n / 5 for n in range(22)] and not camera.failed


class Counting(Colours):
    pictures = 0

    def picture(self, image):
        self.pictures += 1
        return super().picture(image)


def test_a_plain_watch_embeds_nothing_and_a_taught_one_three_views_of_each_thing(clip, use):
    use(model := Counting())
    door = clip(visit(RED), visit(BLUE))
    first = alerts(door)[0]
    assert model.pictures == 0
    teach(first, name="Max")
    alerts(door)
    assert model.pictures == 6


class Missing(Colours):
    """Its download ends once `go` is set."""

    ready = False

    def __init__(self, error=None):
        self.error, self.go, self.asked = error, threading.Event(), 0

    def prepare(self):
        def download():
            if self.error:
                raise self.error
            self.ready = self.go.wait(120)

        self.asked += 1
        return in_background("download", download)


class Broken(Colours):
    def picture(self, image):
        raise LLMCamError("Out of memory.")


@pytest.mark.parametrize(("model", "warnings"), [(None, 0), (Missing(LLMCamError("No network.")), 1), (Broken(), 1)])
def test_a_watch_that_cannot_look_alerts_marked(clip, use, caplog, model, warnings):
    door = clip(visit(RED), visit(BLUE))
    teach(alerts(door)[0], name="Max")
    use(model)
    with caplog.at_level(logging.WARNING, "llmcam"):
        found = alerts(door, except_names=["Max"])
    assert caplog.text.count("second look") == warnings
    found += alerts(door, names=["Max"])
    assert [alert.unchecked and "not checked" in alert.message for alert in found] == [True] * 4


def feed(shown):
    while True:
        yield shown[0]


def test_the_download_begins_when_needed_and_a_file_waits_for_it(clip, use):
    class Late(Missing, Zoo): ...

    use(model := Late())
    door = clip(visit(RED))
    assert len(alerts(door)) == 1 and not model.asked
    threading.Timer(0.5, model.go.set).start()
    weights = Blocks("cow", "dog")
    assert len(alerts(door, weights, labels=["dog"])) == 1 and model.asked == 1


def test_a_live_camera_goes_on_during_the_download(use):
    class Late(Missing, Zoo): ...

    use(model := Late())
    with Camera(feed([picture(RED)]), name="door", weights=Blocks("cow", "dog")) as camera:
        assert camera.look().counts() == {"cow": 1}
        until(lambda: model.asked)
        model.go.set()
        until(lambda: camera.latest.counts() == {"dog": 1})


@pytest.mark.parametrize(
    ("question", "seen", "sent", "asks"),
    [
        ("Is the person red?", RED, 1, False),
        ("Is the person not red?", RED, 0, False),
        ("Is the person red?", BLUE, 0, True),
        ("Is the person other than red?", RED, 0, True),
        ("Is the person tall and red?", RED, 0, True),
    ],
)
def test_the_vision_model_is_asked_only_where_the_looks_leave_doubt(clip, monkeypatch, question, seen, sent, asks):
    asked = []
    monkeypatch.setattr("llmcam.llm.vision.Vision.confirm", lambda *arguments: bool(asked.append(arguments)))
    assert len(alerts(clip(visit(seen)), question=question)) == sent and bool(asked) == asks


def test_a_running_camera_learns_at_once_and_reads_frames_while_it_looks(use):
    class Slow(Colours):
        go = threading.Event()

        def picture(self, image):
            assert self.go.wait(120)
            return super().picture(image)

    use(Slow())
    shown = [picture()]
    camera = Camera(feed(shown), name="door", weights=Blocks())
    with camera, llmcam.watch("Tell me.", camera, model=scripted()) as running:
        assert running.wait_for_plan(60)
        until(lambda: camera.frames > 8)
        shown[0] = picture(RED)
        until(lambda: running.sent)
        teach(running.notifications[0], name="Max")
        frames = camera.frames
        until(lambda: camera.frames > frames + 3)
        Slow.go.set()
        until(lambda: [thing.name for thing in camera.latest.things] == ["Max"])


def test_a_state_follows_its_zone_and_is_unknown_when_unsure_blind_or_ended(tmp_path):
    lamp = [picture(colour) for colour in (RED, GREEN, RED, BLUE, GREEN)] + [BACKGROUND * 0] * 3 + [picture(RED)]
    yard, seen = film(tmp_path / "yard.avi", [frame for frame in lamp for _ in range(20)]), []
    zones = {"lamp post": [(0.4, 0.2), (0.6, 0.2), (0.6, 0.9), (0.4, 0.9)]}
    with Camera(yard, weights=Blocks("traffic light"), realtime=False, zones=zones) as camera:
        for scene in iter(camera.step, None):
            if scene.t in (2, 6):
                teach(camera, state="Lamp", value="stop" if scene.t == 2 else "go", zone="the lamp post")
                with pytest.raises(LLMCamError, match="another place"):
                    teach(camera, state="lamp", value="go", zone="left half")
            seen += [get_state("lamp")] * (scene.t in (7, 11, 15, 19, 31, 35))
    assert seen == ["go", "stop", None, "go", None, "stop"] and get_state("lamp") is None
    assert delete_examples("lamp") == 2 and "lamp" not in states()


@pytest.mark.parametrize(
    ("lesson", "message"),
    [
        ({}, "one thing at a time"),
        ({"name": "Max", "wrong": True}, "one thing at a time"),
        ({"name": " "}, "1 to 40"),
        ({"label": 5}, "1 to 40"),
        ({"state": "gate"}, "A value is"),
        ({"state": "presence", "value": "home"}, "another name"),
        ({"name": "Max"}, "There is no alert"),
    ],
)
def test_bad_lessons_are_refused(lesson, message):
    with pytest.raises(LLMCamError, match=message):
        teach("an id", **lesson)
    assert not examples()


def test_without_the_second_look_nothing_is_kept_and_teaching_says_why(clip, monkeypatch):
    monkeypatch.setenv("LLMCAM_SECOND_LOOK", "none")
    [alert] = alerts(clip(visit(RED)))
    assert not Store().rows("SELECT * FROM crops")
    with pytest.raises(LLMCamError, match="which is off"):
        teach(alert, name="Max")
    monkeypatch.setenv("LLMCAM_SECOND_LOOK", "colours")
    with pytest.raises(LLMCamError, match="No crop"):
        teach(alert, name="Max")


def test_search_lists_each_thing_once_and_may_find_nothing(clip):
    door = clip(visit(RED), visit(BLUE))
    plain, _ = alerts(door), alerts(door)
    [match] = search("someone in blue")
    assert 0 <= match.t - plain[1].t < 1.3 and match.camera == "door" and match.snapshot.is_file()
    assert json.loads(json.dumps(match.json())).keys() >= {"type", "t", "time", "camera", "snapshot", "score"}
    assert search("someone in blue", "Door.avi") == [match] and not search("someone in green", "door")
    assert not search("someone in blue", since=datetime.now(UTC) + timedelta(days=1))
    with pytest.raises(LLMCamError, match="Did you mean 'door'"):
        search("someone", "dor")


def test_a_file_is_read_first_and_adds_no_visitors(clip):
    door = clip(visit(RED), visit(BLUE)[:6])
    [match] = search("someone in blue", door, weights=Blocks())
    assert 8.4 < match.t < 9.6 and search("someone in blue", door, weights=Blocks()) == [match]
    assert not llmcam.Journal().count()


def test_the_search_command_gives_lines_or_nothing_or_one_error(clip):
    def run(*arguments):
        command = [sys.executable, "-c", "from llmcam.app.cli import main; main()", "search", "--json", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    alerts(clip(visit(RED)))
    found, nothing, misspelt = run("someone in red"), run("someone in green"), run("someone", "--camera", "dor")
    assert [json.loads(line)["type"] for line in found.stdout.splitlines()] == ["match"]
    assert (nothing.returncode, nothing.stdout) == (0, "")
    assert (misspelt.returncode, misspelt.stderr.count("\n")) == (1, 1)


def test_the_model_has_the_cameras_names_at_hand(clip):
    door = clip(visit(RED))
    llmcam.teach(alerts(door)[0], name="Max")
    with llmcam.watch("Tell me.", door, model=(model := scripted()), weights=Blocks()) as running:
        assert running.wait(300)
    assert "Names: Max" in str(model.prompts[0][0])


def test_crops_and_examples_go_with_forget_and_crops_with_their_pictures(clip, home):
    for name in "door", "yard":
        teach(alerts(clip(visit(RED), name=name))[0], name="Max")
    forget(before=datetime.now(UTC) - timedelta(days=1))
    forget(camera="door")
    assert [x.camera for x in examples()] == [x.camera for x in search("someone in red")] == ["yard"]
    assert len(list(home.glob("snapshots/*crop*"))) == len(Store().rows("SELECT * FROM crops"))
    for path in home.glob("snapshots/*crop*"):
        path.unlink()
    prune_pictures(Store())
    assert not Store().rows("SELECT * FROM crops") and examples()
    forget(before=datetime.now(UTC) + timedelta(days=1))
    assert not examples()


def test_chat_teaches_from_the_latest_alert_and_never_reads_a_file(clip):
    door = clip(visit(RED))
    alerts(door)
    lessons = call("teach", name="Max"), call("list_examples"), call("search_pictures", description="red")
    turns = [*lessons, call("search_pictures", description="red", camera=str(door))]
    model = ScriptedModel(*(each for turn in turns for each in (turn, "Done.")))
    with Assistant({"door": door}, model=model, weights=Blocks()) as assistant:
        results, transcript = [], Transcript(assistant)
        for _ in turns:
            transcript.send("Do it.").result(60)
            results.append(model.prompts[-1][0][-1]["content"])
    assert all("is called Max" in result for result in results[:2])
    assert "A person on door" in results[2] and "Nothing is on record" in results[3]
    assert [bool(turn.pictures) for turn in transcript.turns()] == [False, False, True, False]


@pytest.fixture
def siglip(footage, monkeypatch):
    monkeypatch.delenv("LLMCAM_SECOND_LOOK")
    try:
        needed_model()
    except LLMCamError as error:
        pytest.skip(f"needs the model of the second look: {error}")
    return str(footage.parent / "models" / "yolo11n.pt")


@pytest.mark.full
def test_five_dogs_are_no_cows(footage, siglip):
    garden = footage.parent / "places" / "garden-dogs.mp4"
    assert len(alerts(garden, siglip, event="count", labels=["dog"], op=">", number=3)) == 1
    assert not alerts(garden, siglip, labels=["cow", "cat"])


@pytest.mark.full
def test_one_taught_visitor_is_left_out_and_five_are_reported(footage, siglip):
    class Later(Video):
        """Other frames than those that were taught."""

        def read(self, t):
            return super().read(t + 0.1)

    plain = alerts(footage / "entry.mp4", siglip)
    teach_elsewhere(plain[0], "name='Max'")
    found = alerts(Later(footage / "entry.mp4"), siglip, except_names=["Max"])
    assert [alert.t for alert in found] == pytest.approx([alert.t for alert in plain[1:]], abs=2) and len(found) == 5
    assert not any(alert.unchecked for alert in found)


@pytest.mark.full
def test_a_false_alarm_stays_away_and_visitors_in_its_place_are_reported(footage, siglip, tmp_path):
    video = cv2.VideoCapture(str(footage / "entry.mp4"))
    every = round(video.get(cv2.CAP_PROP_FPS) / 5)
    frames = [video.read()[1] for _ in range(150 * every)][::every]
    poster = frames[0].copy()
    poster[20:410, 400:530] = cv2.resize(demo_image(21)[120:520, 225:360], (130, 390))
    entry = film(tmp_path / "entry.avi", [frames[0]] * 10 + [poster] * 15 + [frames[0]] * 10 + frames)
    false, *real = alerts(entry, siglip)
    teach_elsewhere(false, "wrong=True")
    assert false.t < 5 and len(real) == 2
    assert [alert.t for alert in alerts(entry, siglip)] == [alert.t for alert in real]
