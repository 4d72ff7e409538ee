"""The run actor. It opens and ends the run, whatever its pipeline does, and stores it behind."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any, TypeVar

import trio
from ag_ui.core import Event, RunStartedEvent, StateSnapshotEvent, TokenUsage, aggregate_token_usage

from ..errors import LeaseLostError, RunError, StoreError
from ..journal.history import reconcile
from ..journal.recorder import Recorder
from ..journal.resume import settle_interrupts
from ..limits import MIB, Limits
from ..protocol import PROTOCOL_VERSION, Reply, encode
from ..protocol.json import copy_json
from ..stores import Lease, Store
from ..turn import Pipeline, Turn
from .alarm import Alarm
from .archive import Archive, open_feed
from .ending import Ending, Outcome
from .request import RunLog, RunRequest
from .resources import Resources

Value = TypeVar("Value")

_UNSTORED_BYTES = 1 * MIB  # past this the producer waits for the store
_BYTES_PER_YIELD = 32 * 1024
_UNWIND_SECONDS = 1.0  # what a cancelled pipeline gets before the run ends without it


class RunActor:
    def __init__(
        self,
        request: RunRequest,
        store: Store,
        archive: Archive,
        resources: Resources,
        limits: Limits,
    ) -> None:
        self.request = request
        self.usage: list[TokenUsage] = []
        self.result: Any = None
        self.ending: Ending | None = None
        self.outcome = Outcome()
        self.over = trio.Event()
        self._store = store
        self._archive = archive
        self._resources = resources
        self._limits = limits
        self._lease = Lease(request.key, request.input.run_id, self.stop, self._lose_lease)
        self._pipeline_scope = trio.CancelScope()
        self._pipeline_running = True
        self._alarm = Alarm()
        self._alarm.give_up_in(limits.run_seconds)
        self._stored_size = self._yielded_size = 0
        self._stored = trio.lowlevel.ParkingLot()

    @cached_property
    def log(self) -> RunLog:
        return RunLog(self.request.input)

    async def open(self) -> Turn:
        """Take the thread and store the input. If this raises, there never was a run."""
        request, earlier = self.request, self._archive.cached(self._lease.key)
        log = await self._store.claim(
            self._lease, agent_id=request.agent_id, name=request.thread_name, after=earlier.end
        )
        try:
            self._loaded = earlier.advanced(log)
            turn = self._begin()
            await self._flush()
        except BaseException:
            await self._store.release(self._lease)
            raise
        return turn

    async def run(self, pipeline: Pipeline, turn: Turn, on_ended: Callable[[], None]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_pipeline, pipeline, turn)
            store_error = None
            try:
                await self._store_behind()
            except Exception as error:
                store_error = error
            finally:
                with trio.CancelScope(shield=True):
                    await self._end(store_error)
                self._let_go()
                on_ended()

    def stop(self) -> bool:
        """Returns whether this is what ends the run."""
        return self.interrupt(Ending(stopped=True))

    def interrupt(self, ending: Ending) -> bool:
        if self.ending is not None:
            return False
        self.ending = ending
        self._pipeline_scope.cancel()
        self._alarm.give_up_in(_UNWIND_SECONDS)
        return True

    def reply(self) -> Reply:
        history = self.recorder.thread.history
        earlier = {message.id for message in self._earlier_messages}
        return Reply(
            [message for message in history.messages if message.id not in earlier],
            copy_json(history.state),
            history.interrupts,
            aggregate_token_usage(self.usage),
            stopped=self.ending is not None and self.ending.stopped,
        )

    async def pace(self) -> None:
        """Called after each output. Yielding only now and then lets one write carry many tokens."""
        if self.recorder.size - self._yielded_size < _BYTES_PER_YIELD:
            return
        self._yielded_size = self.recorder.size
        await trio.lowlevel.checkpoint()
        while self.recorder.size - self._stored_size > _UNSTORED_BYTES:
            self._alarm.flush_now()
            await self._stored.park()
        await self.feed.wait_for_pacers()

    async def resource(self, opener: Callable[[], AbstractAsyncContextManager[Value]]) -> Value:
        return await self._resources.get(opener)

    def _begin(self) -> Turn:
        request, sent, thread = self.request, self.request.input, self._loaded.thread
        merged = reconcile(
            thread.history,
            sent.messages,
            from_client=thread.from_client,
            shown=thread.shown,
            guarded_calls=thread.guarded_calls,
        )
        self._limits.check_count("messages", len(merged.messages))
        answers = settle_interrupts(thread, request.agent_id, sent.resume or (), merged.messages)
        # A copy, or a pipeline could change the thread behind the log's back through its input.
        state = thread.shown.state if sent.state is None else copy_json(sent.state)
        record = thread.begin(request.agent_id, merged.messages, state)

        self._earlier_messages = merged.messages
        self.feed = open_feed(sent.thread_id, thread)
        self.recorder = Recorder(
            thread, self.feed.publish, self._alarm.flush_soon, self._limits.run_bytes
        )
        self._started = RunStartedEvent(
            thread_id=sent.thread_id,
            run_id=sent.run_id,
            protocol_version=PROTOCOL_VERSION,
            parent_run_id=sent.parent_run_id,
        )
        self.recorder.begin(record, self._started)
        if merged.discarded:
            self.recorder.resend_messages()
        if sent.state is None and state is not None:
            self.recorder.emit(StateSnapshotEvent(snapshot=state))
        if answers:
            self.recorder.expect_results(answer.interrupt for answer in answers.values())
        return Turn(
            self,
            sent,
            identity=request.identity,
            headers=request.headers,
            answers=answers,
            ephemeral=request.ephemeral,
        )

    async def _run_pipeline(self, pipeline: Pipeline, turn: Turn) -> None:
        try:
            with self._pipeline_scope:
                await pipeline(turn)
                await turn.end_message()
        except (KeyboardInterrupt, trio.Cancelled):
            self.interrupt(Ending.shutdown())
            raise
        except BaseException as error:
            self.interrupt(Ending.of(error, self.log))
        else:
            self.interrupt(Ending())
        finally:
            self._pipeline_running = False
            self._alarm.flush_now()

    async def _store_behind(self) -> None:
        while self._pipeline_running:
            await self._alarm.sleep()
            if self._alarm.is_time_to_give_up:
                seconds = self._limits.run_seconds
                late = RunError(f"The run passed its limit of {seconds:g} s.", code="RUN_TIMEOUT")
                if not self.interrupt(Ending(error=late)):
                    return
            elif self._pipeline_running:
                await self._flush()

    async def _flush(self, *, release: bool = False) -> None:
        self._alarm.flushed()
        size = self.recorder.size
        if entry := self.recorder.take_entry():
            await self._store.append(self._lease, entry, release=release)
            self._loaded.size += len(entry)
        self._stored_size = size
        self._stored.unpark_all()

    def _lose_lease(self) -> None:
        self.interrupt(Ending(error=LeaseLostError()))

    async def _end(self, store_error: Exception | None) -> None:
        """Send exactly one terminal event, and only once the whole run is stored."""
        self.interrupt(Ending.shutdown())
        self.recorder.sealed = True
        try:
            if store_error:
                raise store_error
            terminal = self._conclude(self.recorder.end)
            await self._flush(release=True)
        except Exception as error:
            self.log.error("The run could not be stored", exc_info=error)
            self.ending = Ending(error=error if isinstance(error, StoreError) else StoreError())
            await self._store.release(self._lease)
            if not self.recorder.order.running:  # it has seen an ending that readers never will
                self.recorder.order.check(self._started)
            self.feed.close(self._conclude(encode))
        else:
            self._loaded.end = self._lease.end
            self._archive.keep(self._lease.key, self._loaded)
            self.feed.publish(terminal)
            self.feed.close()

    def _conclude(self, write: Callable[[Event], bytes]) -> bytes:
        """Close what is open, and `write` the terminal event."""
        assert self.ending is not None
        self.recorder.close_open(self.ending.result_for_open_calls)
        try:
            return write(self.ending.event(self.request.input, self))
        except Exception as error:  # an interrupt, result, usage or code that no event can carry
            self.ending, self.usage = Ending.of(error, self.log), []
            return self._conclude(write)

    def _let_go(self) -> None:
        """The lease and a failure's traceback refer back here, and memory should go at once."""
        assert self.ending is not None
        self.outcome.error = self.ending.error
        self.ending = Ending(stopped=self.ending.stopped)
        del self._lease, self.outcome
