"""The knowledge base: its files, its faults, notes about times, and the embedded model's searches and updates."""

import json
import runpy
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from llmcam.agents.chat.assistant import Assistant
from llmcam.app.web.server import serving
from llmcam.base.errors import LLMCamError
from llmcam.llm.model import ModelError
from llmcam.llm.scripted import ScriptedModel
from llmcam.memory.embeddings import Embedder
from llmcam.memory.keywords import cleaned
from llmcam.memory.knowledge import search as searching
from llmcam.memory.knowledge.articles import Article, article_yaml, parse_article
from llmcam.memory.knowledge.knowledge import KnowledgeBase

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"
GATE = (
    "title: Gate\ndescription: The side gate\nkeywords: latch, code\nbody: |\n  The code is 0042.\n  Zoë has a key.\n"
)
NAMED = "Shed | tools | What is in it"


@pytest.fixture
def make_kb(tmp_path):
    """`make_kb(*turns, name=text)` is a knowledge base with these files, and a model that gives these answers."""

    def make(*turns, then=None, **files):
        (tmp_path / "kb").mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / "kb" / f"{name}.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        model = ScriptedModel(*turns, then=then)
        knowledge = KnowledgeBase(tmp_path / "kb", model=model, clock=lambda: datetime(2026, 1, 5, 12).astimezone())
        knowledge.prompts = model.prompts
        return knowledge

    return make


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("a/../../outside", "a-outside"),
        ("C:\\Windows\\x", "c-windows-x"),
        ("CON", "con-note"),
        ("com¹", "com1-note"),
        ("nul.txt", "nul-txt"),
        ("gate", "gate-2"),
        ("ＧＡＴＥ.", "gate-2"),
        ("門" * 100, "門" * 50),
    ],
)
def test_a_title_gives_a_safe_name_of_its_own(make_kb, title, name):
    knowledge = make_kb(f"{title} | word | About it", GATE=GATE)
    assert knowledge.create("A note.").result(30).path == knowledge.folder / f"{name}.yaml"
    assert (knowledge.folder / "GATE.yaml").read_bytes() == GATE.encode()


@pytest.mark.parametrize("title", ["../outside", "../outside.yaml", "link"])
def test_an_update_stays_in_the_folder(make_kb, tmp_path, title):
    knowledge = make_kb(then="+")
    (tmp_path / "outside.yaml").write_text(GATE, "utf-8")
    (knowledge.folder / "link.yaml").symlink_to(tmp_path / "outside.yaml")
    with pytest.raises(LLMCamError, match="No article|is a link"):
        knowledge.update(title, "More.")


@pytest.mark.parametrize(
    "saved",
    [
        GATE.encode("utf-8-sig"),
        GATE.replace("\n", "\r\n").encode("utf-16"),
        GATE.replace("\n", "\r"),
        GATE.replace("latch, code", "[latch, code]"),
        GATE.replace(" latch, code", "\n  - latch\n  - code"),
        GATE.replace("title", "Title").replace("body", "BODY"),
        GATE.replace(": ", ":\xa0").replace("  ", "\xa0 "),
        f"---\n{GATE}...\n",
        json.dumps({"title": "Gate", "keywords": "latch; code", "body": ["The code is 0042.", "Zoë has a key."]}),
    ],
)
def test_a_file_is_read_and_updated_however_it_was_saved(make_kb, saved):
    article = make_kb("1: The code is 0043.", gate=saved).update("gate", "It is 0043 now.").result(30)
    assert (article.title, article.keywords) == ("Gate", ("latch", "code"))
    assert article.body == "The code is 0043.\nZoë has a key."


@pytest.mark.parametrize("value", ["no", "on", "09:00", "2026-01-06", "0042", "1.50", "1e3", "0x1F"])
def test_text_stays_text_and_a_persons_fields_stay(make_kb, value):
    typed = f"# Mine\ntitle: {value}\nkeywords: [{value}]\nowner: {value}  # Ask first\nbody: {value}\n"
    article = make_kb("+", gate=typed).update(value, "More.").result(30)
    assert (article.title, article.keywords, article.body) == (value, (value,), f"{value}\nMore.")
    assert article.path.read_text().startswith(typed.partition("body")[0])


@given(st.text(st.characters() | st.sampled_from(" \n#:-'\""), max_size=60))
@settings(deadline=None, derandomize=True, database=None)
def test_any_text_comes_back_from_its_file(text):
    body = cleaned(f"{text}.")
    line = " ".join(body.split())
    article = Article(line, line, ("no",), body, (line,))
    assert replace(parse_article(article_yaml(article), Path("x.yaml")), path=None) == article


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (b"title: Shed\nbody: code: 42\n", "line 2"),
        (b"body: one\nbody: two\n", "twice"),
        (b"body:\n  code: 42\n", "text is expected"),
        (b"title: Shed\nbdy: A saw.\n", "no body"),
        (b"body: one\n---\nbody: two\n", "line 2"),
        (b"body: Use gate #2 at night.\n", "would drop"),
        (b"", "no fields"),
        (b"body: Zo\xeb\n", "UTF-8"),
        (b"\0\1\2", "UTF-8"),
        (b"[" * 1000, "not YAML"),
        (b"llmcam_format: 2\nbody: A saw.\n", "newer"),
        (b"body: " + b"x" * 300_000, "larger"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_skipped_and_never_overwritten(make_kb, caplog, broken, cause):
    knowledge = make_kb(NAMED, shed=broken, gate=GATE)
    assert [article.title for article in knowledge.articles()] == ["Gate"]
    (problem,) = knowledge.problems()
    assert "shed.yaml" in problem and cause in problem and caplog.text.count("shed.yaml") == 1
    with pytest.raises(LLMCamError, match="shed.yaml"):
        knowledge.update("Shed", "It has a saw.")
    assert knowledge.create("The shed has a saw.").result(30).path.name == "shed-2.yaml"
    assert (knowledge.folder / "shed.yaml").read_bytes() == broken


@pytest.mark.parametrize(("edit", "body"), [("body: Mine.", "Mine.\nOil helps."), ("body: a: b", "Oil helps.")])
def test_an_edit_made_while_the_model_thinks_is_kept(make_kb, edit, body):
    def meanwhile(messages):
        (knowledge.folder / "gate.yaml").write_text(edit)
        return "+"

    knowledge = make_kb(meanwhile, "+", gate=GATE)
    assert knowledge.update("Gate", "Oil helps.").result(30).body == body
    assert edit.removeprefix("body: ") in (knowledge.folder / "gate.yaml").read_text()


@pytest.mark.parametrize("answer", [ModelError("It is down."), "I would rather chat."])
def test_nothing_is_lost_without_a_model(make_kb, caplog, answer):
    knowledge = make_kb(then=answer, gate=GATE)
    new = knowledge.remember("The shed has a saw.").result(30)
    changed = knowledge.update("Gate", "The code is 0043.").result(30)
    assert (new.body, new.unchecked, changed.unchecked) == ("The shed has a saw.", True, True)
    assert changed.body == "The code is 0042.\nZoë has a key.\nLater: The code is 0043."
    assert knowledge.search("Where are the saws?") == [new]
    assert "first words" in caplog.text and "as it came" in caplog.text and "words alone" in caplog.text
    assert not make_kb("+").update("Gate", "Oil helps.").result(30).unchecked


def test_writing_does_not_block_and_its_queue_is_bounded(make_kb):
    go = threading.Event()
    knowledge = make_kb(then=lambda messages: go.wait(60) and NAMED)
    futures = [knowledge.create(f"Box {number} is in the shed.") for number in range(100)]
    with pytest.raises(LLMCamError, match="not taken"):
        knowledge.create("One too many.")
    other = make_kb()
    assert other.wait(0) and not other.prompts, "it took a note that another was filing"
    assert not any(future.done() for future in futures)
    go.set()
    assert knowledge.wait(120) and len(knowledge.articles()) == 100
    assert not list((knowledge.folder / ".inbox").glob("*.json"))


def test_a_note_outlives_its_process(make_kb):
    knowledge = make_kb(NAMED)
    program = f"""if True:
        import os, time
        from llmcam.llm.scripted import ScriptedModel
        from llmcam.memory.knowledge.knowledge import KnowledgeBase
        slow = ScriptedModel(lambda messages: time.sleep(600))
        KnowledgeBase({str(knowledge.folder)!r}, model=slow).create("The shed has a saw.")
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert [note.body for note in knowledge.bearing_on("A saw appeared", datetime.now(UTC))] == ["The shed has a saw."]
    assert not knowledge.prompts
    assert knowledge.wait() and [article.title for article in knowledge.articles()] == ["Shed"]


def test_a_note_that_comes_twice_is_filed_once(make_kb):
    knowledge = make_kb(NAMED, "1: It has an axe.")
    assert knowledge.create("It has a saw.").result(30) == knowledge.create("It has a saw.").result(30)
    assert knowledge.update("Shed", "No, an axe.").result(30) == knowledge.update("Shed", "No, an axe.").result(30)


def test_remember_chooses_a_place(make_kb):
    turns = ["fact", "none", NAMED, "fact", "1", "+", "preference", "preference", "+"]
    knowledge = make_kb(*turns, gate=GATE)
    notes = ["It has a saw.", "Oil helps.", "I want few alerts.", "I like cats."]
    titles = [knowledge.remember(note).result(30).title for note in notes]
    assert titles == ["Shed", "Gate", "Preferences of user", "Preferences of user"]
    assert knowledge.dossier().body == "I want few alerts.\nI like cats." and knowledge.dossier("guest") is None


def test_a_long_directory_is_shortlisted(make_kb):
    files = {f"box-{number:03}": f"body: Box {number} has string." for number in range(300)}
    knowledge = make_kb("1, 1, 999", **files, zither="body: The zither is in the loft.")
    assert [article.title for article in knowledge.search("zither")] == ["zither"]
    prompt = knowledge.prompts[0][0][-1]["content"]
    assert "\n100. " in prompt and "\n101. " not in prompt
    assert [line[:6] for line in prompt.brief.splitlines()] == ["1. zit", "2. box", "3. box", "Query:"]


@pytest.mark.parametrize(("answer", "titles"), [("1", ["loft"]), ("none", ["loft"]), ("2", ["Gate", "loft"])])
def test_embeddings_find_what_the_model_misses(make_kb, monkeypatch, answer, titles):
    class Musical(Embedder):
        name, seen = f"musical {answer}", []

        def embed(self, texts):
            self.seen += texts
            return [[1, 0] if "zither" in text or "instrument" in text else [0, 1] for text in texts]

    monkeypatch.setattr(searching, "choose_embedder", Musical)
    knowledge = make_kb(then=answer, gate=GATE, loft="body: The zither is up there.")
    for _ in range(2):
        assert [article.title for article in knowledge.search("instrument")] == titles
    assert len(Musical.seen) == len(set(Musical.seen))


@pytest.mark.parametrize(
    ("answer", "taken"),
    [
        ("1: Choir is in the hall at six and Ben sings.", True),
        ("1: Choir is in the hall at six.", False),
        ("1: Choir is in the hall and Ben sings.", False),
        ("1: Choir is in the hall at ten and Ben sings.", False),
        ("1: Choir is behind the church at six and Ben sings.", False),
        ("0: Choir is in the hall at six and Ben sings.", False),
        ("9: No such sentence.", False),
    ],
)
def test_a_rewrite_is_checked(make_kb, answer, taken):
    old, news = "Choir is behind the church at six and Ben sings.", "Choir is now in the hall."
    article = make_kb(answer, choir=f"body: {old}").update("choir", news).result(30)
    assert article.body == (answer[3:] if taken else f"{old}\nLater: {news}")
    assert article.history == (f"{news} (replaced: {old})",) * taken


@pytest.mark.parametrize(
    ("news", "answers", "body"),
    [
        ("Rex eats at 7 now.", ["2: He eats at 7."], "Rex is brown. He eats at 7."),
        ("He eats at 7, not 6.", ["2: He eats at 7."], "Rex is brown. He eats at 7."),
        ("He also eats at 9.", ["+"], "{}\nHe also eats at 9."),
        ("He eats at 7 and 9.", ["2: He eats at 7."], "{}\nLater: He eats at 7 and 9."),
        ("He eats at 7 and 9.", ["2: He eats at 7.\n+"], "Rex is brown. He eats at 7.\nHe eats at 7 and 9."),
        ("Rex is grey. He snores.", ["1: Rex is grey.", "+"], "Rex is grey. He eats at 6.\nHe snores."),
    ],
)
def test_news_corrects_or_adds_and_loses_no_number(make_kb, news, answers, body):
    old = "Rex is brown. He eats at 6."
    assert make_kb(*answers, rex=f"body: {old}").update("rex", news).result(30).body == body.format(old)


def test_the_brief_of_a_long_article_keeps_its_numbers(make_kb):
    boxes = " ".join(f"Box {number} has string." for number in range(1, 9))
    knowledge = make_kb("9: The zither is red.", loft=f"body: {boxes} The zither is blue.")
    assert knowledge.update("loft", "The zither is red now.").result(30).body == f"{boxes} The zither is red."
    brief = knowledge.prompts[0][0][-1]["content"].brief
    assert [line.partition(":")[0] for line in brief.splitlines()] == ["1", "2", "3", "9", "News"]


@pytest.mark.parametrize(
    ("note", "then", "not_then"),  # Days of January 2026, in which the 5th is a Monday, and the day that it is said
    [
        ("The cleaner comes on Tuesdays at nine.", ["6 09:05", "13 08:40"], ["9 23:00", "9 09:05", "6 15:00"]),
        ("the cleaner comes tue 9am", ["6 09:05"], ["9 21:00", "6 21:00"]),
        ("A person cleans on Tuesdays. She is here at 9.", ["6 09:05"], ["9 09:05", "9 23:00", "6 20:00"]),
        ("The nanny is here Mon-Fri from 8 to 4.", ["7 08:00", "9 15:30"], ["10 12:00", "9 22:00"]),
        ("The nurse visits on weekdays between 2 and 3 pm.", ["7 14:30"], ["7 02:30", "11 14:30"]),
        ("Builders work Wednesdays 8-12.", ["7 10:00"], ["7 18:00", "8 10:00"]),
        ("Yoga is on Mondays and Thursdays at 6:30 pm.", ["5 18:30", "8 18:20"], ["5 09:00", "6 18:30"]),
        ("At ten on Mondays, Wednesdays and Fridays Ida calls.", ["5 10:00", "9 10:00"], ["6 10:00", "9 22:00"]),
        ("Tom gets home late on Friday nights.", ["9 23:00", "10 01:30"], ["9 01:30", "9 12:00"]),
        ("Guests come on Sunday evenings at seven.", ["11 19:05"], ["11 07:05"]),
        ("The paper comes every morning at 5.", ["6 05:10", "11 04:50"], ["6 17:00"]),
        ("The paper comes at 5:30 am.", ["6 05:30"], ["6 17:30"]),
        ("The tutor comes on Thursdays at 3:30.", ["8 15:35"], ["8 03:35"]),
        ("The tutor comes on Thursdays at half past four.", ["8 16:35"], ["8 04:35", "8 10:00"]),
        ("The guard walks round between 11 pm and 2 am.", ["6 01:00", "6 23:30"], ["6 12:00"]),
        ("The sitter comes on Saturdays at seven.", ["10 19:00", "10 07:00"], ["10 13:00"]),
        ("The baker comes on Friday night at 2.", ["10 02:00"], ["9 14:00"]),
        ("A fox comes at night.", ["6 02:00", "6 23:00"], ["6 12:00"]),
        ("The shop is locked at midnight.", ["6 23:50", "6 00:10"], ["6 12:00"]),
        ("Milk is brought before 7.", ["6 05:00"], ["6 12:00"]),
        ("Nobody should be in the shop after 6 pm.", ["6 21:00"], ["6 12:00"]),
        ("The shop is open every day except Sunday.", ["10 12:00"], ["11 12:00"]),
        ("Dad visits at weekends, around noon.", ["10 12:10"], ["9 12:10", "10 20:00"]),
        ("The sweep comes on 14 January at 10.", ["14 10:00"], ["15 10:00", "14 20:00"]),
        ("The sweep comes on Jan 14th.", ["14 10:00"], ["15 10:00"]),
        ("The meter is read on the 20th of each month.", ["20 10:00"], ["21 10:00"]),
        ("The plumber comes tomorrow at two.", ["6 14:00"], ["5 14:00", "13 14:00"]),
        ("The plumber comes this Friday morning.", ["9 09:00"], ["16 09:00", "5 09:00"]),
        ("Ida's visit has moved from Tuesday to Friday.", ["9 09:00"], ["5 09:00"]),
        ("The cat sat in the sun at 12 Elm Street.", [], ["10 12:00", "11 12:00"]),
    ],
)
def test_a_note_bears_on_its_own_times(make_kb, note, then, not_then):
    knowledge = make_kb(NAMED, gate=GATE)
    article = knowledge.create(note).result(30)
    for moment in then + not_then:
        when = datetime.strptime(f"2026-01-{moment}", "%Y-%m-%d %H:%M").astimezone(UTC)
        assert knowledge.bearing_on("A person appeared", when) == [article] * (moment in then), moment
    assert len(knowledge.prompts) == 1


def test_the_most_exact_note_comes_first(make_kb):
    notes = {"a": "Bins go out on Tuesdays.", "b": "Ida works weekdays from 8 to 5.", "c": "Bo comes Tuesdays at nine."}
    knowledge = make_kb(**{name: f"body: {note}" for name, note in notes.items()})
    found = knowledge.bearing_on("A person appeared", datetime(2026, 1, 6, 9, 5).astimezone(), limit=3)
    assert [article.title for article in found] == ["c", "b", "a"]


def test_the_routes(monkeypatch):
    monkeypatch.setenv("LLMCAM_TOKEN", "a-token-for-tests")
    model = ScriptedModel(NAMED, "1: It has an axe.", "1")
    with Assistant({"porch": "demo"}, model=model) as assistant, serving(assistant, port=0) as link:

        def post(route, token="a-token-for-tests", **body):
            url = f"{link.partition('/?')[0]}/api/kb/{route}"
            return requests.post(url, json=body, headers={"Authorization": f"Bearer {token}"}, timeout=30)

        assert [post(route, "wrong").status_code for route in ("create", "search", "update")] == [401] * 3
        assert post("create", input="It has a saw.").status_code == 202 and assistant.knowledge.wait()
        assert post("update", title="Shed", input="No, an axe.").status_code == 202 and assistant.knowledge.wait()
        (assistant.knowledge.folder / "broken.yaml").write_text("body: a: b")
        answer = post("search", query="tools").json()
        assert answer["articles"][0]["body"] == "It has an axe." and "broken.yaml" in answer["skipped"][0]
        refused = [post("create", input=" "), post("create"), post("update", title="../x", input="More.")]
        assert [response.status_code for response in refused] == [400, 422, 400]


@pytest.mark.full
def test_the_embedded_model_files_finds_and_corrects(tmp_path, monkeypatch):
    monkeypatch.delenv("LLMCAM_EMBEDDINGS")
    pytest.importorskip("llguidance")
    score = runpy.run_path(str(BENCHMARKS / "knowledge.py"))["score"]
    right, _ = score(BENCHMARKS / "data" / "knowledge_tuning.jsonl", tmp_path, "local")
    assert right["other facts kept"] == right["new fact there"] == 10
    assert right["articles"] == 10 and right["first"] >= 8
