"""Errors, retries and silence. The clock jumps, so no test waits."""

import ssl
import time
from contextlib import suppress
from email.utils import formatdate
from functools import partial

import httpx
import pytest
import trio
import trustme

from agui_trio import Agent, RunError
from agui_trio.errors import ConfigurationError
from agui_trio.terminals import OpenAIChat, base
from tests.support.model import CUT, HANG, Answer
from tests.support.processes import free_port
from tests.support.streams import text

from .apis import ANTHROPIC, CHAT, GEMINI
from .chatting import chatting, code, rejection


@pytest.mark.parametrize(
    ("status", "words", "expected", "hint"),
    [
        (401, "secret words", "MODEL_KEY_REFUSED", "_API_KEY"),
        (400, "secret words API_KEY_INVALID", "MODEL_KEY_REFUSED", "_API_KEY"),
        (404, "secret words", "MODEL_NOT_FOUND", "'m'"),
        (307, "secret words", "MODEL_NOT_FOUND", "base URL"),
        (429, "secret words insufficient_quota", "MODEL_RATE_LIMITED", "credit"),
        (400, "secret words: prompt is too long", "MODEL_CONTEXT_FULL", "too long"),
        (400, "secret words ResponsibleAIPolicyViolation", "MODEL_REFUSED", "filter"),
        (400, "secret words", "MODEL_REJECTED", "400"),
    ],
)
async def test_a_hopeless_failure_has_its_code_and_is_not_retried(
    api, status, words, expected, hint, caplog
):
    async with chatting(api, rejection(words, status)) as chat:
        error = (await chat.send("Hi"))[-1]
    assert error.code == expected and hint in error.message
    assert "secret words" not in error.message and "secret words" in caplog.text


@pytest.mark.parametrize(
    "words",
    [
        "Input is too long for requested model.",
        "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
        "This model's maximum prompt length is 131072 but the request contains 200000 tokens.",
        "Invalid request: Your request exceeded model token limit: 262144",
        "Range of input length should be [1, 129024]",
        "too_many_prompt_tokens",
        "Please reduce the length of the messages or completion.",
    ],
)
async def test_each_providers_overflow_has_the_one_code(words):
    async with chatting(CHAT, rejection(words)) as chat:
        assert code(await chat.send("Hi")) == "MODEL_CONTEXT_FULL"


async def test_a_refused_certificate_is_named_as_the_cause():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    async def greet(stream):
        with suppress(trio.BrokenResourceError):
            await stream.do_handshake()

    async with trio.open_nursery() as nursery:
        serve = partial(trio.serve_ssl_over_tcp, greet, 0, context, host="127.0.0.1")
        (listener,) = await nursery.start(serve)
        port = listener.transport_listener.socket.getsockname()[1]
        with pytest.raises(RunError, match="certificate was refused") as raised:
            await Agent(OpenAIChat("m", base_url=f"https://127.0.0.1:{port}")).run("Hi")
        nursery.cancel_scope.cancel()
    assert raised.value.code == "MODEL_UNREACHABLE"


async def test_a_key_that_the_provider_quotes_stays_out_of_the_log(caplog):
    key = "sk-0123456789"
    async with chatting(CHAT, rejection(f"Bad key {key}", 401), terminal={"api_key": key}) as chat:
        await chat.send("Hi")
    assert "Bad key" in caplog.text and key not in caplog.text


async def test_a_missing_key_is_named_before_anything_is_sent(api, monkeypatch):
    monkeypatch.delattr(base, "sender_for")  # so that nothing can leave, whatever happens
    with pytest.raises(RunError, match=api.terminal.key_variables[0]) as raised:
        await Agent(api.terminal("m")).run("Hi")
    assert raised.value.code == "MODEL_KEY_MISSING"


async def test_a_local_server_needs_no_key_unless_it_says_so(api):
    async with chatting(
        api, api.stream("Hi"), rejection("", 401), terminal={"api_key": ""}
    ) as chat:
        assert code(await chat.send("One")) is None
        assert code(await chat.send("Two")) == "MODEL_KEY_MISSING"


@pytest.mark.parametrize(
    ("status", "expected"), [(429, "MODEL_RATE_LIMITED"), (529, "MODEL_UNAVAILABLE")]
)
async def test_retries_back_off_and_then_give_up(autojump_clock, api, status, expected):
    async with chatting(api, *[rejection("busy", status)] * 3) as chat:
        assert code(await chat.send("Hi")) == expected
        assert 0.375 + 0.75 <= trio.current_time() <= 0.5 + 1


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_obeyed(autojump_clock, as_date):
    value = formatdate(time.time() + 40, usegmt=True) if as_date else "40"
    busy = rejection("busy", 429, **{"retry-after": value})
    async with chatting(CHAT, busy, CHAT.stream("Now")) as chat:
        assert text(await chat.send("Hi")) == "Now"
        assert 20 < trio.current_time() <= 40


async def test_googles_retry_delay_is_obeyed(autojump_clock):
    busy = Answer([b'{"error": {"details": [{"retryDelay": "17s"}]}}'], 429)
    async with chatting(GEMINI, busy, GEMINI.stream("Now")) as chat:
        assert text(await chat.send("Hi")) == "Now"
        assert trio.current_time() == pytest.approx(17, abs=1)


async def test_a_wait_of_over_a_minute_is_reported_instead():
    async with chatting(CHAT, rejection("busy", 429, **{"retry-after": "3600"})) as chat:
        assert code(await chat.send("Hi")) == "MODEL_RATE_LIMITED"


@pytest.mark.parametrize("failure", ["cut", "error event"])
async def test_a_failed_stream_is_retried_only_before_the_first_token(autojump_clock, api, failure):
    ending = CUT if failure == "cut" else api.rate_limit
    early, late = [*api.stream(stop=None), ending], [*api.stream("Half", stop=None), ending]
    async with chatting(api, early, late) as chat:
        events = await chat.send("Hi")
    assert text(events) == "Half"
    assert code(events) == ("MODEL_CUT_OFF" if failure == "cut" else "MODEL_RATE_LIMITED")
    assert "secret" not in events[-1].message


async def test_a_failed_response_is_still_counted():
    async with chatting(ANTHROPIC, [*ANTHROPIC.stream("Half", stop=None), CUT]) as chat:
        assert (await chat.send("Hi"))[-1].usage[0].input_tokens == 30


async def test_a_stalled_stream_is_an_error_and_is_closed(autojump_clock, api):
    stalled = [*api.stream("Half", stop=None), HANG]
    async with chatting(api, stalled, terminal={"timeout": 45}) as chat:
        assert code(await chat.send("Hi")) == "MODEL_TIMEOUT"
        assert trio.current_time() == pytest.approx(45, abs=1)
        await chat.model.left.wait()


@pytest.mark.parametrize("ending", [HANG, CUT], ids=["left open", "cut"])
async def test_a_whole_answer_counts_however_its_connection_ends(autojump_clock, api, ending):
    async with chatting(api, [*api.stream("Whole"), ending]) as chat:
        assert code(await chat.send("Hi")) is None
        assert trio.current_time() < 6


async def test_an_error_whose_body_never_ends_still_has_its_code(autojump_clock):
    async with chatting(CHAT, Answer([HANG], 404)) as chat:
        assert code(await chat.send("Hi")) == "MODEL_NOT_FOUND"


async def test_a_server_that_is_down_is_unreachable(autojump_clock, api):
    with pytest.raises(RunError) as raised:
        await Agent(api.terminal("m", base_url=f"http://127.0.0.1:{free_port()}")).run("Hi")
    assert raised.value.code == "MODEL_UNREACHABLE"


@pytest.mark.parametrize(
    "answer",
    [
        Answer([b"<html>Sign in</html>"], headers={"content-type": "text/html"}),
        Answer([b'{"status": "ok"}'], headers={"content-type": "application/json"}),
        [b"data: not json\n\n"],
        [b"data: [1]\n\n"],
        [b"data: " + b"[" * 100_000 + b"\n\n"],
    ],
    ids=["a page", "other JSON", "not JSON", "not an object", "too deep"],
)
async def test_a_200_that_is_no_answer_is_an_error(api, answer):
    async with chatting(api, answer) as chat:
        assert code(await chat.send("Hi")) == "MODEL_BAD_RESPONSE"


async def test_an_error_as_the_whole_body_of_a_200_has_its_code(api):
    async with chatting(api, rejection("model_not_found", 200)) as chat:
        assert code(await chat.send("Hi")) == "MODEL_NOT_FOUND"


async def test_the_callers_own_client_is_used_and_left_open(api):
    async with httpx.AsyncClient(headers={"x-team": "blue"}, verify=False) as client:
        async with chatting(api, api.stream("Hi"), terminal={"http_client": client}) as chat:
            assert text(await chat.send("Hi")) == "Hi"
        assert not client.is_closed
    assert chat.model.requests[0].headers["x-team"] == "blue"
    assert chat.model.requests[0].headers["accept"] == "text/event-stream"


async def test_a_header_is_trimmed_or_refused_without_its_value(api):
    async with chatting(api, api.stream("Hi"), terminal={"headers": {"x-key": "k\r\n"}}) as chat:
        assert text(await chat.send("Hi")) == "Hi"
    assert chat.model.requests[0].headers["x-key"] == "k"
    with pytest.raises(ConfigurationError, match=r"^The header 'x-key' holds a character that"):
        OpenAIChat("m", base_url="http://127.0.0.1:1", headers={"x-key": "se\ncret"})
