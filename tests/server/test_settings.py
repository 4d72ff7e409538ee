"""`create_app` takes the stock app's settings, and no slip in them leaves it open."""

import logging
import os
from pathlib import Path

import pytest

from agui_trio import Agent, create_app
from agui_trio.errors import ConfigurationError
from agui_trio.limits import Limits
from agui_trio.server.configured import summary
from agui_trio.settings import Settings
from agui_trio.testing import Scripted
from tests.support.serving import serving
from tests.support.streams import run, text

AGENT = Agent(Scripted())
KEYS = "AGUI_API_KEYS=ann:s3cret\n"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(env_file="", **variables):
        Path(".env").write_bytes(env_file if isinstance(env_file, bytes) else env_file.encode())
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    monkeypatch.chdir(tmp_path)
    return configure


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def test_what_is_not_given_comes_from_the_settings(configure):
    configure(
        KEYS + "AGUI_STORE=sqlite:mine.db\nAGUI_PLAYGROUND=yes\nAGUI_PREFIX=/other\nOTHER=1",
        AGUI_PREFIX="/api",
        AGUI_LIMITS__BODY_BYTES="1000",
        AGUI_CORS_ORIGINS="https://app.example",
        AGUI_ALLOWED_HOSTS="chat.example",
    )
    async with serving(Agent(Scripted("Hello")), store=None) as http:
        http.base_url = http.base_url.join("/api")
        assert (await http.get("/info", headers=bearer("wrong"))).status_code == 401
        http.headers.update(bearer("s3cret") | {"origin": "https://app.example"})
        assert text(await run(http, "Hi")) == "Hello"
        page = await http.get("/")
        assert "<html" in page.text and "access-control-allow-origin" in page.headers
        assert (await http.post("/", json="x" * 1000)).status_code == 413
        assert (await http.get("/info", headers={"host": "other.example"})).status_code == 403
    assert os.path.exists("mine.db") and "OTHER" not in os.environ


async def test_what_is_given_wins(configure):
    async def identify(request):
        return request.headers.get("user")

    configure("AGUI_API_KEYS=\nAGUI_STORE=sqlite:mine.db\nAGUI_PREFIX=/api\nAGUI_LIMITS__RUNS=1")
    async with serving(AGENT, identify=identify, prefix="", limits=Limits(body_bytes=9)) as http:
        assert (await http.get("/info")).status_code == 401
        assert (await http.post("/", json="x" * 9, headers={"user": "ann"})).status_code == 413
    assert os.listdir() == [".env"]


@pytest.mark.parametrize(
    ("env_file", "variables", "complaint"),
    [
        (KEYS, {"AGUI_API_KEYS": ""}, "AGUI_API_KEYS: write it as"),
        ("", {"AGUI_API_KEYS": " , "}, "AGUI_API_KEYS: write it as"),
        ("AGUI_API_KEYS=${UNSET}", {}, "AGUI_API_KEYS: write it as"),
        ("AGUI_API_KEYS=ann:${UNSET}", {}, "AGUI_API_KEYS: write it as"),
        ("AGUI_API_KEYS", {}, "AGUI_API_KEYS: write it as"),
        (KEYS + "AGUI_API_KEYS=", {}, "AGUI_API_KEYS: write it as"),
        ("AGUI_API_KEYS=ann:$SECRET", {}, "a variable's name"),
        ("", {"AGUI_API_KEYS": "ann:${SECRET}"}, "a variable's name"),
        ("# Users\n\nAGUI_API_KEYS: ann:s3cret", {}, "line 3 as NAME=value"),
        ("# Users\r\rAGUI_API_KEYS:ann:s3cret", {}, "line 3 as NAME=value"),
        ("AGUI_API_KEYS:ann:s3cret==", {}, "line 1 as NAME=value"),
        ("$env:" + KEYS, {}, "line 1 as NAME=value"),
        ('AGUI_API_KEYS="ann:s3cret', {}, "line 1 as NAME=value"),
        ("DEBUG=1" + KEYS, {}, "line 1 as NAME=value"),
        (f'A="one\n{KEYS}B=two"', {}, "line 1 as NAME=value"),
        (KEYS.encode("utf-16"), {}, "save it as UTF-8"),
        ("AGUI-API-KEYS=ann:s3cret", {}, "Did you mean AGUI_API_KEYS"),
        ("AG_UI_KEYS=ann:s3cret", {}, "Did you mean AGUI_API_KEYS"),
        ("AUGI_API_KEYS=ann:s3cret", {}, "Did you mean AGUI_API_KEYS"),
        ("", {"AGUI_TRIO_API_KEYS": "ann:s3cret"}, "Did you mean AGUI_API_KEYS"),
        ("", {"AGUI_LIMITS_RUNS": "5"}, r"Did you mean AGUI_LIMITS__RUNS\?"),
        ("", {"AGUI_LIMIT__BODY_BYTES": "5"}, "Did you mean AGUI_LIMITS__BODY_BYTES"),
        ("", {"AGUI_RUN_SECONDS": "5"}, "Did you mean AGUI_LIMITS__RUN_SECONDS"),
        ("", {"AGUI_LIMITS__RUN": "5"}, "AGUI_LIMITS__RUN: "),
        ("", {"AGUI_LIMITS": "5"}, "AGUI_LIMITS: must be a JSON object"),
    ],
    ids=range(25),
)
def test_a_slip_stops_start_up_and_quotes_no_key(configure, env_file, variables, complaint):
    configure(env_file, **variables)
    with pytest.raises(ConfigurationError, match=complaint) as raised:
        create_app(AGENT)
    assert "s3cret" not in str(raised.value).lower()


def test_an_env_file_that_leads_nowhere_stops_start_up(configure):
    Path(".env").symlink_to("unmounted")
    with pytest.raises(ConfigurationError, match="cannot be read"):
        create_app(AGENT)


def test_what_belongs_to_others_is_left_alone(configure):
    others = ("AGUI_TOKEN", "AGUI_URL", "AGUI_PORT", "AGUI_SERVICE_HOST", "AGUI_OPENAI_KEY")
    configure(b"caf\xe9: not ours", AGUI_STORE="", **dict.fromkeys(others, "1"))
    assert Settings.load() == Settings()


def test_the_environment_wins_over_the_file_in_a_reference_too(configure):
    env_file = 'KEY=dev\nAGUI_API_KEYS=ann:${KEY}\nAGUI_LIMITS={"runs": 1, "messages": 2}'
    configure(env_file, KEY="live", AGUI_LIMITS__RUNS="3")
    settings = Settings.load()
    assert (settings.api_keys, settings.limits) == ({"live": "ann"}, Limits(runs=3, messages=2))


@pytest.mark.parametrize(
    ("env_file", "line"),
    [
        ("AGUI_STORE=memory", "Store: memory. Who may call: anyone who can reach the port"),
        (KEYS, "/agui_trio.sqlite3. Who may call: 1 user with a key"),
    ],
)
async def test_start_up_says_where_threads_are_and_who_may_call(configure, caplog, env_file, line):
    configure(env_file)
    with caplog.at_level(logging.INFO, "agui_trio"):
        async with create_app(AGENT).running():
            (message,) = caplog.messages
    assert line in message and "s3cret" not in message


@pytest.mark.parametrize("form", ["me:s3cret@{}", "{}?password=a@s3cret"])
@pytest.mark.parametrize("shown", ["redis://host:1/2", "postgresql://one:1,two/my-shop"])
def test_that_line_holds_no_password(form, shown):
    scheme, place = shown.split("://")
    line = summary(f"{scheme}://{form.format(place)}", None, Settings())
    assert line.startswith(f"Store: {shown}. ")
