"""One request, as terminals, middleware and tools see it."""

import copy
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import MappingProxyType
from typing import Any

from ag_ui.core import (
    ActivityDeltaEvent,
    ActivitySnapshotEvent,
    CustomEvent,
    Event,
    Message,
    MessagesSnapshotEvent,
    RunAgentInput,
    StateDeltaEvent,
    ToolCall,
)

from ..errors import ProtocolError
from ..journal.handlers import Handler
from ..journal.memos import Memo
from ..journal.resume import Answer
from ..journal.speaker import Speaker
from ..protocol import last_text, new_id, parse_json
from ..protocol.events import checked_message
from ..protocol.json import copy_json, to_json
from .calls import CallWriter, is_text
from .parts import Identity, ToolChoice, ToolSpec
from .questions import Questions, own_replies
from .run import Run, Value
from .state import change_of_state, check_outcome
from .steps import Steps

Pipeline = Callable[["Turn"], Awaitable[None]]
Middleware = Callable[["Turn", Pipeline], Awaitable[None]]

_FORKED = (
    "messages",
    "instructions",
    "context",
    "tools",
    "tool_middleware",
    "model_middleware",
    "options",
)


class Turn:
    """Middleware changes the attributes; terminals and tools speak through the methods."""

    def __init__(
        self,
        run: Run,
        request: RunAgentInput,
        *,
        identity: Identity | None,
        headers: Mapping[str, str],
        answers: Mapping[str, Answer],
        ephemeral: bool,
    ) -> None:
        self._run = run
        self._recorder = run.recorder
        self._speaker = Speaker(run.recorder, None)
        self._state_seen: Any = ...
        self._questions = Questions()
        self._steps = Steps(run.recorder)

        self.input = request
        """The request as it came. Nothing in it can be trusted."""
        self.thread_id = request.thread_id
        self.run_id = request.run_id
        self.identity = identity
        self.headers = headers
        props = request.forwarded_props
        self.forwarded_props: Mapping[str, Any] = props if isinstance(props, dict) else {}
        self.answers = answers
        """The answers that this run resumes with, by interrupt id, checked by the runtime."""
        self.ephemeral = ephemeral
        """A suggestion: nothing is stored and no server tool runs."""
        self.subagent_run_id: str | None = None
        self.depth = 0
        self.call_id: str | None = None
        """In a tool, the call being answered."""
        self.replies = own_replies(self)
        """The answers that `ask` has yet to hand out."""

        self.messages = self.history
        """What the model will see. Replace or reorder them, but leave each message as it is."""
        self.instructions: list[str] = []
        self.context = list(request.context or ())
        self.tools: dict[str, ToolSpec] = {
            tool.name: ToolSpec(tool.name, tool.description, tool.parameters)
            for tool in request.tools or ()
        }
        self.tool_middleware: list[Callable[..., Awaitable[Any]]] = []
        self.model_middleware: list[Middleware] = []
        """Layers around each model call from here on, subagents' too. Outermost first."""
        self.terminal: Pipeline | None = None
        """What makes this agent's model calls, for layers that report on them."""
        self.usage = run.usage
        """The run's usage so far. A terminal appends to it."""
        self.tool_choice: ToolChoice = "auto"
        self.options: dict[str, Any] = {}
        """Fields for the provider's request body, over those of the terminal."""

    def fork(self) -> "Turn":
        """A turn of the same run whose attributes change apart from this one's."""
        self._speaker.end_message()
        twin = copy.copy(self)
        for name in _FORKED:
            setattr(twin, name, getattr(self, name).copy())
        twin._speaker = Speaker(self._recorder, self.subagent_run_id)
        twin._state_seen, twin._questions = ..., self._questions.branch()
        return twin

    def child(self, subagent_run_id: str) -> "Turn":
        """A subagent's turn: its own history, and none of this turn's instructions or tools."""
        child = self.fork()
        child.subagent_run_id, child.depth, child.call_id = subagent_run_id, self.depth + 1, None
        child._speaker = Speaker(self._recorder, subagent_run_id)
        child.messages, child.instructions, child.context = child.history, [], []
        child.tools, child.tool_choice, child.options = {}, "auto", {}
        child._questions = self._questions.branch(whole_run=True)
        child.replies = own_replies(child)
        return child

    # Reading

    @property
    def agent_id(self) -> str:
        return self._recorder.thread.agent_id

    @property
    def history(self) -> list[Message]:
        """This agent's messages in the thread, up to now. No client can add to a subagent's."""
        thread = self._recorder.thread
        owner = self.subagent_run_id
        own = [message for message in thread.history.messages if message.subagent_run_id == owner]
        return [m for m in own if m.id not in thread.from_client] if self.subagent_run_id else own

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return last_text(self.history, "user")

    @property
    def state(self) -> Any:
        """A copy of the shared state. Change it with `update_state` or `set_state`."""
        self._state_seen = self._recorder.thread.history.state
        return copy_json(self._state_seen)

    @property
    def notes(self) -> Mapping[str, Any]:
        return MappingProxyType(self._recorder.thread.notes)

    @property
    def has_spoken(self) -> bool:
        """Whether this turn, not counting its forks, has sent text, reasoning or a call."""
        return self._speaker.has_spoken

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose records carry `thread_id` and `run_id`."""
        return self._run.log

    def tool_call(self, call_id: str) -> ToolCall | None:
        return self._recorder.thread.history.call(call_id)

    async def resource(self, opener: Callable[[], AbstractAsyncContextManager[Value]]) -> Value:
        """What `opener` yields. It is entered once per runtime, in a task of its own."""
        return await self._run.resource(opener)

    # Speaking

    async def say(self, text: str) -> None:
        """Add to the assistant's message."""
        if is_text(text):
            self._speaker.say(text)
        await self._run.pace()

    async def think(self, text: str) -> None:
        """Add to the reasoning."""
        if is_text(text):
            self._speaker.think(text)
        await self._run.pace()

    async def call(
        self, name: str, arguments: str | Mapping[str, Any] = "", *, call_id: str | None = None
    ) -> CallWriter:
        """Start a tool call. More of its arguments may follow through the writer."""
        stream = self._speaker.open_call(name, call_id)
        watcher = await self.tools[name].watch(self, stream.target) if name in self.tools else None
        writer = CallWriter(self._run, self._speaker, stream, watcher)
        await writer.write(arguments if isinstance(arguments, str) else to_json(arguments).decode())
        return writer

    async def end_thought(self, signature: str | None = None) -> None:
        """Close the reasoning. A `signature` comes back as its message's `encrypted_value`."""
        self._speaker.end_thought(signature)
        await self._run.pace()

    async def end_message(self, signature: str | None = None) -> None:
        """Close what is open, so that the next words start a new message."""
        self._speaker.end_message(signature)
        await self._run.pace()

    async def emit(self, event: Event) -> None:
        """Send any event but `RUN_*`. An illegal one raises `ProtocolError` and is not sent."""
        if self.subagent_run_id and isinstance(event, MessagesSnapshotEvent):
            raise ProtocolError("A subagent's MESSAGES_SNAPSHOT would replace its parent's.")
        if self.subagent_run_id and getattr(event, "subagent_run_id", ...) is None:
            event = event.model_copy(update={"subagent_run_id": self.subagent_run_id})
        if isinstance(event, (StateDeltaEvent, ActivityDeltaEvent)):
            check_outcome(event, self._recorder.thread.history)
        self._recorder.emit(event)
        await self._run.pace()

    async def abandon(self, result: str | None) -> None:
        """Close what this subagent left open, and give its unanswered calls that result."""
        self._recorder.close_open(result, self.subagent_run_id)
        await self._run.pace()

    async def update_state(self, change: Callable[[Any], Any]) -> None:
        """Replace the state by `change(state)`, in one step that no parallel tool can split.

        `change` gets a copy, or ``{}`` if there is no state yet.
        """
        state = copy_json(self._recorder.thread.history.state)
        new = change({} if state is None else state)
        if new is None or inspect.isawaitable(new):
            raise ProtocolError("update_state needs a plain function that returns the new state.")
        self._write_state(new)
        await self._run.pace()

    async def set_state(self, state: Any) -> None:
        """Replace the shared state. Clients get the difference."""
        current = self._recorder.thread.history.state
        if self._state_seen is not ... and self._state_seen is not current:
            raise ProtocolError(
                "The state has changed since this turn read it, and set_state would undo that. "
                "Use update_state."
            )
        self._write_state(state)
        if self._state_seen is not ...:
            self._state_seen = self._recorder.thread.history.state
        await self._run.pace()

    def _write_state(self, state: Any) -> None:
        old = self._recorder.thread.history.state
        if event := change_of_state(old, state, self.subagent_run_id):
            self._recorder.emit(event)

    async def custom(self, name: str, value: Any = None) -> None:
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

    def set_result(self, result: Any) -> None:
        """Set `RUN_FINISHED.result`."""
        self._run.result = parse_json(to_json(result))

    def intercept(self, handler: Handler) -> None:
        """Pass the rest of this agent's events through `handler`, before those added earlier.

        It changes what clients get, now and on replay. The model still sees the original.
        """
        self._recorder.intercept(handler, self.subagent_run_id)

    # Keeping

    def note(self, key: str, value: Any) -> None:
        """Keep a JSON value with the thread, in `notes`. Clients never see it."""
        self._recorder.note(key, value)

    def memo(self, kind: Memo[Value]) -> Mapping[str, Value]:
        """What the branch keeps of that kind, by key."""
        prefix, notes = f"{kind.name}:", self.notes
        return {k.removeprefix(prefix): kind.parse(notes[k]) for k in notes if k.startswith(prefix)}

    def keep(self, kind: Memo[Value], key: str, value: Value) -> None:
        self.note(f"{kind.name}:{key}", kind.dump(value))

    def remember(self, message: Message) -> None:
        """Add a message to the thread that the model sees and clients do not."""
        owner = {"subagent_run_id": self.subagent_run_id}
        message = checked_message(message.model_copy(update=owner))
        self._recorder.remember(message)
        self.messages.append(message)

    # Asking

    async def ask(
        self,
        question: str,
        answer_type: Any = str,
        *,
        reason: str = "input_required",
        expires_in: float | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Any:
        """The user's answer, as `answer_type`: a Python type, or a JSON Schema.

        The run pauses here. When it resumes, the asking tool runs again from its start, and this
        call returns the answer, or raises `ToolError` if it was cancelled or came too late.
        """
        return self._questions.ask(self, question, answer_type, reason, expires_in, metadata)
