"""The runtime and the client, as a program on asyncio uses them."""

import asyncio
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
import trio
import uvicorn

from agui_trio import Agent, Client, RemoteAgent, RunError, Tool, create_app, open_runtime
from agui_trio.errors import ConfigurationError
from agui_trio.testing import Call, Scripted
from tests.loops.helpers import under_asyncio
from tests.support.processes import clean_environment
from tests.support.streams import collect, text


async def counts(turn):
    for number in range(100):
        await turn.say(f"{number} ")
        await trio.sleep(0.001)
    if turn.prompt == "hang":
        await trio.sleep_forever()


COUNTED = "".join(f"{number} " for number in range(100))


@asynccontextmanager
async def served(agent):
    app = create_app(agent, store="memory")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


@under_asyncio
async def test_a_runtime_and_all_that_it_hands_out(tmp_path):
    async with open_runtime(counts, store=f"sqlite:{tmp_path}/threads.db") as runtime:
        first = await runtime.start("Go", thread_id="t", user="ann")
        queued = await runtime.start("Again", thread_id="t", user="ann")
        assert runtime.statistics().live_runs == 1
        assert text(await collect(first.subscribe(backpressure=True))) == COUNTED
        assert (await queued.wait()).text == COUNTED
        threads = runtime.threads("ann")
        await threads.post("t", "Posted")
        assert (await threads.messages("t"))[-1].content == "Posted"
        assert await collect(await runtime.connect("t", user="ann"))
        await runtime.start("hang", thread_id="t", user="ann")
        assert await runtime.stop("t", user="ann")
        assert await threads.delete("t")
    assert (await first.wait()).text == COUNTED


@under_asyncio
async def test_a_reader_whose_waits_time_out_loses_no_event():
    async with open_runtime(counts) as runtime, (await runtime.start("Go")).subscribe() as events:
        seen = []
        while not seen or seen[-1].type != "RUN_FINISHED":
            with suppress(TimeoutError):
                async with asyncio.timeout(0.0005):
                    seen.append(await anext(events))
    assert text(seen) == COUNTED


@under_asyncio
async def test_leaving_by_an_exception_or_a_cancellation_ends_the_runs():
    with pytest.raises(KeyError):
        async with open_runtime(counts) as runtime:
            run = await runtime.start("hang")
            raise KeyError
    with pytest.raises(RunError, match="shutting down"):
        await run.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Agent(counts).run("hang"), 0.05)
    with pytest.raises(ConfigurationError):
        async with open_runtime(counts, store="nowhere"):
            pass


@pytest.mark.parametrize("scheme", ["http", "ws"])
@under_asyncio
async def test_the_client_with_its_tools_and_handler_on_the_host(scheme):
    async def add(a: int, b: int) -> int:
        return await asyncio.sleep(0, a + b)

    async def approve(interrupt):
        return await asyncio.sleep(0, {"approved": True})

    model = Scripted(Call("add", {"a": 2, "b": 3}), Call("pay"), "Done.", counts)
    async with (
        served(Agent(model, tools=[Tool(lambda: "paid", name="pay", approval=True)])) as url,
        Client(url.replace("http", scheme), tools=[add], on_interrupt=approve) as client,
    ):
        thread = client.thread()
        reply = await thread.send("Go")
        assert [m.content for m in reply.messages if m.content] == ["5", "paid", "Done."]
        async with thread.stream("hang") as stream:
            async for event in stream:
                if event.type == "TEXT_MESSAGE_START":
                    assert await thread.stop()
        assert stream.reply.stopped
        assert len(await client.threads.messages(thread.id)) == len(thread.messages)
        assert "default" in (await client.info())["agents"]


@under_asyncio
async def test_the_hosts_own_http_client_is_used_where_it_lives():
    async with served(counts) as url, httpx.AsyncClient() as http:
        await http.get(f"{url}/health")  # its pool now holds a connection of asyncio's
        async with Client(url, http_client=http) as client:
            assert (await client.thread().send("Go")).text == COUNTED
        async with open_runtime(RemoteAgent(url, http_client=http)) as runtime:
            assert (await (await runtime.start("Go")).wait()).text == COUNTED
        assert (await http.get(f"{url}/health")).is_success


IMPORTS_AND_MOUNTS = """
import asyncio, gc, signal, sys
from hypercorn.trio.tcp_server import TCPServer

def host():
    return gc.get_threshold(), gc.get_freeze_count(), TCPServer.run, signal.getsignal(signal.SIGINT)

async def main():
    before = host()
    from agui_trio.app import app
    async with app.running() as runtime:
        assert (await (await runtime.start("Hi")).wait()).text
    assert host() == before and None not in sys.modules.values()

asyncio.run(main())
"""


def test_the_stock_app_is_imported_and_run_in_a_loop_without_changing_its_process(tmp_path):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", IMPORTS_AND_MOUNTS]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
