"""A server on asyncio waits for open streams before it tells an app that it is shutting down."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import trio

from ..loops import run_on_asyncio, run_on_trio


async def listen_for_stop(heard: trio.Event, task_status: trio.TaskStatus[None]) -> None:
    """Sets the event when the host is told to stop. Runs until it is cancelled."""
    token = trio.lowlevel.current_trio_token()

    async def wait() -> None:
        task_status.started()
        await trio.sleep_forever()

    async def listen() -> None:  # on the host's thread, as only the main one can set a handler
        with _overhearing_stop_signals(partial(token.run_sync_soon, heard.set)):
            await run_on_trio(wait)

    await run_on_asyncio(listen)


@contextmanager
def _overhearing_stop_signals(on_signal: Callable[[], object]) -> Iterator[None]:
    """The server's own handlers run as before. A signal that it does not handle is left alone."""

    def overhear(handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        on_signal()
        handler(number, frame)

    is_main = threading.current_thread() is threading.main_thread()
    ours = {
        number: partial(overhear, handler)
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main
        and callable(handler := signal.getsignal(number))
        and handler is not signal.default_int_handler
    }
    for number, listener in ours.items():
        signal.signal(number, listener)
    try:
        yield
    finally:
        for number, listener in ours.items():
            (theirs,) = listener.args
            if signal.getsignal(number) is listener:
                signal.signal(number, theirs)
