"""The package used as a library, one job per process. Each prints its findings as JSON."""

import json
import sys
import time
from collections.abc import Awaitable, Callable
from hashlib import sha256

import trio

import agui_trio
from agui_trio.stores import Lease, ThreadKey, open_store
from agui_trio.terminals import OpenAIChat

from .steps import RESULTS, STEPS, measured_runs


async def _timed(reply: Callable[[str], Awaitable[str]], warm_up: str, prompt: str) -> dict:
    await reply(warm_up)
    began, replies = time.process_time(), 0
    while not replies or time.process_time() - began < 0.5:
        text = await reply(prompt)
        replies += 1
    seconds = (time.process_time() - began) / replies
    return {"seconds": seconds, "digest": sha256(text.encode()).hexdigest()}


async def embedded(warm_up: str, prompt: str) -> dict:
    async def reply(prompt: str) -> str:
        run = await runtime.start(prompt)
        async with run.subscribe(backpressure=True) as events:
            return "".join([e.delta async for e in events if e.type == "TEXT_MESSAGE_CONTENT"])

    async with agui_trio.open_runtime(agui_trio.Agent(OpenAIChat("mock"))) as runtime:
        return await _timed(reply, warm_up, prompt)


async def client(url: str, warm_up: str, prompt: str) -> dict:
    async def reply(prompt: str) -> str:
        return (await connection.thread().send(prompt)).text

    async with agui_trio.Client(url) as connection:
        return await _timed(reply, warm_up, prompt)


async def fill(address: str, threads: str) -> dict:
    async def write() -> None:
        for number in numbers:
            lease = Lease(ThreadKey("", f"thread-{number}"), "run")
            await store.claim(lease, agent_id="default", name=f"Thread {number}")
            await store.append(lease, bytes(200), release=True)

    numbers = iter(range(int(threads)))
    async with open_store(address) as store, trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(write)
    return {}


async def listing(address: str) -> dict:
    """The first ten pages, as a thread list asks for them."""
    async with open_store(address) as store:
        began, listed = time.process_time(), set()
        for _ in range(50):
            cursor = None
            for _ in range(10):
                page = await store.list_threads("", agent_id="default", limit=50, cursor=cursor)
                cursor = page.next_cursor
                listed.update(thread.id for thread in page.threads)
        return {"seconds": (time.process_time() - began) / 500, "listed": len(listed)}


async def sweep(address: str) -> dict:
    """The search that each process makes four times a second, with one thread to find."""
    async with open_store(address) as store:
        lease = Lease(ThreadKey("", "orphan"), "run")
        await store.claim(lease, agent_id="default", name=None)
        await store.append(lease, bytes(200))
        await store.release(lease, due_in=0)
        began = time.process_time()
        for _ in range(2000):
            keys = await store.unattended(100)
        seconds = (time.process_time() - began) / 2000
        await store.delete(lease.key)
        return {"seconds": seconds, "threads": [key.thread_id for key in keys]}


async def steps(path: str) -> dict:
    async def look_up(item: int) -> str:
        """Look an item up."""
        return RESULTS[item]

    async def model(turn: agui_trio.Turn) -> None:
        step = len(turn.messages) // 2
        await (turn.call("look_up", {"item": step}) if step < STEPS else turn.say("Done."))

    agent, found = agui_trio.Agent(model, tools=[look_up]), dict[str, float]()
    async with agui_trio.open_runtime(agent, store=f"sqlite:{path}") as runtime:
        for thread in measured_runs(path, found):
            reply = await (await runtime.start("Go.", thread_id=thread)).wait()
            assert [m.content for m in reply.messages if m.role == "tool"] == RESULTS
    return found


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (embedded, client, fill, listing, sweep, steps)}
    print(json.dumps(trio.run(jobs[sys.argv[1]], *sys.argv[2:])))
