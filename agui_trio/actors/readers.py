"""Where a reader's stream leads: to a run's next attempt, to a queued run, to whatever follows."""

from dataclasses import dataclass
from functools import partial
from typing import Literal
from weakref import WeakSet, WeakValueDictionary

import trio
from ag_ui.core import RunStartedEvent

from ..errors import AguiError, RequestError
from ..journal.journal import Journal
from ..journal.recognise import recognise
from ..journal.replay import replay, snapshot
from ..limits import MIB
from ..protocol import PROTOCOL_VERSION, encode
from ..stores import Cursor, Log, ThreadKey
from .attendant import Attendant
from .feed import Burst, Feed, Position
from .following import ABANDONED, CONTINUED, DELETED, Feeds, cut_by
from .request import Caller, RunRequest
from .subscription import Leg, Onward, Subscription
from .supervisor import Supervisor
from .watch import StillWaiting, Watch

Reach = Literal["run", "queue", "for ever"]
"""How far a stream goes: to its run's end, on through the queued runs, or on through all."""


class Readers:
    def __init__(self, supervisor: Supervisor, attendant: Attendant) -> None:
        self.feeds = Feeds(supervisor)
        self.supervisor = supervisor
        self.attendant = attendant
        self._read = WeakSet[Feed]()
        self._replays = WeakValueDictionary[tuple[ThreadKey, Cursor], Burst]()

    @property
    def count(self) -> int:
        return sum(feed.readers for feed in self._read)

    async def keep_alive(self) -> None:
        """One task for all streams, since a timer for each read would cost more than the read."""
        while True:
            await trio.sleep(self.supervisor.limits.keep_alive_seconds / 2)
            self._nudge()

    def _nudge(self) -> None:
        for feed in self._read:
            feed.nudge_if_silent()

    def admit(self, feed: Feed) -> Feed:
        if feed.readers >= (most := self.supervisor.limits.readers_per_run):
            message = f"This run has its limit of {most} readers."
            raise RequestError(message, status=429, code="TOO_MANY_READERS", retry_after=5)
        self._read.add(feed)
        return feed

    def replay(self, key: ThreadKey, journal: Journal, log: Log) -> Burst:
        """A thread at rest, encoded once for all who are reading it."""
        if (burst := self._replays.get((key, log.end))) is None:
            shown = journal.branch.shown
            events = replay(key.thread_id, shown.messages, shown.state, shown.interrupts)
            burst = self._replays[key, log.end] = Burst(list(events))
        return burst

    async def connect(
        self, key: ThreadKey, caller: Caller, after: Position | None, *, follow: bool
    ) -> Subscription:
        """The thread's replay and then its live run, or the rest of a run `after` a position."""
        itinerary = Itinerary(
            self, key, caller, "for ever" if follow else "run" if after else "queue"
        )
        return Subscription(await (itinerary.rejoin(after) if after else itinerary.from_now()))


@dataclass(slots=True)
class Itinerary:
    """One reader's way through a thread."""

    readers: Readers
    key: ThreadKey
    caller: Caller
    reach: Reach
    _epoch: str | None = None
    _watch: Watch | None = None

    @property
    def watch(self) -> Watch:
        if self._watch is None:
            self._watch = self.readers.attendant.watch(self.key, self.caller)
        return self._watch

    async def from_now(self) -> Leg:
        if actor := self.readers.supervisor.live.get(self.key):
            return self.through(actor.feed, actor.feed.replay)
        journal, log = await self._read()
        if journal.unfinished and log.live_run_id is None:
            await self.readers.attendant.attend(self.key, self.caller)
            journal, log = await self._read()
        if journal.unfinished:
            feed = await self._feed(len(journal.tree.nodes))
            return self.through(feed, feed.replay)
        return self._at_rest(journal, log)

    async def rejoin(self, after: Position) -> Leg:
        actor = self.readers.supervisor.live.get(self.key)
        if not (actor and actor.feed.node == after.node):
            await self._read()
        return self.through(await self._feed(after.node), position=after.events)

    def through(self, feed: Feed, preamble: Burst | None = None, position: int = 0) -> Leg:
        return Leg(preamble, self.readers.admit(feed), position, partial(self._after, feed))

    def to_run_of(self, request: RunRequest) -> Leg:
        """A request's own run, wherever it is: over, live, or still in the queue."""
        return Leg(then=self._patient(partial(self._find, request)))

    # Finding a request's run

    async def _find(self, request: RunRequest) -> Leg:
        journal, _ = await self._read()
        if run := journal.tree.run_for(request.digest):
            return self.through(await self._feed(run.last_node))
        sent = request.input
        started = RunStartedEvent(
            thread_id=sent.thread_id,
            run_id=sent.run_id,
            protocol_version=PROTOCOL_VERSION,
            metadata={"queued": True},
        )
        return Leg(
            Burst([encode(started)]), then=self._patient(partial(self._queue, request, 0, 0))
        )

    async def _queue(self, request: RunRequest, point: object, not_before: float) -> Leg:
        """A page drops its stream when it sends a message. Snapshots keep the reply moving."""
        digest = request.digest

        def is_out(log: Log) -> bool:
            return digest not in log.letters

        with trio.move_on_at(not_before):
            await self.watch.until(lambda _, log: is_out(log))
        journal, log = await self.watch.until(lambda _, log: is_out(log) or log.end != point)
        if run := journal.tree.run_for(digest):
            return self.through(await self._feed(run.last_node), position=1)
        if is_out(log):
            return Leg(Burst([DELETED]))
        own = recognise(journal.tree, journal.branch, request.input.messages).new
        shown = journal.branch.shown
        data = snapshot([*shown.messages, *(m for m in own if m.id not in shown)])
        pause = len(data or b"") / MIB  # a long thread is sent less often
        step = partial(self._queue, request, log.end, trio.current_time() + pause)
        return Leg(Burst([data] if data else ()), then=self._patient(step))

    # Going on after a node

    async def _after(self, feed: Feed) -> Leg | None:
        if feed.is_cut_off:
            return await self._patient(partial(self._after_cut, feed.node))()
        is_over_here = feed.epilogue and ABANDONED not in feed.epilogue
        if is_over_here or self.reach == "run" or (self.reach == "queue" and not feed.has_queue):
            return None
        return await self._patient(partial(self._next, feed.node))()

    async def _after_cut(self, node: int) -> Leg:
        journal, log = await self.watch.until(
            lambda journal, _: len(journal.tree.nodes) != node or not journal.unfinished
        )
        nodes = journal.tree.nodes
        if self._is_deleted(journal, log, node):
            return Leg(Burst([DELETED]))
        if len(nodes) > node and nodes[node].run == nodes[node - 1].run:
            return self.through(await self._feed(node + 1), Burst([CONTINUED]))
        onward = None if self.reach == "run" else self._patient(partial(self._next, node))
        return Leg(Burst([ABANDONED]), then=onward)

    async def _next(self, node: int) -> Leg | None:
        is_endless = self.reach == "for ever"
        journal, log = await self.watch.until(
            lambda journal, log: len(journal.tree.nodes) != node or not (is_endless or log.letters)
        )
        if self._is_deleted(journal, log, node):
            return Leg(Burst([DELETED]))
        later = journal.tree.nodes[node:]
        if run_node := next((one.number for one in later if one.run is not None), None):
            feed = await self._feed(run_node)
            return self.through(feed, feed.replay)
        return self._at_rest(journal, log) if later else None

    def _at_rest(self, journal: Journal, log: Log) -> Leg:
        nodes = len(journal.tree.nodes)
        goes_on = self.reach == "for ever" or log.letters
        return Leg(
            self.readers.replay(self.key, journal, log) if nodes else None,
            then=self._patient(partial(self._next, nodes)) if goes_on else None,
        )

    def _patient(self, step: Onward) -> Onward:
        """A step that may wait long. It keeps the connection alive, and never ends it silently."""
        return partial(self._take, step)

    async def _take(self, step: Onward) -> Leg | None:
        self.watch.deadline = trio.current_time() + self._keep_alive_seconds
        try:
            return await step()
        except StillWaiting:
            return Leg(Burst(), then=self._patient(step))
        except AguiError as error:
            return Leg(Burst([cut_by(error)]))

    @property
    def _keep_alive_seconds(self) -> float:
        return self.readers.supervisor.limits.keep_alive_seconds / 2

    def _is_deleted(self, journal: Journal, log: Log, node: int) -> bool:
        is_another = self._epoch not in (None, log.end.epoch)
        self._epoch = log.end.epoch
        return bool(node) and (len(journal.tree.nodes) < node or is_another)

    async def _read(self) -> tuple[Journal, Log]:
        journal, log = await self.readers.supervisor.journals.read(self.key)
        self._epoch = log.end.epoch
        return journal, log

    async def _feed(self, node: int) -> Feed:
        return await self.readers.feeds.of(self.key, self._epoch or "", node)
