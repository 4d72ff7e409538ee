"""What reaches into hypercorn for speed. docs/benchmarks.md says what each part gains."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import h11
import hypercorn.trio.run
import trio
from hypercorn.events import RawData
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.trio.tcp_server import TCPServer

_DIRECT_WRITE_BYTES = 16 * 1024  # a direct write never yields, so a backlog takes the usual way


class DirectWriter:
    """Hypercorn takes two rounds of the scheduler for each send. This takes none."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._http = server.protocol.protocol.connection

    @classmethod
    def of(cls, server: TCPServer, scope: Mapping[str, Any]) -> Self | None:
        """Only a POST on plain HTTP/1.1 has one."""
        protocol, stream = server.protocol.protocol, server.stream
        is_plain = isinstance(protocol, H11Protocol) and isinstance(stream, trio.SocketStream)
        if is_plain and scope.get("method") == "POST" and os.name == "posix":
            return cls(server)
        return None

    def takes(self, body: bytes) -> bool:
        return len(body) < _DIRECT_WRITE_BYTES and self._http.our_state is h11.SEND_BODY

    async def write(self, body: bytes) -> None:
        """Send part of a response's body, at once if the socket has room."""
        data, sent = self._http.send(h11.Data(data=body)), 0
        with suppress(OSError):  # full or broken: hypercorn deals with both
            sent = os.write(self._server.stream.socket.fileno(), data)
        if sent < len(data):
            await self._server.protocol_send(RawData(data=data[sent:]))


def accept_eagerly() -> None:
    """Hypercorn accepts one connection per round of the scheduler, and leaves the rest waiting."""
    hypercorn.trio.run.trio = _TrioForHypercorn()  # type: ignore[attr-defined,assignment]


class _EagerListener(trio.abc.Listener[trio.SocketStream]):
    """Takes the connections that are already waiting without yielding between them."""

    def __init__(self, listening: trio.socket.SocketType) -> None:
        self._listener = trio.SocketListener(listening)
        self._socket = socket.socket(fileno=socket.dup(listening.fileno()))
        self._socket.setblocking(False)
        self._socket.listen(socket.SOMAXCONN)  # past hypercorn's 100, a client retries for seconds

    async def accept(self) -> trio.SocketStream:
        await trio.lowlevel.checkpoint_if_cancelled()
        with suppress(OSError):  # none waits, or a failure that trio's listener deals with
            return trio.SocketStream(trio.socket.from_stdlib_socket(self._socket.accept()[0]))
        return await self._listener.accept()

    async def aclose(self) -> None:
        self._socket.close()
        await self._listener.aclose()


class _TrioForHypercorn:
    SocketListener = _EagerListener

    def __getattr__(self, name: str) -> Any:
        return getattr(trio, name)
