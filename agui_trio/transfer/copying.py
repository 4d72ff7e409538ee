"""Copying every thread of a store, and its users' totals."""

from collections.abc import Callable

import trio

from ..stores import Store, ThreadKey
from .whole import Arrival, read_thread, write_thread

_AT_ONCE = 32  # threads, whose writes share commits


async def keys_of(store: Store, owner: str) -> list[ThreadKey]:
    """Last updated first, archived ones too."""
    keys, cursor = list[ThreadKey](), None
    while True:
        page = await store.list_threads(owner, include_archived=True, limit=200, cursor=cursor)
        keys += (ThreadKey(owner, thread.id) for thread in page.threads)
        if (cursor := page.next_cursor) is None:
            return keys


async def copy_store(
    source: Store, target: Store, on_progress: Callable[[int, int], object] = lambda *_: None
) -> dict[ThreadKey, Arrival]:
    """Returns what came of each thread. `on_progress` gets how many are done, of how many."""
    keys: list[ThreadKey] = []
    for owner in await source.owners():
        keys += await keys_of(source, owner)
        await _copy_totals(source, target, owner)
    arrivals: dict[ThreadKey, Arrival] = {}
    waiting = iter(keys)

    async def work() -> None:
        for key in waiting:
            if thread := await read_thread(source, key):
                # A live run's copy would be taken for a dead one, and its steps done twice.
                arrivals[key] = (
                    Arrival.BUSY
                    if thread.is_held
                    else await write_thread(target, thread, may_extend=True)
                )
            on_progress(len(arrivals), len(keys))

    try:
        async with trio.open_nursery() as nursery:
            for _ in range(_AT_ONCE):
                nursery.start_soon(work)
    except BaseExceptionGroup as failures:  # an outage fails them all alike
        raise failures.exceptions[0] from None
    return arrivals


async def _copy_totals(source: Store, target: Store, owner: str) -> None:
    """Only what the target lacks is added, so that nothing counts twice."""
    there = await target.hourly_totals(owner)
    for hour, counts in (await source.hourly_totals(owner)).items():
        lacking = {name: n - there.get(hour, {}).get(name, 0) for name, n in counts.items()}
        if lacking := {name: n for name, n in lacking.items() if n > 0}:
            await target.add_totals(owner, hour, lacking)
