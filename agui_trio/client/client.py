"""The client: one server, its connections, and the tools that it may call here."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from functools import partial
from typing import Any, Self

import httpx
import trio

from ..errors import ConfigurationError, unwrapped
from ..loops import Home, entered_on_trio
from ..outbound import open_sender, through
from ..protocol import new_id
from ..tools import Tool
from ..tools.function import by_name
from .calls import InterruptHandler, Responder
from .sse import HttpTransport
from .thread import Thread
from .threads import Threads
from .transport import Endpoint, Request, Transport
from .websocket import WebSocketTransport


class Client:
    """A client for any AG-UI server.

    Enter it with ``async with``, on trio or asyncio. Its threads may all run at once.

    `url` is any AG-UI run endpoint, or with `agent` the base of a runtime; ``ws://`` and ``wss://``
    select WebSocket. `tools` are offered to the agent and run here. `on_interrupt` answers
    interrupts, and approves local tools that need it. One `send` makes at most `max_rounds` runs.
    `timeout` is the longest silence from the server, in seconds.
    """

    def __init__(
        self,
        url: str,
        *,
        agent: str | None = None,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        on_interrupt: InterruptHandler | None = None,
        headers: Mapping[str, str] | None = None,
        http_client: httpx.AsyncClient | None = None,
        max_rounds: int = 25,
        timeout: float | None = 300,
    ) -> None:
        self._endpoint = Endpoint.parse(url, agent)
        if http_client and self._endpoint.is_websocket:
            raise ConfigurationError("An http_client cannot carry a WebSocket. Pass headers.")
        if max_rounds < 1:
            raise ConfigurationError("max_rounds must be at least 1.")
        self._responder = Responder(by_name(tools), on_interrupt)
        self._headers = headers or {}
        self._http_client = http_client
        self._max_rounds = max_rounds
        self._timeout = timeout
        self._opened: Transport | None = None
        self._home: Home
        self._lifetime: AbstractAsyncContextManager[None]

    def thread(self, thread_id: str | None = None, *, state: Any = None) -> Thread:
        """A new thread, or one that the server may know already: see `Thread.load`."""
        make = partial(Thread, self._transport, self._responder, self._max_rounds)
        thread = self._home.call(partial(make, thread_id or new_id()))
        thread.state = state
        return thread

    @property
    def threads(self) -> Threads:
        """The threads that a runtime keeps for you."""
        make = partial(Threads, self._transport)
        return self._home.call(make)

    async def info(self) -> Any:
        """What a runtime says of itself and its agents."""
        fetch = partial(self._transport.fetch, Request("info"))
        return await self._home.run(fetch)

    async def __aenter__(self) -> Self:
        self._lifetime = entered_on_trio(self._open())
        await self._lifetime.__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> bool | None:
        return await self._lifetime.__aexit__(*raised)

    @property
    def _transport(self) -> Transport:
        if self._opened is None:
            raise ConfigurationError("Enter the client first: `async with Client(url) as client:`")
        return self._opened

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[None]:
        self._home = Home.current()
        opener = self._open_websocket if self._endpoint.is_websocket else self._open_http
        with unwrapped():
            async with opener() as self._opened:
                try:
                    yield
                finally:
                    self._opened = None

    @asynccontextmanager
    async def _open_http(self) -> AsyncIterator[Transport]:
        own = self._http_client
        async with nullcontext(through(own)) if own else open_sender() as send:
            yield HttpTransport(self._endpoint, send, self._headers, self._timeout)

    @asynccontextmanager
    async def _open_websocket(self) -> AsyncIterator[Transport]:
        async with trio.open_nursery() as nursery:
            transport = WebSocketTransport(self._endpoint, nursery, self._headers, self._timeout)
            async with aclosing(transport):
                yield transport
            nursery.cancel_scope.cancel()
