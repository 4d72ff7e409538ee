"""Starts run actors, finds them again, and keeps one's failure away from the others."""

import logging
import math
from collections import Counter
from dataclasses import dataclass
from weakref import WeakSet

import trio

from ..errors import RequestError, RunError, StoreError
from ..journal.replay import replay
from ..limits import Limits
from ..protocol import Reply
from ..stores import LEASE_SECONDS, MemoryStore, Store, ThreadKey
from ..turn import Pipeline, Turn
from .archive import Archive
from .ending import Ending
from .feed import Feed, Position, Subscription
from .request import RunRequest
from .resources import Resources
from .run import RunActor

logger = logging.getLogger("agui_trio")


@dataclass(frozen=True, slots=True)
class Statistics:
    """Of this process."""

    live_runs: int
    readers: int


class RunHandle:
    """A way to reach a run. Dropping it does not end the run."""

    def __init__(self, actor: RunActor, supervisor: "Supervisor") -> None:
        self.thread_id = actor.request.input.thread_id
        self.run_id = actor.request.input.run_id
        self._actor = actor
        self._outcome = actor.outcome
        self._supervisor = supervisor

    def subscribe(self, *, backpressure: bool = False) -> Subscription:
        """The run's events from its first on. With `backpressure` the run waits for this reader."""
        return self._supervisor.subscribe(self._actor.feed, backpressure=backpressure)

    def stop_nowait(self) -> bool:
        """Returns whether this is what ends the run."""
        return self._actor.stop()

    async def stop(self) -> bool:
        """`stop_nowait`, then wait until the run has ended and its thread is free."""
        stopped = self.stop_nowait()
        await self._actor.over.wait()
        return stopped

    async def wait(self) -> Reply:
        """What the run came to. Raises `RunError` if it failed."""
        await self._actor.over.wait()
        reply = self._actor.reply()
        if failure := self._outcome.error:
            error = RunError(failure.message, code=failure.code)
            error.reply = reply
            raise error from failure.__cause__ or failure
        return reply


class Supervisor:
    def __init__(self, nursery: trio.Nursery, store: Store, limits: Limits) -> None:
        self.archive = Archive(store, nursery)
        self.resources = Resources(nursery)
        self.accepting = True
        self._nursery = nursery
        self._store = store
        self._limits = limits
        self._actors: set[RunActor] = set()  # those that are still opening too
        self._by_thread: dict[ThreadKey, RunActor] = {}
        self._runs_by_owner = Counter[str]()
        self._feeds = WeakSet[Feed]()

    def statistics(self) -> Statistics:
        return Statistics(len(self._actors), sum(len(feed.readers) for feed in self._feeds))

    async def keep_readers_alive(self) -> None:
        """One task for all streams, since a timer for each read would cost more than the read."""
        while True:
            await trio.sleep(self._limits.keep_alive_seconds / 2)
            self._nudge_readers()

    def _nudge_readers(self) -> None:
        for feed in self._feeds:
            feed.nudge_if_silent()

    async def start(self, pipeline: Pipeline, request: RunRequest) -> RunHandle:
        """A run that its sender left, and that nobody reads, gives way to the next of its kind."""
        await trio.lowlevel.checkpoint_if_cancelled()
        live = self._by_thread.get(request.key) if request.stops_by_leaving else None
        if live and live.request.stops_by_leaving and not live.feed.readers:
            await RunHandle(live, self).stop()
        self._admit(request.key.owner)
        store: Store = self._store
        archive = self.archive
        if request.ephemeral:
            store = MemoryStore()
            archive = Archive(store, self._nursery)
        actor = RunActor(request, store, archive, self.resources, self._limits)
        self._actors.add(actor)
        self._runs_by_owner[request.key.owner] += 1
        try:
            # Once the thread is claimed the run must happen, even if its caller has left.
            with trio.CancelScope(shield=True):
                turn = await actor.open()
        except BaseException:
            self._retire(actor)
            raise
        if not request.ephemeral:
            self._by_thread[request.key] = actor
        self._nursery.start_soon(self._supervise, actor, pipeline, turn)
        return RunHandle(actor, self)

    def subscribe(
        self, feed: Feed, position: int = 0, *, preamble: bytes = b"", backpressure: bool = False
    ) -> Subscription:
        if len(feed.readers) >= self._limits.readers_per_run:
            message = f"This run has its limit of {self._limits.readers_per_run} readers."
            raise RequestError(message, status=429, code="TOO_MANY_READERS", retry_after=5)
        self._feeds.add(feed)
        return Subscription(feed, position, preamble=preamble, backpressure=backpressure)

    async def connect(self, key: ThreadKey, after: Position | None = None) -> Subscription:
        """The thread's replay and then its live run, or the rest of a run `after` a position."""
        actor = self._by_thread.get(key)
        if actor and (after is None or after.run == actor.feed.run_number):
            feed = actor.feed
        else:
            thread, log = await self.archive.read(key)
            if after is None and not (thread.running and log.live_run_id):
                shown = thread.shown
                events = replay(key.thread_id, shown.messages, shown.state, shown.interrupts)
                return Subscription.of(events if thread.runs else ())
            feed = await self.archive.feed(key, log.end.epoch, after.run if after else thread.runs)
        if after is None:
            return self.subscribe(feed, preamble=feed.replay_frames)
        return self.subscribe(feed, after.events)

    async def stop(self, key: ThreadKey, run_id: str | None = None) -> bool:
        """Returns once the thread is free of that run, with whether there was one to stop."""
        actor = self._by_thread.get(key)
        if actor and run_id in (None, actor.request.input.run_id):
            return await RunHandle(actor, self).stop()
        asked = await self._store.request_stop(key, run_id)
        if asked is None:
            return False
        with trio.move_on_after(2 * LEASE_SECONDS):
            log = await self._store.read(key, self.archive.cached(key).end)
            while log.live_run_id == asked:
                await self._store.wait(key, log)
                log = await self._store.read(key, log.end)
            return True
        raise StoreError("The process that has this run did not confirm the stop.")

    async def shut_down(self, grace: float) -> None:
        """Refuse new runs, give live ones `grace` seconds, then end the rest."""
        self.accepting = False
        for seconds in (grace, math.inf):
            with trio.move_on_after(seconds):
                while self._actors:
                    await next(iter(self._actors)).over.wait()
            for actor in self._actors:
                actor.interrupt(Ending.shutdown())

    def _admit(self, owner: str) -> None:
        limits = self._limits
        if not self.accepting:
            message = "The server is shutting down."
            raise RequestError(message, status=503, code="SHUTTING_DOWN", retry_after=1)
        if len(self._actors) >= limits.runs:
            message = f"The server has its limit of {limits.runs} live runs."
            raise RequestError(message, status=503, code="TOO_MANY_RUNS", retry_after=1)
        if owner and self._runs_by_owner[owner] >= limits.runs_per_user:
            message = f"You have your limit of {limits.runs_per_user} live runs."
            raise RequestError(message, status=429, code="TOO_MANY_RUNS", retry_after=1)

    async def _supervise(self, actor: RunActor, pipeline: Pipeline, turn: Turn) -> None:
        try:
            await actor.run(pipeline, turn, on_ended=lambda: self._retire(actor))
        except Exception:
            logger.exception("A run actor crashed")

    def _retire(self, actor: RunActor) -> None:
        key = actor.request.key
        self._actors.discard(actor)
        self._runs_by_owner[key.owner] -= 1
        if not self._runs_by_owner[key.owner]:
            del self._runs_by_owner[key.owner]
        if self._by_thread.get(key) is actor:
            del self._by_thread[key]
        actor.over.set()
