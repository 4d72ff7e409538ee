"""PostgreSQL is stopped as by `pg_ctl stop -m immediate`, and comes back or fails over."""

from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count

import pytest
import trio
from ag_ui.core import TokenUsage

from agui_trio import Agent, AguiError, Client, create_app, open_runtime
from tests.stores.helpers import eventually
from tests.support.postgres import PostgresServer, pgbouncer
from tests.support.serving import serving_app


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server, pgbouncer(server) as server.pooled_url:
        server.ask("ALTER ROLE agui SET synchronous_commit = off")  # which the store must overrule
        yield server


@pytest.fixture
def pair():
    """A primary, its standby, and an address that lists both."""
    with PostgresServer() as primary, PostgresServer(standby_of=primary) as standby:
        yield primary, standby, standby.url.replace("@", f"@127.0.0.1:{primary.port},")


@pytest.mark.parametrize("way", ["url", "pooled_url"])
async def test_no_run_that_a_client_saw_finish_is_missing_after_a_crash(postgres, way):
    await order_across(f"{getattr(postgres, way)}?schema={way}", postgres.crash, postgres.start)


async def test_nor_after_a_failover_to_a_synchronous_standby(pair):
    primary, standby, address = pair
    primary.ask("ALTER SYSTEM SET synchronous_standby_names = '*'")
    primary.ask("SELECT pg_reload_conf()")
    await eventually(
        lambda: primary.ask("SELECT sync_state FROM pg_stat_replication") == [("sync",)]
    )
    await order_across(address, primary.crash, partial(standby.ask, "SELECT pg_promote()"))


async def test_processes_agree_on_a_thread_after_a_failover_that_lost_its_end(pair, caplog):
    """The other process refills the log to the length that the first has cached."""
    primary, standby, address = pair

    async def model(turn):
        await turn.say(" ".join(m.content[:4] for m in turn.messages if m.role == "user"))

    async def say(runtime, thread_id, word):
        return (await (await runtime.start(word * 2000, thread_id=thread_id)).wait()).text

    async with (
        open_runtime(model, store=address) as first,
        open_runtime(model, store=address) as other,
    ):
        for thread_id in ("read", "run"):
            await say(first, thread_id, "kept")
        entries = "SELECT count(*) FROM agui_trio.entries"
        [(position,)] = primary.ask("SELECT pg_current_wal_lsn()")
        has_caught_up = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        await eventually(lambda: standby.ask(has_caught_up) == [(True,)])
        standby.ask("SELECT pg_promote()")  # the primary, which is listed first, takes more writes
        for thread_id in ("read", "run"):
            await say(first, thread_id, "lost")
        length = primary.ask(entries)
        primary.crash()
        for thread_id in ("read", "run"):
            await say(other, thread_id, "next")
        assert standby.ask(entries) == length
        assert (await first.threads().messages("read"))[-1].content == "kept next"
        assert await say(first, "run", "last") == "kept next last"
    assert f"at 127.0.0.1:{primary.port} or 127.0.0.1:{standby.port} is back." in caplog.text


async def order_across(address, *steps):
    """Clients of two servers keep a tool busy, while the steps are taken."""
    orders, finished, paid = map(str, count()), [], Counter()

    async def pay(order: str) -> str:
        paid[order] += 1
        return f"Paid {order}."

    async def model(turn):
        if turn.messages[-1].role == "user":
            await turn.call("pay", {"order": turn.prompt})
        else:
            await turn.say(turn.messages[-1].content)
        turn.usage.append(TokenUsage(input_tokens=1))

    async def keep_ordering(url):
        async with Client(url) as client:
            for order in orders:
                with suppress(AguiError):
                    finished.append((order, (await client.thread(order).send(order)).text))

    async def some_more_finish():
        goal = len(finished) + 20
        await eventually(lambda: len(finished) > goal, seconds=30)

    agent = Agent(model, tools=[pay])
    async with (
        serving_app(create_app(agent, store=address)) as one,
        serving_app(create_app(agent, store=address)) as other,
        trio.open_nursery() as nursery,
    ):
        for url in [one, other] * 4:
            nursery.start_soon(keep_ordering, url)
        await some_more_finish()
        for step in steps:
            await trio.to_thread.run_sync(step)
        await some_more_finish()
        nursery.cancel_scope.cancel()

    assert set(paid.values()) == {1}
    async with open_runtime(agent, store=address) as runtime:  # which has nothing cached
        threads = runtime.threads()
        for order, text in finished:
            assert [run.ending for run in await threads.runs(order)] == ["finished"]
            assert (await threads.messages(order))[-1].content == text
            assert (await threads.usage(order))[0].total_tokens == 2
