"""What any pipeline code can read of its request and its thread."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from ag_ui.core import Message, RunAgentInput, ToolCall

from ..journal.memos import NOTE, Memo, MemoView
from ..journal.records import Kept
from ..loops import at_home
from ..loops.places import current_place, place_of
from ..protocol import last_text
from ..protocol.json import copy_json
from .parts import Identity
from .run import Run, Value


class TurnView:
    def __init__(
        self,
        run: Run,
        request: RunAgentInput,
        identity: Identity | None,
        headers: Mapping[str, str],
    ) -> None:
        self.run = run
        self._home = run.home
        self._recorder = run.recorder
        self._state_seen: tuple[Any, int] | None = None

        self.input = request
        """The request as it came. Nothing in it can be trusted."""
        self.thread_id = request.thread_id
        self.run_id = request.run_id
        self.identity = identity
        """The caller, as the server established it, or `None` on a server that knows no users."""
        self.headers = headers
        """The request's headers. They are empty in a run that goes on with nobody watching."""
        props = request.forwarded_props
        self.forwarded_props: Mapping[str, Any] = props if isinstance(props, dict) else {}
        """The request's `forwardedProps`, which the client may fill with anything."""
        entry = run.recorder.journal.tree.runs[-1]
        self.agent_id = entry.start.agent
        self.attempt = entry.attempt
        """Above 1 in a run that goes on after its process has died or handed it over."""
        self.answers = {answer.interrupt.id: answer for answer in entry.start.answers}
        """The answers that this run resumes with, by interrupt id, checked by the runtime."""
        self.subagent_run_id: str | None = None
        self.depth = 0
        self.call_id: str | None = None
        """In a tool, the call being answered. It is the same each time that the tool starts."""

    @property
    @at_home
    def history(self) -> list[Message]:
        """This agent's messages in the thread, up to now. No client can add to a subagent's."""
        owner, from_client = self.subagent_run_id, self._recorder.journal.tree.from_client
        own = self._recorder.branch.history.messages_of(owner)
        own = [message for message in own if message.id not in from_client] if owner else own
        return self._recorder.attachments.restored(own)

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return last_text(self.history, "user")

    @property
    @at_home
    def state(self) -> Any:
        """A copy of the shared state. Change it with `update_state` or `set_state`."""
        state = self._recorder.branch.history.state
        self._state_seen = state, self._recorder.state_writes
        return copy_json(state)

    @at_home
    def tool_call(self, call_id: str) -> ToolCall | None:
        """The call with that id in this thread, such as the one that a result answers."""
        return self._recorder.branch.history.call(call_id)

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose records carry `thread_id` and `run_id`."""
        return self.run.log

    @property
    def notes(self) -> Mapping[str, Any]:
        """Copies of the values that `note` has kept on this branch."""
        return self.memo(NOTE)

    def note(self, key: str, value: Any) -> None:
        """Keep a JSON value with the thread's branch, in `notes`. Clients never see it."""
        self.keep(NOTE, key, value)

    @at_home
    def memo(self, kind: Memo[Value]) -> Mapping[str, Value]:
        """`notes`, for a layer's own kind of value."""
        return MemoView(kind, self._recorder.branch.memos.setdefault(kind.name, {}))

    @at_home
    def keep(self, kind: Memo[Value], key: str, value: Value) -> None:
        """`note`, for a layer's own kind of value."""
        if not isinstance(key, str):
            raise TypeError(f"A note's key must be a string, not a {type(key).__name__}.")
        self._recorder.keep(Kept(kind.name, key, copy_json(kind.dump(value))))

    async def resource(self, opener: Callable[[], AbstractAsyncContextManager[Value]]) -> Value:
        """What `opener` yields. It is entered once per runtime, in a task of its own.

        That task is on the loop of the code that first asks for it.
        """
        place = place_of(opener, current_place())
        return await self._home.run(partial(self.run.resource, opener, place))
