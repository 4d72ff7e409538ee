"""Dictation, against an OpenAI-compatible server on loopback."""

import base64
from contextlib import asynccontextmanager
from io import BytesIO

import httpx
import pytest
import trio
from werkzeug.wrappers import Request

from agui_trio import Limits
from agui_trio.demo import demo_agent
from agui_trio.errors import ConfigurationError
from agui_trio.server import OpenAITranscriber
from agui_trio.settings import Settings
from agui_trio.stock import build_app
from tests.support.model import CUT, HANG, Answer, fake_model
from tests.support.serving import serving, serving_app

AUDIO = bytes(range(256)) * 4000 + b"\r\n--"
DIGITS = base64.b64encode(AUDIO).decode()
HELLO = [b'{"text": "hello"}']


@asynccontextmanager
async def dictation(*answers, timeout=30, **options):
    async with fake_model(*answers) as service:
        listener = OpenAITranscriber("ears", api_key="key", base_url=service.url, timeout=timeout)
        async with serving(demo_agent, transcriber=listener, **options) as http:
            yield http, service.requests


def form(audio=AUDIO, media_type="audio/mp4; codecs=mp4a", field="audio"):
    return {"url": "/transcribe", "files": {field: ("recording.webm", audio, media_type)}}


def envelope(audio=DIGITS, media_type="AUDIO/MP4"):
    body = {"audio": audio, "mimeType": media_type, "filename": "recording.webm"}
    return {"url": "/", "json": {"method": "transcribe", "body": body}}


def refusal(response):
    return response.status_code, response.json()["error"], response.json()["retryable"]


@pytest.mark.parametrize("sent", [form(), envelope(), envelope(f"data:audio/mp4;base64,{DIGITS}")])
async def test_a_recording_reaches_the_service_unchanged_and_its_text_comes_back(sent):
    async with dictation(HELLO) as (http, requests):
        assert (await http.get("/info")).json()["audioFileTranscriptionEnabled"] is True
        response = await http.post(**sent, headers={"authorization": "Bearer the-users-own"})
    assert response.json() == {"text": "hello", "size": len(AUDIO), "type": "audio/mp4"}
    (request,) = requests
    assert (request.path, request.headers["authorization"]) == (
        "/audio/transcriptions",
        "Bearer key",
    )
    with Request.from_values(
        method="POST",
        input_stream=BytesIO(request.content),
        content_type=request.headers["content-type"],
    ) as parsed:
        file = parsed.files["file"]
        assert (parsed.form["model"], file.filename, file.read()) == (
            "ears",
            "recording.mp4",
            AUDIO,
        )


async def test_without_a_transcriber_info_and_the_route_say_so():
    async with serving(demo_agent) as http:
        assert (await http.get("/info")).json()["audioFileTranscriptionEnabled"] is False
        assert refusal(await http.post(**form())) == (503, "service_not_configured", False)


def raw(content, content_type):
    return {"url": "/transcribe", "content": content, "headers": {"content-type": content_type}}


async def test_a_bad_request_never_reaches_the_service():
    async with dictation(limits=Limits(body_bytes=2_000_000)) as (http, requests):
        for sent, status, code in [
            (form(media_type="text/html"), 400, "invalid_audio_format"),
            (form(b""), 400, "audio_too_short"),
            (form(field="file"), 400, "invalid_request"),
            (form(AUDIO * 2), 413, "TOO_LARGE"),
            (envelope("not base64!"), 400, "invalid_request"),
            (envelope("é"), 400, "invalid_request"),
            (envelope(media_type=None), 400, "invalid_request"),
            (raw(b"junk", "multipart/form-data; boundary=x"), 400, "invalid_request"),
            (raw(b"junk", "multipart/form-data"), 400, "invalid_request"),
            (raw(b"junk", "text/plain"), 415, "UNSUPPORTED_MEDIA_TYPE"),
            (form() | {"url": "/agent/default/run"}, 415, "UNSUPPORTED_MEDIA_TYPE"),
        ]:
            assert refusal(await http.post(**sent)) == (status, code, False)
    assert requests == []


async def test_a_form_is_taken_only_from_the_servers_own_origin_and_named_ones():
    async with dictation(HELLO, HELLO, cors_origins=["https://app.example"]) as (http, requests):
        origins = ["https://other.example", "null", "https://app.example", str(http.base_url)]
        responses = [await http.post(**form(b"a"), headers={"origin": o}) for o in origins]
    assert [response.status_code for response in responses] == [403, 403, 200, 200]
    assert len(requests) == 2


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Answer([b"secret"], 401), (401, "auth_failed", False)),
        (Answer([b"secret"], 413), (400, "audio_too_long", False)),
        (Answer([b"secret"], 429), (429, "rate_limited", True)),
        (Answer([b'{"text": "secret"}'], 400), (500, "provider_error", False)),
        (Answer([b"secret"], 503), (500, "provider_error", True)),
        (Answer([b"<html>secret"]), (500, "provider_error", False)),
        (Answer([b"secret", CUT]), (502, "network_error", True)),
        (Answer([HANG]), (502, "network_error", True)),
    ],
)
async def test_a_failure_gets_copilotkits_code_and_none_of_the_services_words(answer, expected):
    async with dictation(answer, timeout=0.2 if HANG in answer.items else 30) as (http, _):
        response = await http.post(**form(b"a"))
    assert refusal(response) == expected
    assert "secret" not in response.text


def test_openai_itself_needs_a_key(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ConfigurationError, match="OPENAI_API_KEY"):
        OpenAITranscriber("ears")


async def test_the_stock_app_is_set_up_from_the_environment(monkeypatch):
    async with fake_model(HELLO) as service:
        monkeypatch.setenv("AGUI_TRANSCRIPTION_MODEL", "ears")
        monkeypatch.setenv("OPENAI_BASE_URL", service.url)
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        app = await trio.to_thread.run_sync(build_app, Settings(store="memory"))
        async with serving_app(app) as url, httpx.AsyncClient(base_url=url, timeout=30) as http:
            assert (await http.post(**form(b"a"))).json()["text"] == "hello"


async def test_recordings_past_the_limit_are_refused_until_one_is_done():
    waiting, full, finish = [], trio.Event(), trio.Event()

    async def transcriber(audio, media_type):
        waiting.append(audio)
        if len(waiting) == 32:
            full.set()
        await finish.wait()
        return "Hello"

    async with serving(demo_agent, transcriber=transcriber) as http:
        async with trio.open_nursery() as nursery:
            for _ in range(32):
                nursery.start_soon(lambda: http.post(**form(b"sound")))
            await full.wait()
            refused = await http.post(**form(b"sound"))
            finish.set()
        assert (refused.status_code, refused.json()["error"]) == (429, "rate_limited")
        assert (await http.post(**form(b"sound"))).json()["text"] == "Hello"
