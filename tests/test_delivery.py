import base64
import json
import logging
import os
import random
import socket
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from receivers import HTTPReceiver, mqtt_receiver, smtp_receiver, until

from llmcam.base import redaction
from llmcam.base.errors import LLMCamError
from llmcam.base.redaction import redact
from llmcam.base.store import Store, StoreError
from llmcam.core.reports import Notification, Status, Stopped
from llmcam.delivery import channels, sender
from llmcam.delivery.channels import channel_name, check_url
from llmcam.delivery.messages import Delivery, StoredMessage, prune, write_entry
from llmcam.delivery.outbox import Outbox, outbox
from llmcam.delivery.queue import SendQueue

JPEG, ODD = b"\xff\xd8 a picture \xff\xd9", "<b>Zoë</b> & 'a dog' %s {x} \\n 🐕"


def alert(id, message="A dog appeared.", snapshot=None):
    return Notification(id, 6.25, datetime.now(UTC), message, snapshot, why="a dog appears")


def post(box, report, *urls, watch="w", **more):
    box.post(report, watch=watch, camera="garden", urls=urls, **more)


def python(code):
    head = """
from datetime import UTC, datetime
from llmcam.core.reports import Notification
from llmcam.delivery.outbox import outbox
def post(id, url, **more):
    outbox().post(Notification(id, 0, datetime.now(UTC), "A dog."), watch="w", camera="garden", urls=[url], **more)
"""
    return subprocess.Popen([sys.executable, "-c", head + code], stdout=subprocess.PIPE, text=True)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(sender, "backoff", lambda *_: 0.02)
    monkeypatch.setattr("llmcam.delivery.outbox._POLL_SECONDS", 0.05)
    monkeypatch.setattr(redaction, "_secrets", set())


@pytest.fixture
def clock(monkeypatch):
    """Seconds to add to delivery's clocks: `clock.wall` sets the date, and `clock.passed` lets time pass."""
    clock = SimpleNamespace(wall=0, passed=0)

    class Time:
        sleep = time.sleep
        monotonic = staticmethod(lambda: time.monotonic() + clock.passed)
        time = staticmethod(lambda: time.time() + clock.passed + clock.wall)

    class Datetime(datetime):
        now = classmethod(lambda cls, zone=None: datetime.fromtimestamp(Time.time(), zone))

    for name, module in list(sys.modules.items()):
        for attribute, fake in {"time": Time, "datetime": Datetime}.items():
            if name.startswith("llmcam.delivery.") and hasattr(module, attribute):
                monkeypatch.setattr(module, attribute, fake)
    return clock


@pytest.fixture
def phone():
    with HTTPReceiver() as receiver:
        yield receiver


def notices(box):
    return [entry.report.message for entry in box.history(1000) if entry.report.type == "status"]


def waiting(box, id):
    return [each for entry in box.history(1000) if entry.id == id for each in entry.deliveries if not each.delivered]


def settle(box):
    """Hurry the channels, and give them a chance to send what they should not."""
    for _ in range(5):
        box.flush(0)
        time.sleep(0.03)


@pytest.fixture
def box(home):
    yield (box := outbox())
    box.close()


@pytest.fixture
def receiver():
    with HTTPReceiver() as receiver:
        yield receiver


@pytest.fixture
def picture(tmp_path):
    (path := tmp_path / "dog #1 100%.jpg").write_bytes(JPEG)
    return path


@pytest.fixture
def warnings(caplog, monkeypatch):
    log = logging.getLogger("llmcam")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    return lambda: [record.getMessage() for record in caplog.records if record.name == "llmcam"]


def test_a_webhook_gets_the_words_the_id_and_the_picture(box, receiver, picture):
    post(box, sent := alert("a1", ODD, picture), receiver.url, receiver.url)
    assert box.flush() == []
    [got], [entry] = [request.json for request in receiver.requests], box.history()
    assert got["id"] == "a1" and got["message"].startswith(ODD) and got["title"] == "llmcam: garden"
    assert base64.b64decode(got["attachments"][0]["base64"]) == JPEG
    line = sent.json() | {"camera": entry.camera, "watch": entry.watch, "things": []}
    assert entry.report == sent and json.loads(json.dumps(entry.json())).items() >= line.items()
    assert [(d.channel, d.attempts, d.error) for d in entry.deliveries] == [
        (receiver.url.removesuffix("/hook"), 1, None)
    ]
    until(lambda: not box._sender.threads())


def test_text_is_escaped_for_a_channel_that_reads_html(box, receiver):
    post(box, alert("a1", ODD), f"{receiver.url}?format=html")
    assert box.flush() == [] and receiver.requests[0].json["message"].startswith("&lt;b&gt;Zo")


def test_ntfy(box, receiver, picture):
    url = f"ntfy://127.0.0.1:{receiver.port}/door?mode=private"
    post(box, alert("a1", ODD, picture), url)
    post(box, alert("a2", ODD), url)
    assert box.flush() == []
    first, second = receiver.requests
    message = parse_qs(urlsplit(first.path).query)["message"][0]
    assert first.body == JPEG and message.startswith(ODD) and message.endswith("id: a1")
    assert "X-Icon" not in first.headers  # The phone would fetch it from the web
    assert second.json["topic"] == "door" and second.json["message"].endswith("id: a2")


def test_mail(box, picture):
    with smtp_receiver() as (url, mails):
        box.post(alert("a1", ODD, picture), watch="w", camera="door\r\nBcc: x@example.com", urls=[url])
        assert box.flush() == []
    [mail] = mails
    html = mail.get_body(("html",))
    assert "id: a1" in mail.get_body(("plain",)).get_content() and mail["Bcc"] is None
    assert html is None or "<b>" not in html.get_content()
    assert [part.get_content() for part in mail.iter_attachments()] == [JPEG]


@pytest.mark.full
def test_mqtt(box, picture, tmp_path):
    with mqtt_receiver(tmp_path) as (url, texts):
        post(box, alert("a1", ODD, picture), url)
        assert box.flush() == []
        [text] = until(lambda: texts)
    assert ODD in text and text.endswith("id: a1")


def test_the_words_go_without_a_missing_or_refused_picture(box, receiver, picture):
    receiver.answer = lambda request: 413 if request.json["attachments"] else 200
    post(box, alert("gone", snapshot=picture.with_name("gone.jpg")), receiver.url)
    post(box, alert("refused", snapshot=picture), receiver.url)
    post(box, alert("long", "\udcff" + "x" * 100_000), receiver.url)
    assert box.flush() == [] and receiver.ids == ["gone", "refused", "long"]
    assert len(receiver.requests[2].json["message"]) < 32768


def test_notices_go_to_urls_but_not_to_callbacks(box, receiver):
    heard, reports = [], [Status(1, "blind", "I cannot see."), alert("a1"), Stopped(9, "the file ended", 1)]
    box.attach("w", heard.append)
    for report in reports:
        post(box, report, receiver.url)
    post(box, alert("other"), watch="v")
    assert box.flush() == [] and heard == [reports[1]]
    assert [(entry.id, entry.report) for entry in box.history(watch="w")] == list(
        zip(receiver.ids, reports, strict=True)
    )
    assert [entry.json()["type"] for entry in box.history(2)] == ["stopped", "notification"]


def test_an_outage_is_told_once_and_order_is_kept(box, receiver, warnings):
    receiver.down()
    for id in "abc":
        post(box, alert(id), receiver.url)
    until(lambda: box.history()[0].deliveries[0].attempts >= 3)
    lines = box.flush(0.05)
    assert len(lines) == 3 and "Connection error" in lines[0] and box.flush(watch="another") == []
    receiver.up()
    assert box.flush() == [] and receiver.ids == list("abc")
    assert [line.split()[0] for line in warnings()] == ["Cannot", "Delivery"]


def test_flush_does_not_wait_for_the_backoff(box, receiver, monkeypatch):
    monkeypatch.setattr(sender, "backoff", lambda *_: 3600)
    receiver.down()
    post(box, alert("a"), receiver.url)
    until(lambda: box.history()[0].deliveries[0].attempts)
    receiver.up()
    assert box.flush() == [] and receiver.ids == ["a"]


def test_a_stalled_channel_holds_up_nothing(box, receiver):
    go = threading.Event()
    box.attach("w", lambda alert: go.wait(60))
    with HTTPReceiver(answer=lambda request: go.wait(60) and 200) as slow:
        for id in "abc":
            post(box, alert(id), f"{slow.url}?rto=60", receiver.url)
        until(lambda: receiver.ids == list("abc"))
        assert slow.ids == []
        go.set()
        assert box.flush() == [] and slow.ids == list("abc")


def test_an_attempt_has_a_deadline_and_leaves_few_threads(monkeypatch):
    monkeypatch.setattr(channels, "_DEADLINE", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"json://127.0.0.1:{mute.getsockname()[1]}/hook?rto=600&cto=600"
        for why in ["no full answer in 0.05 s"] * 3 + ["still hang"]:
            with pytest.raises(channels.SendError, match=why):
                channels.send(url, "a", "garden", "A dog.")
    until(lambda: all(job.done() for job in channels._stalled[url]))


def test_a_message_is_given_up_aloud_after_a_week_of_failures(box, receiver, warnings):
    receiver.answer = lambda request: 503
    with box.store.transaction() as db:
        for id, days in {"old": 9, "stale": 8, "young": 6}.items():
            posted = datetime.now(UTC) - timedelta(days=days)
            write_entry(
                db,
                box.store.folder,
                StoredMessage(id, posted, "w", "garden", alert(id), (Delivery.to_url(receiver.url),)),
            )
    box.start()
    until(lambda: any("Gave up 2 messages" in line and "503" in line for line in warnings()))
    receiver.answer = lambda request: 200
    assert box.flush() == [] and receiver.ids == ["young"]
    assert [(d.dropped, d.attempts) for entry in box.history()[:2] for d in entry.deliveries] == [(True, 20), (True, 0)]


def test_what_waits_can_be_dropped_even_during_an_attempt(box, receiver):
    began, go = threading.Event(), threading.Event()
    receiver.answer = lambda request: began.set() or (go.wait(60) and 404)
    post(box, alert("a"), f"{receiver.url}/s3cr3t-path?rto=60")
    assert began.wait(30) and box.drop() == 1
    go.set()
    until(lambda: not box._sender.threads())
    assert box.flush() == [] and b"s3cr3t" not in box.store.path.read_bytes()
    assert box.history()[0].json()["deliveries"][0].items() >= {"dropped": True, "delivered": None}.items()


def test_the_count_and_the_alert_are_committed_together(box, receiver):
    counted = []
    with pytest.raises(ZeroDivisionError):
        post(box, alert("undone"), receiver.url, also=lambda db: 1 / 0)
    for _ in range(2):
        post(box, alert("a"), receiver.url, also=lambda db: counted.append(db.in_transaction))
    assert box.flush() == [] and receiver.ids == ["a"] and counted == [True] and len(box.history()) == 1


def test_a_callback_that_chokes_on_one_alert_gets_the_others(box, warnings):
    heard = []
    box.attach("w", lambda alert: sys.exit("no") if alert.id == "bad" else heard.append(alert.id))
    for id in ("a", "bad", "b", "c"):
        post(box, alert(id))
    [line] = box.flush(600)
    assert heard == list("abc") and "callback (Set aside: SystemExit: no)" in line and len(warnings()) == 2


def test_a_callback_gets_what_it_missed_after_a_restart(box):
    box.attach("w", lambda alert: 1 / 0)
    post(box, sent := alert("a"))
    box.close()
    again, heard = outbox(), []
    assert len(again.flush(600)) == 1

    async def hear(alert):
        heard.append(alert)
        again.flush(600)  # As `stop` does, which a callback may call

    earlier, detach = again.attach("w", hear), again.attach("w", hear)
    earlier()  # A watch that has been resumed keeps its callback when its first life is over.
    until(lambda: again.history()[0].deliveries[0].delivered)
    detach()
    post(again, alert("b"))
    assert again.flush() == [] and heard == [sent]


def test_with_a_corrupt_store_alerts_still_go_out(box, receiver):
    box.store.path.write_bytes(damaged := b"no database" * 500)
    box.attach("w", (heard := []).append)
    receiver.down()
    for id in "ab":
        with pytest.raises(StoreError, match="is damaged"):
            post(box, alert(id), receiver.url)
    assert any("could not be stored" in line for line in box.flush(0))
    receiver.up()
    [line] = box.flush()
    assert "is damaged" in line and receiver.ids == [each.id for each in heard] == list("ab")
    assert box.store.path.read_bytes() == damaged


def test_a_damaged_row_is_one_line(box):
    post(box, alert("a"))
    box.store.rows("UPDATE messages SET report = '{'")
    with pytest.raises(StoreError, match="damaged message"):
        box.history()


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
def test_with_a_full_disk_each_alert_goes_out_once(box, receiver):
    receiver.down()
    post(box, alert("stored"), receiver.url)
    box.close()
    receiver.up()
    said, _ = python(f"""
import resource, time
resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
try:
    post("unstored", {receiver.url!r})
except Exception as error:
    print(error)
print(outbox().flush())
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
outbox().flush()
""").communicate(timeout=90)
    assert "disk is full" in said and said.endswith("[]\n") and receiver.ids == ["stored", "unstored"]
    assert [bool(entry.deliveries[0].delivered) for entry in box.history()] == [True]


def test_the_queue_in_memory_is_bounded(warnings):
    queue = SendQueue(Store(), limit=3)
    for id in "abcdef":
        queue.hold(StoredMessage(id, datetime.now(UTC), "w", "garden", alert(id), (Delivery.to_callback("w"),)))
    assert [job.message.id for job in queue.jobs()] == list("def") and len(warnings()) == 1


def test_a_flush_at_exit_delivers(receiver):
    receiver.answer = lambda request, answers=[200, 503]: answers.pop()
    code = f"import atexit; atexit.register(outbox().flush, 10); post('a', {receiver.url!r})"
    python(code).communicate(timeout=60)
    assert receiver.ids == ["a"]


@pytest.mark.full
def test_processes_that_share_a_home_never_send_twice(box, receiver):
    box.start()
    code = "for n in range(10): post(f'{name}{{n}}', {url!r})\nprint(outbox().flush(60))"
    children = [python(code.format(name=name, url=receiver.url)) for name in "ab"]
    assert [child.communicate(timeout=90)[0] for child in children] == ["[]\n"] * 2
    assert receiver.ids == [entry.id for entry in box.history()] and len(receiver.ids) == 20


def test_what_a_killed_process_was_sending_is_taken_over(box, receiver):
    seen, killed = [], threading.Event()
    receiver.answer = lambda request: seen.append(1) or (200 if len(seen) > 1 else killed.wait(60) and 500)
    with python(f"post('a', {receiver.url + '?rto=60'!r}); outbox().flush(60)") as child:
        until(lambda: seen)
        box.start()
        child.kill()
    killed.set()
    until(lambda: receiver.ids == ["a"])


@pytest.mark.full
def test_kills_at_random_moments_lose_nothing(box, receiver):
    receiver.down()
    box.store.rows("INSERT INTO watches VALUES ('w', '', '', '', '', '', 0, NULL)")
    moments = random.Random(0)
    code = f"""
import uuid
while True:
    post(uuid.uuid4().hex, {receiver.url!r}, also=lambda db: db.execute("UPDATE watches SET sent = sent + 1"))
    print(flush=True)
"""
    for _ in range(20):
        with python(code) as child:
            child.stdout.readline()
            time.sleep(moments.uniform(0, 0.03))
            child.kill()
    receiver.up()
    assert box.flush(120) == []
    assert len(set(receiver.ids)) == box.store.rows("SELECT sent FROM watches")[0][0] >= 20


def test_snapshots_are_pruned_to_the_settings(home, receiver):
    (folder := home / "snapshots").mkdir(parents=True)
    (home / "llmcam.toml").write_text("[snapshots]\ndays = 2\n")
    for name, days in {"waiting.jpg": 9, "old.jpg": 3, "new.jpg": 1, "notes.txt": 9}.items():
        (folder / name).write_bytes(JPEG)
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
    receiver.down()
    post(box := Outbox(Store()), alert("a", snapshot=folder / "waiting.jpg"), receiver.url)
    until(lambda: not (folder / "old.jpg").exists())
    box.close()
    assert {path.name for path in folder.iterdir()} == {"waiting.jpg", "new.jpg", "notes.txt"}


@pytest.mark.parametrize(
    ("url", "secret", "name"),
    [
        ("tgram://123456789:AAnotARealToken_x/5551234", "AAnotARealToken_x", "tgram://***"),
        ("slack://T0NOTREAL/B0NOTREAL/notARealSlackToken123456/#home", "notARealSlackToken123456", "slack://***"),
        ("ntfy://our-door-7f3a", "our-door-7f3a", "ntfy://***"),
        ("ntfys://ntfy.example.com/our-door-7f3a", "our-door-7f3a", "ntfys://example.com"),
        ("jsons://k3yInTheHost.hooks.example.com/", "k3yInTheHost", "jsons://example.com"),
        ("json://me:p%40ssword@[::1]:81/x", "p@ssword", "json://[::1]:81"),
        ("json://localhost/x?+X-Api=s3cr3t-value", "s3cr3t-value", "json://localhost"),
        ("mailtos://me:hunter@example.com", "hunter", "mailtos://example.com"),
    ],
)
def test_a_url_is_checked_and_its_secrets_are_hidden(url, secret, name):
    check_url(url)
    assert channel_name(url) == name == redact(name) and secret not in redact(f"{url} was refused: {secret}")


@pytest.mark.parametrize("url", ["", "s3cr3t-value", "pigeon://s3cr3t-value", "tgram://s3cr3t-value", "json://[", "\0"])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(LLMCamError, match="Write it like") as caught:
        check_url(url)
    assert "s3cr3t" not in str(caught.value)


def test_a_topic_that_is_a_word_stays_in_sentences():
    check_url("ntfy://backyard")
    assert redact("A dog is in the backyard: ntfy://backyard") == "A dog is in the backyard: ***"


@pytest.mark.parametrize("scheme", ["json", "ntfy"])
def test_a_failing_channel_shows_no_secret(clock, box, receiver, warnings, scheme):
    receiver.answer = lambda request: 401
    post(box, alert("a"), f"{scheme}://me:hunter2@127.0.0.1:{receiver.port}/attic?mode=private")
    until(lambda: box.history()[0].deliveries[0].error)
    shown = str([box.flush(0), box.history(), box.history()[0].json(), warnings()])
    assert "401" in shown and "hunter2" not in shown and "attic" not in shown
    receiver.answer, clock.passed = lambda request: 200, 60
    until(lambda: not box.flush())
    assert b"hunter2" not in box.store.path.read_bytes()


@pytest.mark.parametrize("from_0_1_0", [False, True])
def test_a_topic_that_refuses_costs_the_other_nothing(box, receiver, from_0_1_0):
    receiver.answer = lambda request: 403 if request.json["topic"] == "typo" else 200
    url = f"ntfy://127.0.0.1:{receiver.port}/typo/family?mode=private"
    if from_0_1_0:
        with box.store.transaction() as db:
            message = StoredMessage("a", datetime.now(UTC), "w", "garden", alert("a"), (Delivery.to_url(url),))
            write_entry(db, box.store.folder, message)
        box.start()
        until(lambda: receiver.requests, 20)
    for id in "abcdef"[from_0_1_0:]:
        post(box, alert(id), url)
    until(lambda: len(receiver.requests) >= 7, 20)
    settle(box)
    texts = [request.json["message"] for request in receiver.requests]
    assert [text[-1] for text in texts if text.startswith("A dog")] == list("abcdef")
    [notice] = [text for text in texts if not text.startswith("A dog")]
    assert "(recipient 1)" in notice and "403" in notice and "typo" not in notice
    assert len(receiver.tried) - len(receiver.requests) <= 3


@pytest.mark.parametrize("field", ["to", "cc", "bcc"])
def test_a_mail_address_that_refuses_costs_the_other_nothing(box, field):
    with smtp_receiver() as (url, mails):
        for id in "ab":
            post(box, alert(id), url + ("," if field == "to" else f"&{field}=") + "typo@example.com")
        until(lambda: len(mails) >= 3, 20)
        settle(box)
    assert sorted(mail.get_body(("plain",)).get_content()[:5] for mail in mails) == ["A dog", "A dog", "A mes"]
    assert "typo" not in notices(box)[0] and waiting(box, "a")[0].refused


def test_a_wrong_mail_password_is_a_refusal():
    with smtp_receiver() as (url, _), pytest.raises(channels.SendError, match="535") as caught:
        channels.send(url.replace("//", "//me:hunter2@") + "&mode=insecure", "a", "garden", "A dog.")
    assert caught.value.refused


@pytest.mark.parametrize("status", [400, 500])
def test_a_refused_message_is_set_aside_and_kept(clock, box, receiver, phone, status):
    receiver.answer = lambda request: status if request.json["id"] == "bad" else 200
    for id in ("a", "bad", "b", "c"):
        post(box, alert(id), receiver.url, phone.url)
    until(lambda: receiver.ids == list("abc") and len(phone.ids) == 5, 20)
    assert str(status) in notices(box)[0]
    receiver.answer, clock.passed = lambda request: 200, 60
    until(lambda: not box.flush())
    assert receiver.ids == ["a", "b", "c", "bad"] and len(notices(box)) == 1


def test_a_channel_that_refuses_everything_is_left_alone_and_catches_up(clock, box, receiver, phone):
    receiver.answer = lambda request: 403
    for id in "abcdef":
        post(box, alert(id), receiver.url, phone.url)
    until(lambda: len(phone.ids) == 7 and waiting(box, "c")[0].attempts, 20)
    settle(box)
    assert len(receiver.tried) == 3 and len(box.flush(20)) == 6
    receiver.answer, clock.passed = lambda request: 200, 60
    until(lambda: not box.flush())
    assert receiver.ids == list("defabc") and len(notices(box)) == 1


def test_a_channel_that_flaps_is_told_of_once_even_across_restarts(clock, home, receiver, phone, warnings):
    clock.wall = (datetime.now().replace(hour=12) - datetime.now()).total_seconds()  # Far from midnight
    receiver.answer = lambda request: 400 if request.json["id"].startswith("bad") else 200
    for life in range(2):
        box = outbox()
        for n in range(5):
            for id in (f"bad{life}{n}", f"good{life}{n}"):
                post(box, alert(id), receiver.url, phone.url)
            box.flush()
        box.close()
    assert len(receiver.ids) == 10 and len(notices(box)) == 1 and len(phone.ids) == 21 and len(warnings()) == 4


def test_a_long_outage_is_told_to_the_channels_that_work(clock, box, receiver, phone):
    receiver.down()
    post(box, alert("a"), receiver.url, phone.url)
    until(lambda: phone.ids and waiting(box, "a")[0].attempts > 3)
    assert notices(box) == []
    clock.passed = 300
    until(lambda: len(phone.ids) == 2, 20)
    assert "Connection error" in phone.requests[1].json["message"]


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "1200"}, 1200),
        (503, {"Retry-After": "Sun, 01 Mar 2020 09:50:00 GMT", "Date": "Sun, 01 Mar 2020 09:30:00 GMT"}, 1200),
        (503, {"Retry-After": "Sun Mar  1 09:50:00 2020", "Date": "Sun, 01 Mar 2020 09:30:00 GMT"}, 1200),
        (429, {"Retry-After": "Fri, 01 Mar 2999 09:50:00 GMT"}, 3600),
        (403, {"Retry-After": "9" * 400}, 3600),
        (429, {"Retry-After": "-5"}, 0),
        (429, {"Retry-After": "nan"}, 0),
    ],
)
def test_retry_after_is_honoured(clock, box, receiver, picture, status, headers, seconds):
    receiver.answer = lambda request: (status, headers) if len(receiver.tried) == 1 else 200
    post(box, alert("a", snapshot=picture), receiver.url)
    until(lambda: box.history()[0].deliveries[0].attempts)
    clock.passed, clock.wall = max(0, seconds - 300), 86400
    post(box, alert("b"), receiver.url)
    if seconds:
        settle(box)
        assert len(receiver.tried) == 1 and len(box.flush(60)) == 2
    clock.passed = seconds
    until(lambda: not box.flush())
    assert sorted(receiver.ids) == ["a", "b"]


def test_a_callback_that_hangs_is_told_of_and_loses_nothing(clock, box, phone, warnings):
    began, go, heard = threading.Event(), threading.Event(), []
    box.attach("w", lambda alert: began.set() or (go.wait(120) and heard.append(alert.id)))
    for id in "abc":
        post(box, alert(id), phone.url)
    until(lambda: began.is_set() and phone.ids[-1:] == ["c"])
    clock.passed = 10
    try:
        until(lambda: len(phone.ids) == 4, 20)
        settle(box)
        assert "callback has not returned for 10 s" in notices(box)[0] and warnings() == notices(box)
    finally:
        go.set()
    until(lambda: not box.flush())
    assert heard == list("abc")


@pytest.mark.parametrize("restart", [False, True])
def test_a_clock_set_forward_deletes_nothing_fresh(clock, home, receiver, restart):
    (folder := home / "snapshots").mkdir(parents=True)
    for name, days in {"new.jpg": 0, "new.jpeg": 20, "old.jpg": 29}.items():
        (folder / name).write_bytes(JPEG)
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
    receiver.down()
    post(box := outbox(), alert("a"), receiver.url)
    prune(box.store, 30, 100)
    if restart:
        box.close()
    clock.wall = 40 * 86400
    (box := outbox()).start()
    until(lambda: waiting(box, "a")[0].attempts > 22 or waiting(box, "a")[0].dropped)
    for suffix in (".jpg", ".jpeg"):
        prune(box.store, 30, 100, suffix)
    receiver.up()
    assert box.flush() == [] and receiver.ids == ["a"]
    box.close()
    assert {path.name for path in folder.iterdir()} == {"new.jpg", "new.jpeg"}
    for _ in range(28):
        clock.passed += 86400
        prune(box.store, 30, 100)
    assert not (folder / "new.jpg").exists()


def test_a_clock_set_back_keeps_the_retries_the_order_and_the_size_limit(clock, box, receiver, home):
    receiver.down()
    post(box, alert("a"), receiver.url)
    until(lambda: waiting(box, "a")[0].attempts)
    (home / "snapshots").mkdir()
    (home / "snapshots" / "big.jpg").write_bytes(JPEG)
    clock.wall = -3600
    post(box, alert("b"), receiver.url)
    receiver.up()
    until(lambda: receiver.ids == ["a", "b"])
    assert prune(box.store, 30, 0) == 1


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"seen": "x", "gaps": 3}', '{"seen": 1, "gaps": [[1]]}'])
def test_a_damaged_clock_file_is_written_anew(box, home, text):
    (home / "clock.json").write_text(text)
    assert prune(box.store, 30, 100) == 0 and json.loads((home / "clock.json").read_text())["gaps"] == []


@pytest.mark.parametrize("name", ["garden_gate", "GardenGate", "front-door-2", "cam1_north_entrance", "entrée_nord"])
def test_a_camera_keeps_its_name_when_a_url_has_it_too(box, receiver, name):
    url = f"{receiver.url}/{name}/x7Kq92LmZp?:camera={name}&+X-Key=open_sesame"
    box.post(alert("a", f"A dog is at {name}."), watch="w", camera=name, urls=[url])
    assert box.flush() == []
    box.post(alert("b", f"A dog is at {name}."), watch="w", camera=name, urls=[url])
    assert box.flush() == [] and box.history()[1].camera == name
    assert all(name in got.json["title"] and name in got.json["message"] for got in receiver.requests)
    assert redact(f"{url} x7Kq92LmZp open_sesame") == "*** *** ***"


def test_a_topic_of_plain_words_is_hidden_in_errors(box, receiver):
    receiver.answer = lambda request: 403
    post(box, alert("a"), f"ntfy://127.0.0.1:{receiver.port}?mode=private&to=garden_gate,back_door")
    lines = box.flush()
    assert len(lines) >= 2 and all("403" in line and "_" not in line for line in lines)  # A notice may wait too.
