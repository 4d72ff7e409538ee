"""Waves of visitors, then a search for whatever they left behind."""

import asyncio
import json
import random
import re
import sqlite3
import time
from collections import Counter
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from agui_trio.errors import AguiError
from agui_trio.stores import DEFAULT_STORE

from ..bench import Bench
from ..load import BenchmarkError, Load, message
from ..model import Model, open_model
from ..script import Script
from ..servers import MOUNTED, OURS, Server
from .visits import HUGE_THREAD, STALL_SECONDS, WEIGHTS, RefusedError, Visit

AGENTS = "benchmarks.soak.agents:AGENTS"
HOSTS = (OURS, MOUNTED)
VISIT_SECONDS = 60
KILL_SECONDS = 15
QUIET_SECONDS = 15
WAVE_SECONDS = 60
PROVOKED = ("PlannedError", "ModelError", "httpx.RemoteProtocolError", "httpx.ReadError")
CROWDS = (3, 1)
"""Visitors in each half of a wave, as multiples of the limit on live runs."""


@dataclass
class Findings:
    visits: Counter[str] = field(default_factory=Counter)
    refusals: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    megabytes: list[float] = field(default_factory=list)
    """The server's memory after each half of a wave."""


async def visit(server: Server, kind, dice: random.Random, found: Findings) -> None:
    try:
        async with asyncio.timeout(VISIT_SECONDS):
            with closing(Load(server.load.port)) as load:
                await kind(Visit(server, load, dice))
        found.visits[kind.__name__] += 1
    except RefusedError:
        found.refusals += 1
        await asyncio.sleep(1 + dice.random())
    except (BenchmarkError, AguiError, OSError) as error:
        found.faults[f"{kind.__name__}: {str(error) or 'it never ended'}"] += 1
        await asyncio.sleep(1)


async def crowd(server: Server, runs: int, seconds: float, seed: int, found: Findings) -> None:
    began = time.monotonic()
    halves = len(CROWDS) * max(4, round(seconds / WAVE_SECONDS))

    async def visitor(number: int) -> None:
        dice = random.Random(f"{seed}/{number}")
        await asyncio.sleep(2 * dice.random())
        while (half := int((time.monotonic() - began) / seconds * halves)) < halves:
            if number < runs * CROWDS[half % len(CROWDS)]:
                await visit(server, *dice.choices([*WEIGHTS], WEIGHTS.values()), dice, found)
            else:
                await asyncio.sleep(2 * dice.random())

    async def at_least_once(kind) -> None:
        while not (found.visits[kind.__name__] or found.faults):
            await visit(server, kind, random.Random(seed), found)

    async with asyncio.TaskGroup() as visitors:
        for kind in WEIGHTS:  # even the shortest soak has them all
            visitors.create_task(at_least_once(kind))
        for number in range(runs * max(CROWDS)):
            visitors.create_task(visitor(number))
        for half in range(1, halves + 1):
            await asyncio.sleep(began + seconds * half / halves - time.monotonic())
            found.megabytes.append(server.memory() / 1e6)
            print(
                f"{time.monotonic() - began:5.0f} s: {found.visits.total():,} visits, "
                f"{found.refusals:,} refused, {found.faults.total()} faults, "
                f"{found.megabytes[-1]:.0f} MB",
                flush=True,
            )


async def kills(model: Model, server: Server, seconds: float, seed: int, found: Findings) -> None:
    """One at a time, since a neighbour would take over the last one's run and die with it."""

    async def survive_a_kill(visitor: Visit) -> None:
        settings = {"AGUI_AGENT": AGENTS, "AGUI_STORE": f"sqlite:{store_of(server)}"}
        host = dice.choice(HOSTS)
        async with Bench(model, AsyncExitStack()).fresh(host, **settings) as neighbour:
            await visitor.survive_a_kill(neighbour)

    dice, deadline = random.Random(seed), time.monotonic() + seconds
    while True:
        await visit(server, survive_a_kill, dice, found)
        if time.monotonic() + KILL_SECONDS > deadline:
            return
        await asyncio.sleep(KILL_SECONDS)


def store_of(server: Server) -> Path:
    return server.folder / DEFAULT_STORE.partition(":")[2]


def memory_grows(megabytes: list[float], seconds: float) -> bool:
    """Compares the last quarter with the second. In a short soak, caches are still filling."""
    quarter = len(megabytes) // 4
    allowed = 1.05 if seconds >= 600 else 1.3
    return median(megabytes[-quarter:]) > allowed * median(megabytes[quarter : 2 * quarter])


async def tasks(server: Server) -> Counter[str]:
    census = await server.load.run(Script(0), agent="census", keep=True)
    return Counter(json.loads("".join(event.get("delta", "") for event in census.events())))


async def leftovers(server: Server, model: Model, runs: int, before: Counter[str]) -> list[str]:
    extra_tasks = dict(await tasks(server) - before)
    sockets = server.sockets()
    pooled = sum(remote == model.port for _, remote in sockets)
    with closing(sqlite3.connect(store_of(server))) as database:
        [leases] = database.execute("SELECT count(*) FROM leases").fetchone()
    left = {  # one client's socket is the census's
        "leases": leases,
        "sockets of clients": sum(local == server.load.port for local, _ in sockets) - 1,
        "model replies still open": sum(c.written < len(c.writes) for c in model.connections),
        "more model sockets than runs are allowed": max(0, pooled - runs),
        "tasks": extra_tasks,
    }
    return [f"left behind, {what}: {amount}" for what, amount in left.items() if amount]


def unplanned_errors(log: str) -> set[str]:
    """The exceptions in the log, except those that the visits provoke."""
    raised = set(re.findall(r"^[ |]*([\w.]+(?:Error|Exception))\b", log, re.MULTILINE))
    return {name for name in raised if not name.endswith(PROVOKED)}


async def soak(seconds: float, runs: int, seed: int = 0, host: str = OURS) -> Findings:
    found = Findings()
    settings = {
        "AGUI_AGENT": AGENTS,
        "AGUI_LIMITS__RUNS": str(runs),
        "AGUI_LIMITS__STALL_SECONDS": str(STALL_SECONDS),
    }
    async with (
        open_model() as model,
        Bench(model, AsyncExitStack()).fresh(host, **settings) as server,
    ):
        await server.load.run(Script(1), thread=HUGE_THREAD, earlier=[message("user", "x" * 2**22)])
        before = await tasks(server)
        await asyncio.gather(
            crowd(server, runs, seconds, seed, found), kills(model, server, seconds, seed, found)
        )
        deadline = time.monotonic() + QUIET_SECONDS
        while (
            left := await leftovers(server, model, runs, before)
        ) and time.monotonic() < deadline:
            await asyncio.sleep(0.5)
        found.faults.update(left)
        found.faults.update(f"the log holds {name}" for name in unplanned_errors(server.log))
    if not found.refusals:
        found.faults["nothing was refused beyond capacity"] += 1
    if memory_grows(found.megabytes, seconds):
        found.faults["memory did not level off"] += 1
    return found
