"""Runs outlive their processes. Set BLOWS=200, and pass --timeout=0 -rP, for the long form."""

import os
import random
import signal
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest
import trio

from agui_trio import Client
from tests.stores.helpers import eventually
from tests.stores.processes.conftest import ERRANDS, STORES, on_every_store, on_one_store
from tests.stores.processes.crowd import assert_whole, crowd_behind_nginx, ledger

BLOWS = int(os.environ.get("BLOWS", 1))


@on_every_store
async def test_every_run_finishes_whole_after_kills(start, tmp_path):
    dice, servers = random.Random(0), await start(2, **ERRANDS)
    async with crowd_behind_nginx(servers, tmp_path) as crowd:
        for _ in range(BLOWS):
            await trio.sleep(dice.random())
            await crowd.before_a_blow()
            victim = servers.pop(dice.randrange(2))
            victim.kill()
            assert "Traceback" not in victim.log
            servers += await start(port=victim.port, **ERRANDS)
    assert crowd.tally["runs in attempt 2"], "no kill met a run"


def freeze(server, address):
    """Between commits: frozen inside one, a process would keep SQLite's write lock from all."""
    with ExitStack() as stack:
        if address.startswith("sqlite:"):
            db = stack.enter_context(closing(sqlite3.connect(address.removeprefix("sqlite:"))))
            db.execute("BEGIN IMMEDIATE")
        server.signal_group(signal.SIGSTOP)
        time.sleep(0.05)


@pytest.mark.parametrize("address", [*STORES, "postgres"], indirect=True)
async def test_every_run_finishes_whole_after_freezes_that_lose_the_lease(start, address, tmp_path):
    dice, servers = random.Random(0), await start(2, **ERRANDS)
    async with crowd_behind_nginx(servers, tmp_path) as crowd:
        for _ in range(BLOWS):
            await trio.sleep(dice.random())
            await crowd.before_a_blow()
            freeze(victim := dice.choice(servers), address)
            await trio.sleep(dice.uniform(1.1, 2))
            victim.signal_group(signal.SIGCONT)
    assert crowd.tally["runs in attempt 2"], "no freeze met a run"


@on_one_store
@pytest.mark.parametrize(
    "app, options",
    [("agui_trio.app:app", []), (None, ["--workers", 2])],
    ids=["hypercorn", "serve"],
)
async def test_a_rolling_restart_fails_no_run_and_cuts_no_tool(start, tmp_path, app, options):
    # With a lease that outlasts the test, only a handover lets a run go on.
    settings = ERRANDS | {"AGUI_LIMITS__LEASE_SECONDS": "600", "app": app}
    settings["arguments"] = [*options, "--graceful-timeout", 2]
    servers = await start(2, **settings)
    async with crowd_behind_nginx(servers, tmp_path) as crowd:
        for _ in range(2 * BLOWS):
            old = servers.pop(0)
            old.process.terminate()
            assert await trio.to_thread.run_sync(old.process.wait, 30) == 0
            assert "Traceback" not in old.log
            servers += await start(port=old.port, **settings)
    assert crowd.tally["runs in attempt 2"], "no run was handed over"
    assert not crowd.tally["calls cut short"]


@on_one_store
async def test_with_the_default_lease_a_run_goes_on_unwatched_within_8_seconds(start, tmp_path):
    killed, _ = await start(2, AGUI_AGENT=ERRANDS["AGUI_AGENT"])
    async with killed.browser.running("thread", "linger"):
        await eventually(lambda: ledger(tmp_path, "thread"))
        killed.kill()
    # The tool is repeatable, so it starts a second time.
    await eventually(lambda: 2 in ledger(tmp_path, "thread").values(), seconds=8)


@on_one_store
async def test_a_run_that_kills_its_process_ends_and_spares_the_others(start, tmp_path):
    innocent = ["first", "second", "third"]
    [server] = await start(**ERRANDS)
    for thread, prompt in [*((name, "linger") for name in innocent), ("guilty", "poison")]:
        async with server.browser.running(thread, prompt):
            pass
    for death in range(3):
        await trio.to_thread.run_sync(server.process.wait, 30)
        if death == 1:
            assert [ledger(tmp_path, thread).total() for thread in innocent] == [2, 2, 2]
            (tmp_path / "go").touch()
        [server] = await start(**ERRANDS)

    async with Client(server.url, agent="default") as client:
        for thread in innocent:
            assert_whole((await client.thread(thread).load()).messages, ["linger"])
        while not (run := (await client.threads.runs("guilty"))[0]).ending:
            await trio.sleep(0.05)
        assert (run.code, ledger(tmp_path, "guilty").total()) == ("TOO_MANY_ATTEMPTS", 3)
        assert (await client.threads.messages("guilty"))[-1].content.endswith("taken effect.")
