"""One reader's stream. It may lead through several feeds, with events of its own between them."""

from collections.abc import Awaitable, Callable, Iterable
from types import TracebackType
from typing import NamedTuple, Self

import trio
from ag_ui.core import Event

from ..loops import Homed, at_home
from ..protocol.events import EVENT
from .feed import Burst, Feed, Seat

Onward = Callable[[], Awaitable["Leg | None"]]


class Leg(NamedTuple):
    """A stretch of a stream: the `preamble`, the `feed` from `position`, and what `then` gives."""

    preamble: Burst | None = None
    feed: Feed | None = None
    position: int = 0
    then: Onward | None = None
    """If it is cancelled, it can be called again."""


class Subscription(Homed):
    """A stream of events: enter it with ``async with``, then iterate."""

    def __init__(self, leg: Leg, *, backpressure: bool = False) -> None:
        self._backpressure = backpressure
        self._preamble: Burst | None
        self._feed: Feed | None
        self._seat: Seat | None
        self._then: Onward | None
        self._in_hand: Burst | None = None
        self._unread: list[bytes] = []
        self._begin(leg)

    @classmethod
    def of(cls, events: Iterable[bytes]) -> Self:
        """A stream that is already complete."""
        return cls(Leg(Burst(list(events))))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._leave_feed()
        self._begin(Leg())

    async def receive(self) -> Burst | None:
        """The events that are waiting, as JSON. `None` once the stream is over."""
        while True:
            if burst := self._preamble:
                self._preamble, self._in_hand = None, burst  # others share it while it is sent
                return burst
            if (feed := self._feed) and self._seat:
                if burst := await feed.read(self._seat):
                    return burst
                self._leave_feed()
                if feed.epilogue:
                    return Burst(feed.epilogue)
            if self._then is None:
                return None
            self._begin(await self._then() or Leg())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if trio.lowlevel.in_trio_task():
            await trio.lowlevel.checkpoint_if_cancelled()
        while not self._unread:
            await self._refill()
        return EVENT.validate_json(self._unread.pop())

    @at_home
    async def _refill(self) -> None:
        """The events stay here, so a caller on asyncio who is cancelled just then loses none."""
        if (burst := await self.receive()) is None:
            raise StopAsyncIteration
        self._unread = list(reversed(burst.events))

    def _begin(self, leg: Leg) -> None:
        self._preamble, self._feed, self._then = leg.preamble, leg.feed, leg.then
        self._seat = (
            leg.feed.attach(leg.position, is_pacer=self._backpressure) if leg.feed else None
        )

    def _leave_feed(self) -> None:
        if self._feed and self._seat:
            self._feed.detach(self._seat)
        self._feed = self._seat = None
