"""The run actor. It opens and ends the run, whatever its pipeline does, and stores it behind."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import trio
from ag_ui.core import RunStartedEvent, SubagentErrorEvent, TokenUsage

from ..errors import AguiError, ProtocolError, RequestError, StoreError
from ..journal.joining import Beginning
from ..journal.recognise import recognise
from ..journal.recorder import Recorder
from ..journal.records import (
    CallStarted,
    Ended,
    HandedOver,
    LateResult,
    Posted,
    Progress,
    StatePatch,
)
from ..limits import MIB, Limits
from ..loops import Home
from ..loops.places import Place
from ..protocol import PROTOCOL_VERSION, encode
from ..protocol.unanswered import ENDED, FAILED
from ..stores import Store, ThreadKey
from ..turn import Pipeline, Turn, run_pipeline
from .alarm import Alarm
from .claim import Claim
from .ending import Ending, Outcome, unstored_ending
from .feed import Feed
from .inbox import Delivery
from .letters import amend
from .meter import Meter, count_without_thread
from .monitor import Monitor, report_ending
from .request import RunLogger, RunRequest
from .resources import Resources
from .usage import usage_of

Value = TypeVar("Value")

MAX_ATTEMPTS = 3

_UNSTORED_BYTES = 1 * MIB  # past this the producer waits for the store
_BYTES_PER_YIELD = 32 * 1024
_UNWIND_SECONDS = 1.0  # what a cancelled pipeline gets before the run ends without it


@dataclass(slots=True)
class Surroundings:
    """What the runs of one runtime share."""

    limits: Limits
    resources: Resources
    threads_of: Callable[[str], trio.CapacityLimiter]
    home: Home
    store: Store
    monitor: Monitor | None = None
    on_late: Callable[[ThreadKey, LateResult], None] = lambda *_: None
    is_winding_down: bool = False
    """Runs are about to be handed over, so a tool that started now might be cut short."""


class RunActor:
    def __init__(
        self, request: RunRequest, claim: Claim, beginning: Beginning, around: Surroundings
    ) -> None:
        self.request = request
        self.claim = claim
        self.home = around.home
        self.result: Any = None
        self.outcome = Outcome()
        self._around = around
        self._ending: Ending | None = None
        self._pipeline_scope = trio.CancelScope()
        self._pipeline_running = True
        self._alarm = Alarm(claim.inbox)
        self._stored_size = self._yielded_size = 0
        self._must_sync = False
        self._stored = trio.lowlevel.ParkingLot()
        self._deliveries: list[Delivery] = []
        self._pending: list[str] = []
        self._resumed: set[str | None] = set()
        self._begin(beginning)
        claim.inbox.on_signal = self._interrupt

    def _begin(self, beginning: Beginning) -> None:
        sent, journal, limits = self.request.input, self.claim.journal, self._around.limits
        self.feed = Feed(len(journal.tree.nodes) + 1)
        self.recorder = Recorder(
            journal, self.feed.publish, self._alarm.flush_soon, limits.run_bytes
        )
        self.recorder.add(beginning.opening)
        self.feed.replay_from(sent.thread_id, journal.branch)
        started = RunStartedEvent(
            thread_id=sent.thread_id,
            run_id=sent.run_id,
            protocol_version=PROTOCOL_VERSION,
            parent_run_id=sent.parent_run_id,
        )
        self.recorder.begin(started)
        if beginning.correction:
            self.recorder.add(beginning.correction)
        if beginning.sends_state:
            self.recorder.add(StatePatch(()))

        self.entry = entry = journal.tree.runs[-1]
        self._meter = Meter(self.recorder)
        self._alarm.give_up_in(limits.run_seconds - entry.age(beginning.opening.time))

    @cached_property
    def log(self) -> RunLogger:
        return RunLogger(self.request.input)

    @property
    def is_suspect(self) -> bool:
        """Its next crash is its last."""
        return self.entry.crashes >= MAX_ATTEMPTS - 1

    async def store_opening(self) -> None:
        """If this raises, there never was a run."""
        await self._flush()

    async def run(self, pipeline: Pipeline, on_ended: Callable[[], None]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_pipeline, pipeline)
            store_error = None
            try:
                await self._serve()
            except Exception as error:
                store_error = error
            finally:
                with trio.CancelScope(shield=True):
                    await self._end(store_error)
                on_ended()

    # What the turn asks of its run

    @property
    def usage(self) -> list[TokenUsage]:
        return self._meter.usage

    async def owner_usage(self, *, since: float) -> list[TokenUsage]:
        self._meter.record()
        await self.commit()
        return usage_of(await self._around.store.totals(self.claim.key.owner, since=since))

    @cached_property
    def threads(self) -> trio.CapacityLimiter:
        return self._around.threads_of(self.claim.key.owner)

    async def pace(self) -> None:
        """Yielding only now and then lets one write carry many tokens."""
        if self.recorder.size - self._yielded_size < _BYTES_PER_YIELD:
            return
        self._yielded_size = self.recorder.size
        await trio.lowlevel.checkpoint()
        await self._wait_until_stored(self.recorder.size - _UNSTORED_BYTES)
        await self.feed.wait_for_pacers()

    async def commit(self, *, sync: bool = False) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.recorder.sealed:
            raise ProtocolError("The run has ended, so nothing more is stored.")
        self._must_sync |= sync
        await self._wait_until_stored(self.recorder.size)

    async def commit_call(self, call_id: str, *, approved: bool) -> None:
        if self._around.is_winding_down and self.entry.start.continuable and not self._ending:
            await trio.sleep_forever()
        await trio.lowlevel.checkpoint_if_cancelled()
        self.recorder.keep(CallStarted(call_id, approved))
        await self.commit(sync=approved)

    def take_unfinished(self, owner: str | None) -> tuple[Mapping[str, Progress], bool]:
        if owner in self._resumed:
            return {}, False
        self._resumed.add(owner)
        work = self.recorder.branch.work
        calls = {call: progress for call, progress in work.calls.items() if progress.owner == owner}
        return calls, owner in work.finished

    def take_steering(self) -> None:
        """Their requests stay queued. When their turn comes, they find nothing left to do."""
        journal = self.recorder.journal
        for queued in self.claim.queue.values():
            if not queued.steers or self.claim.is_stopped(queued.input.run_id):
                return
            found = recognise(journal.tree, journal.branch, queued.input.messages)
            if found.edited or queued.agent != self.request.agent_id:
                return
            if said := [m for m in found.new if m.role == "user" and m.subagent_run_id is None]:
                self.recorder.keep(Posted(said))

    def report_late(self, late: LateResult) -> None:
        self._around.on_late(self.claim.key, late)

    async def resource(
        self, opener: Callable[[], AbstractAsyncContextManager[Value]], place: Place
    ) -> Value:
        return await self._around.resources.get(opener, place)

    async def _wait_until_stored(self, size: int) -> None:
        while self._stored_size < size:
            self._alarm.flush_now()
            await self._stored.park()

    # The actor's own work

    async def _run_pipeline(self, pipeline: Pipeline) -> None:
        request = self.request
        try:
            with self._pipeline_scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self.claim.fetch_attachments(self.recorder.attachments, self._around.limits)
                turn = Turn(
                    self,
                    request.input,
                    identity=request.identity,
                    headers=request.headers,
                    ephemeral=request.ephemeral,
                )
                await run_pipeline(pipeline, turn)
                await turn.end_message()
        except BaseException as error:
            # Out of a tool, these come in a group.
            if BaseExceptionGroup("", [error]).subgroup((KeyboardInterrupt, trio.Cancelled)):
                self._end_pipeline(Ending.shutdown())
                raise
            self._end_pipeline(Ending.of(error, self.log))
        else:
            self._end_pipeline(Ending())

    def _end_pipeline(self, ending: Ending) -> None:
        self._pipeline_running = False
        self._alarm.flush_now()
        self._interrupt(ending)

    def _interrupt(self, ending: Ending) -> bool:
        if self._ending is not None:
            return False
        if ending.hands_over and self.entry.start.continuable:
            self.recorder.mute()
        else:
            ending = replace(ending, hands_over=False) if ending.hands_over else ending
        self._ending = ending
        if self._pipeline_running:
            self._pipeline_scope.cancel()
            self._alarm.give_up_in(_UNWIND_SECONDS)
        return True

    async def _serve(self) -> None:
        inbox = self.claim.inbox
        if self.claim.letters:
            self._act_on_letters()
        while self._pipeline_running:
            if delivery := await self._alarm.sleep():
                self._take(delivery)
            if inbox.has_mail:
                await self.claim.read_mail()
                self._act_on_letters()
            if error := self.recorder.overflow:  # each post or edit sends its readers a snapshot
                self._interrupt(Ending(error=error))
            if self._alarm.is_time_to_give_up:
                if not self._interrupt(Ending.timeout(self._around.limits)):
                    return
            elif self._pipeline_running and self._alarm.is_time_to_flush:
                await self._flush()

    def _take(self, delivery: Delivery) -> None:
        try:
            amend(self.recorder, delivery.amendment, self._around.limits)
        except RequestError as refusal:
            return delivery.settle(refusal)
        self._deliveries.append(delivery)
        self._must_sync = True
        return self._alarm.flush_now()

    def _act_on_letters(self) -> None:
        if self.claim.is_stopped(self.request.input.run_id):
            self._interrupt(Ending(stopped=True))
        if self.claim.amendments:
            self.claim.take_amendments(self.recorder, self._around.limits)
            self._alarm.flush_now()

    async def _flush(self, *, release: bool = False) -> None:
        if not release:
            self._meter.record()
        self._alarm.flushed()
        size, sync, self._must_sync = self.recorder.size, self._must_sync, False
        counts = self._meter.take_counts()
        await self.claim.store(self.recorder, release=release, sync=sync, counts=counts)
        if counts and self.request.ephemeral:
            await count_without_thread(self._around.store, self.claim.key.owner, counts)
        self._stored_size = size
        self._stored.unpark_all()
        self._settle_deliveries(None)

    def _settle_deliveries(self, error: AguiError | None) -> None:
        while self._deliveries:
            self._deliveries.pop().settle(error)

    async def _end(self, store_error: Exception | None) -> None:
        """Send exactly one terminal event, and only once the whole run is stored."""
        self._interrupt(Ending.shutdown())
        self.recorder.sealed = True
        assert self._ending is not None
        try:
            if store_error:
                raise store_error
            await (self._hand_over() if self._ending.hands_over else self._finish())
        except Exception as error:
            self.log.error("The run could not be stored", exc_info=error)
            await self._fail_unstored(error if isinstance(error, StoreError) else StoreError())
        self.claim.inbox.close()
        # A failure's traceback refers back here, and memory should go at once.
        journal, outcome = self.claim.journal, self.outcome
        outcome.error, outcome.is_handed_over = self._ending.error, self._ending.hands_over
        if self._around.monitor:
            report_ending(self._around.monitor, journal.tree.runs[-1], outcome)
        outcome.reply = partial(journal.reply, journal.tree.runs[-1], self.recorder.attachments)
        self._ending, self.outcome = Ending(), Outcome(outcome.over)

    async def _finish(self) -> None:
        terminal = self._conclude()
        self._meter.note_ending()
        await self._flush(release=True)
        self.feed.has_queue = bool(self.claim.letters and self.claim.queue)
        self.feed.publish(terminal)
        self.feed.close()

    async def _hand_over(self) -> None:
        assert self._ending is not None and self._ending.error is not None
        self.recorder.add(HandedOver())
        self._must_sync = True
        await self._flush()
        await self.claim.release(due_in=0)
        self.feed.close(*self._last_words(self._ending.error))

    async def _fail_unstored(self, error: StoreError) -> None:
        self._ending = Ending(error=error)
        self._settle_deliveries(error)
        await self.claim.release()
        self.feed.close(*self._last_words(error))

    def _last_words(self, error: AguiError) -> list[bytes]:
        """For readers alone: how their stream ends, although the log has no ending."""
        recorder, goes_on = self.recorder, self.entry.start.continuable
        closing = recorder.order.closing_events()
        if goes_on:  # its sub-agents and its own calls are not over
            closing = [event for event in closing if not isinstance(event, SubagentErrorEvent)]
        own = recorder.branch.work.calls if goes_on else ()
        calls = (call for call in self._pending or recorder.unanswered if call not in own)
        results = [recorder.missing_result(call_id, FAILED) for call_id in calls]
        return [*map(encode, [*closing, *results]), unstored_ending(error, rejoin=goes_on)]

    def _conclude(self) -> bytes:
        """Close what is open, and record the terminal event."""
        assert self._ending is not None
        recorder, ending = self.recorder, self._ending
        # A run that could not answer the thread's interrupts leaves them, and their calls, open.
        still_open = recorder.branch.history.interrupts
        recorder.close_open(None if still_open else ending.cause)
        if not (still_open or ending.interrupts):
            for call_id in list(recorder.branch.work.calls):
                recorder.give_up_on(call_id, ENDED)
        self._pending = recorder.unanswered
        recorder.add(Ended(time.time(), ending.stopped))
        try:
            ending = replace(ending, interrupts=still_open) if still_open else ending
            return recorder.end(ending.event(self.request.input, self))
        except Exception as error:  # an interrupt, result, usage or code that no event can carry
            self._ending = Ending.of(error, self.log)
            self._meter.keep_only_valid()
            return self._conclude()
