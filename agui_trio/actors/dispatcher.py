"""Gets a request, a stop or an amendment to its thread, whoever holds that."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Literal

import trio
from ag_ui.core import RunAgentInput

from ..errors import RequestError, StoreError, ThreadBusyError
from ..journal.joining import USER_ACTION, Joining, still_waiting, user_action
from ..journal.journal import Journal
from ..journal.recorder import Recorder
from ..journal.records import LateResult, Opening, Pending, Posted, dump
from ..protocol import new_id
from ..stores import Log, MemoryStore, ThreadKey
from .attendant import Attendant, between_runs
from .claim import Claim
from .ending import Ending
from .handle import ActorHandle, JournalHandle, RunHandle, StopRun
from .journals import Journals
from .letters import Amendment, Queued, Stop, amend, inapplicable, parse_letter
from .readers import Readers
from .request import RunRequest, thread_name
from .run import RunActor
from .supervisor import Supervisor

logger = logging.getLogger("agui_trio")

WhenBusy = Literal["queue", "steer", "refuse"]
"""What becomes of a message that is sent during a run."""

_AMENDMENTS = 1000  # that may wait in one thread's inbox. A stop always finds room


class Dispatcher:
    def __init__(
        self, supervisor: Supervisor, attendant: Attendant, readers: Readers, when_busy: WhenBusy
    ) -> None:
        self._supervisor = supervisor
        self._attendant = attendant
        self._readers = readers
        self._journals = supervisor.journals
        self._store = supervisor.journals.store
        self._when_busy = when_busy
        supervisor.around.on_late = self._deliver_soon

    # Runs

    async def start(self, request: RunRequest) -> RunHandle:
        await trio.lowlevel.checkpoint_if_cancelled()
        live = self._supervisor.live.get(request.key) if request.stops_by_leaving else None
        # A run that its sender left, and that nobody reads, gives way to the next of its kind.
        is_left = live and live.request.stops_by_leaving and not live.feed.readers
        if live and is_left and live.request.digest != request.digest:
            await self.stop(request.key, live.request.input.run_id)
        with self._supervisor.admitting(request.key.owner):
            while not (handle := await self._run_now(request) or await self._run_later(request)):
                pass
        return handle

    async def _run_now(self, request: RunRequest) -> RunHandle | None:
        journals = Journals(MemoryStore()) if request.ephemeral else self._journals
        key, digest, handle = request.key, request.digest, None
        # Once the thread is claimed the run must happen, even if its caller has left.
        with trio.CancelScope(shield=True):
            name = request.thread_name
            claim = await Claim.take(journals, key, request.input.run_id, request.agent_id, name)
            if claim and (not claim.is_clear or digest in claim.journal.tree.requests):
                await self._attendant.attend_to(claim, request.caller)
            elif claim:
                try:
                    beginning = await self._supervisor.join(claim, request, digest)
                    if name and claim.journal.tree.nodes and not claim.journal.tree.runs:
                        await self._name_if_unnamed(key, name)
                    launched = await self._supervisor.launch(claim, request, beginning)
                except BaseException:
                    await claim.release()
                    raise
                handle = ActorHandle(request, launched, self._readers, self._stopper(request))
        return handle

    async def _name_if_unnamed(self, key: ThreadKey, name: str) -> None:
        """For a thread that began with a state edit or a post, before its first question."""
        if (thread := await self._store.info(key)) and thread.name is None:
            await self._store.update(key, name=name)

    async def _run_later(self, request: RunRequest) -> RunHandle | None:
        """`None` if the thread turns out not to be busy after all."""
        key, digest = request.key, request.digest
        journal, log = await self._journals.read(key)
        if digest not in journal.tree.requests:
            if digest not in log.letters:
                if not (journal.unfinished or await self._queue(key, log)):
                    if log.live_run_id is not None:  # it is held for a moment, or a run is opening
                        await self._journals.wait(key, log)
                    return None
                if not await self._enqueue(request, journal):
                    return None
            if self._attendant.waiting.setdefault((key, digest), request) is request:
                self._supervisor.take_place(key.owner)
                self._supervisor.nursery.start_soon(self._wait_for_turn, request)
        return JournalHandle(request, self._readers, self._stopper(request))

    async def _enqueue(self, request: RunRequest, journal: Journal) -> bool:
        sent, limits = request.input, self._supervisor.limits
        joining = Joining(journal, sent, request.history, queued=True)
        request.check_import(joining)
        if self._when_busy == "refuse" or not joining.has_news:
            raise ThreadBusyError
        limits.check_count("messages", journal.branch.history.count + len(joining.new_messages))
        action = user_action(sent)
        kept = {name: getattr(sent, name) for name in RunAgentInput.model_fields}
        kept["forwarded_props"] = None if action is None else {USER_ACTION: action}
        letter = Queued(
            RunAgentInput(**kept),
            request.agent_id,
            request.history,
            request.plain_caller,
            steers=self._when_busy == "steer",
        )
        return await self._store.send(request.key, request.digest, dump(letter), room=limits.queued)

    async def _wait_for_turn(self, request: RunRequest) -> None:
        """Only this process has the caller's credentials, so the run should start here."""
        key, digest = request.key, request.digest
        try:
            watch = self._attendant.watch(key, request.caller)
            await watch.until(lambda _, log: digest not in log.letters)
        except Exception as error:  # it stays stored, and some process adopts it
            logger.warning("Left a queued request of thread %r: %r", key.thread_id, error)
        finally:
            del self._attendant.waiting[key, digest]
            self._supervisor.free_place(key.owner)

    async def _queue(self, key: ThreadKey, log: Log) -> dict[str, str]:
        """The ids of the queued runs, by their letters'."""
        stored = await self._store.letters(key) if log.letters else {}
        letters = {letter_id: parse_letter(data) for letter_id, data in stored.items()}
        return {id_: one.input.run_id for id_, one in letters.items() if isinstance(one, Queued)}

    # Stopping

    def _stopper(self, request: RunRequest) -> StopRun:
        return partial(self.stop, request.key, request.input.run_id)

    async def stop(self, key: ThreadKey, run_id: str | None = None) -> bool:
        """End the live run and the queued ones, if `run_id` is among them or none is named.

        Returns once they have ended, with whether there were any.
        """
        actor = self._supervisor.live.get(key)
        if actor and run_id in (None, actor.request.input.run_id) and not self._has_queue(actor):
            outcome = actor.outcome
            stopped = actor.claim.inbox.signal(Ending(stopped=True))
            await outcome.over.wait()
            if not (isinstance(outcome.error, StoreError) or outcome.is_handed_over):
                return stopped  # or else some process would go on with it
        journal, log = await self._journals.read(key)
        queue = await self._queue(key, log)
        runs = [*queue.values(), *(run.start.id for run in [journal.unfinished] if run)]
        if run_id is not None and run_id == log.live_run_id:  # it may be still opening
            runs.append(run_id)
        if not runs or run_id not in (None, *runs):
            return False
        letter_id = new_id()
        if await self._store.send(key, letter_id, dump(Stop(runs)), room=2 * _AMENDMENTS):
            await self._until_taken(key, letter_id, "the stop")
        return True

    def _has_queue(self, actor: RunActor) -> bool:
        claim = actor.claim
        is_waited_for = any(key == claim.key for key, _ in self._attendant.waiting)
        return is_waited_for or claim.inbox.has_mail or bool(claim.queue)

    async def _until_taken(self, key: ThreadKey, letter_id: str, what: str) -> Journal:
        with trio.move_on_after(2 * self._store.lease_seconds + 2):
            watch = self._attendant.watch(key, None)
            journal, _ = await watch.until(lambda _, log: letter_id not in log.letters)
            return journal
        raise StoreError(f"The thread's holder has not confirmed {what}. It is stored, and holds.")

    # Amendments

    async def deliver(self, key: ThreadKey, amendment: Amendment, agent_id: str) -> None:
        """Returns once it is stored in the thread. `agent_id` describes a thread that is new."""
        letter_id = new_id()
        name = thread_name(amendment.messages) if isinstance(amendment, Posted) else None
        while True:
            actor = self._supervisor.live.get(key)
            if actor and await actor.claim.inbox.deliver(amendment):
                return None
            async with self._holding(key, letter_id, agent_id, name) as claim:
                if isinstance(amendment, LateResult) and claim and not claim.journal.tree.nodes:
                    return None  # its thread has been deleted
                if claim and claim.is_clear:
                    recorder = Recorder(claim.journal)
                    recorder.add(between_runs(claim.journal))
                    amend(recorder, amendment, self._supervisor.limits)
                    return await claim.store(recorder, release=True)
            _, log = await self._journals.read(key)
            if not log.end.length:  # a letter would go with a thread that gets no entry
                if log.live_run_id is not None:
                    await self._journals.wait(key, log)
            elif await self._store.send(key, letter_id, dump(amendment), room=_AMENDMENTS):
                journal = await self._until_taken(key, letter_id, "the change")
                if letter_id in journal.refusals:
                    raise inapplicable(journal.refusals[letter_id])
                return None

    def _deliver_soon(self, key: ThreadKey, late: LateResult) -> None:
        async def deliver() -> None:
            try:
                await self.deliver(key, late, "")
            except Exception:
                logger.exception("Could not store a late result in thread %r", key.thread_id)
            finally:
                self._supervisor.free_place(key.owner)

        if not self._supervisor.nursery.cancel_scope.cancel_called:
            self._supervisor.take_place(key.owner)
            self._supervisor.nursery.start_soon(deliver)

    async def switch(self, key: ThreadKey, branch: int) -> None:
        """Make that branch the current one."""
        while True:
            async with self._holding(key, "branch", "", None) as claim:
                if claim and claim.is_clear:
                    return await self._switch(claim, branch)
            watch = self._attendant.watch(key, None)
            journal, log = await watch.until(
                lambda journal, log: journal.unfinished or log.letters or log.live_run_id is None
            )
            if journal.unfinished or log.letters:
                busy = ThreadBusyError()
                raise RequestError(busy.message, status=409, code=busy.code, retry_after=1)

    async def _switch(self, claim: Claim, branch: int) -> None:
        journal, tree = claim.journal, claim.journal.tree
        if branch == tree.branch:
            return
        target = (await self._journals.as_of(claim.key, tree.end_of(tree.tips[branch]))).branch
        changes = journal.branch.changes_to(target)
        if not still_waiting(journal, target):
            changes.append(Pending())
        recorder = Recorder(journal)
        recorder.add(Opening(tree.tips[branch], branch, time.time(), changes))
        await claim.store(recorder, release=True)

    @asynccontextmanager
    async def _holding(
        self, key: ThreadKey, purpose: str, agent_id: str, name: str | None
    ) -> AsyncIterator[Claim | None]:
        await trio.lowlevel.checkpoint_if_cancelled()
        with trio.CancelScope(shield=True):
            claim = await Claim.take(self._journals, key, purpose, agent_id, name)
            try:
                yield claim
            finally:
                if claim:
                    await claim.release()
