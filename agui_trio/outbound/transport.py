"""An httpx transport for many long HTTP/1.1 streams.

The stock one parses each chunk in Python, hands tokens up one by one, and scans its whole pool for
every request. This one parses with llhttp, hands up all that one read brought, and paces reads.
"""

import math
import os
import re
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import httptools
import httpx
import trio

from .pacing import Pacer
from .sockets import Stream, connect, failing_as

_READ_BYTES = 64 * 1024
_MAX_HEAD_BYTES = 256 * 1024
_IDLE_SECONDS = 30
_FRAMING = {b"content-length", b"transfer-encoding"}

_HEADER = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+: [^\0\n\r\v\f]*")

_Origin = tuple[str, bytes]


class StreamingTransport(httpx.AsyncBaseTransport):
    def __init__(self) -> None:
        self._pacer = Pacer()
        self._closed = False
        self._idle: defaultdict[_Origin, deque[tuple[Stream, float]]] = defaultdict(deque)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, timeouts = request.url, request.extensions.get("timeout", {})
        if url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("The address must start with http:// or https://.")
        origin = url.scheme, url.netloc
        await trio.lowlevel.checkpoint_if_cancelled()
        data = _serialised(request, await request.aread())
        stream = self._take_idle(origin) or await connect(url, timeouts.get("connect"))
        incoming = _ResponseStream(
            stream,
            timeouts.get("read") or math.inf,
            self._pacer,
            keep=lambda: self._keep(origin, stream),
        )
        try:
            return await incoming.start(data, timeouts.get("write"))
        except BaseException:
            _close(stream)
            raise

    def close_idle(self, longer_than: float = _IDLE_SECONDS) -> None:
        for origin, idle in list(self._idle.items()):
            while idle and trio.current_time() - idle[0][1] >= longer_than:
                _close(idle.popleft()[0])
            if not idle:
                del self._idle[origin]

    async def aclose(self) -> None:
        self._closed = True
        self.close_idle(0)

    def _keep(self, origin: _Origin, stream: Stream) -> None:
        self._idle[origin].append((stream, trio.current_time()))
        if self._closed:
            self.close_idle(0)

    def _take_idle(self, origin: _Origin) -> Stream | None:
        idle = self._idle[origin]
        while idle:
            stream, _ = idle.pop()
            if not _socket(stream).is_readable():  # it would only be if the server had closed it
                return stream
            _close(stream)
        return None


class _ResponseStream(httpx.AsyncByteStream):
    """One response. The `on_` methods are the parser's callbacks."""

    def __init__(
        self, stream: Stream, read_timeout: float, pacer: Pacer, keep: Callable[[], None]
    ) -> None:
        self._stream = stream
        self._read_timeout = read_timeout
        self._pacer = pacer
        self._keep = keep
        self._headers: list[tuple[bytes, bytes]] = []
        self._body: list[bytes] = []
        self._status = 0
        self._complete = self._reusable = self._ends_at_close = False
        self.on_body = self._body.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        if self._complete:
            raise ValueError("a second response to one request")  # the parser reports it
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            self._status = status
        else:
            self._headers.clear()

    def on_message_complete(self) -> None:
        if self._parser and self._status:
            self._complete, self._reusable = True, self._parser.should_keep_alive()

    async def start(self, request: bytes, write_timeout: float | None) -> httpx.Response:
        try:
            if rest := _send_nowait(self._stream, request):
                with failing_as(httpx.WriteError, httpx.WriteTimeout, write_timeout):
                    await self._stream.send_all(rest)
        except httpx.WriteError:
            pass  # a server that refuses early may still have said why
        received = 0
        while not self._status:
            if (received := received + await self._receive()) > _MAX_HEAD_BYTES:
                raise httpx.RemoteProtocolError("The response's headers are too long.")
        response = httpx.Response(self._status, headers=self._headers, stream=self)
        self._ends_at_close = _FRAMING.isdisjoint(name.lower() for name, _ in self._headers)
        return response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        last_read = -math.inf
        while True:
            if self._body:
                data = b"".join(self._body)
                self._body.clear()
                # After a large read more is likely to be waiting, so the next is not put off.
                last_read = time.monotonic() if len(data) < _READ_BYTES // 4 else -math.inf
                yield data
            if self._complete:
                return
            await self._receive(likely_waiting=await self._pacer.wait(last_read))

    async def aclose(self) -> None:
        if self._parser is not None:
            self._parser = None  # it refers back to this object
            if self._reusable:
                self._keep()
            else:
                _close(self._stream)

    async def _receive(self, likely_waiting: bool = False) -> int:
        assert self._parser is not None
        try:
            data: bytes | bytearray = _receive_nowait(self._stream) if likely_waiting else b""
            if not data:
                with trio.move_on_after(self._read_timeout) as waiting:
                    data = await self._stream.receive_some(_READ_BYTES)
                if waiting.cancelled_caught:
                    raise httpx.ReadTimeout("The server sent nothing for too long.")
            if data:
                self._parser.feed_data(data)
            elif self._ends_at_close:
                self._complete = True
            else:
                raise httpx.RemoteProtocolError("The server closed the connection too early.")
        except (OSError, trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise httpx.ReadError(str(error)) from error
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._reusable = False
            if not self._complete:  # what follows a whole response only spoils the connection
                raise httpx.RemoteProtocolError(str(error)) from error
        return len(data)


def _receive_nowait(stream: Stream) -> bytes:
    """What has already come, without the cost of a time limit and a round of the scheduler."""
    if isinstance(stream, trio.SocketStream) and os.name == "posix":
        with suppress(BlockingIOError):
            return os.read(stream.socket.fileno(), _READ_BYTES)
    return b""


def _send_nowait(stream: Stream, data: bytes) -> memoryview:
    """`_receive_nowait`, for sending. Returns what is left."""
    if isinstance(stream, trio.SocketStream) and os.name == "posix":
        with suppress(OSError):  # full or broken: trio deals with both
            return memoryview(data)[os.write(stream.socket.fileno(), data) :]
    return memoryview(data)


def _serialised(request: httpx.Request, body: bytes) -> bytes:
    """httpx has made the URL's path safe."""
    lines = [b": ".join(pair) for pair in request.headers.raw if pair[0].lower() not in _FRAMING]
    lines += [b"content-length: %d" % len(body)] if body or request.method != "GET" else []
    if not all(map(_HEADER.fullmatch, lines)):  # the error quotes none, as it may hold a key
        raise httpx.LocalProtocolError("A header holds an illegal character.")
    first = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
    return b"\r\n".join([first, *lines, b"", body])


def _socket(stream: Stream) -> trio.socket.SocketType:
    return (stream.transport_stream if isinstance(stream, trio.SSLStream) else stream).socket


def _close(stream: Stream) -> None:
    _socket(stream).close()
