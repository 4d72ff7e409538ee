"""Named agents on one supervisor and one store: what a program or a server talks to."""

import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Literal, get_args

import trio
from ag_ui.core import ContentPart, ResumeEntry, RunAgentInput

from ..errors import ConfigurationError, RequestError, StoreError, unwrapped
from ..limits import DEFAULT_LIMITS, Limits
from ..loops import Homed, call_hook, entered_on_trio, has_host, run_on_trio
from ..loops.places import place_of
from ..protocol import PROTOCOL_VERSION, new_id, parse_run_input
from ..protocol.json import as_json
from ..protocol.request import check_id
from ..stores import Store, ThreadKey, open_store
from ..turn import Identity, Pipeline
from ..turn.contract import require_async, resources_of
from .attendant import Attendant, RestoreIdentity
from .dispatcher import Dispatcher, WhenBusy
from .feed import Position
from .handle import RunHandle
from .journals import Journals
from .monitor import Monitor
from .readers import Readers
from .request import Caller, RunRequest, owner_of
from .subscription import Subscription
from .supervisor import Supervisor
from .user_threads import UserThreads

Agents = Pipeline | Mapping[str, Pipeline]
"""One agent, or a mapping of id to agent."""
Prompt = str | Sequence[ContentPart] | RunAgentInput | None
"""A user message, a whole request, or nothing for a run that only resumes."""
User = Identity | str | None

logger = logging.getLogger("agui_trio")

_RETENTION_SWEEP_SECONDS = 3600


def named_agents(agents: Agents) -> dict[str, Pipeline]:
    named = dict(agents) if isinstance(agents, Mapping) else {"default": agents}
    if not named:
        raise ConfigurationError("There must be at least one agent.")
    for agent in named.values():
        require_async("agent", agent)
    return named


def identity_of(user: User) -> Identity | None:
    return user if user is None or isinstance(user, Identity) else Identity(user)


def _owner(user: User) -> str:
    identity = identity_of(user)
    return owner_of(identity)


@dataclass(frozen=True, slots=True)
class Statistics:
    """The counts of this process's runs and readers."""

    live_runs: int
    readers: int
    waiting_runs: int = 0
    """Queued behind their thread's live run."""


class Runtime(Homed):
    """Starts, follows and stops runs, and keeps their threads.

    Made by `open_runtime`. Each `user` has threads of their own.
    """

    def __init__(self, supervisor: Supervisor, attendant: Attendant, when_busy: WhenBusy) -> None:
        self.agents = supervisor.agents
        self.limits = supervisor.limits
        self._supervisor = supervisor
        self._readers = Readers(supervisor, attendant)
        self._dispatcher = Dispatcher(supervisor, attendant, self._readers, when_busy)

    @property
    def accepting(self) -> bool:
        """False from the moment that shutdown begins."""
        return self._supervisor.accepting

    def statistics(self) -> Statistics:
        """How many runs and readers this process has now."""
        waiting = len(self._readers.attendant.waiting)
        return Statistics(len(self._supervisor.actors), self._readers.count, waiting)

    def report_to(self, monitor: Monitor) -> None:
        """For a server's metrics."""
        self._supervisor.report_to(monitor)

    def resolve_agent(self, agent_id: str | None) -> str:
        """With no id: the agent called ``default``, or the only one."""
        if agent_id is None:
            agent_id = next(iter(self.agents)) if len(self.agents) == 1 else "default"
        if agent_id not in self.agents:
            message = f"There is no agent {agent_id!r}. There is: {', '.join(self.agents)}."
            raise RequestError(message, status=404, code="UNKNOWN_AGENT")
        return agent_id

    async def start(
        self,
        prompt: Prompt = None,
        *,
        thread_id: str | None = None,
        agent_id: str | None = None,
        user: User = None,
        state: Any = None,
        resume: Sequence[ResumeEntry] | None = None,
        history: Literal["partial", "exact"] = "partial",
    ) -> RunHandle:
        """Start a run with a user message, or with a whole `RunAgentInput`.

        On a busy thread it follows `when_busy`, and may raise `ThreadBusyError`. With
        ``history="exact"`` a `RunAgentInput`'s list of messages is the conversation.
        """
        body: Any = prompt
        if not isinstance(prompt, RunAgentInput):
            message = {"id": new_id(), "role": "user", "content": prompt}
            body = {
                "threadId": thread_id or new_id(),
                "runId": new_id(),
                "protocolVersion": PROTOCOL_VERSION,
                "messages": [] if prompt is None else [message],
                "state": state,
                "resume": resume,
            }
        elif thread_id or resume or state is not None:
            raise RequestError("A RunAgentInput has its own thread id, state and resume.")
        identity = identity_of(user)
        request = RunRequest(
            parse_run_input(as_json("The prompt or state", body), self.limits),
            self.resolve_agent(agent_id),
            identity,
            history=history if isinstance(prompt, RunAgentInput) else "current",
            plain_caller=not (identity and identity.claims),
        )
        return await self.submit(request)

    async def submit(self, request: RunRequest) -> RunHandle:
        """`start`, for a server that has the input from `parse_run_input`."""
        return await self._dispatcher.start(request)

    async def connect(
        self,
        thread_id: str,
        *,
        user: User | Caller = None,
        last_event_id: str | None = None,
        follow: bool = False,
    ) -> Subscription:
        """The thread's replay and its live and queued runs, or the rest of a run after an SSE id.

        With `follow` the stream stays open, and carries later runs, posts and state edits.
        """
        caller = user if isinstance(user, Caller) else Caller(identity_of(user))
        after = None if last_event_id is None else Position.parse(last_event_id)
        key = ThreadKey(_owner(caller.identity), check_id("threadId", thread_id))
        return await self._readers.connect(key, caller, after, follow=follow)

    async def stop(self, thread_id: str, *, run_id: str | None = None, user: User = None) -> bool:
        """Stop the thread's live and queued runs, if `run_id` is one of them or none is named."""
        key = ThreadKey(_owner(user), check_id("threadId", thread_id))
        return await self._dispatcher.stop(key, run_id)

    def threads(self, user: User = None) -> UserThreads:
        """That user's threads, to read and change."""
        return UserThreads(self._dispatcher, self._readers, _owner(user))

    async def keep_readers_alive(self) -> None:
        """Run by a server, until cancelled: fills silences with comments, for proxies."""
        await self._readers.keep_alive()

    async def shut_down(self, grace: float) -> None:
        """Refuse new runs, give live ones `grace` seconds, then hand over or end the rest."""
        await self._supervisor.shut_down(grace)


@asynccontextmanager
async def open_runtime(
    agents: Agents,
    *,
    store: str | Store = "memory",
    limits: Limits = DEFAULT_LIMITS,
    retention: timedelta | None = None,
    grace: float = 5,
    when_busy: WhenBusy = "queue",
    restore_identity: RestoreIdentity | None = None,
) -> AsyncIterator[Runtime]:
    """Run agents in this program, on trio or asyncio. On leaving, live runs get `grace` seconds.

    With `retention`, threads that have been idle for that long are deleted. `when_busy` says what
    becomes of a message that is sent during a run. `restore_identity` gives a user's identity for
    a run that goes on with nobody there.
    """
    named = named_agents(agents)
    if retention is not None and not (isinstance(retention, timedelta) and retention > timedelta()):
        raise ConfigurationError("retention: give a positive timedelta, or None to keep threads.")
    if when_busy not in get_args(WhenBusy):
        raise ConfigurationError("when_busy: must be queue, steer or refuse.")
    if restore_identity is not None:
        require_async("restore_identity hook", restore_identity)
        restore_identity = partial(call_hook, restore_identity)
    is_durable = not (isinstance(store, str) and store.lower() == "memory")
    closing = trio.Event()

    async def serve(task_status: trio.TaskStatus[Runtime]) -> None:
        # Shielded: when the program is cancelled, its runs must still be ended and stored.
        with trio.CancelScope(shield=True):
            async with (
                open_store(store, lease_seconds=limits.lease_seconds) as opened,
                trio.open_nursery() as nursery,
            ):
                journals = Journals(opened)
                supervisor = Supervisor(nursery, named, journals, limits, is_durable=is_durable)
                attendant = Attendant(supervisor, restore_identity)
                if is_durable:
                    nursery.start_soon(attendant.sweep)
                for opener in resources_of(named.values()):
                    # Under asyncio, only the code that asks for a user's resource shows its loop.
                    if not has_host() or place_of(opener) is run_on_trio:
                        supervisor.around.resources.open_soon(opener, run_on_trio)
                if retention is not None:
                    nursery.start_soon(_expire_threads, opened, retention)
                task_status.started(Runtime(supervisor, attendant, when_busy))
                await closing.wait()
                await supervisor.shut_down(0)
                await supervisor.around.resources.close()
                nursery.cancel_scope.cancel()

    @asynccontextmanager
    async def serving() -> AsyncIterator[Runtime]:
        with unwrapped():
            async with trio.open_nursery() as nursery:
                try:
                    runtime = await nursery.start(serve)
                    yield runtime
                    await runtime.shut_down(grace)
                finally:
                    closing.set()

    async with entered_on_trio(serving()) as runtime:
        yield runtime


async def _expire_threads(store: Store, retention: timedelta) -> None:
    while True:
        try:
            await store.expire(time.time() - retention.total_seconds())
        except StoreError:
            logger.exception("Could not delete old threads")
        await trio.sleep(min(_RETENTION_SWEEP_SECONDS, retention.total_seconds()))
