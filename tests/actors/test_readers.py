"""Readers lose nothing and delay nobody, unless they ask to."""

import gc
import weakref
from datetime import timedelta

import pytest
import trio
import trio.testing
from ag_ui.core import RunAgentInput

from agui_trio import Agent, Limits, open_runtime
from agui_trio.errors import RequestError
from agui_trio.stores import MemoryStore
from agui_trio.testing import Scripted
from tests.support.streams import body, collect, reduced, text, types

COUNT = 30_000
NUMBERS = "".join(f"{number} " for number in range(COUNT))


class Counter:
    said = 0

    async def __call__(self, turn):
        for self.said in range(COUNT):
            await turn.say(f"{self.said} ")


async def test_a_reader_that_lags_holds_nobody_up_and_misses_nothing():
    async with open_runtime(Counter()) as runtime:
        run = await runtime.start("Hi")
        async with run.subscribe() as lagging:
            first = await anext(lagging)
            assert runtime.statistics().readers == 1
            await run.wait()
            assert text([first, *[event async for event in lagging]]) == NUMBERS
        assert (runtime.statistics().live_runs, runtime.statistics().readers) == (0, 0)


@pytest.mark.parametrize("reads_on", [True, False])
async def test_a_reader_that_asks_for_backpressure_slows_the_run_until_it_leaves(reads_on):
    counter = Counter()
    async with open_runtime(counter) as runtime:
        run = await runtime.start("Hi")
        async with run.subscribe(backpressure=True) as events:
            await trio.testing.wait_all_tasks_blocked()
            assert counter.said < 1000
            if reads_on:
                assert text([event async for event in events]) == NUMBERS
        assert (await run.wait()).text == NUMBERS


async def test_a_slow_store_slows_the_run():
    class SlowStore(MemoryStore):
        open = trio.Event()

        async def append(self, lease, entry, **options):
            if lease.end.length:
                await self.open.wait()
            await super().append(lease, entry, **options)

    counter, store = Counter(), SlowStore()
    async with open_runtime(counter, store=store) as runtime:
        run = await runtime.start("Hi")
        await trio.testing.wait_all_tasks_blocked()
        assert counter.said < COUNT / 2
        store.open.set()
        assert (await run.wait()).text == NUMBERS


async def test_output_reaches_the_store_within_a_quarter_second(autojump_clock):
    async def ticking(turn):
        for _ in range(100):
            await turn.say("x")
            await trio.sleep(0.01)

    store = MemoryStore()
    async with (
        open_runtime(ticking, store=store) as runtime,
        open_runtime(ticking, store=store) as other,
    ):
        await runtime.start("Hi", thread_id="t")
        for tenths in range(1, 10):
            await trio.sleep(0.1)
            assert len(text(await other.threads().events("t"))) >= tenths * 10 - 25


async def test_readers_of_a_run_are_limited():
    async with open_runtime(Scripted("Hi"), limits=Limits(readers_per_run=1)) as runtime:
        run = await runtime.start("Hi")
        async with run.subscribe():
            with pytest.raises(RequestError, match="limit of 1 readers"):
                run.subscribe()
        assert text(await collect(run.subscribe())) == "Hi"


async def test_a_reader_resumes_after_any_event_of_any_run():
    async with open_runtime(Scripted("a b c", "d e")) as runtime:
        runs = []
        for _ in range(2):
            runs.append(await collect((await runtime.start("Hi", thread_id="t")).subscribe()))
        for number, events in enumerate(runs, 1):
            for seen in range(len(events) + 1):
                async with await runtime.connect("t", last_event_id=f"{number}.{seen}") as rest:
                    assert [event async for event in rest] == events[seen:]
        for unknown in ("3.1", "0.0", "x", "1.-1"):
            with pytest.raises(RequestError):
                await runtime.connect("t", last_event_id=unknown)


async def test_a_thread_larger_than_a_frame_is_replayed_in_several():
    async with open_runtime(Scripted("1", "2", "3", "4")) as runtime:
        for megabytes in (6, 6, 12):
            await (await runtime.start("A" * (megabytes << 20), thread_id="t")).wait()
        async with await runtime.connect("t") as replay:
            assert max(map(len, (await replay.receive()).events)) < 10 << 20

        stored = await runtime.threads().messages("t")
        replayed = reduced(await collect(await runtime.connect("t"))).messages
        assert replayed[:4] + replayed[5:] == stored[:4] + stored[5:]
        assert replayed[4].content == "[Too large to show again.]"

        resent = RunAgentInput.model_validate(body(*replayed, "more", thread="t"))
        await (await runtime.start(resent)).wait()
        assert (await runtime.threads().messages("t"))[:6] == stored


async def test_an_unknown_thread_is_an_empty_stream():
    async with open_runtime(Scripted()) as runtime:
        assert types(await collect(await runtime.connect("nothing"))) == []


async def test_retention_deletes_idle_threads(autojump_clock):
    for retention, kept in [(None, 1), (timedelta(microseconds=1), 0)]:
        store = MemoryStore()
        async with open_runtime(Scripted("Hi"), store=store) as runtime:
            await runtime.start("Hi")
        async with open_runtime(Scripted(), store=store, retention=retention) as runtime:
            await trio.sleep(0.00001)
            assert len((await runtime.threads().list()).threads) == kept


async def test_a_finished_runs_memory_is_freed_without_the_garbage_collector():
    async def remember_request(turn):
        requests.append(weakref.ref(turn.input))
        await turn.say("Hi")

    requests = []
    gc.disable()
    try:
        async with open_runtime(Agent(remember_request)) as runtime:
            await collect((await runtime.start("Hi")).subscribe())
            await trio.testing.wait_all_tasks_blocked()
            assert requests[0]() is None
    finally:
        gc.enable()
