"""What the server runs during a soak."""

import json
from collections.abc import Iterator

import anyio
import trio

from agui_trio import Agent, Turn
from agui_trio.terminals import OpenAIChat


class PlannedError(Exception):
    """Its text may reach the log, but never a client."""


async def work(task: str) -> str:
    """Succeed."""
    return "It worked."


async def crash(task: str) -> str:
    """Fail."""
    raise PlannedError("a private detail")


def crash_in_thread(task: str) -> str:
    """Fail in a worker thread."""
    raise PlannedError("a private detail")


async def hang(task: str) -> None:
    """Wait to be stopped."""
    await anyio.sleep_forever()


def _task_names(task: trio.lowlevel.Task) -> Iterator[str]:
    yield task.name
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _task_names(child)


async def census(turn: Turn) -> None:
    await turn.say(json.dumps(list(_task_names(trio.lowlevel.current_root_task()))))


AGENTS = {
    "default": Agent(OpenAIChat("mock"), tools=[work, crash, crash_in_thread, hang]),
    "census": Agent(census),
}
