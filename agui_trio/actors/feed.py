"""One attempt's events, shared by all its readers.

A reader is a position in the list of events. One that has caught up waits on a memory channel of
size one; one that lags reads on from the list. So a slow reader costs nothing and delays nobody.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self
from weakref import WeakSet

import trio

from ..errors import RequestError
from ..journal.branch import Branch
from ..journal.replay import replay
from ..protocol.sse import KEEP_ALIVE, encode_frames

_EVENTS_PER_READ = 512
_CROWD = 50  # readers
_GATHER_SECONDS_PER_READER = 0.0002
_LONGEST_GATHER_SECONDS = 0.1

_open_channel = trio.open_memory_channel[None]


class Position(NamedTuple):
    """An event's id: its node's number, and how many events that node has had with it."""

    node: int
    events: int

    @classmethod
    def parse(cls, event_id: str) -> Self:
        node, _, events = event_id.partition(".")
        if not (node.isdecimal() and events.isdecimal() and len(event_id) < 32):
            raise RequestError("Last-Event-ID: not an id that this server sent")
        return cls(int(node), int(events))


@dataclass(slots=True, weakref_slot=True)
class Burst:
    """Encoded events that are read together. One with none only keeps a connection alive."""

    events: Sequence[bytes] = ()
    end: Position | None = None
    """The last event's id. Events that are not in the log have none."""
    _frames: bytes | None = None

    @property
    def frames(self) -> bytes:
        """As server-sent events, framed once for all the readers that share the burst."""
        if self._frames is None:
            self._frames = encode_frames(self.events, self.end) or KEEP_ALIVE
        return self._frames


class Seat:
    """One reader's place in a feed."""

    def __init__(self, position: int, *, is_pacer: bool) -> None:
        self.position = position
        self.is_pacer = is_pacer
        self.wake, self.woken = _open_channel(1)


class Feed:
    def __init__(self, node: int) -> None:
        self.node = node
        self.closed = False
        self.is_cut_off = False
        """It closed with no ending, so the thread must say what became of its run."""
        self.has_queue = False
        self.epilogue: Sequence[bytes] = ()
        """An ending that is not in the log. It reaches even readers that are past it."""
        self._events: list[bytes] = []
        self._replay: Callable[[], Iterable[bytes]] = tuple
        self._seats: WeakSet[Seat] = WeakSet()
        self._pacers: set[Seat] = set()
        self._caught_up: list[trio.MemorySendChannel[None]] = []
        self._progress = trio.lowlevel.ParkingLot()
        self._gathered: trio.Event | None = None
        self._last_read = (0, Burst())
        self._length_when_nudged = 0

    # Writing

    def replay_from(self, thread_id: str, branch: Branch) -> None:
        """Note the thread as it is before the first event."""
        messages, state = branch.shown.messages, branch.shown.state
        self._replay = partial(replay, thread_id, messages, state, before_live_run=True)

    def publish(self, data: bytes) -> None:
        self._events.append(data)
        if self._caught_up:
            self._wake_readers()

    def close(self, *epilogue: bytes, cut_off: bool = False) -> None:
        self.epilogue, self.is_cut_off, self.closed = epilogue, cut_off, True
        self._wake_readers()

    def nudge_if_silent(self) -> None:
        """If nothing has come since the last call, each reader gets an empty burst."""
        if self._length_when_nudged == len(self._events):
            self._wake_readers()
        self._length_when_nudged = len(self._events)

    async def wait_for_pacers(self) -> None:
        """Wait until each reader that asked for backpressure has caught up."""
        while any(seat.position < len(self._events) for seat in self._pacers):
            await self._progress.park()

    # Reading

    @property
    def readers(self) -> int:
        return len(self._seats)

    @cached_property
    def replay(self) -> Burst:
        """The thread up to this feed, encoded once for all who join. It ends at position zero."""
        return Burst(list(self._replay()), Position(self.node, 0))

    def attach(self, position: int, *, is_pacer: bool = False) -> Seat:
        self._seats.add(seat := Seat(position, is_pacer=is_pacer))
        if is_pacer:
            self._pacers.add(seat)
        return seat

    def detach(self, seat: Seat) -> None:
        self._seats.discard(seat)
        if seat.is_pacer:
            self._pacers.discard(seat)
            self._progress.unpark_all()

    async def read(self, seat: Seat) -> Burst | None:
        """The events that are waiting, up to a number. `None` once there will be no more."""
        start = seat.position
        if start >= len(self._events) and not self.closed:
            if len(self._seats) >= _CROWD and not self._pacers:
                await self._let_events_gather()
            if start >= len(self._events) and not self.closed:
                await self._wait(seat)
        end = min(len(self._events), start + _EVENTS_PER_READ)
        if end <= start:
            return None if self.closed else Burst()
        seat.position = end
        if self._pacers:
            self._progress.unpark_all()
        last_start, burst = self._last_read
        if last_start != start or len(burst.events) != end - start:
            burst = Burst(self._events[start:end], Position(self.node, end))
            self._last_read = start, burst
        return burst

    async def _let_events_gather(self) -> None:
        """A write to each of a crowd of readers is dear, so each should carry several events."""
        if self._gathered is not None:
            return await self._gathered.wait()
        gathered = self._gathered = trio.Event()
        try:
            seconds = self.readers * _GATHER_SECONDS_PER_READER
            return await trio.sleep(min(seconds, _LONGEST_GATHER_SECONDS))
        finally:
            self._gathered = None
            gathered.set()

    async def _wait(self, seat: Seat) -> None:
        self._caught_up.append(seat.wake)
        try:
            await seat.woken.receive()
        except BaseException:
            # A wake-up may be due or may have come. A fresh channel is right in both cases.
            if seat.wake in self._caught_up:
                self._caught_up.remove(seat.wake)
            seat.wake, seat.woken = _open_channel(1)
            raise

    def _wake_readers(self) -> None:
        for channel in self._caught_up:
            channel.send_nowait(None)
        self._caught_up.clear()
