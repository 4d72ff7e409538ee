"""From format 1, with a process of that time still running."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import redis as redis_py
import trio

from agui_trio.stores import ThreadKey, open_store
from tests.stores.helpers import claim, refusal, until_unattended, write

IDLE, LIVE = ThreadKey("ada", "idle:1"), ThreadKey("ada", "live")
HOME = "agui:{owner:ada}"

# What each write of format 1 comes down to.
OLD_STATEMENTS = [
    "INSERT INTO threads (owner, thread_id, epoch, agent_id, created_at, updated_at)"
    " VALUES ('eve', 'new', '', '', 1, 1)",
    "INSERT INTO entries SELECT id, 99, x'31' FROM threads JOIN leases ON thread = id"
    " WHERE owner = 'ada' AND expires_at > 0",
    "DELETE FROM leases WHERE thread = (SELECT id FROM threads WHERE owner = 'ada')",
    "UPDATE leases SET expires_at = expires_at + 1",
    "UPDATE leases SET stop = 1",
    "UPDATE threads SET name = 'x' WHERE owner = 'ada'",
    "DELETE FROM threads WHERE owner = 'ada'",
    "DELETE FROM threads WHERE NOT EXISTS (SELECT 1 FROM leases WHERE expires_at > 0)",
]


def in_a_moment():
    return int((time.time() + 1) * 10**6)


@pytest.fixture
def old_file(path):
    """A connection that was open before the upgrade."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(Path(__file__).with_name("format_1.sql").read_text())
        db.execute("PRAGMA journal_mode = WAL")
        yield db


@pytest.fixture
def old_redis(redis):
    """Holds the keys that format 1 wrote for an archived thread and for one with a live run."""
    with redis_py.Redis("127.0.0.1", redis.port) as client:
        client.set("agui:format", 1)
        for thread_id, archived, at in [
            ("idle%3A1", 1, 1798916314404762),
            ("live", 0, 17989 * 10**11),
        ]:
            facts = {"epoch": "1cf81b8b", "agent_id": "default", "name": "Caf%C3%A9%3A 1"}
            facts |= {"archived": archived, "created_at": 1798916314401320, "updated_at": at}
            client.hset(f"{HOME}:thread:{thread_id}", mapping=facts)
            client.xadd(f"{HOME}:log:{thread_id}", {"nonce": "527646bc", "data": "one"}, "1-0")
            shelves = {f"{archived}:{agent}:{at}:{thread_id}": 0 for agent in ("*", "default")}
            client.zadd(f"{HOME}:list", shelves)
        lease = {"token": "69c42e2c", "run_id": "old", "stop": 0, "expires_at": in_a_moment()}
        client.hset(f"{HOME}:thread:live", mapping=lease)
        yield client


async def test_a_file_keeps_its_threads_and_an_old_lease_runs_out(old_file, path):
    key = ThreadKey("ada", "trip:1")
    entries = [data for (data,) in old_file.execute("SELECT data FROM entries ORDER BY position")]
    old_file.execute("INSERT INTO leases VALUES (1, 'token', 'old', ?, 0)", [in_a_moment()])
    async with open_store(f"sqlite:{path}") as store:
        log = await store.read(key)
        assert (log.entries, log.live_run_id, await store.unattended(9)) == (entries, "old", [])
        [info] = (await store.list_threads("ada", include_archived=True)).threads
        assert (info.name, info.archived, info.metadata) == ("Café: plans", True, {})
        assert await until_unattended(store) == [key]
        await write(store, key, b"new")
        assert (await store.read(key, log.end)).entries == [b"new"]


async def test_an_old_process_cannot_write_to_the_file(old_file, path):
    for statement in OLD_STATEMENTS:
        old_file.executescript(f"BEGIN; {statement}; ROLLBACK")
    async with open_store(f"sqlite:{path}"):
        for statement in OLD_STATEMENTS:
            with pytest.raises(sqlite3.OperationalError, match="column"):
                old_file.execute(statement)


async def test_an_upgrade_that_stops_halfway_leaves_the_file_as_it_was(old_file, path):
    old_file.execute("CREATE TABLE owner_totals (in_the_way)")
    before = list(old_file.iterdump())
    assert "owner_totals" in await refusal(f"sqlite:{path}")
    assert list(old_file.iterdump()) == before
    old_file.execute("DROP TABLE owner_totals")
    async with open_store(f"sqlite:{path}") as store:
        assert await store.owners() == ["ada"]


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_stores_may_upgrade_at_the_same_moment(kind, request, path, redis):
    request.getfixturevalue("old_file" if kind == "sqlite" else "old_redis")
    address = f"sqlite:{path}" if kind == "sqlite" else redis.url

    async def start(name):
        async with open_store(address) as store:
            await write(store, ThreadKey(name, "t"))

    async with trio.open_nursery() as nursery:
        for name in "bcdefg":
            nursery.start_soon(start, name)
    async with open_store(address) as store:
        assert sorted(await store.owners()) == ["ada", *"bcdefg"]


@pytest.mark.parametrize("was_interrupted", [False, True])
async def test_redis_keeps_its_threads_and_an_old_lease_runs_out(old_redis, redis, was_interrupted):
    expires_at = int(old_redis.hget(f"{HOME}:thread:live", "expires_at"))
    if was_interrupted:
        old_redis.mset({"agui:format": 2, "agui:upgrading": 1})
    async with open_store(redis.url) as store:
        assert await until_unattended(store) == [LIVE]
        assert time.time() * 10**6 > expires_at
        idle, live = (await store.list_threads("ada", include_archived=True)).threads
        assert (idle.id, idle.name, idle.archived, live.id) == ("idle:1", "Café: 1", True, "live")
        assert (idle.created_at, idle.updated_at) == (1798916314.40132, 1798916314.404762)
        await write(store, IDLE, b"two")
        assert (await store.read(IDLE)).entries == [b"one", b"two"]
        assert len((await store.list_threads("ada", include_archived=True)).threads) == 2
    assert old_redis.mget("agui:format", "agui:upgrading") == [b"2", None]


async def test_an_old_process_is_cut_off_from_redis(old_redis, redis):
    with old_redis.pubsub() as subscription:
        subscription.subscribe("agui:changes")
        assert subscription.get_message(timeout=5)
        async with open_store(redis.url) as store:
            await claim(store, ThreadKey("ada", "new"))
            assert old_redis.pubsub_numsub("agui:changes") == [(b"agui:changes", 0)]
            for thread_id in ("idle%3A1", "live", "new"):
                with pytest.raises(redis_py.ResponseError, match="WRONGTYPE"):
                    old_redis.hmget(f"{HOME}:thread:{thread_id}", "epoch")  # begins every old job


async def test_a_thread_that_an_old_process_still_makes_is_read(old_redis, redis):
    old_redis.set("agui:format", 2)
    async with open_store(redis.url) as store:
        assert (await store.read(IDLE)).entries == [b"one"]
    assert old_redis.type(f"{HOME}:thread:idle%3A1") == b"string"
