"""The rows in which this project is compared with itself, mostly at two sizes."""

import base64
import random
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Any

import orjson
from websockets.asyncio.client import connect

from . import recovery, storage
from .bench import Bench, Row, Target
from .load import BenchmarkError, message, run_input
from .peer_rows import BURST, SENTENCE, SHORT
from .script import TOKEN_BYTES, Script
from .servers import LIBRARY, OURS, PEERS, Server

LINEAR = 12
"""Ten times the size may cost this many times as much: ten, and room for noise."""
REPLIES = (200, 2000)
TURNS = (100, 1000)
TERMINALS = ("OpenAIChat", "OpenAI", "Anthropic", "Gemini")


async def _served(bench: Bench) -> Server:
    return await bench.warm(AGUI_AGENT="benchmarks.agents:AGENTS")


async def run_cost(bench: Bench, script: Script, showing: str = "", **options: Any) -> float:
    """CPU milliseconds for a run, whose stream must hold `showing`."""
    server = await _served(bench)
    if showing.encode() not in (await server.load.run(script, keep=True, **options)).body:
        raise BenchmarkError(f"the stream does not hold {showing}")
    return 1000 * await bench.cpu_each(partial(server.load.run, script, **options), server)


async def token_cost(bench: Bench, case: str) -> float:
    agent = {"OpenAIChat": "default", "none": "default", "ten layers": "layered"}.get(case, case)
    return 1000 * await run_cost(bench, BURST, agent=agent) / BURST.tokens


async def tool_argument(bench: Bench, kilobytes: int) -> float:
    script = Script(kilobytes * 1000 // TOKEN_BYTES, tool="look_up")
    return await run_cost(bench, script, f"{len(script.text)} characters", agent="equipped")


async def state_change(bench: Bench, kilobytes: int) -> float:
    rows = [{"id": number, "text": SENTENCE} for number in range(kilobytes * 10)]
    state = {"count": 0, "rows": rows}
    return await run_cost(bench, SHORT, "STATE_DELTA", agent="stateful", state=state)


async def attachment(bench: Bench, megabytes: int) -> float:
    image = base64.b64encode(random.Random(0).randbytes(megabytes * 10**6)).decode()
    part = {"type": "image", "source": {"type": "data", "mimeType": "image/png", "value": image}}
    return await run_cost(bench, SHORT, earlier=[message("user", [part])])


CALLS = {
    "no call": (SHORT, ""),
    "1 tool call": (Script(10, tool="look_up"), "60 characters"),
    "10 tool calls": (Script(10, tool="look_up", calls=10), "60 characters"),
    "1 sub-agent": (Script(10, tool="delegate"), "SUBAGENT_FINISHED"),
    "10 sub-agents": (Script(10, tool="delegate", calls=10), "SUBAGENT_FINISHED"),
}


async def calls(bench: Bench, case: str) -> float:
    return await run_cost(bench, *CALLS[case], agent="equipped")


async def remote(bench: Bench, tokens: int) -> float:
    return await run_cost(bench, Script(tokens), agent="remote")


async def websocket(bench: Bench, tokens: int) -> float:
    server, script = await bench.warm(), Script(tokens)

    async def run() -> None:
        body = orjson.Fragment(run_input([message("user", script.prompt)]))
        request = {"id": 1, "method": "agent/run", "params": {"agentId": "default"}, "body": body}
        await socket.send(orjson.dumps(request), text=True)
        events = []
        while "events" in (answer := orjson.loads(await socket.recv())):
            events += answer["events"]
        text = "".join(event.get("delta", "") for event in events).encode()
        if "result" not in answer or text != script.text or events[-1]["type"] != "RUN_FINISHED":
            raise BenchmarkError(f"the run is not whole, and ended with {answer}")

    async with connect(server.url.replace("http", "ws"), proxy=None) as socket:
        return 1000 * await bench.cpu_each(run, server)


async def _reply_cost(bench: Bench, tokens: int, *command: str) -> float:
    script = Script(tokens)
    found = await bench.job(*command, BURST.prompt, script.prompt)
    if found["digest"] != sha256(script.text).hexdigest():
        raise BenchmarkError("the reply is not what the model sent")
    return 1000 * found["seconds"]


async def embedded(bench: Bench, tokens: int) -> float:
    return await _reply_cost(bench, tokens, *LIBRARY, "embedded")


CLIENTS = {
    "Client, 10,000": (10_000, *LIBRARY, "client"),
    "Client, 100,000": (100_000, *LIBRARY, "client"),
    "@ag-ui/client, 100,000": (100_000, "node", str(PEERS / "client.mjs")),
}


async def client(bench: Bench, case: str) -> float:
    return await _reply_cost(bench, *CLIENTS[case], f"{bench.model.url}/run")


async def crossing(job: str, bench: Bench, loop: str) -> float:
    found = await bench.job(sys.executable, "-m", "benchmarks.crossing", job, loop)
    return 1e6 * found["seconds"]


def growth(
    name: str,
    title: str,
    measure: Callable[[Bench, int], Awaitable[float]],
    sizes: tuple[int, int],
    of: str,
    *,
    unit: str = "CPU ms",
    bound: float = LINEAR,
) -> Row:
    """A row that bounds how a cost grows from the smaller size to the larger."""
    cases = {f"{size:,} {of}": size for size in sizes}
    small, large = cases
    target = Target(large, "<=", bound, [small])
    return Row(
        name, title, unit, lambda bench, case: measure(bench, cases[case]), [*cases], [target]
    )


ROWS = [
    Row(
        "stores",
        "Live streams by store",
        "streams",
        storage.live_streams,
        ["SQLite", "memory"],
        [Target("SQLite", ">=", 0.8, ["memory"])],
        more_is_better=True,
    ),
    growth("stored", "Stored size of a thread", storage.stored, TURNS, "turns", unit="kB"),
    growth("connect", "`/connect`", storage.connect, TURNS, "turns"),
    growth("first-connect", "`/connect` after a restart", storage.first_connect, TURNS, "turns"),
    growth("run-start", "Request to first token", storage.run_start, TURNS, "turns", unit="ms"),
    growth("listing", "A page of 50", storage.listing, (1000, 100_000), "threads", bound=1.5),
    Row(
        "terminals",
        "A token, by terminal",
        "CPU µs",
        token_cost,
        TERMINALS,
        [Target(terminal, "<=", 1.5, ["OpenAIChat"]) for terminal in TERMINALS[1:]],
    ),
    growth("argument", "A tool argument in 6-byte pieces", tool_argument, (100, 1000), "kB"),
    growth("state", "A run that changes one key of the state", state_change, (100, 1000), "kB"),
    growth("attachment", "A run with an image", attachment, (1, 10), "MB"),
    Row(
        "client",
        "A client reducing deltas",
        "CPU ms",
        client,
        [*CLIENTS],
        [
            Target("Client, 100,000", "<=", LINEAR, ["Client, 10,000"]),
            Target("Client, 100,000", "<=", 1 / 2, ["@ag-ui/client, 100,000"]),
        ],
    ),
    Row(
        "middleware",
        "A token, by pass-through middleware",
        "CPU µs",
        token_cost,
        ["none", "ten layers"],
        [Target("ten layers", "<=", 1.05, ["none"])],
        effort=3,
    ),
    Row(
        "calls",
        "A short run, by what it calls",
        "CPU ms",
        calls,
        [*CALLS],
        [Target(case, "<=", None, ["no call"], "difference") for case in [*CALLS][1:]],
    ),
    Row(
        "asyncio-say",
        "`turn.say`, by loop",
        "CPU µs",
        partial(crossing, "say"),
        ["trio", "asyncio"],
        [Target("asyncio", "<=", 2, ["trio"])],
    ),
    Row(
        "asyncio-call",
        "A tool step, by the tool's loop",
        "CPU µs",
        partial(crossing, "call"),
        ["trio", "asyncio"],
        [Target("asyncio", "<=", 300, ["trio"], "difference")],
    ),
    growth("embedded", "A run on the embedded runtime", embedded, REPLIES, "tokens"),
    growth("websocket", "A run over WebSocket", websocket, REPLIES, "tokens"),
    growth("remote", "A run through `RemoteAgent`", remote, REPLIES, "tokens"),
    *(
        growth(f"redis-{count}", title, partial(storage.redis, processes=count), REPLIES, "tokens")
        for count, title in [
            (1, "A run and a reader on Redis, one process"),
            (2, "A run and a reader on Redis, two processes"),
        ]
    ),
    growth(
        "start-up", "Start-up", storage.start_up, (10_000, 100_000), "threads", unit="s", bound=1.5
    ),
    Row(
        "recovery",
        "Until a run goes on in another process",
        "s",
        recovery.pause,
        ["kill", "handover"],
        [Target("kill", "<=", 8), Target("handover", "<=", 1)],
    ),
    growth(
        "sweep",
        "A search for runs without a process",
        recovery.sweep,
        (1000, 100_000),
        "idle threads",
        unit="CPU µs",
        bound=1.5,
    ),
    *(
        Row(
            name,
            title,
            unit,
            measure,
            [*recovery.STEPPERS],
            [Target(OURS, "<=", most, [*recovery.GRAPHS])],
        )
        for name, title, unit, measure, most in [
            ("step", "A stored tool step", "CPU ms", recovery.step_cpu, 1 / 3),
            ("step-size", "Stored size of a tool step", "kB", recovery.step_bytes, 1 / 10),
        ]
    ),
]
