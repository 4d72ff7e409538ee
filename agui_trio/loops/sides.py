"""Which loop is the other one.

An asyncio loop that needs trio gets a trio thread for as long as it does, and is that thread's
*host*. A trio run with no host shares the process's one side loop of asyncio.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import cache
from queue import SimpleQueue

import outcome
import trio
from trio.lowlevel import RunVar, TrioToken, in_trio_task

from .crossing import Value, Work, settled, to_asyncio, to_trio
from .visit import Visit

_host: RunVar[asyncio.AbstractEventLoop | None] = RunVar("host", default=None)
_starting = threading.Lock()


def has_host() -> bool:
    """Whether the program that this code serves runs on asyncio."""
    return not in_trio_task() or _host.get() is not None


async def run_on_asyncio(work: Work[Value]) -> Value:
    if not in_trio_task():
        return await work()
    with _starting:
        loop = _host.get() or _side_asyncio()
    return await to_asyncio(loop, work)


async def run_on_trio(work: Work[Value]) -> Value:
    if in_trio_task():
        return await work()
    if visit := Visit.current():
        return await to_trio(visit.token, work)
    with _side_trio() as token:
        return await to_trio(token, work)


async def run_on_host(work: Work[Value]) -> Value:
    """On the loop that the program itself runs on."""
    return await (run_on_asyncio(work) if has_host() else work())


def entered_on_trio(
    manager: AbstractAsyncContextManager[Value],
) -> AbstractAsyncContextManager[Value]:
    """A context manager of trio's, for either loop. Call this where it is entered."""
    return manager if in_trio_task() else _held_by_a_task(manager)


@asynccontextmanager
async def _held_by_a_task(manager: AbstractAsyncContextManager[Value]) -> AsyncIterator[Value]:
    loop, leave = asyncio.get_running_loop(), trio.Event()
    entered: asyncio.Future[Value] = loop.create_future()

    async def hold() -> None:
        async with manager as value:
            loop.call_soon_threadsafe(entered.set_result, value)
            await leave.wait()

    with _side_trio() as token:
        holding = loop.create_task(to_trio(token, hold))
        try:
            await asyncio.wait([entered, holding], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            if entered.done():
                yield entered.result()
                token.run_sync_soon(leave.set)
            await holding
        finally:
            holding.cancel()
            await settled(holding)


@cache
def _side_asyncio() -> asyncio.AbstractEventLoop:
    """It is never closed: a pool at a module's top level belongs to the first loop that used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agui_trio asyncio", daemon=True).start()
    return loop


if os.name == "posix":
    os.register_at_fork(after_in_child=_side_asyncio.cache_clear)


class _TrioThread:
    def __init__(self, host: asyncio.AbstractEventLoop) -> None:
        self.users = 0
        self._unneeded = trio.Event()
        started = SimpleQueue[outcome.Outcome[TrioToken]]()

        async def main() -> None:
            _host.set(host)
            started.put(outcome.Value(trio.lowlevel.current_trio_token()))
            await self._unneeded.wait()

        def run() -> None:
            try:
                trio.run(main)
            except OSError as error:  # such as too many open files
                started.put(outcome.Error(error))

        self._thread = threading.Thread(target=run, name="agui_trio trio", daemon=True)
        self._thread.start()
        self.token = started.get().unwrap()

    def close(self) -> None:
        self.token.run_sync_soon(self._unneeded.set)
        self._thread.join(1)  # its tasks have ended, so this takes no time


_trio_threads: dict[asyncio.AbstractEventLoop, _TrioThread] = {}


@contextmanager
def _side_trio() -> Iterator[TrioToken]:
    host = asyncio.get_running_loop()
    if host not in _trio_threads:
        _trio_threads[host] = _TrioThread(host)
    side = _trio_threads[host]
    side.users += 1
    try:
        yield side.token
    finally:
        side.users -= 1
        if not side.users:
            _trio_threads.pop(host).close()
