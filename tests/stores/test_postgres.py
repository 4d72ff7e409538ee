import logging
import random
import sys
import time
import traceback
import uuid
from collections import Counter
from contextlib import suppress

import psycopg
import pytest
import trio

from agui_trio.errors import ConfigurationError, StoreError, ThreadBusyError
from agui_trio.stores import LEASE_SECONDS, PIECE_BYTES, Extras, ThreadKey, open_store
from tests.stores.helpers import KEY, claim, eventually, refusal, write
from tests.support.postgres import PASSWORD
from tests.support.processes import free_port


@pytest.fixture
def address(postgres, schema):
    return f"{postgres.url}?schema={schema}"


@pytest.fixture(params=["direct", "pooled"])
def either_way(request, postgres, pooled_url, schema):
    return f"{postgres.url if request.param == 'direct' else pooled_url}?schema={schema}"


async def fails(call, *arguments):
    with pytest.raises(StoreError):
        await call(*arguments)


async def test_many_stores_may_make_the_schema_at_once(either_way):
    async def start(owner):
        async with open_store(either_way) as store:
            await write(store, ThreadKey(owner, "t"))

    async with trio.open_nursery() as nursery:
        for owner in "abcdefgh":
            nursery.start_soon(start, owner)
    async with open_store(either_way) as store:
        assert sorted(await store.owners()) == list("abcdefgh")


async def test_a_crash_under_load_loses_and_repeats_nothing(either_way, postgres, schema):
    acknowledged, finished = {}, []

    async def keep_running(store):
        while True:
            key = ThreadKey("ada", uuid.uuid4().hex)
            with suppress(StoreError):
                lease = await claim(store, key)
                for step in range(3):
                    extras = Extras(counts={"entries": 1})
                    await store.append(lease, b"%d" % step, release=step == 2, extras=extras)
                    acknowledged[key] = step + 1
                finished.append(key)

    postgres.ask("ALTER ROLE agui SET synchronous_commit = off")  # which the store must overrule
    async with open_store(either_way) as store, open_store(either_way) as peer:
        async with trio.open_nursery() as nursery:
            for through in [store, peer] * 5:
                nursery.start_soon(keep_running, through)
            for _ in range(2):
                goal = len(finished) + 30
                await eventually(lambda goal=goal: len(finished) > goal, seconds=30)
                await trio.to_thread.run_sync(postgres.crash)
                await trio.to_thread.run_sync(postgres.start)
            goal = len(finished) + 30
            await eventually(lambda: len(finished) > goal, seconds=30)
            nursery.cancel_scope.cancel()
        for key, count in acknowledged.items():
            entries = (await store.read(key)).entries
            assert entries == [b"0", b"1", b"2"][: max(count, len(entries))]
    postgres.ask("ALTER ROLE agui RESET synchronous_commit")
    [(stored, counted)] = postgres.ask(
        f'SELECT count(*), (SELECT sum(total) FROM "{schema}".owner_totals) FROM "{schema}".entries'
    )
    assert stored == counted


async def test_a_run_and_its_follower_survive_a_crash(address, postgres):
    async with open_store(address, lease_seconds=30) as store, open_store(address) as peer:
        lease = await claim(store)
        await store.append(lease, b"1")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(peer.wait, KEY, await peer.read(KEY))
            postgres.crash()
            nursery.start_soon(store.append, lease, b"2")
            await trio.to_thread.run_sync(postgres.start)
        assert (await peer.read(KEY)).entries == [b"1", b"2"]


async def test_a_frozen_server_fails_every_call_in_time(address, postgres, caplog):
    async with open_store(address) as store:
        lease = await claim(store)
        await store.append(lease, b"1")
        seen = await store.read(KEY)
        with postgres.frozen(), trio.fail_after(LEASE_SECONDS + 1):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(fails, store.append, lease, b"2")
                nursery.start_soon(fails, store.list_threads, "ada")
                nursery.start_soon(store.release, lease)
        assert f"PostgreSQL at 127.0.0.1:{postgres.port} is unavailable" in caplog.text
        await write(store, ThreadKey("ada", "next"))
        assert (await store.read(KEY)).entries[:1] == seen.entries


async def test_it_moves_on_to_the_host_that_takes_writes(address, postgres):
    async with open_store(address.replace("@", f"@127.0.0.1:{free_port()},")) as store:
        await write(store)
    assert "read-only" in await refusal(f"{address}&options=-cdefault_transaction_read_only%3Don")


async def test_a_reader_waits_for_the_last_write_of_an_expiring_lease(address, postgres, schema):
    async with open_store(address, lease_seconds=0.3) as gone:
        await gone.append(await claim(gone), b"1")
    async with open_store(address) as store:
        with psycopg.connect(postgres.url) as committing:
            committing.execute(f'UPDATE "{schema}".threads SET length = 2')
            committing.execute(f"""INSERT INTO "{schema}".entries VALUES (1, 2, '', '2')""")
            await trio.sleep(0.3)

            async def commit():
                await trio.sleep(0.2)
                committing.commit()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(commit)
                log = await store.read(KEY)
        assert (log.entries, log.live_run_id) == ([b"1", b"2"], None)


async def test_batches_that_cross_never_deadlock(address, postgres, caplog):
    chance, done = random.Random(1), Counter()

    async def meddle(store):
        for _ in range(15):
            key = ThreadKey(chance.choice("ab"), chance.choice("abcdefgh"))
            await store.send(key, "a", b"1", room=1)
            with suppress(ThreadBusyError):
                lease = await claim(store, key)
                extras = Extras(taken=["a"], counts={chance.choice("xyz"): 1})
                await store.append(lease, b"1", release=True, extras=extras)
                done[key.owner] += 1

    async with (
        open_store(address) as first,
        open_store(address) as second,
        open_store(address) as third,
    ):
        async with trio.open_nursery() as nursery:
            for store in [first, second, third] * 10:
                nursery.start_soon(meddle, store)
        assert {owner: sum((await first.totals(owner)).values()) for owner in "ab"} == done
    assert not caplog.records


async def test_a_write_that_the_database_refuses_fails_alone(address, postgres, schema):
    async with open_store(address) as store:
        postgres.ask(f"""ALTER TABLE "{schema}".entries ADD CHECK (data <> 'bad')""")
        leases = [await claim(store, ThreadKey("ada", str(number))) for number in range(20)]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fails, store.append, leases[0], b"bad")
            for lease in leases[1:]:
                nursery.start_soon(store.append, lease, b"good")


async def test_ids_may_be_longer_than_an_index_entry(address):
    text = "".join(map(chr, random.Random(1).sample(range(0x10000, 0x100000), 2000)))
    async with open_store(address) as store:
        await write(store, ThreadKey(text, text))
        assert await store.send(ThreadKey(text, text), text, b"1", room=1)
        assert [info.id for info in (await store.list_threads(text)).threads] == [text]


async def test_deleting_and_dead_claims_leave_no_row_behind(address, postgres, schema):
    async with open_store(address, lease_seconds=0.2) as gone:
        await claim(gone, ThreadKey("ada", "unborn"))
    await trio.sleep(0.2)
    async with open_store(address) as store:
        lease = await claim(store)
        for digest in "abc":
            extras = Extras([], {digest: bytes(PIECE_BYTES)}, {"n": 1}, b"1")
            await store.append(lease, bytes(PIECE_BYTES), extras=extras)
        await store.send(KEY, "a", b"1", room=1)
        assert await store.delete(KEY)
    for table in ("threads", "leases", "entries", "parts", "thread_totals"):
        await eventually(lambda table=table: not postgres.ask(f'SELECT FROM "{schema}".{table}'))


async def test_listing_reads_only_its_page_whatever_the_statistics(address, postgres, schema):
    async def cost():
        times = []
        for _ in range(10):
            start = time.perf_counter()
            assert len((await store.list_threads("ada")).threads) == 50
            times.append(time.perf_counter() - start)
        return min(times)

    fill = f"""
        INSERT INTO "{schema}".threads
            (key, shelf, owner_id, thread_id, epoch, agent_id, created_at, updated_at, length)
        SELECT n::text::bytea, sha256('ada'), 'ada', n, '', '', n, n, 1
        FROM generate_series(%d, %d) n
    """
    async with open_store(address) as store:
        postgres.ask(fill % (1, 100))
        few = await cost()
        postgres.ask(fill % (101, 50_000))
        assert await cost() < few * 4


async def test_owning_an_empty_schema_is_enough(address, postgres, schema):
    postgres.ask(f"""CREATE USER "{schema}" PASSWORD '{PASSWORD}'""")
    address = address.replace("//agui", f"//{schema}")
    assert "permission denied" in await refusal(address)
    postgres.ask(f'CREATE SCHEMA AUTHORIZATION "{schema}"')
    async with open_store(address) as store:
        await write(store)
        assert await store.owners() == ["ada"]


@pytest.mark.parametrize(
    "table, reason",
    [("agui_format AS SELECT 3 AS version", "format 3"), ("entries (id int)", "?schema=")],
)
async def test_a_newer_or_foreign_schema_is_refused_untouched(
    address, postgres, schema, table, reason
):
    postgres.ask(f'CREATE SCHEMA "{schema}"; CREATE TABLE "{schema}".{table}')
    assert reason in await refusal(address)
    assert len(postgres.ask(f"SELECT FROM pg_tables WHERE schemaname = '{schema}'")) == 1


async def test_a_password_is_never_shown(postgres, caplog):
    caplog.set_level(logging.DEBUG)

    async def shown(address):
        with pytest.raises(ConfigurationError) as refused:
            async with open_store(address):
                pass
        assert "\n" not in refused.value.message
        return "".join(traceback.format_exception(refused.value))

    passwords = "hunter3", "hunter/2", "x@hunter", "hunter?2", "hunter%zz"
    wrong, *malformed = [await shown(postgres.url.replace(PASSWORD, text)) for text in passwords]
    closed = await shown(postgres.url.replace(str(postgres.port), str(free_port())))
    assert "password authentication failed" in wrong and "refused" in closed
    assert all("percent-encoded" in message for message in malformed)
    assert "hunter" not in "".join([wrong, closed, *malformed, caplog.text])


async def test_a_missing_extra_is_named(monkeypatch, address):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "pip install '.[postgres]'" in await refusal(address)
