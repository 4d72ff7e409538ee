"""Measurements of long threads, many threads and the stores."""

import asyncio
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from . import live
from .bench import Bench
from .load import BenchmarkError, Stream
from .peer_rows import TURN, finish, held_run, replay_cpu, take_turn
from .script import Script
from .servers import CORES, LIBRARY, OURS, REDIS, Server, environment, open_server


async def live_streams(bench: Bench, store: str) -> float:
    if store == "SQLite":
        return await live.capacity(bench, await bench.warm(), OURS)
    bench.kept.setdefault(("capacity", store), bench.kept["capacity", OURS])
    return await live.capacity(bench, await bench.warm(AGUI_STORE=store), store)


def _new_store(bench: Bench) -> str:
    return f"sqlite:{bench.stack.enter_context(TemporaryDirectory())}/threads.sqlite3"


@dataclass
class LongThread:
    """A thread, alone in its store, whose client resends everything."""

    store: str
    server: Server
    messages: list[Any] = field(default_factory=list)
    stored_bytes: int = 0

    @property
    def turns(self) -> int:
        return len(self.messages) // 2


async def _long_thread(bench: Bench, turns: int) -> LongThread:
    async def converse() -> LongThread:
        store = _new_store(bench)
        server = await bench.stack.enter_async_context(bench.fresh(AGUI_STORE=store))
        thread, empty = LongThread(store, server), _size(store)
        for _ in range(turns):
            await take_turn(server.load, "long", thread.messages)
        thread.stored_bytes = _size(store) - empty
        return thread

    return await bench.once(("resent thread", turns), converse)


def _size(store: str) -> int:
    with closing(sqlite3.connect(store.removeprefix("sqlite:"))) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return database.execute(query).fetchone()[0]


async def stored(bench: Bench, turns: int) -> float:
    return (await _long_thread(bench, turns)).stored_bytes / 1e3


async def connect(bench: Bench, turns: int) -> float:
    thread = await _long_thread(bench, turns)
    return await replay_cpu(bench, thread.server, "long", thread.turns)


async def first_connect(bench: Bench, turns: int) -> float:
    """On a process that has never seen the thread, as after a restart."""
    thread = await _long_thread(bench, turns)
    async with bench.fresh(AGUI_STORE=thread.store) as server:
        await server.settle()
        before = server.cpu()
        await (await server.load.connect("long", TURN.text * thread.turns)).checked()
        return 1000 * (server.cpu() - before)


async def run_start(bench: Bench, turns: int) -> float:
    thread = await _long_thread(bench, turns)
    async with bench.watching(thread.server):
        runs = [await take_turn(thread.server.load, "long", thread.messages) for _ in range(10)]
    return 1000 * sum(run.arrivals[0][0] - run.sent_at for run in runs) / len(runs)


async def _filled_store(bench: Bench, threads: int) -> str:
    async def fill() -> str:
        store = _new_store(bench)
        await bench.job(*LIBRARY, "fill", store, str(threads), cores=CORES)
        return store

    return await bench.once(("filled store", threads), fill)


async def listing(bench: Bench, threads: int) -> float:
    found = await bench.job(*LIBRARY, "listing", await _filled_store(bench, threads))
    if found["listed"] != 500:
        raise BenchmarkError(f"ten pages of 50 held {found['listed']} threads")
    return 1000 * found["seconds"]


async def start_up(bench: Bench, threads: int) -> float:
    store = await _filled_store(bench, threads)
    began = time.monotonic()
    async with bench.fresh(AGUI_STORE=store):
        return time.monotonic() - began


async def redis(bench: Bench, tokens: int, processes: int) -> float:
    """A run, and a reader who joins it on the last process. Redis's own CPU counts too."""
    opened = open_server(REDIS, environment(bench.model))
    database = await bench.once("redis", partial(bench.stack.enter_async_context, opened))
    store = f"redis://127.0.0.1:{database.load.port}"
    servers = [await bench.warm(AGUI_STORE=store, COPY=str(copy)) for copy in range(processes)]
    script, batch = Script(tokens, twist="hold"), 8

    async def followed_run() -> list[Stream]:
        thread, run = await held_run(servers[0].load, script)
        reader = await servers[-1].load.connect(thread, script.text)
        await reader.begun.wait()
        return [run, reader]

    async def followed_runs() -> None:
        pairs = await asyncio.gather(*(followed_run() for _ in range(batch)))
        await finish(bench, [stream for pair in pairs for stream in pair])

    return 1000 * await bench.cpu_each(followed_runs, *servers, database) / batch
