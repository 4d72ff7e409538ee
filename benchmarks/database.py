"""What PostgreSQL carries. It syncs to disk, and shares the core of the load, not the server's."""

import asyncio
import re
import sys
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import psutil

from . import live
from .bench import Bench, Row, Target
from .load import BenchmarkError
from .own_rows import growth
from .peer_rows import SHORT
from .script import Script
from .servers import CORES, OURS, Server

JOBS = [sys.executable, "-m", "benchmarks.database_jobs"]
THREADS = (1000, 100_000)
PACED = Script(4 * live.RATE, live.RATE)
RUNS = {
    "a short reply": SHORT,
    "with a tool call": Script(10, tool="look_up"),
    "a reply of 4 s": PACED,
}
LOADS = {
    "200 short replies": (SHORT, 200),
    "100 replies of 4 s": (PACED, 100),
    "one reply of 4 s": (PACED, 1),
}
SIZE = """
SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables
WHERE schemaname = 'agui_trio'
"""


async def _postgres(bench: Bench) -> Any:
    async def start() -> Any:
        from tests.support.postgres import PostgresServer

        return bench.stack.enter_context(PostgresServer(fsync=True))

    return await bench.once("postgres", start)


async def streams(bench: Bench, store: str) -> float:
    if store == "SQLite":
        return await live.capacity(bench, await bench.warm(), OURS)
    bench.kept.setdefault(("capacity", store), bench.kept["capacity", OURS])
    server = await bench.warm(AGUI_STORE=(await _postgres(bench)).url)
    return await live.capacity(bench, server, store)


async def answer(store: str, question: str, bench: Bench, threads: int) -> float:
    async def fill() -> str:
        if store == "sqlite":
            address = f"sqlite:{bench.stack.enter_context(TemporaryDirectory())}/threads.sqlite3"
        else:
            address = f"{(await _postgres(bench)).url}?schema=threads_{threads}"
        await bench.job(*JOBS, "fill", address, str(threads), cores=CORES)
        return address

    found = await bench.job(*JOBS, "ask", await bench.once((store, threads), fill), question)
    if found["threads"] != (50 if question == "listing" else threads):
        raise BenchmarkError(f"the {question} covered {found['threads']} threads")
    return 1000 * found["seconds"]


async def _served(bench: Bench) -> Server:
    address = (await _postgres(bench)).url
    agents = "benchmarks.agents:AGENTS"
    return await bench.warm(AGUI_AGENT=agents, AGUI_STORE=address, AGUI_METRICS="true")


async def writes(bench: Bench, run: str) -> float:
    """Claims and appends, as the server's own metrics count them."""
    server = await _served(bench)

    async def so_far() -> float:
        async with httpx.AsyncClient(trust_env=False) as http:
            text = (await http.get(f"{server.url}/metrics")).text
        pattern = r'agui_store_seconds_count\{operation="(?:claim|append)"\} (\S+)'
        return sum(map(float, re.findall(pattern, text)))

    before = await so_far()
    await server.load.run(RUNS[run], agent="equipped")
    return await so_far() - before


async def _growth_per_run(bench: Bench, load: str, read: Callable[[], float]) -> float:
    """The runs start evenly, over two seconds."""
    server, (script, runs) = await _served(bench), LOADS[load]

    async def run(number: int) -> None:
        await asyncio.sleep(number * 2 / runs)
        await server.load.run(script)

    before = read()
    await asyncio.gather(*map(run, range(runs)))
    return (read() - before) / runs


async def database_cpu(bench: Bench, load: str) -> float:
    main = psutil.Process((await _postgres(bench)).process.pid)

    def used() -> float:
        """With that of the processes that have ended."""
        return sum(sum(process.cpu_times()[:4]) for process in [main, *main.children()])

    return 1000 * await _growth_per_run(bench, load, used)


async def database_size(bench: Bench, load: str) -> float:
    postgres = await _postgres(bench)
    return await _growth_per_run(bench, load, lambda: postgres.ask(SIZE)[0][0]) / 1000


def _flat(name: str, title: str, store: str, question: str) -> Row:
    measure = partial(answer, store, question)
    return growth(name, title, measure, THREADS, "threads", unit="ms", bound=1.5)


ROWS = [
    Row(
        "postgres-streams",
        "Live streams on PostgreSQL",
        "streams",
        streams,
        ["SQLite", "PostgreSQL"],
        [Target("PostgreSQL", ">=", 0.8, ["SQLite"])],
        more_is_better=True,
    ),
    _flat("postgres-listing", "A page of 50 from PostgreSQL", "postgres", "listing"),
    _flat("postgres-totals", "A user's and a thread's usage from PostgreSQL", "postgres", "totals"),
    _flat("sqlite-totals", "A user's and a thread's usage from SQLite", "sqlite", "totals"),
    Row("writes", "Writes to the store for one run", "writes", writes, list(RUNS)),
    Row("postgres-cpu", "PostgreSQL's work for one run", "CPU ms", database_cpu, list(LOADS)),
    Row("postgres-size", "PostgreSQL's growth for one run", "kB", database_size, [*LOADS][:2]),
]
