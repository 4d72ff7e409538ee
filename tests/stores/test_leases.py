"""Expiry and fencing, on the stores that processes share."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
import trio

from agui_trio.errors import LeaseLostError
from agui_trio.stores import Log, open_store
from tests.stores.helpers import KEY, claim, until_unattended

HOUR = 3600 * 10**6


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def backend(request, path, schema):
    """An address, and a way to move the times stored for `KEY` by some microseconds."""

    def shift_sqlite(by):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE leases SET set_at = set_at + ?1, due_at = due_at + ?1", [by])

    def shift_postgres(by):
        postgres.ask(f'UPDATE "{schema}".leases SET set_at = set_at + {by}, due_at = due_at + {by}')

    def shift_redis(by):
        facts = json.loads(redis.ask("GET", "agui:{owner:ada}:thread:t"))
        facts |= {name: str(int(facts[name]) + by) for name in ("set_at", "due_at")}
        redis.ask("SET", "agui:{owner:ada}:thread:t", json.dumps(facts))
        redis.ask("ZINCRBY", "agui:{due}:reminders", by, f"ada:t:{facts['reason']}")
        redis.ask("INCRBY", "agui:{due}:changed_at", by)

    if request.param == "postgres":
        postgres = request.getfixturevalue("postgres")
        return f"{postgres.url}?schema={schema}", shift_postgres
    if request.param == "redis":
        redis = request.getfixturevalue("redis")
        return redis.url, shift_redis
    return f"sqlite:{path}", shift_sqlite


async def test_an_expired_lease_writes_nothing_and_leaves_its_thread_unattended(backend):
    address, shift = backend
    async with open_store(address, lease_seconds=60) as store:
        lease = await claim(store)
        await store.append(lease, b"1")
        assert await store.unattended(9) == []
        shift(-HOUR)
        with pytest.raises(LeaseLostError):
            await store.append(lease, b"2", release=True)
        await store.release(lease)
        log = await store.read(KEY)
        assert (log.entries, log.live_run_id) == ([b"1"], None)
        assert await store.unattended(9) == [KEY]


async def test_an_expired_lease_is_not_renewed_and_its_run_is_told(backend):
    address, shift = backend
    async with open_store(address, lease_seconds=2) as store:
        lost = trio.Event()
        await claim(store, on_lost=lost.set)
        with trio.fail_after(5):
            while not lost.is_set():  # a renewal may overwrite the shift
                shift(-HOUR)
                await trio.sleep(0.5)


async def test_the_next_run_fences_the_old_one_off(backend):
    address, shift = backend
    async with open_store(address, lease_seconds=60) as store, open_store(address) as peer:
        old = await claim(store)
        await store.append(old, b"1")
        shift(-HOUR)
        new = await claim(peer)
        with pytest.raises(LeaseLostError):
            await store.append(old, b"stale")
        await store.release(old)
        await peer.append(new, b"2", release=True)
        assert (await store.read(KEY)).entries == [b"1", b"2"]
        assert await store.unattended(9) == []


async def test_leases_outlast_a_blocked_event_loop_but_not_their_store(backend):
    address, _ = backend
    orphan, unborn = KEY._replace(thread_id="orphan"), KEY._replace(thread_id="unborn")
    async with open_store(address, lease_seconds=1) as gone:
        await gone.append(await claim(gone, orphan), b"1")
        await claim(gone, unborn)
    async with open_store(address, lease_seconds=1) as store:
        lease = await claim(store)
        time.sleep(1.3)  # noqa: ASYNC251
        await store.append(lease, b"1")
        assert (await store.read(orphan)).live_run_id is None
        assert await store.unattended(9) == [orphan]


async def test_a_waiter_wakes_when_a_lease_expires(backend):
    address, _ = backend
    async with open_store(address, lease_seconds=0.5) as gone:
        lease = await claim(gone)
        await gone.append(lease, b"1")
    async with open_store(address, lease_seconds=0.5) as store:
        with trio.fail_after(3):
            await store.wait(KEY, Log(lease.end, live_run_id="run"))
        assert (await store.read(KEY)).live_run_id is None


@pytest.mark.parametrize("is_released", [False, True])
async def test_a_clock_that_steps_back_after_a_crash_locks_nothing(backend, is_released):
    address, shift = backend
    async with open_store(address, lease_seconds=0.5) as gone:
        lease = await claim(gone)
        await gone.append(lease, b"1")
        if is_released:
            await gone.release(lease, due_in=0.1)
    shift(HOUR)
    async with open_store(address, lease_seconds=0.5) as store:
        assert await until_unattended(store) == [KEY]
        await claim(store)


async def test_a_clock_that_steps_back_ends_no_live_run(backend):
    address, shift = backend
    async with open_store(address) as store, open_store(address) as peer:
        lease = await claim(store)
        await store.append(lease, b"1")
        shift(HOUR)
        assert await peer.unattended(9) == []
        assert (await peer.read(KEY)).live_run_id == "run"
        await store.append(lease, b"2")
