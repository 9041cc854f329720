"""The benchmark's scorer and baselines, and llmcam's own score on the required scenes."""

import importlib
import json
from pathlib import Path

import pytest

from llmcam.base.errors import LLMCamError


@pytest.fixture
def scenes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module("scenes")


def lines(*times, end=99, calls=1, extra=()):
    return [
        *({"type": "notification", "t": t} for t in times),
        *extra,
        {"type": "stopped", "t": end, "llm_calls": calls},
    ]


BLIND = {"type": "status", "state": "blind"}


@pytest.mark.parametrize(
    ("case", "output", "false", "missed", "faults"),
    [
        ({"alerts": [[1, 5]]}, lines(5), [], [], 0),
        ({"alerts": [[1, 5]]}, lines(2, 3), [3], [], 0),
        ({"alerts": [[1, 5]]}, lines(6), [6], [[1, 5]], 0),
        ({"alerts": [[1, 9], [2, 4]]}, lines(3, 8), [], [], 0),
        ({"alerts": [[1, 5]], "may_alert": [[1, 5]]}, lines(2, 3), [], [], 0),
        ({"alerts": [], "stops_by": 20}, lines(end=19), [], [], 0),
        ({"alerts": [], "stops_by": 20}, lines(end=20), [], [], 1),
        ({"alerts": [], "blind": True}, lines(extra=[BLIND]), [], [], 0),
        ({"alerts": [], "blind": True}, lines(), [], [], 1),
        ({"alerts": []}, lines(extra=[BLIND]), [], [], 1),
        ({"alerts": [], "max_llm_calls": 3}, lines(calls=3), [], [], 0),
        ({"alerts": [], "max_llm_calls": 3}, lines(calls=4), [], [], 1),
        ({"alerts": []}, lines(extra=[{"type": "declined", "message": "No."}]), [], [], 1),
        ({"alerts": []}, [], [], [], 1),
    ],
)
def test_judging(scenes, case, output, false, missed, faults):
    result = scenes.judge(case, output)
    assert (result.false, result.missed, len(result.faults)) == (false, missed, faults)
    assert result.right == (not (false or missed or faults))


def test_a_bad_cases_file_is_refused_in_one_line(scenes, tmp_path):
    file, case = tmp_path / "cases.json", {"name": "a", "clip": "a.mp4", "request": "Watch.", "alerts": []}
    for content, only, words in [([{}], [], "must list"), ([case], ["b"], "no case 'b'"), ([case], [], "is missing")]:
        file.write_text(json.dumps(content))
        with pytest.raises(LLMCamError, match=words):
            scenes.load_cases(file, only)


def test_the_baselines_alert_as_they_say(scenes):
    baselines, cat = importlib.import_module("baselines"), {"labels": ["cat"]}
    looks = [[5 * n, [["cat", id] for id in ids]] for n, ids in enumerate([[1], [2], [2, 3], [], [], [3]])]
    assert list(baselines.new_ids(looks, cat)) == [5, 10]
    for reading, times in [
        ({"event": "appears"}, [10, 25]),
        ({"event": "leaves"}, [15, 15]),
        ({"event": "stays", "seconds": 6}, [10]),
        ({"event": "absent", "seconds": 5}, [20]),
        ({"event": "count", "op": "==", "number": 1}, [0, 25]),
    ]:
        assert list(baselines.polled(looks, cat | reading)) == times


@pytest.mark.full
def test_every_required_scene_is_right_with_the_embedded_model(scenes, footage):
    required = [case for case in scenes.load_cases(footage / "cases.json") if not case.get("stretch")]
    assert len(required) >= 15
    wrong = [result.case["name"] for result in scenes.score_cases(required) if not result.right]
    assert wrong == []


def test_a_copy_keeps_its_case_true(scenes, tmp_path):
    copies = importlib.import_module("copies")
    case = {"name": "warehouse-heading-right", "clip": tmp_path / "a.mp4", "request": "Who goes right?"}
    mirrored, later = (copies.copy_case(case | {"alerts": [[0, 5]]}, kind) for kind in ("mirrored", "later"))
    assert (mirrored["request"], mirrored["reading"]["direction"]) == ("Who goes left?", "left")
    assert (mirrored["alerts"], later["alerts"], later["request"]) == ([[0, 5]], [[0, 4.7]], case["request"])


@pytest.mark.full
def test_parked_cars_a_mannequin_and_a_far_walker_are_seen_right(scenes, footage):
    if not (file := footage.parent / "places" / "cases.json").is_file():
        pytest.skip("needs the footage in ../shared/places")
    names = ["driveway-no-car-arrives", "driveway-no-car-leaves", "campus-no-car-arrives"]
    cases = scenes.load_cases(file, [*names, "shop-entrance-person-appears", "night-street-heading-right"])
    results = scenes.score_cases(*importlib.import_module("planned").planned(cases))
    assert [result.right for result in results] == [True] * 5
