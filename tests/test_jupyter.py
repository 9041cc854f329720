"""Rich display, and notebooks in a real Jupyter kernel."""

from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
from fakes import FRAME, START, Storyboard, scene, scripted, thing, visits
from nbclient import NotebookClient

from llmcam import Assistant, Notification, watch
from llmcam.llm.model import call
from llmcam.llm.scripted import ScriptedModel

TESTS = Path(__file__).parent
MARKUP = '<script>alert("x")</script>'


def run(notebook, timeout):
    NotebookClient(notebook, timeout=timeout, kernel_name="python3", resources={"metadata": {"path": TESTS}}).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def test_all_text_stays_text():
    camera = Storyboard(visits(1))
    watched = watch(MARKUP, camera, model=scripted())
    watched.wait(60)
    with Assistant({MARKUP: camera}, model=ScriptedModel(call("look", camera=MARKUP), MARKUP)) as assistant:
        assistant(MARKUP)
    alert = Notification("1", 0, START, MARKUP, Path("deleted.jpg"), why=MARKUP)
    for value in watched, assistant, alert, scene(0, thing(1, label=MARKUP)), scene(0, blind=MARKUP):
        parser, tags, words = HTMLParser(), set(), []
        parser.handle_starttag, parser.handle_data = lambda tag, _, tags=tags: tags.add(tag), words.append
        parser.feed(value._repr_html_())
        assert tags <= {"div", "img"} and MARKUP in "".join(words)
    assert FRAME._repr_html_().startswith('<img src="data:image/jpeg')
    assert repr(watched).endswith("ended, 1 sent>") and repr(assistant).endswith("with scripted: 0 watching>")


def test_a_running_watch_updates_its_own_output():
    start = """
import threading, fakes, llmcam
go = threading.Event()
def story():
    for scene in fakes.visits(2):
        yield scene
        go.wait(60)
w = llmcam.watch("Visitors.", fakes.Storyboard(story()), model=fakes.scripted())
w"""
    finish = """
assert not w.stopped and not w.notifications
(updater,) = [thread for thread in threading.enumerate() if thread.name == "llmcam display"]
go.set()
updater.join(60)
assert not updater.is_alive()"""
    cells = [nbformat.v4.new_code_cell(source) for source in (start, finish)]
    (shown,), later = run(nbformat.v4.new_notebook(cells=cells), 120)
    assert shown.data["text/html"].count("<img") == 2 and "the story ended" in shown.data["text/html"]
    assert later == []


@pytest.mark.full
def test_the_tour():
    outputs = [each for cell in run(nbformat.read(TESTS.parent / "nbs" / "index.ipynb", 4), 1200) for each in cell]
    pages = [each.data["text/html"] for each in outputs if "text/html" in each.get("data", {})]
    assert [page.count("<img") for page in pages] == [1, 3, 3, 0] and "did not approve" in pages[-1]
    assert sum("image/png" in each.get("data", {}) for each in outputs) == 1
