import os
import re
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest
import trio
import trio.testing

from agui_trio.errors import StoreError
from agui_trio.stores import LEASE_SECONDS, PIECE_BYTES, Extras, ThreadKey, open_store
from tests.stores.helpers import KEY, claim, eventually, refusal, write
from tests.support.needs import ROOT


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def mentions(path, text):
    # By another process: closing a file here would drop this process's locks on it.
    return subprocess.run(["grep", "-rq", text, path.parent]).returncode == 0


@pytest.mark.parametrize("made_beforehand", [False, True])
async def test_only_its_owner_can_read_the_files(path, made_beforehand):
    if made_beforehand:
        path.touch(0o644)
    async with open_store(f"sqlite:{path}") as store:
        await write(store)
        modes = [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()]
    assert modes == [0o600] * 3


@pytest.mark.parametrize(
    "script, reason",
    [
        ("CREATE TABLE recipes (name)", "another program"),
        ("PRAGMA journal_mode = WAL; CREATE TABLE threads (id)", "another program"),
        ("PRAGMA application_id = 7", "another program"),
        ("PRAGMA application_id = 1095193929; PRAGMA user_version = 3", "format 3.*Upgrade"),
        (None, "not a database"),
    ],
)
async def test_a_foreign_or_newer_file_is_refused_untouched(path, script, reason):
    if script:
        execute(path, script)
    else:
        path.write_text("Dear diary,\n" * 100)
    before = path.read_bytes(), path.stat().st_mode
    message = await refusal(f"sqlite:{path}")
    assert str(path) in message and re.search(reason, message)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(path.parent.iterdir()) == [path]


async def test_an_unusable_address_is_refused(tmp_path):
    assert "No such file or directory" in await refusal(f"sqlite:{tmp_path}/missing/threads")
    assert str(tmp_path) in await refusal(f"sqlite:{tmp_path}")
    assert "use memory" in await refusal("sqlite::memory:")
    assert "sqlite:PATH" in await refusal("mysql://localhost")


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write to any file")
async def test_a_read_only_file_is_refused(path):
    async with open_store(f"sqlite:{path}"):
        pass
    path.chmod(0o400)
    assert "Permission denied" in await refusal(f"sqlite:{path}")
    assert list(path.parent.iterdir()) == [path]


async def test_opening_a_new_file_logs_nothing(path, caplog):
    async with open_store(f"sqlite:{path}") as store:
        await store.read(KEY)
    assert not caplog.records


STARTER = """
import sys, trio
from agui_trio.stores import open_store, ThreadKey
from tests.stores.helpers import write

async def main(folder, name):
    for number in range(10):
        print(flush=True)
        input()
        async with open_store(f"sqlite:{folder}/{number}") as store:
            await write(store, ThreadKey("ada", name))

trio.run(main, *sys.argv[1:])
"""


def test_processes_may_create_one_file_at_the_same_moment(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "cwd": ROOT}
    starters = [
        subprocess.Popen([sys.executable, "-c", STARTER, tmp_path, name], **pipes) for name in "abc"
    ]
    for _ in range(10):
        assert [starter.stdout.readline() for starter in starters] == [b"\n"] * 3
        for starter in starters:
            starter.stdin.write(b"\n")
    for starter in starters:
        starter.communicate()
        assert starter.returncode == 0
    for number in range(10):
        with closing(sqlite3.connect(tmp_path / str(number))) as db:
            assert db.execute("SELECT count(*) FROM entries").fetchone() == (3,)


@pytest.mark.parametrize("how", ["delete", "expire"])
async def test_removed_text_is_gone_from_every_file(path, how):
    async with open_store(f"sqlite:{path}") as store, open_store(f"sqlite:{path}") as peer:
        key = ThreadKey("ada", "secret-id")
        await write(store, key, b"secret-text", name="secret-name")
        extras = Extras([], {"a": b"secret-file"}, {"n": 1}, b"secret-checkpoint")
        lease = await claim(store, key)
        await store.append(lease, b"secret-and-long" * 10_000, release=True, extras=extras)
        await store.send(key, "a", b"secret-letter", room=1)
        await store.update(key, name="secret-new-name", metadata={"a": "secret-value"})
        await store.append(await claim(store), b"kept-text")
        await peer.read(key)
        assert mentions(path, "secret")
        assert await (peer.delete(key) if how == "delete" else peer.expire(time.time() + 1))
        assert not mentions(path, "secret")
        assert mentions(path, "kept-text")


async def test_deleted_text_goes_once_a_backup_has_finished_reading(path):
    async with open_store(f"sqlite:{path}") as store:
        await write(store, entry=b"secret")
        with closing(sqlite3.connect(path)) as backup:
            backup.executescript("BEGIN; SELECT * FROM entries")
            assert await store.delete(KEY)
            await write(store)
            assert mentions(path, "secret")
        await eventually(lambda: not mentions(path, "secret"))


async def test_a_backup_of_a_live_store_opens(path, tmp_path):
    async with open_store(f"sqlite:{path}") as store:
        await store.append(await claim(store), b"1")
        execute(path, f"VACUUM INTO '{tmp_path / 'backup'}'")
    async with open_store(f"sqlite:{tmp_path / 'backup'}") as restored:
        assert (await restored.read(KEY)).entries == [b"1"]
        await write(restored, ThreadKey("ada", "new"))


async def test_a_locked_file_fails_in_time_and_then_works_again(path):
    async with open_store(f"sqlite:{path}") as store:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with trio.fail_after(LEASE_SECONDS), pytest.raises(StoreError):
                await claim(store)
        await write(store)


async def test_simultaneous_appends_share_their_commits(path):
    async with open_store(f"sqlite:{path}") as store:
        leases = [await claim(store, ThreadKey("", str(number))) for number in range(200)]
        execute(path, "PRAGMA wal_checkpoint(TRUNCATE)")
        async with trio.open_nursery() as nursery:
            for lease in leases:
                nursery.start_soon(store.append, lease, b"1")
        pages_written = os.path.getsize(f"{path}-wal") / 4096
    assert 0 < pages_written < len(leases)


async def test_a_crowd_of_readers_does_not_hold_up_a_live_run(path):
    async with open_store(f"sqlite:{path}") as store, trio.open_nursery() as nursery:
        lease = await claim(store)
        await store.append(lease, b"1" * 5_000_000)
        for _ in range(200):
            nursery.start_soon(store.read, KEY)
        await trio.testing.wait_all_tasks_blocked()
        await store.append(lease, b"2")
        assert len(nursery.child_tasks) > 100
        nursery.cancel_scope.cancel()


async def test_a_large_thread_is_deleted_between_the_writes_of_others(path):
    async with open_store(f"sqlite:{path}") as store, open_store(f"sqlite:{path}") as peer:
        live, large = await claim(peer), await claim(store, ThreadKey("ada", "large"))
        for _ in range(6):
            await store.append(large, bytes(PIECE_BYTES))
        left = set()
        with closing(sqlite3.connect(path)) as db:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(store.delete, large.key)
                while nursery.child_tasks:
                    await peer.append(live, b"1")
                    left |= {*db.execute("SELECT count(*) FROM entries WHERE length(data) > 1")}
            assert len(left) > 3
            assert db.execute("SELECT count(*) FROM threads").fetchone() == (1,)


async def test_an_interrupted_delete_is_finished_by_the_next_process(path):
    async with open_store(f"sqlite:{path}") as store:
        await write(store, entry=b"secret")
    execute(path, "UPDATE threads SET owner_id = '/'")
    async with open_store(f"sqlite:{path}") as store:
        assert await store.owners() == []
        await eventually(lambda: not mentions(path, "secret"))


@pytest.mark.skipif(sys.platform != "linux", reason="counts one thread's wake-ups")
async def test_an_idle_store_does_no_work(path):
    others = set(threading.enumerate())
    async with open_store(f"sqlite:{path}") as store:
        [worker] = [t for t in {*threading.enumerate()} - others if t.name == "agui_trio.store"]
        await write(store)
        await trio.sleep(0.3)
        before = psutil.Process(worker.native_id).num_ctx_switches()
        await trio.sleep(0.3)
        assert psutil.Process(worker.native_id).num_ctx_switches() == before


FILL = """
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
INSERT INTO threads
SELECT n, 'ada', n, 'epoch', iif(n <= 200, 'rare', 'usual'), 'name', n > 100, n, n, NULL
FROM numbers;
INSERT INTO entries SELECT id, 1, x'31' FROM threads;
"""


async def test_listing_and_polling_cost_the_same_among_many_threads(tmp_path):
    filters = [
        {"agent_id": agent_id, "include_archived": archived}
        for agent_id in (None, "rare")
        for archived in (False, True)
    ]

    async def cost(count):
        path = tmp_path / str(count)
        async with open_store(f"sqlite:{path}") as store:
            execute(path, FILL.format(count=count))
            costs = []
            for options in filters:
                start = time.process_time()
                for _ in range(10):
                    first = await store.list_threads("ada", **options)
                    second = await store.list_threads("ada", cursor=first.next_cursor, **options)
                costs.append(time.process_time() - start)
                assert len(second.threads) == 50
            start = time.process_time()
            for _ in range(100):
                assert await store.unattended(10) == []
            return [*costs, time.process_time() - start]

    for few, many in zip(await cost(1000), await cost(100_000), strict=True):
        assert many < few * 5
