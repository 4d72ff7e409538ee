"""Requests over one WebSocket, which is opened when it is first needed and again if it breaks."""

import itertools
import math
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import httpx
import orjson
import trio
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    HandshakeError,
    WebSocketConnection,
    wrap_client_stream,
)

from ..errors import unwrapped
from ..limits import MIB
from ..outbound import connect, raw_headers
from .transport import Batch, Endpoint, Request, TransportError, refusal, request_json

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 1
_READ_BYTES = 64 * 1024
_MAX_MESSAGE_BYTES = 256 * MIB  # a thread's whole history comes as one
_UNREAD_MESSAGES = 256
_CONNECT_ERRORS = (httpx.TransportError, HandshakeError, trio.TooSlowError)

Message = dict[str, Any]


class WebSocketTransport:
    def __init__(
        self,
        endpoint: Endpoint,
        nursery: trio.Nursery,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> None:
        self.endpoint = endpoint
        self._nursery = nursery
        self._headers = raw_headers(headers)
        self._timeout = timeout or math.inf
        self._ids = itertools.count(1)
        self._socket: _Socket | None = None
        self._connecting = trio.Lock()

    async def fetch(self, request: Request) -> Any:
        async with aclosing(self._answers(request)) as answers:
            return (await anext(answers)).get("result")

    async def stream(self, request: Request) -> AsyncGenerator[Batch, None]:
        async with aclosing(self._answers(request)) as answers:
            async for answer in answers:
                if events := answer.get("events"):
                    yield Batch(list(map(orjson.dumps, events)), answer.get("lastEventId", ""))

    async def aclose(self) -> None:
        if self._socket:
            await self._socket.aclose()

    async def _answers(self, request: Request) -> AsyncGenerator[Message, None]:
        socket, request_id = await self._connected(), next(self._ids)
        message = request.envelope(self.endpoint.agent)
        data = request_json({"id": request_id, **message, "lastEventId": request.last_event_id})
        socket.waiting[request_id], answers = trio.open_memory_channel[Message](_UNREAD_MESSAGES)
        try:
            socket.send_soon(data)
            async for answer in answers:
                if error := answer.get("error"):
                    retry_after = str(error.get("retryAfter", ""))
                    raise refusal(error["status"], orjson.dumps(error), retry_after)
                yield answer
                if "result" in answer:
                    return
            raise self._failure(socket.failure or "the events were not read in time")
        finally:
            socket.cancel(request_id)

    async def _connected(self) -> "_Socket":
        async with self._connecting:
            if self._socket is None or self._socket.failure:
                try:
                    with trio.fail_after(_CONNECT_SECONDS):
                        self._socket = await self._nursery.start(self._connect)
                except ConnectionRejected as error:
                    raise refusal(error.status_code, error.body or b"") from None
                except _CONNECT_ERRORS as error:
                    raise self._failure(str(error) or "no WebSocket handshake") from error
            assert self._socket is not None
            return self._socket

    async def _connect(self, task_status: trio.TaskStatus["_Socket"]) -> None:
        url = self.endpoint.url
        with unwrapped():
            async with await connect(url, timeout=None) as stream, trio.open_nursery() as nursery:
                connection = await wrap_client_stream(
                    nursery,
                    stream,
                    url.netloc.decode(),
                    url.raw_path.decode(),
                    extra_headers=self._headers,
                    max_message_size=_MAX_MESSAGE_BYTES,
                    receive_buffer_size=_READ_BYTES,
                )
                socket = _Socket(connection)
                task_status.started(socket)
                nursery.start_soon(socket.write)
                await socket.read(self._timeout)
                await socket.aclose()
                nursery.cancel_scope.cancel()

    def _failure(self, cause: str) -> TransportError:
        host = self.endpoint.url.netloc.decode()
        return TransportError(f"The connection to {host} failed: {cause}")


class _Socket:
    """Only its own tasks touch the connection, so a cancelled caller cannot cut a frame in half."""

    def __init__(self, connection: WebSocketConnection) -> None:
        self.waiting: dict[int, trio.MemorySendChannel[Message]] = {}
        self.failure = ""
        self._connection = connection
        # Each request adds two messages at most, so the callers bound this.
        self._outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)

    def send_soon(self, data: bytes) -> None:
        self._outbox.send_nowait(data)

    def cancel(self, request_id: int) -> None:
        if answers := self.waiting.pop(request_id, None):
            answers.close()
            self.send_soon(request_json({"id": request_id, "method": "cancel"}))

    async def write(self) -> None:
        with suppress(ConnectionClosed):
            async for data in self._unsent:
                await self._connection.send_message(data.decode())

    async def read(self, timeout: float) -> None:
        failure = "the client was closed"
        try:
            while True:
                with trio.fail_after(timeout):
                    data = await self._connection.get_message()
                self._deliver(orjson.loads(data))
        except ConnectionClosed as closed:
            failure = f"the socket was closed with {getattr(closed.reason, 'name', None)}"
        except trio.TooSlowError:
            failure = "the server sent nothing for too long"
        except (ValueError, TypeError):
            failure = "the server does not use this framing"
        finally:
            self.failure = failure
            for request_id in list(self.waiting):
                self.cancel(request_id)

    async def aclose(self) -> None:
        with trio.move_on_after(_CLOSE_SECONDS):
            await self._connection.aclose()

    def _deliver(self, message: Message) -> None:
        if "id" not in message or (request_id := message["id"]) not in self.waiting:
            return
        try:
            self.waiting[request_id].send_nowait(message)
        except trio.WouldBlock:
            # Waiting would hold up the other requests. This one rejoins when it has caught up.
            self.cancel(request_id)
        else:
            if "events" not in message:
                del self.waiting[request_id]
