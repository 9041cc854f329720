"""Home Assistant's side of the conversation, played by a client of a real mosquitto on loopback."""

import json
import re
import shutil
import socket
import subprocess
import threading
from contextlib import suppress

import cv2
import pytest
from fakes import FRAME, Live, dutiful, scripted, thing
from paho.mqtt import client as mqtt
from receivers import free_port, until
from test_cli import LLMCAM

from llmcam import Assistant, LLMCamError, watch
from llmcam.app.discovery import state_in
from llmcam.app.mqtt import check_broker, home_assistant
from llmcam.base.redaction import redact
from llmcam.base.settings import config, config_path, mqtt_settings
from llmcam.base.settings_schema import StateTopic
from llmcam.base.states import get_state

STATES = """[mqtt.states]
gate = "house/gate"
door = {topic = "zigbee2mqtt/door", key = "contact", values = {true = "closed", false = "open"}}
"""


def settle(port, more=""):
    config_path().write_text(f'[mqtt]\nhost = "127.0.0.1"\nport = {port}\n{more}')


class Broker:
    """A mosquitto that forgets all at a restart, and a client that hears every topic."""

    def __init__(self, folder):
        self.program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
        if not self.program:
            pytest.skip("needs mosquitto")
        self.port, self.file, self.process = free_port(), folder / "mosquitto.conf", None

    def start(self, more=""):
        self.file.write_text(
            f"per_listener_settings true\nlistener {self.port} 127.0.0.1\nallow_anonymous true\n{more}"
        )
        self.process = subprocess.Popen([self.program, "-c", self.file], stderr=subprocess.DEVNULL)
        self.heard, self.client, subscribed = [], mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), threading.Event()
        self.client.on_connect = lambda *_: self.client.subscribe("#")
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _, __, message: self.heard.append((message.topic, message.payload))

        def connected():
            with suppress(OSError):
                return self.client.connect("127.0.0.1", self.port) == 0

        until(connected)
        self.client.loop_start()
        until(subscribed.is_set)

    def stop(self):
        self.client.disconnect()
        self.client.loop_stop()
        self.process.kill()
        self.process.wait(30)

    def send(self, topic, text, retain=False):
        self.client.publish(topic, text, 1, retain).wait_for_publish(30)

    def all(self, topic):
        return [payload for each, payload in list(self.heard) if each == topic]

    def says(self, topic, payload):
        return until(lambda: self.all(topic)[-1:] == [payload.encode()])

    def entities(self):
        """The descriptions that stand, by component and name."""
        last = {topic: payload for topic, payload in list(self.heard) if topic.endswith("/config")}
        for topic in last:
            assert re.fullmatch(r"homeassistant/\w+/[\w-]+/[\w-]+/config", topic, re.ASCII)
        described = [(topic.split("/")[1], json.loads(payload)) for topic, payload in last.items() if payload]
        return {(component, about["name"]): about for component, about in described}


@pytest.fixture
def broker(tmp_path):
    (broker := Broker(tmp_path)).start()
    settle(broker.port, STATES)
    yield broker
    broker.stop()


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    until(lambda: all(thread.name != "llmcam mqtt" for thread in threading.enumerate()))


def watching(camera, **limits):
    started = watch("Visitors.", camera, model=scripted(**limits))
    assert started.wait_for_plan(60)
    return started


def test_entities_a_switch_a_state_and_a_restart_of_the_broker(broker):
    assistant = Assistant({"Tür #1": (camera := Live())}, model=scripted())
    with home_assistant(assistant.service.cameras), assistant:
        visitors = assistant.service.find(assistant.service.start("Visitors."))
        until(lambda: ("event", "Watch 1: Visitors.") in broker.entities())
        entities = broker.entities()
        assert set(entities) == {
            ("select", "Presence"),
            ("switch", "Watch 1: Visitors."),
            ("event", "Watch 1: Visitors."),
            ("binary_sensor", "Blind"),
            ("image", "Last picture"),
            ("sensor", "Objects"),
            ("sensor", "Person count"),
        }
        assert len({about["unique_id"] for about in entities.values()}) == 7
        assert {about["device"]["name"] for about in entities.values()} == {"llmcam", "Tür #1"}
        switch, count = entities["switch", "Watch 1: Visitors."], entities["sensor", "Person count"]["state_topic"]
        press, position = switch["command_topic"].replace("~", switch["~"]), switch["state_topic"]
        broker.says(switch["availability_topic"], "online")

        camera.visit()
        [alert] = map(json.loads, until(lambda: broker.all(entities["event", "Watch 1: Visitors."]["state_topic"])))
        assert (alert["event_type"], alert["camera"], alert["watch"]) == ("alert", "Tür #1", visitors.id)
        assert {"event", "things", "message"} <= set(alert)
        broker.says(count, "1")
        assert until(lambda: broker.all(entities["image", "Last picture"]["image_topic"]))[0].startswith(b"\xff\xd8")
        camera.show(thing(1), blind="it is covered")
        broker.says(entities["binary_sensor", "Blind"]["state_topic"], "ON")
        broker.says(count, "None")

        broker.send(press, "OFF")
        broker.says(position, "OFF")
        broker.send("llmcam/presence/set", "away")
        broker.send("house/gate", "Open")
        broker.send("zigbee2mqtt/door", '{"contact": true}')
        until(lambda: (get_state("gate"), get_state("door")) == ("open", "closed"))
        assert (visitors.state, get_state("presence")) == ("paused", "away")

        broker.stop()
        until(lambda: get_state("gate") is None)
        assert (get_state("door"), get_state("presence")) == (None, "away")
        broker.start()
        broker.says("llmcam/status", "online")
        assert broker.entities() == entities and get_state("gate") is None
        broker.says("llmcam/presence", "away")
        broker.send(press, "ON")
        broker.says(position, "ON")
        broker.send("house/gate", "shut")
        until(lambda: get_state("gate") == "shut")

        broker.heard.clear()
        broker.send("homeassistant/status", "online")
        until(lambda: broker.entities() == entities)
        visitors.stop()
        until(lambda: len(broker.entities()) == 5)
        broker.says(position, "")
    broker.says("llmcam/status", "offline")


def test_old_presses_are_not_repeated_and_watches_that_ended_meanwhile_go(broker):
    kept, ended, waiting = (watching(Live()) for _ in range(3))
    with kept:
        with home_assistant():
            broker.says("llmcam/status", "online")
        ended.stop()
        waiting.stop(resumable=True)
        broker.send(f"llmcam/watch/{kept.id}/set", "OFF", retain=True)
        broker.send("llmcam/presence/set", "away", retain=True)
        broker.send("house/gate", "open", retain=True)
        with home_assistant():
            until(lambda: get_state("gate") == "open")
            broker.says(f"homeassistant/switch/llmcam/watch_{ended.id}/config", "")
            broker.says(f"homeassistant/event/llmcam/watch_{ended.id}_alert/config", "")
            broker.says(f"llmcam/watch/{ended.id}", "")
            broker.says(f"llmcam/watch/{waiting.id}", "None")
            assert (kept.state, get_state("presence")) == ("watching", "home")


def test_the_last_alert_comes_before_its_entity_goes(broker):
    with home_assistant(), watching(camera := Live(), max_notifications=1) as once:
        description = f"homeassistant/event/llmcam/watch_{once.id}_alert/config"
        until(lambda: broker.all(description))
        camera.visit()
        broker.says(description, "")
    topics = [topic for topic, _ in broker.heard if topic in (description, f"llmcam/watch/{once.id}/alert")]
    assert topics == [description, f"llmcam/watch/{once.id}/alert", description]


def test_bad_messages_are_told_once_and_harm_nothing(broker, caplog):
    with home_assistant(), watching(Live()) as visitors:
        broker.says(f"llmcam/watch/{visitors.id}", "ON")
        broker.send("house/gate", "open")
        until(lambda: get_state("gate"))
        for _ in range(3):
            broker.send("house/gate", "x" * 1000)
        broker.send("llmcam/presence/set", b"\xff")
        broker.send(f"llmcam/watch/{visitors.id}/set", "perhaps")
        broker.send("llmcam/watch/nobody/set", "OFF")
        broker.send("zigbee2mqtt/door", '{"contact": false}')
        until(lambda: get_state("door") == "open")
        assert (get_state("gate"), get_state("presence"), visitors.state) == (None, "home", "watching")
    assert caplog.text.count("'gate' cannot be used") == 1 and "home or away" in caplog.text


def test_a_second_process_waits_and_takes_over_after_the_last_will(broker, serve_model, caplog):
    serve_model(dutiful({"event": "every", "seconds": 3600}))
    folder = config_path().parent / "pictures"
    folder.mkdir()
    command = [LLMCAM, "watch", "Now and then.", "--camera", f"yard={folder}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as first:
        try:
            until(lambda: ("switch", "Now and then.") in broker.entities(), 300)
            with home_assistant(), watching(camera := Live()) as visitors:
                until(lambda: "Another llmcam" in caplog.text)
                camera.visit()
                until(lambda: broker.all(f"llmcam/watch/{visitors.id}/alert"))
                assert broker.all("llmcam/status") == [b"online"]
                first.kill()
                broker.says(f"llmcam/watch/{visitors.id}", "ON")
                until(lambda: broker.all("llmcam/status") == [b"online", b"offline", b"online"])
        finally:
            first.kill()


def test_serve_plays_its_live_cameras_and_says_goodbye(broker, serve_model, tmp_path):
    serve_model(dutiful())
    (folder := tmp_path / "pictures").mkdir()
    with subprocess.Popen([LLMCAM, "serve", "--port", "0", "--camera", f"yard={folder}"]) as server:
        try:
            until(lambda: broker.all("llmcam/status"), 300)
            cv2.imwrite(str(folder / "1.jpg"), FRAME.image)
            until(lambda: broker.all("llmcam/camera/yard/picture"), 300)
            server.terminate()
            assert server.wait(60) == 0
        finally:
            server.kill()
    broker.says("llmcam/status", "offline")


def test_tls_and_a_password_from_the_environment(broker, tmp_path, monkeypatch, caplog):
    if not (shutil.which("openssl") and shutil.which("mosquitto_passwd")):
        pytest.skip("needs openssl and mosquitto_passwd")
    pem, key, users, port = config_path().with_name("broker.pem"), tmp_path / "key", tmp_path / "users", free_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker -addext"
    for command in (
        [*make.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", pem],
        ["mosquitto_passwd", "-b", "-c", users, "me", "open-sesame"],
    ):
        subprocess.run(command, check=True, capture_output=True, timeout=60)
    broker.stop()  # Below, `user` keeps a mosquitto that root starts able to read these files.
    broker.start(f"listener {port} 127.0.0.1\ncertfile {pem}\nkeyfile {key}\npassword_file {users}\nuser root\n")
    login = 'username = "me"\npassword = "a-wrong-one"\n'
    for more, says in [("tls = true", "certificate verify failed"), ('certificate = "broker.pem"', "the password")]:
        settle(port, login + more)
        with home_assistant():
            until(lambda says=says: says in caplog.text)
        with pytest.raises(LLMCamError, match=says):
            check_broker(mqtt_settings())
    assert not broker.heard
    monkeypatch.setenv("LLMCAM_MQTT_PASSWORD", "open-sesame")
    with home_assistant():
        broker.says("llmcam/status", "online")
        assert "answers" in check_broker(mqtt_settings())
    broker.says("llmcam/status", "offline")
    assert broker.all("llmcam/status") == [b"online", b"offline"]
    settle(port)
    with pytest.raises(LLMCamError, match="`tls`"):
        check_broker(mqtt_settings())
    assert redact("open-sesame a-wrong-one") == "*** ***" and "sesame" not in repr(mqtt_settings())


def test_a_broker_that_never_answers_holds_up_no_alert():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settle(silent.getsockname()[1])
        with home_assistant(), watching(camera := Live()) as visitors:
            camera.visit()
            until(lambda: visitors.notifications)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[mqtt]", "mqtt.host: It is missing"),
        ('[mqtt]\nhost = "mqtt://me:hunter2@127.0.0.1"', "name or address alone"),
        ('[mqtt]\nhost = "127.0.0.1"\npasword = "hunter2"', "Did you mean 'password'"),
        ('[mqtt]\nhost = "127.0.0.1"\nstates.door = "house/+"', "no + or #"),
    ],
)
def test_a_wrong_setting_is_explained(text, says):
    config_path().write_text(text)
    with pytest.raises(LLMCamError, match=re.escape(says)) as raised:
        config()
    assert "hunter2" not in str(raised.value)


def test_a_missing_certificate_is_told_at_the_start():
    settle(free_port(), 'certificate = "none.pem"')
    with pytest.raises(LLMCamError, match="none.pem"), home_assistant():
        pass


@pytest.mark.parametrize("message", [b"[]", b"3", b"{", b"[" * 60000, b" " * 70000, b'{"a": "one\\ntwo"}'], ids=len)
def test_a_message_without_a_value_is_refused(message):
    with pytest.raises(LLMCamError):
        state_in(message, StateTopic(topic="t", key="a"))
