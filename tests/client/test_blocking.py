import asyncio
import signal
import subprocess
import sys
import threading

import pytest
import trio
from anyio.from_thread import start_blocking_portal

from agui_trio import Agent, BlockingClient, RunError
from agui_trio.client import BlockingThreads, Threads
from agui_trio.testing import Call, Scripted

from .helpers import add, served


async def test_a_script_needs_no_event_loop(scheme):
    def script(url):
        with BlockingClient(url, tools=[add]) as client:
            thread = client.thread("t")
            thread.state = {"n": 1}
            assert thread.send("Add").text == "Three."
            with thread.stream("More") as stream:
                assert [item.content for item in stream.completed()] == ["Four and five."]
            assert stream.reply.text == "Four and five."
            assert client.thread("t").load().messages == list(thread.messages)
            assert client.threads.state("t") == {"n": 1}
            assert "agents" in client.info()
            with pytest.raises(RunError, match="No credit"):
                thread.send("Fail")

    steps = Call("add", {"a": 1, "b": 2}), "Three.", "Four and five.", RunError("No credit.")
    async with served(Agent(Scripted(*steps))) as url:
        await trio.to_thread.run_sync(script, url.replace("http", scheme))


async def test_it_works_inside_a_running_asyncio_loop_as_in_a_notebook():
    async def cell(url):
        client = BlockingClient(url)
        text = client.thread().send("Hi").text
        client.close()
        return text

    async with served(Agent(Scripted("Hello."))) as url:
        assert await trio.to_thread.run_sync(lambda: asyncio.run(cell(url))) == "Hello."


def test_ctrl_c_cancels_a_call_and_leaves_the_thread_usable():
    async def agent(turn):
        await turn.say(turn.prompt)
        if turn.prompt == "Wait":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await trio.sleep_forever()

    with (
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(served(agent)) as url,
        BlockingClient(url) as client,
    ):
        thread = client.thread()
        with pytest.raises(KeyboardInterrupt):
            thread.send("Wait")
        assert thread.stop()
        assert thread.send("Again").text == "Again"


async def test_a_client_that_is_never_closed_works_and_lets_the_program_end(scheme):
    script = """if True:
        import gc, sys
        from agui_trio import BlockingClient
        kept = BlockingClient(sys.argv[1])
        thread = BlockingClient(sys.argv[1]).thread()
        gc.collect()
        print(thread.send("Hi").text)
    """

    def run(url):
        command = [sys.executable, "-c", script, url]
        return subprocess.run(command, capture_output=True, text=True, timeout=30)

    async with served(Agent(Scripted("Hello."))) as url:
        done = await trio.to_thread.run_sync(run, url.replace("http", scheme))
    assert (done.returncode, done.stdout, done.stderr) == (0, "Hello.\n", "")


def test_type_checkers_see_every_thread_operation():
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(BlockingThreads) == public(Threads)
