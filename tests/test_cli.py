import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fakes import dutiful
from receivers import HTTPReceiver

from llmcam.llm.model import call

# A shell starts background jobs with Ctrl-C ignored, and the commands started here would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

LLMCAM = str(Path(sys.executable).with_name("llmcam"))


def llmcam(*arguments, timeout=900):
    return subprocess.run([LLMCAM, *map(str, arguments)], capture_output=True, text=True, timeout=timeout)


def lines(result, kind=None):
    return [line for line in map(json.loads, result.stdout.splitlines()) if kind in (None, line["type"])]


def test_import_and_help_load_nothing_heavy():
    code = "import sys, llmcam, llmcam.app.cli as c; c.app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split())
    assert "llmcam" in loaded and not loaded & {"torch", "ultralytics", "openvino", "transformers", "openai", "cv2"}


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["watch", "  ", "--camera", "demo"], "request is empty"),
        (["watch", "cats", "--camera", "93"], "webcam"),
        (["watch", "cats", "--camera", "missing.mp4"], "missing.mp4"),
        (["events", "--camera", __file__], "test_cli.py"),
        (["events", "--camera", "demo", "--weights", "missing/weights.pt"], "weights.pt"),
        (["watch", "cats", "--camera", "demo", "--model", "local:no such model", "--json"], "Could not download"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, says):
    result = llmcam(*arguments)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert says in result.stderr.splitlines()[-1] and result.stderr.count("llmcam: ") == 1


def test_a_server_without_libgl_gets_one_clear_line(tmp_path, monkeypatch):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file', name='cv2')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    [line] = llmcam("events", "--camera", "demo").stderr.splitlines()
    assert "libGL.so.1" in line and "opencv-python-headless" in line


def test_json_lines_through_a_hosted_model(serve_model):
    serve_model(dutiful(max_notifications=1))
    result = llmcam("watch", "The next visitor, please.", "--camera", "demo", "--json")
    plan, alert, stopped = lines(result)
    assert (plan["triggers"], plan["max_notifications"]) == ([{"event": "appears", "labels": ["person"]}], 1)
    assert Path(alert["snapshot"]).is_file() and alert["unchecked"] is False and alert["time"][-6] in "+-"
    assert (result.returncode, stopped["notifications"], stopped["llm_calls"]) == (0, 1, 2)
    assert 0 < stopped["detector_runs"] < stopped["frames"] and stopped["t"] == alert["t"]


def test_forced_colour_leaves_the_output_in_its_pipe(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "0 memories" in llmcam("forget", "--older-than", "1d", "--yes").stdout


def test_the_doctor_takes_the_flags_of_the_command_that_it_checks(serve_model):
    serve_model(lambda body: call("add", a=17, b=25))
    with HTTPReceiver() as phone:
        flags = "--camera", "door=demo", "--notify", phone.url, "--weights", "missing/weights.pt"
        result = llmcam("doctor", *flags, "--send")
    assert result.returncode == 1 and "missing/weights.pt" in result.stdout and "gives a picture" in result.stdout
    assert len(phone.requests) == 1


@pytest.mark.parametrize("where", [["--dry-run"], ["--camera", "demo"]])
def test_a_declined_request_has_status_2(serve_model, where):
    serve_model(lambda body: call("decline", message="No sound."))
    result = llmcam("watch", "Listen for the phone.", "--json", *where)
    assert (result.returncode, lines(result)[0]) == (2, {"type": "declined", "message": "No sound."})


def test_ctrl_c_ends_cleanly(serve_model):
    serve_model(dutiful())
    command = [LLMCAM, "watch", "Visitors.", "--camera", "demo", "--realtime", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert json.loads(process.stdout.readline())["type"] == "plan"
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert json.loads(out.splitlines()[-1])["reason"] == "it was stopped"
    assert process.returncode == 130 and "Traceback" not in err


@pytest.mark.full
def test_events_lists_each_visit_once(footage):
    found = lines(llmcam("events", "--camera", footage / "entry.mp4", "--json"), "event")
    assert [line["event"] for line in found if line["label"] == "person"] == ["appears", "leaves"] * 6


@pytest.mark.full
def test_the_demo_with_the_embedded_model():
    result = llmcam("demo", "--json")
    assert result.returncode == 0 and lines(result)[-1]["reason"] == "3 notifications sent, as asked"
    assert [Path(alert["snapshot"]).is_file() for alert in lines(result, "notification")] == [True] * 3


@pytest.mark.full
def test_stop_after_three_with_the_embedded_model(footage):
    [case] = [case for case in json.loads((footage / "cases.json").read_text()) if case["name"] == "stop-after-three"]
    result = llmcam("watch", case["request"], "--camera", footage / case["clip"], "--json")
    times = [alert["t"] for alert in lines(result, "notification")]
    assert all(start <= t <= end for t, (start, end) in zip(times, case["alerts"], strict=True))
    assert lines(result)[-1]["t"] < case["stops_by"]
