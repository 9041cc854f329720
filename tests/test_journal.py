import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from llmcam.base import store as schema
from llmcam.base.errors import LLMCamError
from llmcam.base.store import Store
from llmcam.core.reports import Notification, Status
from llmcam.delivery.messages import Delivery, StoredMessage, prune, read_history, read_waiting, write_entry
from llmcam.llm.choose import choose_model
from llmcam.llm.model import ModelError
from llmcam.llm.scripted import ScriptedModel
from llmcam.memory.embeddings import Embedder, choose_embedder
from llmcam.memory.journal import retrieval
from llmcam.memory.journal.journal import Journal
from llmcam.memory.journal.memories import erase
from llmcam.memory.journal.reflection import rate, reflect
from llmcam.memory.journal.retrieval import embed_missing

NOW = datetime(2026, 3, 10, 12).astimezone()


def ago(days):
    return NOW - timedelta(days)


class Letters(Embedder):
    def __init__(self, name="letters", alphabet="abcdefghijklmnopqrstuvwxyz"):
        self.name, self.alphabet, self.seen = name, alphabet, []

    def embed(self, texts):
        self.seen += texts
        return [[text.lower().count(letter) for letter in self.alphabet] for text in texts]


def opened(embedder=None):
    journal = Journal(clock=lambda: NOW)
    journal._retriever = retrieval.Retriever(Store(), embedder)
    return journal


def forget(before=None, camera=None):
    return erase(Store(), before, camera)


def texts(memories):
    return [memory.text for memory in memories]


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, timeout=120, capture_output=True, text=True).stdout


def snapshot(home, name):
    (path := home / "snapshots" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"picture")
    return path


def post(store, report, camera, posted=NOW):
    with store.transaction() as db:
        id = getattr(report, "id", "notice")
        write_entry(db, store.folder, StoredMessage(id, posted, "w", camera, report, (Delivery.to_callback("w"),)))


def sightings(journal, days_ago=0, camera="door", label="person"):
    times = [ago(days_ago) - timedelta(hours=hours) for hours in (3, 2, 1)]
    return [journal.add(f"A {label} arrived.", kind="arrival", time=t, camera=camera, label=label) for t in times]


@pytest.fixture
def journal():
    return opened()


def test_a_store_of_version_1_migrates_whole(home, monkeypatch):
    def contents():
        with closing(sqlite3.connect(home / "llmcam.db")) as db:
            return [db.execute(f"SELECT * FROM {t}").fetchall() for t in ("watches", "messages", "deliveries", "zones")]

    with monkeypatch.context() as old:
        old.setattr(schema, "_MIGRATIONS", dict(list(schema._MIGRATIONS.items())[:1]))
        post(store := Store(), Notification("n", 1, NOW, "A van came."), "drive")
        store.rows("INSERT INTO watches VALUES ('w', '', 'Vans?', 'drive', '{}', '{}', 1, NULL)")
        store.rows("INSERT INTO zones VALUES ('drive', 'gate', '[]')")
        assert store.rows("PRAGMA user_version")[0][0] == 1
    before, journal = contents(), opened(Letters())
    assert journal.search("note") == [] and [journal.add("A note.")] == journal.search("note")
    assert all(before) and contents() == before and str(read_waiting(store)[0].report) == "A van came."
    assert store.rows("PRAGMA integrity_check")[0][0] == "ok" and not store.rows("PRAGMA foreign_key_check")


@pytest.mark.parametrize(
    "filters, ids",
    [
        ({}, [2, 1, 3]),
        ({"since": ago(2)}, [1, 3]),
        ({"until": ago(2).astimezone(UTC)}, [2]),
        ({"kinds": ["departure", "alert"]}, [3]),
        ({"kinds": "arrival", "labels": "dog"}, [2]),
        ({"camera": "door"}, [1, 3]),
        ({"camera": "door' OR 1 --"}, []),
        ({"after_id": 1, "camera": "door"}, [3]),
    ],
)
@pytest.mark.parametrize("embedder", [None, Letters()])
def test_filters_agree(filters, ids, embedder):
    journal = opened(embedder)
    journal.add("A cat was seen.", kind="arrival", time=ago(2), camera="door", label="cat")
    journal.add("A dog was seen.", kind="arrival", time=ago(3), camera="yard", label="dog")
    journal.add("A cat was seen leaving.", kind="departure", time=ago(1), camera="door", label="cat")
    assert [memory.id for memory in journal.find(**filters)] == ids and journal.count(**filters) == len(ids)
    assert [memory.id for memory in journal.find(newest_first=True, limit=1, **filters)] == ids[-1:]
    assert {memory.id for memory in journal.search("seen", **filters)} == set(ids)


@pytest.mark.parametrize(
    "text", ['"', "NEAR(a b) OR *", "text: -x ^y", "nul\0byte", "\ud800 lone", "猫が来た", "z " * 9000]
)
@pytest.mark.parametrize("embedder", [None, Letters()], ids=["words", "vectors"])
def test_any_text_can_be_stored_and_asked_for(text, embedder):
    journal = opened(embedder)
    memory = journal.add(text)
    assert journal.search(text) == ([] if text == '"' and not embedder else [memory])


@pytest.mark.parametrize(
    "arguments, words",
    [({"text": " "}, "needs some text"), ({"kind": "notes"}, "'note'"), ({"cites": [1]}, "no memory 1")],
)
def test_a_bad_memory_is_refused_and_leaves_nothing(journal, arguments, words):
    with pytest.raises(LLMCamError, match=words):
        journal.add(**{"text": "Something."} | arguments)
    assert journal.count() == 0 and not Store().rows("SELECT * FROM texts")


def test_passwords_are_not_remembered(journal):
    journal.add("Watch rtsp://me:hunter22@camera/1", camera="rtsp://me:hunter22@camera/1")
    assert b"hunter22" not in Store().path.read_bytes()
    assert forget(camera="rtsp://me:hunter22@camera/1") == 1


def test_recency_and_importance_decide_between_equal_fits(journal):
    journal.add("The boiler exploded.", time=ago(9))
    journal.add("The boiler hummed.", time=ago(8))
    assert journal.search("boiler")[0].text == "The boiler hummed."
    rate(journal, ScriptedModel("routine", "serious"))
    assert journal.search("boiler")[0].text == "The boiler exploded."


@pytest.mark.parametrize("time", ["yesterday", NOW.date()])
def test_a_time_that_is_no_datetime_is_refused(journal, time):
    for use in lambda: journal.add("A cat.", time=time), lambda: journal.count(since=time):
        with pytest.raises(LLMCamError, match="A time is a datetime"):
            use()


def test_a_repeated_text_is_found_once_at_its_latest(journal):
    seen = sightings(journal)
    assert journal.search("person") == seen[-1:] and journal.search("person", until=seen[-1].time) == seen[1:2]


def test_vectors_are_made_late_and_once_for_each_embedder():
    journal = opened(first := Letters())
    sightings(journal)
    assert journal.search("person", quick=True) and first.seen == []
    assert journal.search("persn") and opened(first).search("persn") and first.seen.count("A person arrived.") == 1
    assert opened(second := Letters("vowels", "aeiou")).search("eo") and "A person arrived." in second.seen


def test_a_backlog_does_not_hold_up_a_search(monkeypatch):
    monkeypatch.setattr(retrieval, "_EMBED_SECONDS", 0)
    journal = opened(embedder := Letters())
    for text in ["The ladder is in the loft.", *(f"StoredMessage {number}." for number in range(40))]:
        journal.add(text)
    assert journal.search("ladder")[0].id == 1 and len(embedder.seen) == 17
    assert [embed_missing(Store(), embedder, 60) for _ in range(2)] == [25, 0]


def test_an_embedder_that_changed_its_width_is_not_trusted(journal, caplog):
    journal.add("A cat.")
    embed_missing(Store(), Letters(), 60)
    assert texts(opened(Letters(alphabet="abc")).search("cat")) == ["A cat."] and "LLMCAM_EMBEDDINGS" in caplog.text


@pytest.mark.parametrize("works", [True, False])
def test_the_providers_embeddings(works, monkeypatch, caplog):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            data = [{"index": i, "embedding": row} for i, row in enumerate(Letters().embed(body["input"]))]
            self.send_response(200 if works else 401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"data": data[::-1]} if works else {"error": "No sk-loopback-key"}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-loopback-key")
        monkeypatch.setenv("LLMCAM_EMBEDDINGS", "theirs")
        journal = Journal()
        journal.add("A zebra."), journal.add("Milk is low.")
        found = [texts(journal.search(query, 1)) for query in ("zebra", "zbra")]
        server.shutdown()
    assert found == [["A zebra."], ["A zebra."] * works] and asked[0]["model"] == "theirs"
    assert works or (len(asked) == 1 and caplog.text.count("words alone") == 1 and "sk-loop" not in caplog.text)


def test_adding_and_quick_searches_import_no_model():
    code = """import sys
from llmcam.memory.journal.journal import Journal
Journal().add("A cat."); assert Journal().search("cat", quick=True)
print(*{"torch", "openvino", "tokenizers", "huggingface_hub", "openai"} & set(sys.modules))"""
    assert python(code).strip() == ""


@pytest.mark.parametrize("how", ["camera='yard'", f"before=datetime.fromisoformat('{ago(3).isoformat()}')"])
def test_what_another_process_forgets_is_gone_from_everything(home, how):
    journal = opened(Letters())
    gone, kept = snapshot(home, "gone.jpg"), snapshot(home, "kept.jpg")
    alerted = snapshot(home, "alerted.jpg")
    zebra = journal.add("A zebra came.", kind="alert", time=ago(5), camera="yard", picture=gone)
    van = journal.add("A van came.", kind="alert", camera="drive", picture=kept)
    thought = journal.add("The zebra likes vans.", kind="reflection", cites=[zebra.id, van.id])
    digest = journal.add("A week of zebras.", kind="digest", cites=[thought.id])
    post(Store(), Notification("a", 1, ago(5), "A zebra came.", alerted), "yard")
    post(Store(), Status(1, "blind", "A zebra is in the way."), "yard", ago(5))
    post(Store(), Notification("b", 1, NOW, "A van came.", kept), "drive")
    assert len(journal.search("zebra")) == 4

    code = f"from datetime import datetime; import llmcam; print(llmcam.forget({how}))"
    assert python(code) == "3\n"
    assert journal.search("zebra") == journal.find() == [van] and not journal.search("zebra", quick=True)
    assert journal.get(zebra.id) is None and list((home / "snapshots").iterdir()) == [kept]
    assert [entry.id for entry in read_history(Store(), 9) + read_waiting(Store())] == ["b", "b"]
    assert [len(Store().rows(f"SELECT * FROM {t}")) for t in ("vectors", "deliveries", "citations")] == [1, 1, 0]
    assert b"zebra" not in Store().path.read_bytes()
    assert journal.add("Later.").id > digest.id and journal.search("later")[0].text == "Later."


def test_forgetting_needs_a_limit_and_obeys_both(journal):
    sightings(journal, 5), sightings(journal, 5, "yard"), sightings(journal)
    with pytest.raises(LLMCamError, match="Give an age"):
        forget()
    assert forget(camera="") == 0 and forget(before=ago(1), camera="door") == 3
    assert journal.count() == 6 and journal.search("person", camera="yard")


def test_only_snapshots_are_deleted(journal, home, tmp_path):
    stray, fresh, own = snapshot(home, "stray.jpg"), snapshot(home, "fresh.jpg"), tmp_path / "own.jpg"
    own.touch()
    os.utime(stray, (0, 0)), os.utime(fresh, (NOW.timestamp(),) * 2)
    (home / "snapshots" / "link.jpg").symlink_to(own)
    for picture in (own, home / "snapshots" / "link.jpg", home / "snapshots" / ".." / "llmcam.db", home / "snapshots"):
        journal.add("A picture.", time=ago(9), picture=picture)
    assert forget(before=ago(1)) == 4
    assert own.exists() and fresh.exists() and Store().path.exists() and not stray.exists()


def test_a_memory_outlives_its_picture_and_moves_with_its_folder(journal, home):
    os.utime(snapshot(home, "old.jpg"), (0, 0))
    assert journal.add("A cat.", picture=home / "snapshots" / "old.jpg").picture
    moved = Journal(home.rename(home.with_name("moved")))
    assert moved.get(1).picture.read_bytes() == b"picture"
    assert prune(Store(moved.folder), 30, 100) == 1 and moved.get(1).picture is None


def test_a_bad_rating_loses_no_other(journal):
    for number in range(30):
        journal.add(f"Note {number}.")
    model = ScriptedModel(*["**Useful**"] * 25, "Quite useful, I think.")
    with pytest.raises(ModelError, match="wrong form"):
        rate(journal, model, 100)
    assert [memory.importance for memory in journal.find()] == [None] * 5 + [5] * 25
    assert journal.add("Note 29.").importance == 5


def test_a_hosted_model_rates_and_reflects(journal, serve_model):
    answers = iter(["routine", "People come before noon."])
    server = serve_model(lambda body: next(answers))
    seen = sightings(journal)
    assert rate(journal, choose_model()) == 1
    (thought,) = reflect(journal, choose_model())
    assert thought.cites == tuple(memory.id for memory in seen) and not server.rejected
    assert thought.text.startswith("People come before noon.") and "3 people arrived" in thought.text


def test_a_reflection_waits_for_a_model_that_is_down(journal):
    sightings(journal)
    with pytest.raises(ModelError):
        reflect(journal, ScriptedModel())
    (thought,) = reflect(journal, ScriptedModel("Seven people came."))
    assert "Seven" not in thought.text and "3 people" in thought.text and reflect(journal, ScriptedModel()) == []


def test_nothing_forgotten_meanwhile_returns_in_a_reflection(journal):
    sightings(journal)
    model = ScriptedModel(lambda _: f"People came.{'' * forget(camera='door')}")
    assert reflect(journal, model) == [] and journal.count() == 0


@pytest.mark.full
def test_the_local_embedder_needs_no_torch(monkeypatch):
    monkeypatch.delenv("LLMCAM_EMBEDDINGS")
    if choose_embedder() is None:
        pytest.skip("needs the extra 'local'")
    code = """import sys
from llmcam.memory.journal.journal import Journal
journal = Journal()
for text in ("The passports are in the desk.", "A truck arrived.", "Milk is low."): journal.add(text)
print(journal.search("travel documents")[0].id, "torch" in sys.modules)"""
    assert python(code) == "1 False\n"


@pytest.mark.full
def test_the_embedded_model_rates_and_reflects(journal):
    pytest.importorskip("llguidance")
    model, seen = choose_model("local"), sightings(journal, label="dog")
    grave = journal.add("A child was knocked down in the road.")
    assert rate(journal, model) == 2 and journal.get(grave.id).importance > journal.get(seen[0].id).importance
    (thought,) = reflect(journal, model)
    insight, _, facts = thought.text.partition(" (")
    assert "dog" in insight.lower() and "3 dogs arrived" in facts and thought.cites == (1, 2, 3)
