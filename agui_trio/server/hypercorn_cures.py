"""What reaches into hypercorn's internals, to cure faults that its public API leaves open.

- An exception on one connection, which any HTTP/2 client can cause, stops the whole server.
- On HTTP/2, data for a request that has been answered raises such an exception.
- On HTTP/2, a send never waits for the reader, so a stalled one fills memory.
- On HTTP/1.1, a send to a stalled reader cannot be cancelled.
- An app hears of shutdown only after its responses have been cancelled.
- A worker dies at once on SIGTERM, which the main process sends as soon as any other has exited.
- A worker on asyncio gets no signal, and from Python 3.12 on waits for its streams without limit.

Under another ASGI server none of this applies, and `Connection.current` is `None`.
"""

import logging
import multiprocessing
import signal
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from threading import current_thread, main_thread
from typing import Any, Self

import trio
from hypercorn.protocol.h2 import H2Protocol
from hypercorn.trio.tcp_server import TCPServer

from .hypercorn_speedups import DirectWriter, accept_eagerly

_POLL_SECONDS = 0.1  # as hypercorn looks itself

logger = logging.getLogger("agui_trio")

_server: ContextVar[TCPServer | None] = ContextVar("hypercorn_connection", default=None)


@cache
def guard_connections() -> None:
    """Make a connection's failure its own, and the connection known to its requests."""
    run = TCPServer.run

    @wraps(run)
    async def guarded_run(self: TCPServer) -> None:
        _server.set(self)
        try:
            await run(self)
        except Exception:
            logger.exception("A connection failed")

    TCPServer.run = guarded_run  # type: ignore[method-assign]
    accept_eagerly()


async def watch_for_worker_stop(told: trio.Event) -> None:
    """Sets the event when hypercorn tells this worker to stop. Elsewhere it does nothing."""
    cue = getattr(multiprocessing.current_process(), "_kwargs", {}).get("shutdown_event")
    while cue is not None and not told.is_set():
        await trio.sleep(_POLL_SECONDS)
        if cue.is_set():
            told.set()


class _AnsweredStream:
    async def handle(self, event: object) -> None:
        pass


class _Streams(dict[int, Any]):
    def __missing__(self, stream_id: int) -> _AnsweredStream:
        return _AnsweredStream()


class Connection:
    """The connection that one request came on."""

    def __init__(self, server: TCPServer, scope: Mapping[str, Any]) -> None:
        self._server = server
        self._buffer = None
        protocol = server.protocol.protocol
        self.direct = DirectWriter.of(server, scope)
        if isinstance(protocol, H2Protocol):
            if not isinstance(protocol.streams, _Streams):
                protocol.streams = _Streams(protocol.streams)
            for stream_id, stream in protocol.streams.items():
                if stream.scope["headers"] is scope["headers"]:
                    self._buffer = protocol.stream_buffers.get(stream_id)

    @classmethod
    def current(cls, scope: Mapping[str, Any]) -> Self | None:
        server = _server.get()
        return None if server is None else cls(server, scope)

    @property
    def graceful_timeout(self) -> float:
        return self._server.config.graceful_timeout

    async def wait_for_shutdown(self) -> None:
        context, token = self._server.context, trio.lowlevel.current_trio_token()

        def shut_down(*_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(trio.lowlevel.spawn_system_task, context.terminate.set)

        is_worker = multiprocessing.parent_process() and current_thread() is main_thread()
        if is_worker and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, shut_down)
        await context.terminated.wait()

    async def drain(self) -> None:
        """After a send: wait until an HTTP/2 reader has room for it."""
        if self._buffer is not None and self._buffer.buffer:
            await self._buffer.drain()

    def drop(self) -> None:
        """Close the socket, which fails a blocked send and cancels the request."""
        stream: Any = self._server.stream
        (stream.transport_stream if isinstance(stream, trio.SSLStream) else stream).socket.close()
