"""How terminals and tools speak. In a cancelled scope each async call raises, and sends nothing."""

import inspect
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from threading import get_ident
from typing import Any

from ag_ui.core import (
    ActivityDeltaEvent,
    ActivitySnapshotEvent,
    CustomEvent,
    Event,
    MessagesSnapshotEvent,
    StateDeltaEvent,
)
from trio.lowlevel import checkpoint_if_cancelled

from ..errors import ProtocolError
from ..journal.merge import merged
from ..journal.recorder import DeltaStream
from ..journal.speaker import Speaker
from ..loops import Home, at_home
from ..loops.rest import rest_if_heavy
from ..protocol import new_id, parse_json
from ..protocol.json import copy_json, to_json
from .parts import ArgumentsWatcher
from .run import Run
from .state import change_of_state, check_outcome, checked_state
from .steps import Steps
from .view import TurnView


class TurnVoice(TurnView):
    _speaker: Speaker
    _steps: Steps

    @property
    def has_spoken(self) -> bool:
        """Whether this turn, not counting its forks, has sent text, reasoning or a call."""
        return self._speaker.has_spoken

    async def say(self, text: str) -> None:
        """Add to the assistant's message."""
        if get_ident() != self._home.thread:  # `at_home` would cost every token a call
            return await _from_afar(self._home, self._speaker.say, self.say, text)
        await checkpoint_if_cancelled()
        if _is_text(text):
            self._speaker.say(text)
        return await self.run.pace()

    async def think(self, text: str) -> None:
        """Add to the reasoning."""
        if get_ident() != self._home.thread:
            return await _from_afar(self._home, self._speaker.think, self.think, text)
        await checkpoint_if_cancelled()
        if _is_text(text):
            self._speaker.think(text)
        return await self.run.pace()

    async def end_thought(self, signature: str | None = None) -> None:
        """Close the reasoning. A `signature` comes back as its message's `encrypted_value`."""
        await self._send(self._speaker.end_thought, signature)

    async def end_message(self, signature: str | None = None) -> None:
        """Close what is open, so that the next words start a new message."""
        await self._send(self._speaker.end_message, signature)

    async def emit(self, event: Event) -> None:
        """Send any event but `RUN_*`. An illegal one raises `ProtocolError` and is not sent."""
        await self._send(self.emit_nowait, event)

    async def update_state(self, change: Callable[[Any], Any]) -> None:
        """Replace the state by `change(state)`, in one step that no parallel tool can split.

        `change` gets a copy, or ``{}`` if there is no state yet.
        """
        await self._send(self._update_state, change)

    async def set_state(self, state: Any) -> None:
        """Replace the shared state. Clients get the difference."""
        await self._send(self._set_state, state)

    async def custom(self, name: str, value: Any = None) -> None:
        """Send a `CUSTOM` event. A replay does not have it."""
        await self.emit(CustomEvent(name=name, value=value))

    async def activity(
        self, activity_type: str, content: Mapping[str, Any], *, message_id: str | None = None
    ) -> str:
        """Show an activity message, or replace the one with `message_id`. Returns its id."""
        message_id = message_id or new_id()
        await self.emit(
            ActivitySnapshotEvent(
                message_id=message_id,
                activity_type=activity_type,
                content=dict(content),
                replace=True,
            )
        )
        return message_id

    def step(self, name: str) -> AbstractContextManager[None]:
        """Mark a named stretch of work: ``with turn.step("search"): ...``"""
        return self._steps.step(name, self.subagent_run_id)

    @at_home
    def set_result(self, result: Any) -> None:
        """Set `RUN_FINISHED.result`."""
        self.run.result = parse_json(to_json(result))

    @at_home
    async def _send(self, write: Callable[[Any], None], value: Any) -> None:
        await checkpoint_if_cancelled()
        began = time.perf_counter()
        write(value)
        await rest_if_heavy(began)
        await self.run.pace()

    @at_home
    def emit_nowait(self, event: Event) -> None:
        """`emit`, for a layer that awaits `run.pace()` itself."""
        if self.subagent_run_id and isinstance(event, MessagesSnapshotEvent):
            raise ProtocolError("A subagent's MESSAGES_SNAPSHOT would replace its parent's.")
        if self.subagent_run_id and getattr(event, "subagent_run_id", ...) is None:
            event = event.model_copy(update={"subagent_run_id": self.subagent_run_id})
        if isinstance(event, (StateDeltaEvent, ActivityDeltaEvent)):
            check_outcome(event, self._recorder.branch.history)
        self._recorder.emit(event)

    def _update_state(self, change: Callable[[Any], Any]) -> None:
        state = copy_json(self._recorder.branch.history.state)
        new = change({} if state is None else state)
        if new is None or inspect.isawaitable(new):
            raise ProtocolError("update_state needs a plain function that returns the new state.")
        self._write_state(new)

    def _set_state(self, state: Any) -> None:
        recorder = self._recorder
        if self._state_seen is None:
            return self._write_state(state)
        seen, writes = self._state_seen
        if writes != recorder.state_writes and seen is not recorder.branch.history.state:
            raise ProtocolError(
                "The state has changed since this turn read it, and set_state would undo that. "
                "Use update_state."
            )
        state = checked_state(state)
        self._write_state(
            merged(seen, recorder.branch.history.state, state)
        )  # with the page's edits
        self._state_seen = state, recorder.state_writes
        return None

    def _write_state(self, state: Any) -> None:
        old = self._recorder.branch.history.state
        if event := change_of_state(old, state, self.subagent_run_id):
            self._recorder.emit_own(event)


class CallWriter:
    """A tool call whose arguments are still coming."""

    def __init__(
        self, run: Run, speaker: Speaker, stream: DeltaStream, watcher: ArgumentsWatcher | None
    ) -> None:
        self.id = stream.target
        self._run = run
        self._home = run.home
        self._speaker = speaker
        self._stream = stream
        self._watcher = watcher

    async def write(self, fragment: str) -> None:
        """Add to the call's arguments, which are JSON text."""
        if get_ident() != self._home.thread:
            if self._watcher is not None:
                return await self._home.run(partial(self.write, fragment))
            record = partial(self._run.recorder.write, self._stream)
            return await _from_afar(self._home, record, self.write, fragment)
        await checkpoint_if_cancelled()
        if _is_text(fragment):
            self._run.recorder.write(self._stream, fragment)
            if self._watcher is not None:
                await self._watcher(fragment)
        return await self._run.pace()

    @at_home
    def sign(self, signature: str) -> None:
        """Attach an opaque value, which comes back as the call's `encrypted_value`."""
        self._speaker.sign_call(self.id, signature)


async def _from_afar(
    home: Home, write: Callable[[str], None], method: Callable[[str], Awaitable[None]], text: str
) -> None:
    """Most deltas from asyncio are written without waiting. The rest go through their `method`."""
    if not (_is_text(text) and home.post(write, text)):
        await home.run(partial(method, text))


def _is_text(delta: object) -> bool:
    """False for an empty string, which is not worth an event."""
    if not isinstance(delta, str):
        raise ProtocolError(f"A delta must be a string, not a {type(delta).__name__}.")
    return delta != ""
