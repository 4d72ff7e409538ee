"""How long one caller's heavy request holds up everyone else."""

import asyncio
import base64
import os
import time
import uuid
from collections.abc import Awaitable, Callable

import httpx
import orjson

from .bench import Bench, Row, Target
from .load import BenchmarkError, message, run_input
from .script import Script
from .servers import Server

SHORT = Script(10)
SENTENCE = "The quarterly figures look steady, but please check the totals for March again. "

Work = Callable[[], Awaitable[object]]


async def _answered(server: Server, path: str, body: bytes, status: int = 200) -> None:
    stream = await server.load.post(path, body, b"")
    await stream.ended.wait()
    if stream.status != status or (status == 200 and b"RUN_FINISHED" not in stream.last_frames):
        raise BenchmarkError(f"{path} answered {stream.status}: {stream.last_frames[-300:]!r}")


def _run(server: Server, earlier=(), thread=None, status=200, agent="default", **fields) -> Work:
    body = run_input([*earlier, message("user", SHORT.prompt)], thread, **fields)
    return lambda: _answered(server, f"/agent/{agent}/run", body, status)


def _rows(count: int) -> list[dict]:
    return [{"id": number, "done": False} for number in range(count)]


def _photo() -> dict:
    source = {"type": "data", "mimeType": "image/png"}
    value = base64.b64encode(os.urandom(3 << 20)).decode()
    return message("user", [{"type": "image", "source": source | {"value": value}}])


async def empty_lists(server: Server, scale: int) -> Work:
    """It is over the limit on values."""
    return _run(
        server, status=413, forwardedProps=orjson.Fragment(b"[%b0]" % (b"[]," * 2_100_000 * scale))
    )


async def messages(server: Server, scale: int) -> Work:
    return _run(server, [message(role, SENTENCE) for role in ["user", "assistant"] * 2000 * scale])


async def reversed_state(server: Server, scale: int) -> Work:
    thread, rows = str(uuid.uuid4()), _rows(20_000 * scale)
    return _run(server, thread=thread, agent="reversing", state={"rows": rows})


async def photos(server: Server, scale: int) -> Work:
    return _run(server, [_photo() for _ in range(scale)])


async def connects(server: Server, scale: int) -> Work:
    """To a thread with five photos."""
    thread = str(uuid.uuid4())
    await _run(server, [_photo() for _ in range(5)], thread)()
    path, body = "/agent/default/connect", run_input([], thread)
    return lambda: asyncio.gather(*(_answered(server, path, body) for _ in range(10 * scale)))


async def events(server: Server, scale: int) -> Work:
    """Of a thread whose every run was sent a state of 500 kB."""
    thread = str(uuid.uuid4())
    await _run(server, thread=thread, state={"rows": _rows(20_000)})()
    for _ in range(40 * scale):
        await _run(server, thread=thread)()

    async def read() -> None:
        async with httpx.AsyncClient(timeout=60) as http:
            (await http.get(f"{server.url}/threads/{thread}/events")).raise_for_status()

    return read


async def subagents(server: Server, scale: int) -> Work:
    return _run(server, agent="fanning", forwardedProps={"children": 50 * scale})


INPUTS = [empty_lists, messages, reversed_state, photos, connects, events, subagents]


async def stall(bench: Bench, case: str) -> float:
    """The longest that another caller waits for the server, while the server is at work."""
    name, _, scale = case.partition(" x")
    prepare = next(one for one in INPUTS if one.__name__ == name.replace(" ", "_"))
    async with (
        bench.fresh(AGUI_AGENT="benchmarks.agents:AGENTS") as server,
        httpx.AsyncClient(base_url=server.url, timeout=60) as http,
    ):
        work = await prepare(server, int(scale))
        await http.get("/health")
        heavy, longest = asyncio.ensure_future(work()), 0.0
        while not heavy.done():
            began, cpu = time.monotonic(), server.cpu()
            await http.get("/health")
            longest = max(longest, min(time.monotonic() - began, server.cpu() - cpu))
        await heavy
    return 1000 * longest


CASES = [f"{one.__name__.replace('_', ' ')} x{scale}" for one in INPUTS for scale in (1, 10)]
ROWS = [
    Row(
        "stall",
        "The longest wait behind one heavy request",
        "ms",
        stall,
        CASES,
        [Target(case, "<=", 250) for case in CASES[1::2]],
    )
]
