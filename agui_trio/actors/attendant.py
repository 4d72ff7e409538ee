"""Looks after threads that nobody holds: goes on with their runs, and deals with their letters."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import trio
from ag_ui.core import Context, RunAgentInput, Tool

from ..errors import AguiError, RequestError, RunError, StoreError
from ..journal.joining import USER_ACTION, Beginning
from ..journal.journal import ABANDONED_CODE, Journal
from ..journal.recorder import Recorder
from ..journal.records import Opening
from ..journal.recovery import abandonment, last_words, next_attempt
from ..journal.tree import RunEntry
from ..protocol.json import copy_json
from ..stores import ThreadKey
from ..turn import Identity
from .claim import RETRY_SECONDS, Claim
from .ending import Ending
from .letters import Queued
from .request import Caller, RunLogger, RunRequest
from .run import MAX_ATTEMPTS
from .supervisor import Supervisor
from .watch import Watch

logger = logging.getLogger("agui_trio")

RestoreIdentity = Callable[[str], Awaitable[Identity | str | None]]
"""Gets a user's id. Returns who that is now, or `None` if they may no longer run agents."""

_SWEEP_SECONDS = 0.25
_THREADS_PER_SWEEP = 100
_RESTORE_SECONDS = 5
_WAIT_FOR_USER_SECONDS = 60


class _NotHere(Exception):
    """This process cannot take the run now. Some process should look again in that many seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Attendant:
    def __init__(self, supervisor: Supervisor, restore_identity: RestoreIdentity | None) -> None:
        self.waiting: dict[tuple[ThreadKey, str], RunRequest] = {}
        """The queued requests that came to this process, with their callers' credentials."""
        self._supervisor = supervisor
        self._journals = supervisor.journals
        self._restore_identity = restore_identity
        self._suspect: RunEntry | None = None

    def watch(self, key: ThreadKey, caller: Caller | None) -> Watch:
        return Watch(self._journals, key, lambda adopt: self.attend(key, caller, adopt=adopt))

    async def sweep(self) -> None:
        """Until shutdown: take the threads that the store says need someone."""
        while self._supervisor.accepting:
            try:
                keys = await self._journals.store.unattended(_THREADS_PER_SWEEP)
            except StoreError:
                keys = []  # the store has logged it
            async with trio.open_nursery() as nursery:
                for key in keys:
                    nursery.start_soon(self._attend_logged, key)
            await trio.sleep(0.01 if len(keys) == _THREADS_PER_SWEEP else _SWEEP_SECONDS)

    async def _attend_logged(self, key: ThreadKey) -> None:
        try:
            await self.attend(key, None, adopt=True)
        except Exception:
            logger.exception("Could not attend to thread %r", key.thread_id)

    async def attend(self, key: ThreadKey, caller: Caller | None, *, adopt: bool = False) -> bool:
        """Do the next thing that a free thread needs. Returns false if that must be left for now.

        With `adopt`, that may be a queued request whose own process has not come for it.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        with trio.CancelScope(shield=True):
            claim = await Claim.take(self._journals, key, "", "")
            is_done = claim is None or await self.attend_to(claim, caller, adopt=adopt)
        return is_done  # noqa: RET504 (mypy takes any cancel scope for one that swallows)

    async def attend_to(self, claim: Claim, caller: Caller | None, *, adopt: bool = False) -> bool:
        """`attend`, for a thread that is claimed. The claim is released, or passes to a run."""
        try:
            run = claim.journal.unfinished
            if run and run.start.continuable:
                await self._go_on(claim, run, caller)
                return True
            recorder = Recorder(claim.journal)
            if run:
                recorder.add(abandonment(claim.journal, time.time()))
            if claim.amendments:
                recorder.add(between_runs(claim.journal))
                claim.take_amendments(recorder, self._supervisor.limits)
            letters = len(claim.letters)
            claim.take_spent_letters()
            has_changed = recorder.size > 0 or len(claim.letters) < letters
            if not has_changed and await self._start_queued(claim, caller, adopt):
                return True
            await claim.store(recorder, release=True)
            if run and (monitor := self._supervisor.around.monitor):
                monitor.attempt_ended(run.start.agent, "failed", ABANDONED_CODE)
            return has_changed
        except _NotHere as later:
            await claim.release(due_in=later.seconds)
            return False
        except BaseException:
            await claim.release(due_in=self._journals.store.lease_seconds)
            raise

    async def _go_on(self, claim: Claim, run: RunEntry, caller: Caller | None) -> None:
        supervisor, journal, now = self._supervisor, claim.journal, time.time()
        crashes = run.crashes + (not run.handed_over)
        seconds_left = supervisor.limits.run_seconds - run.age(now)
        found: Caller | Ending
        if claim.is_stopped(run.start.id):
            found = Ending(stopped=True)
        elif crashes >= MAX_ATTEMPTS:
            message = f"The run's process died in each of its {MAX_ATTEMPTS} attempts."
            found = Ending(error=RunError(message, code="TOO_MANY_ATTEMPTS"))
        elif seconds_left <= 0:
            found = Ending.timeout(supervisor.limits)
        else:
            found = caller or await self._caller_for(claim.key, run.start.plain_caller)
        if isinstance(found, Ending):
            request = _request_again(claim, run, Caller())
            await supervisor.launch(claim, request, last_words(journal, now), found)
            return
        # Runs on their last attempt take it one at a time, so that the one which kills its process
        # does not take with it those that merely shared the first two.
        is_suspect = crashes == MAX_ATTEMPTS - 1
        if is_suspect and (self._suspect or any(a.is_suspect for a in supervisor.actors)):
            raise _NotHere(_SWEEP_SECONDS)
        self._suspect = run if is_suspect else self._suspect
        try:
            with self._room_for(claim.key, run.start.agent):
                request = _request_again(claim, run, found)
                await supervisor.launch(claim, request, next_attempt(journal, now))
            RunLogger(request.input).info("The run goes on in attempt %d", run.attempt + 1)
        finally:
            self._suspect = None if is_suspect else self._suspect

    async def _start_queued(self, claim: Claim, caller: Caller | None, adopt: bool) -> bool:
        if not claim.queue:
            return False
        digest, queued = next(iter(claim.queue.items()))
        request = self.waiting.get((claim.key, digest))
        if claim.is_stopped(queued.input.run_id):
            request = _request_from(queued, Caller())
            await self._launch_queued(claim, request, digest, Ending(stopped=True))
        elif request and self._supervisor.accepting:  # it holds its place among the runs
            await self._launch_queued(claim, request, digest, None)
        elif adopt:
            found = caller or await self._caller_for(claim.key, queued.plain_caller)
            ending = found if isinstance(found, Ending) else None
            with self._room_for(claim.key, queued.agent):
                request = _request_from(queued, found if isinstance(found, Caller) else Caller())
                await self._launch_queued(claim, request, digest, ending)
        else:
            return False
        return True

    async def _launch_queued(
        self, claim: Claim, request: RunRequest, digest: str, ending: Ending | None
    ) -> None:
        """Its messages join the thread even if the rest of it has become wrong meanwhile."""
        supervisor = self._supervisor
        beginning: Beginning
        if ending is None:
            try:
                beginning = await supervisor.join(claim, request, digest, queued=True)
            except RunError as refusal:
                ending = Ending(error=refusal)
        if ending is not None:
            request = replace(request, input=request.input.model_copy(update={"resume": None}))
            beginning = await supervisor.join(claim, request, digest, queued=True)
        claim.take_letter(digest)
        await supervisor.launch(claim, request, beginning, ending)

    def _room_for(self, key: ThreadKey, agent_id: str) -> AbstractContextManager[object]:
        if agent_id not in self._supervisor.agents:
            raise _NotHere(RETRY_SECONDS)
        if self._supervisor.accepting and any(key == waited_on for waited_on, _ in self.waiting):
            return nullcontext()  # the request that waits behind this run lends it its place
        try:
            with ExitStack() as place:
                place.enter_context(self._supervisor.admitting(key.owner))
                return place.pop_all()
        except RequestError:
            raise _NotHere(_SWEEP_SECONDS if self._supervisor.accepting else 0) from None

    async def _caller_for(self, key: ThreadKey, is_plain: bool) -> Caller | Ending:
        """Whom to run as, with nobody there. Nothing of the caller was stored but the id."""
        if not key.owner:
            return Caller()
        if self._restore_identity is None:
            if is_plain:
                return Caller(Identity(key.owner))
            raise _NotHere(_WAIT_FOR_USER_SECONDS)
        try:
            with trio.fail_after(_RESTORE_SECONDS):
                user = await self._restore_identity(key.owner)
        except Exception:
            logger.exception("restore_identity failed")
            raise _NotHere(self._journals.store.lease_seconds) from None
        identity = Identity(user) if user and isinstance(user, str) else user
        if isinstance(identity, Identity) and identity.id == key.owner:
            return Caller(identity)
        return Ending(error=AguiError("The run's user is no longer known.", code="UNAUTHORIZED"))


def between_runs(journal: Journal) -> Opening:
    return Opening(len(journal.tree.nodes), journal.tree.branch, time.time())


def _request_again(claim: Claim, run: RunEntry, caller: Caller) -> RunRequest:
    offer = copy_json(claim.journal.offer)
    sent = RunAgentInput(
        thread_id=claim.key.thread_id,
        run_id=run.start.id,
        protocol_version=run.start.version,
        messages=[],
        tools=[Tool(name=n, description=d, parameters=p) for n, d, p in offer.get("tools", ())],
        context=[Context(description=d, value=v) for d, v in offer.get("context", ())],
        forwarded_props=_props_of(caller),
    )
    return RunRequest(sent, run.start.agent, caller.identity, caller.headers)


def _request_from(queued: Queued, caller: Caller) -> RunRequest:
    props = _props_of(caller) | (queued.input.forwarded_props or {})
    return RunRequest(
        queued.input.model_copy(update={"forwarded_props": props}),
        queued.agent,
        caller.identity,
        caller.headers,
        history=queued.history,
        plain_caller=queued.plain_caller,
    )


def _props_of(caller: Caller) -> dict[str, Any]:
    """Without the caller's click, which is for the caller's own run to answer."""
    props = caller.forwarded_props if isinstance(caller.forwarded_props, dict) else {}
    return {name: value for name, value in props.items() if name != USER_ACTION}
