"""Starts run actors, finds them again, and keeps one's failure away from the others."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import trio

from ..errors import RequestError, shutting_down
from ..journal.joining import Beginning, Joining
from ..journal.records import RunStart
from ..limits import Limits
from ..loops import Home
from ..loops.rest import rest_if_heavy
from ..protocol import make_patch
from ..protocol.json import copy_json
from ..stores import ThreadKey
from ..turn import Pipeline, Turn
from ..turn.contract import profile_of
from .claim import Claim
from .ending import Ending, Outcome
from .feed import Feed
from .inbox import Inbox
from .journals import Journals
from .monitor import Monitor, report_start, timed
from .request import RunRequest
from .resources import Resources
from .run import RunActor, Surroundings

logger = logging.getLogger("agui_trio")

_THREADS_PER_USER = 40


class Launched(NamedTuple):
    """All that a handle gets of an actor."""

    inbox: Inbox
    feed: Feed
    outcome: Outcome


class Supervisor:
    """`is_durable` says whether another process could go on with a run from the store."""

    def __init__(
        self,
        nursery: trio.Nursery,
        agents: Mapping[str, Pipeline],
        journals: Journals,
        limits: Limits,
        *,
        is_durable: bool,
    ) -> None:
        self.nursery = nursery
        self.agents = agents
        self.journals = journals
        self.limits = limits
        self.accepting = True
        self.around = Surroundings(
            limits, Resources(nursery), self._threads_of, Home(), journals.store
        )
        self.live: dict[ThreadKey, RunActor] = {}
        self.actors: set[RunActor] = set()
        self._is_durable = is_durable
        self._places = Counter[str]()
        self._total = 0
        self._place_freed = trio.lowlevel.ParkingLot()
        self._limiters = WeakValueDictionary[str, trio.CapacityLimiter]()

    @property
    def runs(self) -> int:
        """Those that are still opening, or are queued from here, too."""
        return self._total

    def report_to(self, monitor: Monitor) -> None:
        self.around.monitor = monitor
        self.journals.store = timed(self.around.store, monitor)

    @contextmanager
    def admitting(self, owner: str) -> Iterator[None]:
        """Holds a place among the runs, or raises `RequestError` if there is none."""
        limits = self.limits
        if not self.accepting:
            raise shutting_down()
        if self._total >= limits.runs:
            message = f"The server has its limit of {limits.runs} live runs."
            raise RequestError(message, status=503, code="TOO_MANY_RUNS", retry_after=1)
        if owner and self._places[owner] >= limits.runs_per_user:
            message = f"You have your limit of {limits.runs_per_user} live runs."
            raise RequestError(message, status=429, code="TOO_MANY_RUNS", retry_after=1)
        self.take_place(owner)
        try:
            yield
        finally:
            self.free_place(owner)

    def take_place(self, owner: str) -> None:
        self._places[owner] += 1
        self._total += 1

    def free_place(self, owner: str) -> None:
        self._total -= 1
        self._places[owner] -= 1
        if not self._places[owner]:
            del self._places[owner]
        self._place_freed.unpark_all()

    async def join(
        self, claim: Claim, request: RunRequest, digest: str, *, queued: bool = False
    ) -> Beginning:
        """How the request joins the claimed thread. Raises `RunError` if it is refused."""
        sent, journal, began = request.input, claim.journal, time.perf_counter()
        joining = Joining(journal, sent, request.history, queued=queued)
        if not queued:  # or else it was checked when it came
            request.check_import(joining)
        past = await self.journals.past(claim.key, joining.fork, joining.sightings)
        if not queued:
            held = (past.branch or journal.branch).history.count
            self.limits.check_count("messages", held + len(joining.new_messages))
        continuable = self._is_durable and profile_of(self.agents.get(request.agent_id)).continuable
        start = RunStart(
            sent.run_id,
            request.agent_id,
            digest,
            sent.protocol_version,
            continuable and not request.ephemeral,
            request.plain_caller,
        )
        beginning = joining.begin(past, start, time.time())
        if start.continuable:
            beginning.opening.offer = make_patch(journal.offer, _offer_of(request))
        await rest_if_heavy(began)
        return beginning

    async def launch(
        self, claim: Claim, request: RunRequest, beginning: Beginning, ending: Ending | None = None
    ) -> Launched:
        """Begin a run, which takes the claim over. With an `ending` its agent is not called."""
        actor = RunActor(request, claim, beginning, self.around)
        if ending is None and claim.letters and claim.is_stopped(request.input.run_id):
            ending = Ending(stopped=True)
        if ending is None and not beginning.is_idle:
            await actor.store_opening()
            pipeline = self.agents[request.agent_id]
        else:  # stored whole or not at all, so that no process takes it for one to go on with
            claim.inbox.signal(ending or Ending())
            pipeline = _nothing
        self.take_place(claim.key.owner)
        self.actors.add(actor)
        if not request.ephemeral:
            self.live[claim.key] = actor
        self.nursery.start_soon(self._supervise, actor, pipeline)
        launched = Launched(claim.inbox, actor.feed, actor.outcome)
        if pipeline is _nothing:
            await launched.outcome.over.wait()
        return launched

    async def shut_down(self, grace: float) -> None:
        """Refuse new runs, give live ones `grace` seconds, then hand over or end the rest."""
        self.accepting = False
        await self._wait_for_actors(grace / 2)
        self.around.is_winding_down = True
        await self._wait_for_actors(grace / 2)
        self.journals.close()
        while self._total:
            for actor in self.actors:
                actor.claim.inbox.signal(replace(Ending.shutdown(), hands_over=True))
            with trio.move_on_after(0.05):  # one that is still opening has yet to be told
                await self._place_freed.park()

    async def _wait_for_actors(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            while self._total:
                await self._place_freed.park()

    async def _supervise(self, actor: RunActor, pipeline: Pipeline) -> None:
        try:
            if self.around.monitor and pipeline is not _nothing:
                report_start(self.around.monitor, actor.recorder)
            await actor.run(pipeline, on_ended=lambda: self._retire(actor))
        except Exception:
            logger.exception("A run actor crashed")

    def _retire(self, actor: RunActor) -> None:
        key = actor.claim.key
        self.actors.discard(actor)
        if self.live.get(key) is actor:
            del self.live[key]
        self.free_place(key.owner)
        actor.outcome.over.set()

    def _threads_of(self, owner: str) -> trio.CapacityLimiter:
        """Each user has their own, apart from trio's default, which name look-ups need."""
        return self._limiters.setdefault(owner, trio.CapacityLimiter(_THREADS_PER_USER))


async def _nothing(turn: Turn) -> None:
    pass


def _offer_of(request: RunRequest) -> dict[str, Any]:
    sent = request.input
    tools = [[tool.name, tool.description, tool.parameters] for tool in sent.tools or ()]
    context = [[entry.description, entry.value] for entry in sent.context or ()]
    return {"tools": copy_json(tools), "context": context} if tools or context else {}
