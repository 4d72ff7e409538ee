"""The ASGI layer in front of Quart: mount prefix, request bodies, stalled readers."""

import logging
from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from types import coroutine
from typing import Any

import trio
from quart_trio.wrappers.request import TrioBody, TrioRequest

from ..limits import Limits
from ..loops import on_trio
from .hypercorn_cures import Connection
from .path_ids import with_id_whole

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

BODY_TOO_LARGE = "agui_trio.body_too_large"
"""Set in the scope of a request whose body was cut off at the limit."""

_WRITE_BYTES = 256 * 1024  # a reader that takes this much within the stall time is only slow
_READ_AHEAD_BYTES = 64 * 1024
_LINGER_SECONDS = 5
_UNMOUNTED = "/-"  # matches no route

logger = logging.getLogger("agui_trio")

_body_released: ContextVar[trio.Event] = ContextVar("body_released")


@coroutine
def _driven(waiting: Generator[Any, None, bytes]) -> Generator[Any, None, bytes]:
    """What an `__await__` returns, as something to await."""
    return (yield from waiting)


class _GatedBody(TrioBody):
    def __await__(self) -> Generator[Any, None, Any]:
        return self._whole().__await__()

    @on_trio
    async def _whole(self) -> bytes:
        _body_released.get(trio.Event()).set()
        return await _driven(super().__await__())

    @on_trio
    async def __anext__(self) -> bytes:
        _body_released.get(trio.Event()).set()
        return await super().__anext__()


class GatedRequest(TrioRequest):
    """Quart would buffer any upload as it comes. This one's is let in when something reads it.

    That may be an `identify` hook on asyncio.
    """

    body_class = _GatedBody
    get_data = on_trio(TrioRequest.get_data)  # type: ignore[assignment,arg-type]
    _load_form_data = on_trio(TrioRequest._load_form_data)  # type: ignore[arg-type]


class Gate:
    def __init__(
        self, app: Callable[[Any, Any, Any], Awaitable[None]], prefix: str, limits: Limits
    ) -> None:
        self._app = app
        self._prefix = f"/{prefix.strip('/')}".rstrip("/")
        self._limits = limits
        self._sending: dict[_Passage, float] = {}
        self.on_next_connection: Callable[[Connection], object] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection = Connection.current(scope)
        if connection and (callback := self.on_next_connection):
            self.on_next_connection = None
            callback(connection)
        scope = scope | {"path": self._own_path(scope), "root_path": ""}
        passage = _Passage(scope, receive, send, connection, self._limits, self._sending)
        _body_released.set(passage.body_released)
        return await self._app(scope, passage.receive, passage.send)

    async def drop_stalled_readers(self) -> None:
        """One task watches all sends, since a timer for each would cost more than the send."""
        while True:
            await trio.sleep(self._limits.stall_seconds / 4)
            self.drop_readers_stalled_for(self._limits.stall_seconds)

    def drop_readers_stalled_for(self, seconds: float) -> None:
        for passage, since in list(self._sending.items()):
            if passage.connection and trio.current_time() - since >= seconds:
                logger.info("Dropped a reader that had stopped reading")
                passage.connection.drop()

    def _own_path(self, scope: Scope) -> str:
        path: str = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        if not f"{path}/".startswith(f"{self._prefix}/"):
            return _UNMOUNTED
        path = path.removeprefix(self._prefix)
        undecoded = (scope.get("raw_path") or b"").decode("latin-1")
        ends_an_id = undecoded.lower().endswith("%2f")
        return with_id_whole(path if ends_an_id else path.removesuffix("/"), undecoded) or "/"


class _Passage:
    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        connection: Connection | None,
        limits: Limits,
        sending: dict["_Passage", float],
    ) -> None:
        self.connection = connection
        self.body_released = trio.Event()
        self._scope = scope
        self._receive = receive
        self._send = send
        self._sending = sending
        self._room = limits.body_bytes
        self._read_ahead = 0
        self._answered = False
        self._request_read = trio.Event()
        declared = next((v for name, v in scope["headers"] if name == b"content-length"), b"")
        if declared.isdigit() and float(declared) > self._room:
            self._room = -1

    async def receive(self) -> Message:
        """Past the limit the body seems to end. What follows that, or the answer, is dropped."""
        while self._room >= 0 or BODY_TOO_LARGE in self._scope or self._scope["type"] != "http":
            if self._read_ahead > _READ_AHEAD_BYTES and not self.body_released.is_set():
                await self.body_released.wait()
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            size = len(message.get("body", b""))
            self._room -= size
            self._read_ahead += size
            if not message.get("more_body"):
                self._request_read.set()
                self.body_released.set()  # all that can still come is a disconnect
            if self._room >= 0 and not self._answered:
                return message
        self._scope[BODY_TOO_LARGE] = True
        return {"type": "http.request", "body": b"", "more_body": False}

    async def send(self, message: Message) -> None:
        if message["type"] != "http.response.body":
            return await self._send_watched(message)
        body = message["body"]
        for start in range(0, len(body), _WRITE_BYTES):
            piece = body[start : start + _WRITE_BYTES]
            await self._send_watched(message | {"body": piece, "more_body": True})
        if message["more_body"]:
            return None
        if not self._request_read.is_set():
            self._answered = True
            self.body_released.set()
            # Closing on a client that is still sending can destroy the answer on its way.
            with trio.move_on_after(_LINGER_SECONDS):
                await self._request_read.wait()
        # Quart cancels the request as it ends, before hypercorn has restarted its idle timer.
        with trio.CancelScope(shield=True, deadline=trio.current_time() + _LINGER_SECONDS):
            return await self._send_watched(message | {"body": b""})

    async def _send_watched(self, message: Message) -> None:
        self._sending[self] = trio.current_time()
        connection = self.connection
        try:
            direct = connection.direct if connection and message.get("more_body") else None
            if direct and direct.takes(message["body"]):
                return await direct.write(message["body"])
            await self._send(message)
            return await connection.drain() if connection else None
        finally:
            self._sending.pop(self, None)
