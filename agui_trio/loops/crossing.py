"""Awaiting a function on the other loop. Context, outcome and cancellation go with it.

Neither loop ever blocks on the other here, and no caller goes on before its function has ended.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

import anyio
import outcome
import sniffio
import trio
from trio.lowlevel import TrioToken

from .visit import Visit

Value = TypeVar("Value")
Work = Callable[[], Awaitable[Value]]

CLEAN_UP_SECONDS = 5
"""What cancelled code gets to clean up in, before it is cancelled again."""


async def to_asyncio(loop: asyncio.AbstractEventLoop, work: Work[Value]) -> Value:
    """From trio. Work that ends in spite of a cancellation keeps its outcome."""
    await trio.lowlevel.checkpoint_if_cancelled()
    visit, over = Visit(loop), trio.Event()
    task: asyncio.Task[None]
    ended: outcome.Outcome[Value] | None = None

    async def run() -> None:
        nonlocal ended
        visit.begin()
        sniffio.current_async_library_cvar.set(None)
        ended = await outcome.acapture(work)  # or a SystemExit would stop the loop

    def start() -> None:
        nonlocal task
        task = loop.create_task(run())
        task.add_done_callback(lambda _: visit.end(over.set))

    def cancel() -> None:
        if task.cancel():
            again = loop.call_later(CLEAN_UP_SECONDS, cancel)
            task.add_done_callback(lambda _: again.cancel())

    loop.call_soon_threadsafe(start)
    try:
        await over.wait()
    except BaseException as interruption:
        with suppress(RuntimeError), trio.CancelScope(shield=True):  # the loop may be closed
            loop.call_soon_threadsafe(cancel)
            await over.wait()
        if _was_cancelled(ended) or not isinstance(interruption, trio.Cancelled):
            raise
    if ended is None or _was_cancelled(ended):
        raise RuntimeError("The function was cancelled by something on asyncio.")
    value = ended.unwrap()
    visit.raise_failure()
    return value


def _was_cancelled(ended: outcome.Outcome[Any] | None) -> bool:
    return ended is None or isinstance(getattr(ended, "error", None), asyncio.CancelledError)


async def to_trio(token: TrioToken, work: Work[Value]) -> Value:
    """From asyncio. A cancellation is always raised, since asyncio delivers it only once."""
    loop, scope, context = asyncio.get_running_loop(), trio.CancelScope(), copy_context()
    over: asyncio.Future[outcome.Outcome[Value]] = loop.create_future()
    visit = Visit.caught_up()

    async def scoped() -> Value:
        with scope:
            if visit:
                visit.raise_failure()
            return await work()
        raise asyncio.CancelledError

    def report(ended: outcome.Outcome[Value]) -> None:
        with suppress(RuntimeError):  # the loop is closed, so nobody waits
            loop.call_soon_threadsafe(over.set_result, ended)

    async def run() -> None:
        report(await outcome.acapture(scoped))

    def start() -> None:
        try:
            trio.lowlevel.spawn_system_task(run, context=context)
        except RuntimeError as error:  # trio is ending. To raise here would crash it
            report(outcome.Error(error))

    token.run_sync_soon(start)
    try:
        ended = await asyncio.shield(over)
    except asyncio.CancelledError as cancellation:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(scope.cancel)
        await settled(over)
        raise cancellation from getattr(over.result(), "error", None)
    try:
        return ended.unwrap()
    except trio.Cancelled:
        raise RuntimeError("The trio run that this call needed has ended.") from None


async def settled(future: asyncio.Future[Any]) -> None:
    """Wait for it, however often the caller is cancelled meanwhile."""
    with anyio.CancelScope(shield=True):  # anyio would cancel again in every round of the loop
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
