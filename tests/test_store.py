import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from llmcam.base import store as module
from llmcam.base.store import Store, StoreError, claim

ADD = "INSERT INTO watches VALUES (?, '', ?, '', '', '', 0, NULL)"


def python(code):
    code = f"from llmcam.base.store import *\n{code}"
    return subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def refusal(store):
    with pytest.raises(StoreError) as caught, store.transaction() as db:
        db.execute(ADD, ("refused", "x" * 100_000))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def ids(store):
    return [row["id"] for row in store.rows("SELECT id FROM watches")]


@pytest.fixture
def store():
    store = Store()
    store.rows(ADD, "kept", "")
    return store


def test_threads_and_processes_lose_no_update_and_migrate_once():
    work = f"""
for _ in range(10):
    with Store().transaction() as db:
        db.execute({ADD.replace("INSERT", "INSERT OR IGNORE")!r}, ("w", ""))
        db.execute("UPDATE watches SET sent = ?", (db.execute("SELECT sent FROM watches").fetchone()[0] + 1,))
"""
    children = [python(f"input(){work}") for _ in range(3)]
    with ThreadPoolExecutor(7) as pool:
        jobs = [pool.submit(child.communicate, "\n", 60) for child in children]
        jobs += [pool.submit(exec, work, {"Store": Store}) for _ in range(4)]
        [job.result() for job in jobs]
    assert Store().rows("SELECT sent FROM watches")[0][0] == 70
    assert len(Store().rows("SELECT * FROM migrations")) == len(module._MIGRATIONS)


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_nothing_stays_open(store, home):
    store.rows("SELECT 1")
    with pytest.raises(sqlite3.IntegrityError), store.transaction() as db:
        db.execute(ADD, ("kept", ""))
    held = claim("a")
    assert claim("a") is None
    held.release()
    assert not [fd for fd in Path("/proc/self/fd").iterdir() if fd.resolve().parent == home]


def test_an_older_store_is_upgraded_whole_or_not_at_all(store, monkeypatch):
    version = len(module._MIGRATIONS)
    monkeypatch.setitem(module._MIGRATIONS, "notes", ("CREATE TABLE notes(text)", "NOT SQL"))
    with pytest.raises(sqlite3.OperationalError):
        ids(store)
    monkeypatch.setitem(module._MIGRATIONS, "notes", ("CREATE TABLE notes(text)",))
    assert ids(store) == ["kept"] and store.rows("PRAGMA user_version")[0][0] == version + 1


def test_a_newer_store_is_refused_untouched(store, home):
    store.rows("PRAGMA user_version = 99")
    before = store.path.read_bytes()
    assert "newer llmcam" in refusal(store) and "Upgrade" in refusal(Store())
    assert store.path.read_bytes() == before and list(home.iterdir()) == [store.path]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"no database" * 500, lambda b: b[:4096] + b"\xff" * (len(b) - 4096), lambda b: b[:5000]],
    ids=["overwritten", "pages", "truncated"],
)
def test_a_corrupt_store_is_left_as_it_is(store, damage):
    store.path.write_bytes(damaged := damage(store.path.read_bytes()))
    assert "is damaged" in refusal(store)
    assert store.path.read_bytes() == damaged


def test_a_full_disk_destroys_nothing(store):
    with pytest.raises(StoreError, match="disk is full"), store.transaction() as db:
        db.execute("DELETE FROM watches")
        db.execute("PRAGMA max_page_count = 1")
        db.execute(ADD, ("large", "x" * 100_000))
    assert ids(store) == ["kept"]


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
def test_a_write_that_the_system_cuts_short_destroys_nothing(store):
    said, _ = python(f"""
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, ({store.path.stat().st_size + 5000},) * 2)
try:
    with Store().transaction() as db:
        db.execute("DELETE FROM watches")
        db.execute({ADD!r}, ("large", "x" * 100_000))
except StoreError as error:
    print(error)
""").communicate(timeout=60)
    assert "disk is full" in said and "Make room" in said
    assert ids(store) == ["kept"] and store.rows("PRAGMA integrity_check")[0][0] == "ok"


def test_a_read_only_store_can_still_be_read(store, monkeypatch):
    connect = sqlite3.connect  # Permissions do not bind root, so SQLite is asked to open it read-only
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, *a, **k: connect(f"{path.as_uri()}?mode=ro", *a, uri=True, **k)
    )
    assert "permissions" in refusal(store) and ids(store) == ["kept"]


def test_a_locked_store_times_out(store):
    with store.transaction():
        assert "locked by another program" in refusal(Store(timeout=0.05))


def test_a_folder_in_the_place_of_the_store(home):
    (home / "llmcam.db").mkdir(parents=True)
    assert "LLMCAM_HOME" in refusal(Store())


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_files_are_private_in_a_folder_that_is_not(home):
    home.mkdir(mode=0o755)
    claim("a").release()
    with Store().transaction() as db:
        db.execute(ADD, ("w", ""))
        modes = {path.name: path.stat().st_mode & 0o777 for path in home.iterdir()}
    assert modes == dict.fromkeys(["claims.lock", "llmcam.db", "llmcam.db-journal"], 0o600)
    Store().path.chmod(0o644)
    assert ids(Store()) == ["w"] and Store().path.stat().st_mode & 0o777 == 0o600


def test_a_claim_dies_with_its_process():
    with python("claim('door'); print(flush=True); input()") as child:
        child.stdout.readline()
        assert claim("door") is None
        claim("garden").release()
        child.kill()
    claim("door").release()


def test_claims_are_independent_and_leave_one_file(home):
    kept, first = claim("kept"), claim("again")
    with ThreadPoolExecutor() as pool:
        pool.submit(first.release).result()
    second = claim("again")
    first.release()
    for n in range(50):
        claim(f"../{n}").release()
    said, _ = python("print([claim(name) is None for name in ('kept', 'again', '../1')])").communicate(timeout=60)
    assert said.strip() == "[True, True, False]" and [path.name for path in home.iterdir()] == ["claims.lock"]
    kept.release(), second.release()
