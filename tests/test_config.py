import pytest

from llmcam.base.errors import LLMCamError
from llmcam.base.redaction import redact
from llmcam.base.settings import channel_urls, config, setting
from llmcam.llm.choose import choose_model
from llmcam.llm.vision import Vision

SAMPLE = """notify = ["phone"]
max_watches = 5

[cameras]
desk = "0"
"café" = "clips/entrée.mp4"

[cameras.door]
source = "rtsp://admin:p@ss#w0rd@cam.invalid/live"
zones.step = [[0, 0.5], [1, 0.5], [1, 1]]

[channels]
phone = "ntfy://topic-in-the-file"
chat = "tgram://123:AAHtokentokentokentoken/42"

[budget]
calls = 10
"""


@pytest.fixture
def write(home):
    home.mkdir(exist_ok=True)
    return lambda text, encoding="utf-8": (home / "llmcam.toml").write_bytes(text.encode(encoding))


def test_no_file_gives_the_defaults():
    found = config()
    assert (found.cameras, found.budget.calls, found.snapshots.days, found.max_watches) == ({}, 2000, 30, 200)
    assert (setting("language"), channel_urls()) == (None, [])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_what_editors_save(write, home, encoding, newline):
    write(SAMPLE.replace("\n", newline), encoding)
    found = config()
    assert found.cameras["desk"].source == 0
    assert found.cameras["café"].source == str(home.resolve() / "clips" / "entrée.mp4")
    assert found.cameras["door"].zones == {"step": [(0, 0.5), (1, 0.5), (1, 1)]}
    assert (found.budget.calls, found.budget.tokens, found.max_watches) == (10, 3_000_000, 5)


def test_a_code_page_is_not_guessed(write):
    write(SAMPLE, "cp1252")
    with pytest.raises(LLMCamError, match="Save it as UTF-8"):
        config()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[camera]\ndoor = 0", "'camera' is unknown. Did you mean 'cameras'?"),
        ("[models]\napikey = 'hunter2'", "models: The key 'apikey' is unknown. Did you mean 'api_key'?"),
        ("api_key = 'hunter2'", "belongs under [models]"),
        ("[budget]\nmax_watches = 3", "belongs at the top"),
        ("[channels]\nphone = 'ntfy://a'\nnotify = ['phone']", "belongs at the top"),
        ("[cameras]\nmax_watches = 30", "belongs at the top"),
        ("[cameras]\nsource = 'rtsp://me:hunter2@cam'", "[cameras.NAME]"),
        ("[budget]\ncalls = '10'", "budget.calls: It should be a whole number"),
        ("[budget]\ncalls = true", "budget.calls"),
        ("[snapshots]\ndays = -1", "snapshots.days"),
        ("[cameras.door]\nzones = {}", "cameras.door.source: It is missing"),
        ("[cameras.door]\nsource = 0\nzones.a = [[0, 0], [640, 480]]", "cameras.door.zones.a: A zone is"),
        ('[cameras]\ndoor = "C:\\new\\trip.mp4"', "single quotes"),
        ('[cameras]\ndoor = "C:\\Users\\a.mp4"', "single quotes"),
        ("[cameras]\ndoor = rtsp://me:hunter2@cam", "line 2"),
        ("[cameras]\ndoor = ['rtsp://me:hunter2@cam']", "cameras.door.source"),
        ("[channels]\nphone = 'tgram:/hunter2'", "channels.phone: A channel is"),
        ("[channels]\n'tgram://hunter2' = 1", "channels"),
        ("notify = 'tgram:/hunter2'", "notify: The channel"),
        ("notify = 'fone'\n[channels]\nphone = 'ntfy://a'", "Did you mean 'phone'?"),
        ("```toml\nmax_watches = 3\n```", "Remove the ``` lines"),
        ("max_watches =\u00a03", "no-break"),
        ("[[cameras]]\nsource = 0", "cameras: It should be a [table]"),
    ],
)
def test_a_mistake_names_its_file_and_key_but_no_secret(write, text, words):
    write(text)
    with pytest.raises(LLMCamError) as raised:
        config()
    message = str(raised.value)
    assert words in message
    assert "llmcam.toml" in message
    assert "hunter2" not in message
    assert "\n" not in message


def test_secrets_are_hidden_once_read(write):
    write(SAMPLE + "[models]\napi_key = 'key-in-the-file'")
    shown = repr(config()) + redact("p@ss#w0rd key-in-the-file ntfy://topic-in-the-file AAHtokentokentokentoken")
    assert not any(secret in shown for secret in ("w0rd", "in-the-file", "AAH"))


def test_changes_are_noticed(write, tmp_path, monkeypatch):
    for number in (1, 2):
        write(f"max_watches = {number}")
        assert config().max_watches == number
    monkeypatch.setenv("LLMCAM_CONFIG", str(tmp_path / "other.toml"))
    with pytest.raises(LLMCamError, match="LLMCAM_CONFIG"):
        config()
    (tmp_path / "other.toml").write_text("[models]\nweights = 'own.pt'\nlanguage = 'local:some/model'")
    (tmp_path / "own.pt").touch()
    assert (config().models.weights, config().models.language) == (str(tmp_path / "own.pt"), "local:some/model")


def test_channels_by_argument_then_environment_then_file(write, monkeypatch):
    write(SAMPLE)
    assert channel_urls() == ["ntfy://topic-in-the-file"]
    monkeypatch.setenv("LLMCAM_NOTIFY", "json://one.invalid?to=a,b, phone")
    assert channel_urls() == ["json://one.invalid?to=a,b", "ntfy://topic-in-the-file"]
    assert channel_urls(["phone", "phone"]) == ["ntfy://topic-in-the-file"]
    assert channel_urls([]) == []


def test_models_by_argument_then_environment_then_file(write, serve_model, monkeypatch):
    server = serve_model(lambda body: body["model"])
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")
    write(f"[models]\nlanguage = 'filed'\nvision = 'eyes'\nbase_url = '{server.url}'\napi_key = 'key-in-the-file'")
    assert choose_model().reply([{"role": "user", "content": "Hello"}]).content == "filed"
    assert (server.keys, Vision().name) == (["key-in-the-file"], "eyes")
    monkeypatch.setenv("LLMCAM_MODEL", "exported")
    assert (choose_model().name, choose_model("flagged").name) == ("exported", "flagged")
