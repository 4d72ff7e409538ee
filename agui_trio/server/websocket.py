"""The operations over one WebSocket: envelopes in, and answers out, matched by a request id."""

import base64
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import trio
from pydantic import BaseModel, Field, StrictInt
from quart import Websocket

from ..actors.feed import Burst
from ..errors import RequestError, unwrapped
from ..protocol.json import parse_request, to_json, validated
from .attachments import Links
from .hypercorn_cures import Connection
from .operation import Inquiry, Service, Streamed, as_refusal, encoded, refusal_body
from .routes import open_envelope

SUBPROTOCOL = "agui"
MAX_OPEN_REQUESTS = 256

_KEY_PREFIX = "agui.bearer."
_KEEP_ALIVE = b"{}"
_MESSAGE_BYTES = 256 * 1024  # of events; a single larger one goes by itself
_GOING_AWAY, _POLICY_VIOLATION = 1001, 1008

RequestId = int | str


class _Framing(BaseModel):
    id: StrictInt | str
    method: str
    last_event_id: str | None = Field(None, alias="lastEventId")


async def serve_websocket(service: Service, websocket: Websocket) -> None:
    """A refusal before the handshake is an ordinary HTTP error."""
    _adopt_key(websocket)
    service.access.check_origin(await service.access.admit(websocket))
    offered = SUBPROTOCOL in websocket.requested_subprotocols
    await websocket.accept(subprotocol=SUBPROTOCOL if offered else None)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            await _Session(service, websocket, nursery).read()


def _adopt_key(websocket: Websocket) -> None:
    """A browser cannot set headers, so it offers its key as a subprotocol, which is not logged."""
    for offer in websocket.requested_subprotocols:
        if offer.startswith(_KEY_PREFIX):
            try:
                key = base64.urlsafe_b64decode(offer.removeprefix(_KEY_PREFIX) + "==").decode()
                websocket.headers["Authorization"] = f"Bearer {key}"
            except ValueError:
                raise RequestError(f"What follows {_KEY_PREFIX} must be base64url text.") from None


class _Session:
    """The reader never waits for the writer, because Quart queues what is unread without bound."""

    def __init__(self, service: Service, websocket: Websocket, nursery: trio.Nursery) -> None:
        self._service = service
        self._websocket = websocket
        self._nursery = nursery
        self._limits = service.runtime.limits
        self._open: dict[RequestId, trio.CancelScope] = {}
        self._tasks = 0
        self._idle = trio.lowlevel.ParkingLot()
        self._closing = False
        self._copying = trio.Lock()
        # One task writes: a cancelled send would leave the socket's compression out of step.
        self._outbox, self._unsent = trio.open_memory_channel[bytes | int](0)
        nursery.start_soon(self._write)
        if connection := Connection.current(websocket.scope):
            nursery.start_soon(self._close_at_shutdown, connection)

    async def read(self) -> None:
        while True:
            try:
                data = await self._websocket.receive() or b""
            except Exception:
                # A disconnect cancels this task, and on Quart 0.23 raises an error just before.
                await trio.lowlevel.checkpoint_if_cancelled()
                raise
            if self._closing:
                continue
            if self._tasks >= 2 * MAX_OPEN_REQUESTS:  # it does not even read its refusals
                self._closing = True
                self._nursery.start_soon(self._outbox.send, _POLICY_VIOLATION)
            else:
                self._take(data.encode() if isinstance(data, str) else data)

    def _take(self, data: bytes) -> None:
        request_id = None
        try:
            message = parse_request(data, "message", self._limits)
            framing = validated(_Framing, message)
            if framing.method == "cancel":
                return self._open.pop(framing.id, trio.CancelScope()).cancel()
            if framing.id in self._open:
                raise RequestError("id: a request with this id is still open")
            request_id = framing.id
            self._check_limits(len(data))
        except RequestError as error:
            return self._start(self._outbox.send, _failure(request_id, error))
        scope = self._open[framing.id] = trio.CancelScope()
        return self._start(self._answer, framing, message, scope)

    def _check_limits(self, size: int) -> None:
        if size > self._limits.body_bytes:
            message = f"The message is over the limit of {self._limits.body_bytes} bytes."
            raise RequestError(message, status=413, code="TOO_LARGE")
        if len(self._open) >= MAX_OPEN_REQUESTS:
            message = f"This socket has its limit of {MAX_OPEN_REQUESTS} open requests."
            raise RequestError(message, status=429, code="TOO_MANY_REQUESTS", retry_after=1)

    def _start(self, function: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        async def counted() -> None:
            await function(*arguments)
            self._tasks -= 1
            self._idle.unpark_all()

        self._tasks += 1
        self._nursery.start_soon(counted)

    async def _answer(self, framing: _Framing, message: Any, scope: trio.CancelScope) -> None:
        with scope:
            try:
                result = await self._perform(framing, message)
                last = b'{"id":%b,"result":%b}' % (to_json(framing.id), result)
            except Exception as error:
                last = _failure(framing.id, error)
            if not scope.cancel_called:
                del self._open[framing.id]
                await self._outbox.send(last)

    async def _perform(self, framing: _Framing, message: Any) -> bytes:
        # Asked anew for each request, so that a socket does not outlive its credentials.
        caller = await self._service.access.admit(self._websocket)
        operation, call = open_envelope(
            Inquiry(self._service, caller, body=message, last_event_id=framing.last_event_id)
        )
        result = await operation(call)
        links = Links(self._websocket, caller.identity, self._service.public_url)
        if not isinstance(result, Streamed):
            return links(encoded(result))
        async with result.events as events:
            try:
                while burst := await events.receive():
                    for batch, event_id in _batches(burst):
                        async with self._copying:  # or each waiting request would hold a copy
                            await self._outbox.send(links(_message(framing.id, batch, event_id)))
            finally:
                result.on_close()
        return encoded(None)

    async def _write(self) -> None:
        while True:
            outgoing: bytes | int = _KEEP_ALIVE
            with trio.move_on_after(self._limits.keep_alive_seconds):
                outgoing = await self._unsent.receive()
            if isinstance(outgoing, int):
                await self._websocket.close(outgoing)
                return self._nursery.cancel_scope.cancel()
            await self._websocket.send(outgoing.decode())

    async def _close_at_shutdown(self, connection: Connection) -> None:
        """Or an idle socket would make the server wait out its whole graceful timeout."""
        await connection.wait_for_shutdown()
        while self._tasks:
            await self._idle.park()
        await self._outbox.send(_GOING_AWAY)


def _failure(request_id: RequestId | None, error: Exception) -> bytes:
    refusal = as_refusal(error)
    details = {"status": refusal.status, **refusal_body(refusal)}
    if refusal.retry_after is not None:
        details["retryAfter"] = refusal.retry_after
    return to_json({"id": request_id, "error": details})


def _batches(burst: Burst) -> Iterator[tuple[Sequence[bytes], str | None]]:
    """Its events, as many at a time as suit one message, each time with the last one's id."""
    node, last = burst.end or (0, -1)
    events, start, size = burst.events, 0, 0
    for end, data in enumerate(events, 1):
        size += len(data)
        if size >= _MESSAGE_BYTES or end == len(events):
            count = last - (len(events) - end)
            yield events[start:end], f"{node}.{count}" if count >= 0 else None
            start, size = end, 0


def _message(request_id: RequestId, events: Sequence[bytes], event_id: str | None) -> bytes:
    """The events are passed on as they were encoded."""
    position = b',"lastEventId":"%b"' % event_id.encode() if event_id else b""
    return b'{"id":%b,"events":[%b]%b}' % (to_json(request_id), b",".join(events), position)
