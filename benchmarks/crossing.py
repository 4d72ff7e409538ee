"""What code pays for running on asyncio. As a program, it measures one job on one loop."""

import json
import sys
import time

import trio

from agui_trio import Agent, Turn, on_asyncio, open_runtime

TOKENS, CALLS = 20_000, 20
_RUNS = 15


async def _talk(turn: Turn) -> None:
    for _ in range(TOKENS):
        await turn.say("token ")


async def _look_up(item: int) -> int:
    return item


async def _call_tools(turn: Turn) -> None:
    step = len(turn.messages) // 2
    await (turn.call("_look_up", {"item": step}) if step < CALLS else turn.say("Done."))


async def measure(job: str, loop: str) -> dict:
    """CPU seconds of both threads, for one token or for one step with a tool call."""
    placed = on_asyncio if loop == "asyncio" else lambda function: function
    agent, count, expected = {
        "say": (Agent(placed(_talk)), TOKENS, ["token " * TOKENS]),
        "call": (
            Agent(_call_tools, tools=[placed(_look_up)]),
            CALLS,
            [*map(str, range(CALLS)), "Done."],
        ),
    }[job]
    async with open_runtime(agent) as runtime:
        await (await runtime.start("Warm up.")).wait()
        began = time.process_time()
        for _ in range(_RUNS):
            reply = await (await runtime.start("Go.")).wait()
            assert [message.content for message in reply.messages if message.content] == expected
        return {"seconds": (time.process_time() - began) / (_RUNS * count)}


if __name__ == "__main__":
    print(json.dumps(trio.run(measure, *sys.argv[1:])))
