"""The client for code that is not async: the same calls, made on a thread of its own."""

import atexit
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypedDict, TypeVar, Unpack

import httpx
from ag_ui.core import Event, Interrupt, Message
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal

from ..protocol import Reply
from ..tools import Tool
from .calls import Call, InterruptHandler
from .client import Client
from .stream import Stream
from .thread import RunOptions, Said, Thread
from .threads import Threads

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")


class ClientOptions(TypedDict, total=False):
    """See `Client`."""

    agent: str | None
    tools: Iterable[Tool | Callable[..., Any]]
    on_interrupt: InterruptHandler | None
    headers: Mapping[str, str] | None
    http_client: httpx.AsyncClient | None
    max_rounds: int
    timeout: float | None


def _blocking(
    method: Callable[Concatenate[Any, Arguments], Awaitable[Value]],
) -> Callable[Concatenate[Any, Arguments], Value]:
    @wraps(method)
    def call(self: _Blocking, /, *args: Arguments.args, **named: Arguments.kwargs) -> Value:
        return self._call(method, self._target, *args, **named)

    return call


class _Blocking:
    """Stands for an async object. Its attributes are passed through."""

    _portal: BlockingPortal
    _target: Any

    def __init__(self, portal: BlockingPortal, target: object) -> None:
        vars(self).update(_portal=portal, _target=target)

    if not TYPE_CHECKING:  # or a checker would take any misspelt name for Any

        def __getattr__(self, name):
            value = getattr(self._target, name)
            return partial(self._call, value) if inspect.iscoroutinefunction(value) else value

        def __setattr__(self, name, value):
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
    reply: Reply
    result: Any

    wait = _blocking(Stream.wait)

    def completed_by(self, event: Event) -> Message | Call | None:
        return self._target.completed_by(event)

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
    id: str
    messages: Sequence[Message]
    state: Any
    interrupts: Sequence[Interrupt]
    pending_calls: list[Call]

    send = _blocking(Thread.send)
    load = _blocking(Thread.load)
    stop = _blocking(Thread.stop)

    def stream(self, prompt: Said = None, **options: Unpack[RunOptions]) -> BlockingStream:
        return BlockingStream(self._portal, self._target.stream(prompt, **options))

    def connect(self, *, follow: bool = False) -> BlockingStream:
        return BlockingStream(self._portal, self._target.connect(follow=follow))


class BlockingThreads(_Blocking):
    """`Threads`, without ``await``."""

    list = _blocking(Threads.list)
    messages = _blocking(Threads.messages)
    state = _blocking(Threads.state)
    branches = _blocking(Threads.branches)
    runs = _blocking(Threads.runs)
    switch = _blocking(Threads.switch)
    post = _blocking(Threads.post)
    edit_state = _blocking(Threads.edit_state)
    events = _blocking(Threads.events)
    info = _blocking(Threads.info)
    rate = _blocking(Threads.rate)
    ratings = _blocking(Threads.ratings)
    usage = _blocking(Threads.usage)
    update = _blocking(Threads.update)
    rename = _blocking(Threads.rename)
    archive = _blocking(Threads.archive)
    delete = _blocking(Threads.delete)
    clear = _blocking(Threads.clear)


class BlockingClient(_Blocking):
    """`Client`, with its arguments and without ``await``. Use it in ``with``, or `close` it."""

    _target: Client
    _stack: ExitStack

    info = _blocking(Client.info)

    def __init__(self, url: str, **options: Unpack[ClientOptions]) -> None:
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
    def threads(self) -> BlockingThreads:
        return BlockingThreads(self._portal, self._target.threads)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
