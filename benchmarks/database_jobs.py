"""Filling a store and timing its answers, one job per process. Each prints its findings as JSON."""

import json
import statistics
import sys
import time

import trio

from agui_trio.stores import Extras, Lease, Store, ThreadKey, open_store

USER = "ann"
USAGE = Extras(counts={"input_tokens~mock~mock": 10, "output_tokens~mock~mock": 1})


async def fill(address: str, threads: str) -> dict:
    """All are one user's, which is the worst case."""

    async def write() -> None:
        for number in numbers:
            lease = Lease(ThreadKey(USER, f"thread-{number}"), "run")
            await store.claim(lease, agent_id="default", name=f"Thread {number}")
            await store.append(lease, bytes(200), release=True, extras=USAGE)

    numbers = iter(range(int(threads)))
    async with open_store(address) as store, trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(write)
    return {}


async def _listing(store: Store) -> int:
    return len((await store.list_threads(USER, agent_id="default", limit=50)).threads)


async def _totals(store: Store) -> int:
    of_thread = await store.totals(USER, thread_id="thread-7")
    return sum((await store.totals(USER)).values()) // sum(of_thread.values())


async def ask(address: str, question: str) -> dict:
    """By the clock, so that the database's own work counts."""
    seconds = []
    async with open_store(address) as store:
        for _ in range(300):
            began = time.perf_counter()
            threads = await {"listing": _listing, "totals": _totals}[question](store)
            seconds.append(time.perf_counter() - began)
    return {"seconds": statistics.median(seconds), "threads": threads}


if __name__ == "__main__":
    print(json.dumps(trio.run({"fill": fill, "ask": ask}[sys.argv[1]], *sys.argv[2:])))
