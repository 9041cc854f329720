"""The process in which an embedded model thinks."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import psutil
import pytest

from llmcam.llm.local.worker import Worker
from llmcam.llm.model import ModelError

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs niceness and signals")
THINKER = f"{__name__}:Thinker"


class Thinker:
    def pid(self):
        return os.getpid()

    def niceness(self):
        """That of a thread which it starts, as a runtime's pool does."""
        with ThreadPoolExecutor() as pool:
            return pool.submit(os.nice, 0).result()

    def chatter(self):
        print("noise", flush=True)
        logging.getLogger("llmcam").warning("This takes %s.", "a while")
        return "answer"

    def hang(self):
        logging.getLogger("llmcam").warning("%s", os.getpid())
        threading.Event().wait(300)

    def think(self, fail):
        logging.getLogger("llmcam").warning("thinking")
        return 1 / 0 if fail else "late"

    def input_is_null(self):
        return os.path.samestat(os.fstat(0), Path(os.devnull).stat())

    def crash(self):
        os._exit(1)


@posix
def test_its_threads_give_way_and_the_callers_do_not():
    before = os.nice(0)
    assert Worker(THINKER).call("niceness") >= min(before + 10, 19)
    assert Thinker().niceness() == os.nice(0) == before


def test_warnings_reach_the_log_and_prints_stay_out_of_the_output(caplog, capfd):
    assert Worker(THINKER).call("chatter") == "answer"
    assert "This takes a while." in caplog.text
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(("method", "timeout", "cause"), [("crash", 60, "ended"), ("hang", 0.1, "no answer")])
def test_a_crash_or_a_hang_is_an_error_and_ends_it(method, timeout, cause):
    worker = Worker(THINKER)
    with pytest.raises(ModelError, match=cause):
        worker.call(method, timeout=timeout)
    assert not worker.alive
    with pytest.raises(ModelError, match="ended"):
        worker.call("pid")


def test_what_cannot_be_made_is_an_error():
    with pytest.raises(ModelError, match="ValueError"):
        Worker("builtins:int", "many")


@posix
def test_it_outlives_a_ctrl_c():
    worker = Worker(THINKER)
    os.kill(pid := worker.call("pid"), signal.SIGINT)
    assert worker.call("pid") == pid


@pytest.mark.parametrize("fail", [False, True])
def test_an_interrupted_call_leaves_it_usable_and_its_late_answer_is_passed_over(monkeypatch, fail):
    def ctrl_c(*words):
        raise KeyboardInterrupt

    worker = Worker(THINKER)
    pid = worker.call("pid")
    monkeypatch.setattr(logging.getLogger("llmcam"), "warning", ctrl_c)  # Which happens while the caller waits
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            worker.call("think", fail)
    assert worker.call("pid") == pid


@posix
def test_no_thread_waits_on_its_standard_input():
    """On Windows that would hang the import of numpy."""
    assert Worker(THINKER).call("input_is_null")


def test_it_ends_in_mid_thought_when_its_parent_is_killed():
    code = f"import sys; sys.path = {sys.path}; from llmcam.llm.local.worker import Worker\n"
    code += f"Worker({THINKER!r}).call('hang')"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stderr.readline()))
        parent.kill()
    deadline = time.monotonic() + 60
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if child.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(child.pid)
            time.sleep(0.05)


def test_an_exit_during_a_call_ends_it_and_is_not_taken_for_a_crash():
    code = f"""
import atexit, sys, threading, time
atexit.register(time.sleep, 0.5)  # Runs last, and gives the thread time to report an error
sys.path = {sys.path}
from llmcam.llm.local.worker import Worker
threading.Thread(target=Worker({THINKER!r}).call, args=["hang"], daemon=True).start()
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        assert int(parent.stderr.readline())
        _, errors = parent.communicate(timeout=60)  # The child holds this pipe open too, until it ends.
    assert (parent.returncode, errors) == (0, b"")


@posix
@pytest.mark.full
def test_the_embedded_model_gives_way_and_comes_back_after_a_crash():
    pytest.importorskip("llguidance")
    from llmcam.llm.local.embedded import EmbeddedModel
    from llmcam.llm.model import Prompt

    def capital(country):
        question = Prompt("", f"What is the capital of {country}?", pattern="Rome|Oslo")
        return model.reply([{"role": "user", "content": question}]).content

    model = EmbeddedModel()
    assert capital("Italy") == "Rome"
    process = model._writer._worker._process
    threads = [thread.id for thread in psutil.Process(process.pid).threads()] if psutil.LINUX else [process.pid]
    assert min(os.getpriority(os.PRIO_PROCESS, id) for id in threads) >= min(os.nice(0) + 10, 19)
    process.kill()
    process.wait(60)
    assert capital("Norway") == "Oslo"


def test_preparing_downloads_nothing(monkeypatch):
    from llmcam.llm.local import embedded

    fetched = []
    monkeypatch.setattr(embedded, "converted", lambda *arguments: fetched.append(arguments))
    embedded.EmbeddedModel("someone/not-here").prepare()
    for thread in threading.enumerate():
        if thread.name == "llmcam loading":
            thread.join(60)
    assert not fetched


def test_it_starts_while_opencv_is_being_imported(monkeypatch):
    monkeypatch.syspath_prepend(Path(cv2.__file__).parent)
    assert Worker("builtins:str", "door").call("upper") == "DOOR"
