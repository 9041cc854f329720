"""Real receivers of notifications, on loopback."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def until(condition, timeout=60):
    """Wait for `condition()` to be true, and return it."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class HTTPReceiver:
    """A webhook that can be `down()`, refusing connections, and come `up()` on the same port.

    `url` is its Apprise URL, `requests` holds what it accepted, and `ids` their ids.
    `answer(request)` gives the status, or the status and a dict of headers. `tried` holds every request.
    """

    def __init__(self, up=True, answer=lambda request: 200):
        self.requests, self.answer, self.port, self._server = [], answer, 0, None
        self.tried = []
        self._bind()
        self.url = f"json://127.0.0.1:{self.port}/hook"
        if up:
            self.up()

    @property
    def ids(self):
        return [request.json["id"] for request in list(self.requests)]

    def _bind(self):
        """Hold the port without listening, so that nothing else is given it."""
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                size = int(self.headers.get("Content-Length", 0))
                with suppress(ConnectionError):  # The sender was killed
                    request = Request(self.path, dict(self.headers), self.rfile.read(size))
                    if len(request.body) < size or not size:
                        return
                    receiver.tried.append(request)
                    answer = receiver.answer(request)
                    status, headers = answer if isinstance(answer, tuple) else (answer, {})
                    if status == 200:
                        receiver.requests.append(request)
                    self.send_response_only(status)
                    for name, value in {"Content-Length": "0", **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()

            def log_message(self, *args):
                pass

        self._server, self._serving = ThreadingHTTPServer(("127.0.0.1", self.port), Handler, False), False
        self._server.server_bind()
        self.port = self._server.server_port

    def up(self):
        if not self._serving:
            self._server.server_activate()
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
            self._serving = True

    def down(self):
        self.__exit__()
        self._bind()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._serving:
            self._server.shutdown()
        self._server.server_close()


@contextmanager
def smtp_receiver():
    """Yields an Apprise URL, and the list of mails that arrive. It refuses typo@example.com, and every password."""
    controller = pytest.importorskip("aiosmtpd.controller", reason="needs aiosmtpd")
    mails, port = [], free_port()

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address == "typo@example.com":
                return "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            mails.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    options = {"server_hostname": "localhost", "auth_require_tls": False}
    server = controller.Controller(Handler(), hostname="127.0.0.1", port=port, **options)
    server.start()
    try:
        yield f"mailto://127.0.0.1:{port}?from=camera@example.com&to=owner@example.com", mails
    finally:
        server.stop()


@contextmanager
def mqtt_receiver(folder):
    """Yields an Apprise URL of a mosquitto broker, and the list of texts that a subscriber gets."""
    from paho.mqtt import client as mqtt

    program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
    if not program:
        pytest.skip("needs mosquitto")
    port, texts, subscribed = free_port(), [], threading.Event()
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("alerts", qos=1)
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _, __, message: texts.append(message.payload.decode())

    def connected():
        with suppress(OSError):
            return client.connect("127.0.0.1", port) == 0

    with subprocess.Popen([program, "-c", folder / "mosquitto.conf"], stderr=subprocess.DEVNULL) as broker:
        try:
            until(connected)
            client.loop_start()
            until(subscribed.is_set)
            yield f"mqtt://127.0.0.1:{port}/alerts?qos=1", texts
        finally:
            client.disconnect()
            client.loop_stop()
            broker.terminate()
