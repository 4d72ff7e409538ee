"""The client for code that does not run trio: the same calls, made on a thread of its own."""

import atexit
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from ag_ui.core import Event, Message
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal

from ..protocol import Reply
from .calls import Call
from .client import Client
from .stream import Stream
from .thread import RunOptions, Said, Thread

Value = TypeVar("Value")


class _Blocking:
    """Stands for an async object. What a subclass does not spell out is passed through."""

    _portal: BlockingPortal
    _target: Any

    def __init__(self, portal: BlockingPortal, target: object) -> None:
        vars(self).update(_portal=portal, _target=target)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        return partial(self._call, value) if inspect.iscoroutinefunction(value) else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def _call(self, function: Callable[..., Awaitable[Value]], *args: Any, **named: Any) -> Value:
        """Ctrl-C cancels the call, and waits for that, so the object can be used again at once."""
        ended = threading.Event()

        async def call(task_status: TaskStatus[None]) -> Value:
            task_status.started()
            try:
                return await function(*args, **named)
            finally:
                ended.set()

        future, _ = self._portal.start_task(call)
        try:
            result: Value = future.result()
            return result
        finally:
            future.cancel()
            ended.wait()


class BlockingStream(_Blocking):
    """`Stream`, for ``with`` and ``for``."""

    _target: Stream

    def completed(self) -> Iterator[Message | Call]:
        return filter(None, map(self._target.completed_by, self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._call(self._target.__aexit__, None, None, None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        # Only waiting needs the other thread.
        event = self._target.next_nowait() or self._call(anext, self._target, None)
        if event is None:
            raise StopIteration
        return event


class BlockingThread(_Blocking):
    """`Thread`, without ``await``."""

    _target: Thread

    def send(self, prompt: Said = None, **options: Unpack[RunOptions]) -> Reply:
        return self._call(self._target.send, prompt, **options)

    def stream(self, prompt: Said = None, **options: Unpack[RunOptions]) -> BlockingStream:
        return BlockingStream(self._portal, self._target.stream(prompt, **options))

    def connect(self, *, follow: bool = False) -> BlockingStream:
        return BlockingStream(self._portal, self._target.connect(follow=follow))


class BlockingClient(_Blocking):
    """`Client`, with its arguments and without ``await``. Use it in ``with``, or `close` it."""

    _target: Client
    _stack: ExitStack

    def __init__(self, url: str, **options: Any) -> None:
        client = Client(url, **options)
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal("trio"))
            stack.enter_context(portal.wrap_async_context_manager(client))
            super().__init__(portal, client)
            vars(self)["_stack"] = stack.pop_all()
        # Left to the collector, it would close under its threads, or hang the program's exit.
        atexit.register(self.close)

    def thread(self, thread_id: str | None = None, *, state: Any = None) -> BlockingThread:
        return BlockingThread(self._portal, self._target.thread(thread_id, state=state))

    @property
    def threads(self) -> Any:
        """`Threads`, without ``await``."""
        return _Blocking(self._portal, self._target.threads)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
