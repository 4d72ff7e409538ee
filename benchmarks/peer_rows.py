"""The rows in which every server does the same work."""

import asyncio
import statistics
import uuid
from dataclasses import replace
from functools import partial
from typing import Any

from . import live
from .bench import Bench, Row, Target, repeat
from .load import BenchmarkError, Load, Stream, message, run_input
from .script import Script
from .servers import MOUNTED, NODE, OURS, Server

RIVALS = (NODE, "pydantic-ai", "fastapi")
ALL = (OURS, MOUNTED, *RIVALS)
WITH_THREADS = (OURS, MOUNTED, NODE)
"""The others keep no threads and have no `/connect`."""

BURST = Script(2000)
SHORT = Script(10)
TURN = Script(50)
READERS = 500
SENTENCE = "The quarterly figures look steady, but please check the totals for March again. "
CONTEXT = [{"description": "Catalog", "value": SENTENCE * 750}]
"""60 kB, as a page with an A2UI catalog sends on every turn."""
FIVE_STEPS = Script(10, tool="look_up_7", steps=5)


async def live_streams(bench: Bench, name: str) -> float:
    return await live.capacity(bench, await bench.warm(name), name)


async def burst(bench: Bench, name: str) -> float:
    server = await bench.warm(name)
    return BURST.tokens / await bench.cpu_each(partial(server.load.run, BURST), server, at_once=4)


async def short_runs(bench: Bench, name: str, messages: int = 0) -> float:
    server = await bench.warm(name)
    exchange = [("user", SENTENCE), ("assistant", SENTENCE * 5)]
    earlier = [message(*said) for said in exchange * (messages // 2)]
    run = partial(server.load.run, SHORT, earlier=earlier)
    # The servers are closest here, so these samples need the least noise.
    return 1 / await bench.cpu_each(run, server, at_once=8, longer=4)


async def take_turn(load: Load, thread: str, earlier: list[Any]) -> Stream:
    """Send the whole thread and a question, as CopilotKit does, and add the turn to it."""
    earlier.append(message("user", SENTENCE + TURN.prompt))
    body = run_input(earlier, thread, context=CONTEXT)
    stream = await (await load.post("/agent/default/run", body, TURN.text, keep=True)).checked()
    said = next(event for event in stream.events() if event["type"].startswith("TEXT_MESSAGE"))
    earlier.append(message("assistant", TURN.text.decode()) | {"id": said["messageId"]})
    return stream


async def next_turn(bench: Bench, name: str) -> float:
    server, thread = await bench.warm(name), "resent"

    async def converse() -> list[Any]:
        exchange = [("user", SENTENCE + TURN.prompt), ("assistant", TURN.text.decode())]
        earlier = [] if name in WITH_THREADS else [message(*said) for said in exchange * 500]
        while len(earlier) < 1000:
            await take_turn(server.load, thread, earlier)
        return earlier

    earlier = await bench.once((thread, name), converse)
    await server.settle()
    async with bench.watching(server):
        before = server.cpu()
        for _ in range(turns := 30):
            await take_turn(server.load, thread, earlier)
        return turns / (server.cpu() - before)


async def tool_steps(bench: Bench, name: str) -> float:
    settings = {"AGUI_AGENT": "benchmarks.agents:AGENTS"} if name in (OURS, MOUNTED) else {}
    server = await bench.warm(name, **settings)

    async def run() -> None:
        stream = await server.load.run(FIVE_STEPS, agent="toolkit", keep=True)
        results = (event for event in stream.events() if event["type"] == "TOOL_CALL_RESULT")
        if sum("60 characters" in result["content"] for result in results) != FIVE_STEPS.steps:
            raise BenchmarkError("a tool's result is missing")

    await bench.once(("tools", name), partial(repeat, run, 9 if name == NODE else 1, 8))
    return 1 / await bench.cpu_each(run, server, at_once=8, longer=4)


async def idle_delay(bench: Bench, name: str) -> float:
    server = await bench.warm(name)
    bench.model.sent_at.clear()
    async with bench.watching(server):
        stream = await server.load.run(Script(75, live.RATE, twist="timed"))
    times = zip(bench.model.sent_at, stream.token_times(), strict=True)
    return 1000 * statistics.median(arrived - sent for sent, arrived in times)


async def memory(bench: Bench, name: str) -> float:
    async with bench.fresh(name) as server:
        load = asyncio.create_task(live.steady_load(server.load, 25))
        await asyncio.sleep(live.REPLY_SECONDS + live.STEADY_SECONDS)
        resident = server.memory()
        await load
    return resident / 1e6


async def held_run(load: Load, script: Script) -> tuple[str, Stream]:
    thread = str(uuid.uuid4())
    run = await load.start(script, thread=thread)
    await run.begun.wait()
    return thread, run


async def _attach(load: Load, thread: str, script: Script) -> list[Stream]:
    """Readers that have each had the first token. They come in groups that fit a listen queue."""
    readers: list[Stream] = []
    while len(readers) < READERS:
        readers += await asyncio.gather(*(load.connect(thread, script.text) for _ in range(50)))
        for reader in readers:
            await reader.begun.wait()
    return readers


async def finish(bench: Bench, streams: list[Stream]) -> None:
    bench.model.release()
    for stream in streams:
        await stream.checked()


async def reader_memory(bench: Bench, name: str) -> float:
    script = Script(2, twist="hold")
    async with bench.fresh(name) as server:
        thread, run = await held_run(server.load, script)
        await server.settle()
        before = server.memory()
        readers = await _attach(server.load, thread, script)
        each = (server.memory() - before) / READERS
        await finish(bench, [run, *readers])
    return each / 1e3


async def fan_out(bench: Bench, name: str) -> float:
    server = await bench.warm(name)
    script = Script(200, live.RATE, twist="hold")
    async with bench.watching(server):
        before = server.cpu()
        thread, run = await held_run(server.load, script)
        await finish(bench, [run, *await _attach(server.load, thread, script)])
        return server.cpu() - before


async def replay_cpu(bench: Bench, server: Server, thread: str, turns: int) -> float:
    async def reload() -> None:
        await (await server.load.connect(thread, TURN.text * turns)).checked()

    return 1000 * await bench.cpu_each(reload, server)


async def replay(bench: Bench, name: str) -> float:
    server = await bench.warm(name)

    async def converse() -> None:
        for _ in range(1000):
            await server.load.run(TURN, thread="long")

    await bench.once(("long thread", name), converse)
    return await replay_cpu(bench, server, "long", 1000)


def _with_mounted_target(row: Row) -> Row:
    relation, bound = (">=", 0.75) if row.more_is_better else ("<=", 1.25)
    return replace(row, targets=[*row.targets, Target(MOUNTED, relation, bound, [OURS])])


_ROWS = [
    Row(
        "live",
        "Live streams on one core",
        "streams",
        live_streams,
        ALL,
        [Target(OURS, ">=", 4.5, RIVALS)],
        more_is_better=True,
    ),
    Row(
        "burst",
        "Tokens in a burst",
        "per CPU second",
        burst,
        ALL,
        [Target(OURS, ">=", 15, RIVALS)],
        more_is_better=True,
    ),
    Row(
        "short",
        "Ten-token runs",
        "per CPU second",
        short_runs,
        ALL,
        [Target(OURS, ">=", 2, RIVALS)],
        more_is_better=True,
    ),
    Row(
        "history",
        "Runs with 200 earlier messages",
        "per CPU second",
        partial(short_runs, messages=200),
        ALL,
        [Target(OURS, ">=", 2, RIVALS)],
        more_is_better=True,
    ),
    Row(
        "next-turn",
        "The next turn of a 500-turn thread",
        "per CPU second",
        next_turn,
        ALL,
        [Target(OURS, ">=", 4, RIVALS)],
        more_is_better=True,
    ),
    Row(
        "tool-steps",
        "Runs of five tool steps",
        "per CPU second",
        tool_steps,
        (*ALL, "langgraph"),
        [Target(OURS, ">=", 2, (*RIVALS, "langgraph"))],
        more_is_better=True,
    ),
    Row(
        "delay",
        "Delay added to a token when idle",
        "ms",
        idle_delay,
        ALL,
        [Target(OURS, "<=", 2, RIVALS, by="difference")],
    ),
    Row("memory", "Memory at 25 streams", "MB", memory, ALL, [Target(OURS, "<=", 95)]),
    Row(
        "reader-memory",
        "Memory per idle reader",
        "kB",
        reader_memory,
        WITH_THREADS,
        [Target(OURS, "<=", 150)],
    ),
    Row(
        "fan-out",
        "One run to 500 readers",
        "CPU s",
        fan_out,
        WITH_THREADS,
        [Target(OURS, "<=", 1 / 2, [NODE])],
    ),
    Row(
        "replay",
        "Replay of a 1,000-turn thread",
        "CPU ms",
        replay,
        WITH_THREADS,
        [Target(OURS, "<=", 1 / 2, [NODE])],
    ),
]
ROWS = [_with_mounted_target(row) for row in _ROWS]
