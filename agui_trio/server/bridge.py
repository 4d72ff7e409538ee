"""One request from a server on asyncio, answered by an app on trio."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from ..actors.ending import Ending, unstored_ending
from ..loops import on_asyncio, run_on_trio
from ..loops.crossing import settled, to_asyncio
from ..loops.places import Place
from .gate import Message, Receive, Scope, Send

Asgi = Callable[..., Awaitable[None]]

_UNSENT_BYTES = 64 * 1024  # past this the app waits for the reader
_MESSAGE_BYTES = 64  # what a message counts for beside its body
_LAST_WORDS_SECONDS = 0.5

logger = logging.getLogger("agui_trio")


async def pass_lifespan(app: Asgi, scope: Scope, receive: Receive, send: Send) -> None:
    """A server may close its loop on hearing that shutdown is over, so trio ends before that."""
    held: list[Message] = []

    async def send_or_hold(message: Message) -> None:
        if message["type"].startswith("lifespan.shutdown"):
            held.append(message)
        else:
            await on_asyncio(send)(message)

    try:
        await run_on_trio(partial(app, scope, on_asyncio(receive), send_or_hold))
    finally:
        for message in held:
            await send(message)


class Bridge:
    """The server's own task makes the sends, from a queue, so that a token costs no round trip."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, stall_seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._scope = scope
        self._host_receive = receive
        self._host_send = send
        self._stall_seconds = stall_seconds
        self._unsent: list[Message] = []  # an idle reader would pay for a deque, or an Event
        self._queued = self._sent = 0  # each is written by one thread only
        self._news: asyncio.Future[None] | None = None
        self._drained: asyncio.Event | None = None
        self._is_idle = False
        self._sending_since: float | None = None
        self._is_event_stream = self._is_between_events = False
        self._watch: asyncio.TimerHandle

    async def serve(self, app: Asgi, at: Place) -> None:
        answering = asyncio.ensure_future(at(partial(app, self._scope, self._receive, self._send)))
        answering.add_done_callback(self._wake)
        try:
            async with asyncio.timeout(None) as patience:
                self._watch_for_stall(patience)
                await self._pump(answering)
        except OSError:  # by ASGI's rules the client has gone, or else it is our own TimeoutError
            if patience.expired():
                logger.info("Dropped a reader that had stopped reading")
        except asyncio.CancelledError:
            await self._say_last_words()
            raise
        else:
            answering.result()
        finally:
            self._watch.cancel()
            answering.cancel()
            await settled(answering)

    # On trio

    async def _receive(self) -> Message:
        message = await to_asyncio(self._loop, self._host_receive)
        if message["type"] == "websocket.receive":
            message.setdefault("text", None)  # Quart looks for it when the bytes are empty
        return message

    async def _send(self, message: Message) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._queued += _size_of(message)
        self._unsent.append(message)
        if self._is_idle:
            self._is_idle = False
            self._loop.call_soon_threadsafe(self._wake)
        if self._queued - self._sent > _UNSENT_BYTES:
            await to_asyncio(self._loop, self._wait_until_drained)

    # On asyncio

    async def _pump(self, answering: asyncio.Future[None]) -> None:
        while True:
            self._is_idle = True  # before looking, or a message could slip by unannounced
            if not self._unsent:
                if self._drained:
                    self._drained.set()
                    self._drained = None
                if answering.done():
                    return
                self._news = self._loop.create_future()
                await self._news
            self._is_idle = False
            while self._unsent:
                await self._pass_on(self._unsent.pop(0))

    def _wake(self, *_: object) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    async def _pass_on(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            kind = dict(message["headers"]).get(b"content-type", b"")
            self._is_event_stream = kind.startswith(b"text/event-stream")
        self._sending_since, self._is_between_events = self._loop.time(), False
        await self._host_send(message)
        self._sending_since = None
        self._is_between_events = message.get("body", b"").endswith(b"\n\n")
        self._sent += _size_of(message)

    async def _wait_until_drained(self) -> None:
        while self._sent < self._queued:
            self._drained = self._drained or asyncio.Event()
            await self._drained.wait()

    def _watch_for_stall(self, patience: asyncio.Timeout) -> None:
        """One timer for the request, since one for each send would cost more than the send."""
        now, since = self._loop.time(), self._sending_since
        if since is not None and now - since >= self._stall_seconds:
            return patience.reschedule(now)
        self._watch = self._loop.call_later(
            self._stall_seconds / 4, self._watch_for_stall, patience
        )
        return None

    async def _say_last_words(self) -> None:
        """A server whose time to shut down is up cancels its requests."""
        if self._is_event_stream and self._is_between_events and (error := Ending.shutdown().error):
            frame = b"data: %b\n\n" % unstored_ending(error, rejoin=True)
            with suppress(OSError):
                async with asyncio.timeout(_LAST_WORDS_SECONDS):
                    await self._host_send({"type": "http.response.body", "body": frame})


def _size_of(message: Message) -> int:
    return _MESSAGE_BYTES + len(message.get("body") or message.get("text") or b"")
