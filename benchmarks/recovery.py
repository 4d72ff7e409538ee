"""What it takes for a run to outlive its process: the time lost, and the cost of being ready."""

import asyncio
import sys
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory

from . import storage
from .bench import Bench
from .load import BenchmarkError
from .peer_rows import held_run
from .script import Script
from .servers import LIBRARY, OURS

GRAPHS = {
    f"LangGraph, {style}": [sys.executable, "-m", "benchmarks.peers.graph", style]
    for style in ("blocking", "async")
}
STEPPERS = {OURS: [*LIBRARY, "steps"], **GRAPHS}


async def _moment_of(condition: Callable[[], object]) -> float:
    while not condition():
        await asyncio.sleep(0.002)
    return time.monotonic()


async def pause(bench: Bench, blow: str) -> float:
    """Seconds from one process leaving the model's reply to another asking for it again."""
    model, script = bench.model, Script(10, twist="hold")
    with TemporaryDirectory() as folder:
        store = f"sqlite:{folder}/threads.sqlite3"
        async with bench.fresh(AGUI_STORE=store) as old, bench.fresh(AGUI_STORE=store) as new:
            thread, _ = await held_run(old.load, script)
            reply = model.held.pop()
            if blow == "handover":
                old.process.terminate()
            else:
                old.kill()
            left = await _moment_of(reply.transport.is_closing)
            asked_again = await _moment_of(lambda: model.held)
            model.release()
            await (await new.load.connect(thread, script.text)).checked()
    return asked_again - left


async def sweep(bench: Bench, threads: int) -> float:
    found = await bench.job(*LIBRARY, "sweep", await storage._filled_store(bench, threads))
    if found["threads"] != ["orphan"]:
        raise BenchmarkError(f"the search for the one orphan found {found['threads']}")
    return 1e6 * found["seconds"]


async def _steps(bench: Bench, case: str) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        return await bench.job(*STEPPERS[case], f"{folder}/steps.sqlite3")


async def step_cpu(bench: Bench, case: str) -> float:
    return 1000 * (await _steps(bench, case))["seconds"]


async def step_bytes(bench: Bench, case: str) -> float:
    return (await _steps(bench, case))["bytes"] / 1000
