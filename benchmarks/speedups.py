"""What each departure from stock hypercorn and httpx gains."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable
from functools import partial

from . import live
from .bench import Bench, Row, Target, repeat
from .load import Load
from .peer_rows import BURST, SHORT
from .script import Script
from .servers import Server

PACED = Script(100, live.RATE)


def _settings(without: str) -> dict[str, str]:
    return {"AGUI_AGENT": "benchmarks.unpatched:AGENT", "WITHOUT": without}


async def paced_cpu(bench: Bench, server: Server) -> float:
    return 1000 * await bench.cpu_each(partial(server.load.run, PACED), server, at_once=25)


async def crowd_wait(bench: Bench, server: Server) -> float:
    """The median wait for an answer of 100 new connections, while bursts keep the server busy."""
    busy = asyncio.create_task(repeat(partial(server.load.run, BURST), bench.seconds, 8))
    await asyncio.sleep(bench.seconds / 4)
    crowd, began = Load(server.load.port), asyncio.get_running_loop().time()

    async def wait() -> float:
        await crowd.run(SHORT)
        return asyncio.get_running_loop().time() - began

    waits = await asyncio.gather(*(wait() for _ in range(100)))
    await busy
    crowd.close()
    return 1000 * statistics.median(waits)


def _row(
    name: str, title: str, unit: str, measure: Callable[[Bench, Server], Awaitable[float]], *parts
) -> Row:
    async def with_or_without(bench: Bench, case: str) -> float:
        async with bench.fresh(**_settings(case.removeprefix("no "))) as server:
            return await measure(bench, server)

    cases = [f"no {part}" for part in parts]
    targets = [Target(case, ">=", 1.05, ["as shipped"]) for case in cases]
    return Row(name, title, unit, with_or_without, ["as shipped", *cases], targets)


ROWS = [
    _row("gain-streams", "A live reply", "CPU ms", paced_cpu, "direct writes", "own transport"),
    _row("gain-accept", "A new connection's run under load", "ms", crowd_wait, "eager accepting"),
]
