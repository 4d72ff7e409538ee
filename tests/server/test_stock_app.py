"""`hypercorn agui_trio.app:app --worker-class trio`, and its settings."""

import os
import subprocess
import sys

import httpx
import pytest

from tests.support.model import chat_text, fake_model
from tests.support.processes import clean_environment, hypercorn
from tests.support.streams import run, text


async def test_with_no_settings_it_serves_the_demo_and_says_how_to_choose_a_model(tmp_path):
    with hypercorn(cwd=tmp_path) as server:
        async with httpx.AsyncClient(base_url=server.url, timeout=30) as http:
            assert "demo" in text(await run(http, "Hi"))
        assert "AGUI_MODEL" in server.log
    assert (tmp_path / "agui_trio.sqlite3").exists()


async def test_an_env_file_from_windows_sets_the_model_its_key_and_the_users(tmp_path):
    async with fake_model(chat_text("Hello")) as model:
        lines = [
            "AGUI_MODEL = OpenAI-Chat:small:7b",
            "",
            "# the vendor's own variables",
            f'OPENAI_BASE_URL="{model.url}"',
            "export OPENAI_API_KEY=vendor-key",
            "agui_api_keys=ann:one, bob:two",
        ]
        (tmp_path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")
        with hypercorn(cwd=tmp_path) as server:
            async with httpx.AsyncClient(base_url=server.url, timeout=30) as http:
                assert (await http.get("/info")).status_code == 401
                assert (
                    text(await run(http, "Hi", headers={"authorization": "Bearer two"})) == "Hello"
                )
    (request,) = model.requests
    assert (request.body["model"], request.headers["authorization"]) == (
        "small:7b",
        "Bearer vendor-key",
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AGUI_MODEL", "gpt"),
        ("AGUI_AGENT", "nowhere:agent"),
        ("AGUI_API_KEYS", "secret-without-user"),
        ("AGUI_LIMITS__RUNS", "many"),
        ("AGUI_STORE", "postgres://user:secret@localhost"),
        ("AGUI_RETENTION_DAYS", "inf"),
        ("AGUI_CORS_ORIGINS", "*"),
        ("AGUI_API_KEY", "ann:secret"),
    ],
)
def test_a_bad_setting_stops_start_up_with_one_line_that_names_it(name, value, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", "import agui_trio.app"],
        env=clean_environment(**{name: value}),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, name in line, "secret" in line) == (1, True, False)


async def test_an_env_file_with_accents_loads_in_an_ascii_locale(tmp_path):
    async with fake_model(chat_text("Hello")) as model:
        lines = ["AGUI_MODEL=openai-chat:m", "AGUI_INSTRUCTIONS=Sé breve", "AGUI_STORE=sqlite:é.db"]
        (tmp_path / ".env").write_bytes("\n".join(lines).encode())
        ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        with hypercorn(cwd=tmp_path, OPENAI_BASE_URL=model.url, **ascii_locale) as server:
            async with httpx.AsyncClient(base_url=server.url, timeout=30) as http:
                assert text(await run(http, "Hi")) == "Hello"
    assert model.requests[0].body["messages"][0]["content"] == "Sé breve"
    assert "é.db".encode() in os.listdir(bytes(tmp_path))
