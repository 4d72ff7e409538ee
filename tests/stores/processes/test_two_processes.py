"""Several processes on one store behave as one."""

from contextlib import AsyncExitStack

import trio

from tests.stores.processes.browser import Browser, counted
from tests.stores.processes.conftest import on_one_store


async def run_here_connect_and_stop_there(here, there, also_there):
    async with here.running("t", "forever", runId="first") as run:
        await run.until("3 ")
        assert (await there.run("t")).ending == "THREAD_ALREADY_RUNNING"
        async with there.connected("t") as follower:
            await follower.until("40 ")
            assert not await also_there.stop("t", runId="older")
            assert await also_there.stop("t")
            await follower.to_the_end()
        assert (await also_there.run("t", "next")).text == "next"
        await run.to_the_end()
    assert run.ending == "cancelled"
    assert follower.events[-len(run.events) :] == run.events
    assert follower.said == [("user", "forever"), ("assistant", run.text)]


async def test_run_here_connect_there_stop_there(browsers):
    first, second = browsers
    await run_here_connect_and_stop_there(first, second, second)


@on_one_store
async def test_the_same_between_hypercorn_workers(start):
    [server] = await start(arguments=["--workers", "2"])
    by_worker = {}
    async with AsyncExitStack() as stack:

        async def find_a_worker():
            # A kept-alive connection stays with the worker that accepted it.
            browser = await stack.enter_async_context(Browser(server.url))
            by_worker.setdefault((await browser.run(str(id(browser)), "pid")).text, []).append(
                browser
            )

        with trio.fail_after(30):
            while len(by_worker) < 2 or min(map(len, by_worker.values())) < 2:
                async with trio.open_nursery() as nursery:
                    for _ in range(8):
                        nursery.start_soon(find_a_worker)
        here, there = by_worker.values()
        await run_here_connect_and_stop_there(here[-1], there[-1], there[-2])


async def test_a_stream_resumes_on_the_other_process(browsers):
    first, second = browsers
    async with first.running("t", "count 80") as run:
        await run.until("10 ")
    live = await second.connect("t", run.ids[-1])
    assert (run.text + live.text, live.ending) == (counted(80), "RUN_FINISHED")
    afterwards = await second.connect("t", run.ids[-1])
    assert (afterwards.events, afterwards.ids) == (live.events, live.ids)


async def test_a_pause_is_answered_on_the_other_process(browsers):
    first, second = browsers
    [interrupt] = (await first.run("t", "ask")).events[-1]["outcome"]["interrupts"]
    answer = [{"interruptId": interrupt["id"], "status": "resolved", "payload": "tea"}]
    assert (await second.run("t", resume=answer)).text == "You chose tea"
    said = (await first.connect("t")).said
    assert said == [("user", "ask"), ("assistant", "You chose tea")]


async def test_deleting_there_ends_the_run_here(browsers):
    first, second = browsers
    async with first.running("t", "forever") as run:
        await run.until("3 ")
        (await second.request("DELETE", "/threads/t", json={})).raise_for_status()
        await run.to_the_end()
    assert (await first.connect("t")).events == []
