"""No test here may leave a task or a thread behind."""

import asyncio
import threading

import pytest
import trio

from agui_trio import on_asyncio


@on_asyncio
async def tasks_on_the_side_loop():
    return asyncio.all_tasks() - {asyncio.current_task()}


@pytest.fixture(autouse=True)
def nothing_left_behind():
    yield
    assert trio.run(tasks_on_the_side_loop) == set()
    ours = [thread.name for thread in threading.enumerate() if "agui_trio" in thread.name]
    assert ours == ["agui_trio asyncio"]  # the process's one side loop
