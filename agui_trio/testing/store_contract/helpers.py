"""What the parts of the contract share."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ...stores import Lease, Store, ThreadKey

KEY = ThreadKey("ada", "thread")
AWKWARD = [
    "",
    "a",
    "A",
    "a:b",
    "{a}",
    "}",
    "a\0b",
    "a\0c",
    "%61",
    "*",
    "1",
    "01",
    "'\"\\",
    "é😀" * 128,
]
SOON = 5  # seconds; generous, for a loaded machine


async def claim(store: Store, key: ThreadKey = KEY, run_id: str = "run") -> Lease:
    lease = Lease(key, run_id)
    await store.claim(lease, agent_id="default", name=None)
    return lease


async def write(
    store: Store, key: ThreadKey, *entries: bytes, agent_id: str = "a", name: str | None = None
) -> None:
    lease = Lease(key, uuid.uuid4().hex)
    await store.claim(lease, agent_id=agent_id, name=name)
    for entry in entries:
        await store.append(lease, entry)
    await store.release(lease)


async def listed(store: Store, limit: int = 2, **filters: Any) -> list[str]:
    """Every thread of the usual owner, fetched a few at a time."""
    ids, cursor = [], None
    while True:
        page = await store.list_threads(KEY.owner, limit=limit, cursor=cursor, **filters)
        assert len(page.threads) == limit or page.next_cursor is None
        ids += [thread.id for thread in page.threads]
        if (cursor := page.next_cursor) is None:
            return ids


async def assert_wakes(store: Store, change: Callable[[], Awaitable[object]]) -> None:
    seen = await store.read(KEY)
    with trio.fail_after(SOON):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.wait, KEY, seen)
            await trio.sleep(0.1)
            assert nursery.child_tasks, "wait() returned although nothing had changed"
            await change()
