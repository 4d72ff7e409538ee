"""Shutting down, starting again, and a store that goes away."""

import resource
import signal

import httpx
import psutil
import pytest
import trio

from agui_trio import open_runtime
from agui_trio.stores import LEASE_SECONDS, ThreadKey, open_store
from tests.stores.helpers import eventually
from tests.stores.processes.agent import agent
from tests.stores.processes.browser import counted
from tests.stores.processes.conftest import on_one_store


async def assert_unavailable(browser):
    with pytest.raises(httpx.HTTPStatusError) as refused:
        await browser.run("refused", "hello")
    assert refused.value.response.status_code == 503


@on_one_store
async def test_every_kind_of_run_replays_after_a_restart(start):
    [server] = await start()
    browser = server.browser
    await browser.run("t", "count 3")
    assert (await browser.run("t", "fail")).ending == "INTERNAL_ERROR"
    async with browser.running("t", "forever") as stopped:
        await stopped.until("2 ")
        await browser.stop("t")
        await stopped.to_the_end()
    [settled] = (await browser.run("t", "ask")).transcript.interrupts
    answer = {"interruptId": settled.id, "status": "resolved", "payload": "tea"}
    await browser.run("t", resume=[answer])
    [pause] = (await browser.run("t", "ask")).transcript.interrupts
    before = await browser.connect("t")
    server.kill()

    [server] = await start()
    after = await server.browser.connect("t")
    assert after.transcript.messages == before.transcript.messages
    assert [content for _, content in after.said] == [
        *("count 3", counted(3), "fail", "About to fail", "forever", stopped.text),
        *("ask", "You chose tea", "ask"),
    ]
    assert after.transcript.state == {"limit": "3"}
    assert list(after.transcript.interrupts) == [pause]
    assert "RUN_ERROR" not in [event["type"] for event in after.events]
    resumed = await server.browser.run("t", resume=[answer | {"interruptId": pause.id}])
    assert resumed.text == "You chose tea"
    assert not (await server.browser.connect("t")).transcript.interrupts
    assert (await server.browser.connect("unknown")).events == []


async def test_shutdown_lets_short_runs_finish_and_hands_long_ones_over(start, address):
    [server] = await start(arguments=["--graceful-timeout", 3])
    async with (
        server.browser.running("short", "count 40") as short,
        server.browser.running("long", "forever") as long,
    ):
        await long.until("1 ")
        server.process.terminate()
        assert (await short.to_the_end()).text == counted(40)
        with pytest.raises((httpx.TransportError, httpx.HTTPStatusError)):
            await server.browser.run("late", "hello")
        assert (await long.to_the_end()).ending == "SHUTTING_DOWN"
    assert await trio.to_thread.run_sync(server.process.wait, 30) == 0

    async with open_runtime(agent, store=address, grace=0) as runtime:
        assert (await runtime.threads().messages("short"))[1].content == short.text
        with trio.fail_after(LEASE_SECONDS / 2):
            while (await runtime.threads().runs("long"))[0].attempts == 1:
                await trio.sleep(0.02)


@pytest.fixture
def fill(address, request):
    """A function that makes the store full for a server, or gives it room again."""
    if address.startswith("redis"):
        redis = request.getfixturevalue("redis")
        return lambda server, full: redis.ask("CONFIG", "SET", "maxmemory", int(full))
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux, to limit the size of another process's files")

    def limit_files(server, full):
        limit = 4096 if full else resource.RLIM_INFINITY
        for process in psutil.Process(server.process.pid).children():
            process.rlimit(psutil.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    return limit_files


async def test_a_full_store_refuses_runs_until_it_has_room(fill, start):
    [server] = await start()
    await server.browser.run("earlier", "hello")
    async with server.browser.running("t", "count 100") as run:
        await run.until("1 ")
        fill(server, True)
        assert (await run.to_the_end()).ending == "STORE_UNAVAILABLE"
    await assert_unavailable(server.browser)
    assert (await server.browser.connect("earlier")).said[1] == ("assistant", "hello")
    fill(server, False)
    assert (await server.browser.run("refused", "hello")).text == "hello"


@pytest.mark.parametrize("address", ["redis"], indirect=True)
async def test_runs_ride_out_a_restart_of_redis_and_fail_in_an_outage(redis, start):
    first, second = await start(2)
    async with first.browser.running("t", "count 150") as run, second.browser.connected("t") as tab:
        await tab.until("5 ")
        redis.kill()
        await trio.sleep(0.3)
        await trio.to_thread.run_sync(redis.start)
        for stream in (run, tab):
            await stream.to_the_end()
            assert (stream.text, stream.ending) == (counted(150), "RUN_FINISHED")

    async with first.browser.running("t", "count 50") as run, second.browser.connected("t") as tab:
        redis.kill()
        await assert_unavailable(second.browser)
        for stream in (run, tab):
            assert (await stream.to_the_end()).ending == "STORE_UNAVAILABLE"
    await trio.to_thread.run_sync(redis.start)
    await trio.sleep(2)
    assert (await second.browser.run("t", "back")).text == "back"
    assert (await first.browser.connect("t")).said[1] == ("assistant", counted(150))


@on_one_store
async def test_storage_grows_only_with_new_content(address, start):
    [server] = await start()
    context = [{"description": "A component catalog", "value": "x" * 60_000}]
    history, turns = [], 100
    for number in range(turns):
        history.append({"id": f"m{number}", "role": "user", "content": f"{number:200}"})
        run = await server.browser.run(
            "t", history=history, context=context, state={"k": "v" * 999}
        )
        history += [
            message.model_dump(by_alias=True, exclude_none=True)
            for message in run.transcript.messages
        ]
    assert len((await server.browser.connect("t")).said) == 2 * turns
    async with open_store(address) as store:
        log = await store.read(ThreadKey("", "t"))
    sizes = [len(entry) for entry in log.entries]
    # The context is kept as it came, for a continued run, and as the model was shown it.
    assert sum(sizes) < 2 * 60_000 + turns * 1600
    assert sum(sizes[len(sizes) // 2 :]) < 0.55 * sum(sizes)


@on_one_store
@pytest.mark.parametrize("to_all", [False, True], ids=["main process", "every process"])
async def test_sigterm_spares_a_busy_worker_when_another_is_idle(start, to_all):
    [server] = await start(arguments=["--workers", 2, "--graceful-timeout", 20])
    await eventually(lambda: server.log.count("Running on") == 2)
    async with server.browser.running("t", "count 150") as run:
        await run.until("1 ")
        server.signal_group(signal.SIGTERM) if to_all else server.process.terminate()
        assert (await run.to_the_end()).text == counted(150)
    await trio.to_thread.run_sync(server.process.wait, 30)


@on_one_store
async def test_an_idle_connection_does_not_hold_shutdown_up(start):
    [server] = await start(arguments=["--graceful-timeout", 60])
    await server.browser.run("t", "hello")
    server.process.terminate()
    assert await trio.to_thread.run_sync(server.process.wait, 15) == 0
