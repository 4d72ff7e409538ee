"""One request, as middleware shapes it and as terminals and tools get it."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from ag_ui.core import Message, RunAgentInput
from trio.lowlevel import checkpoint_if_cancelled

from ..errors import ConfigurationError, ProtocolError
from ..journal.handlers import Handler
from ..journal.records import Answer, Once, Splice
from ..journal.speaker import Speaker
from ..loops import at_home, call_in_thread
from ..loops.places import Place, current_place, is_async, place_of, run_at
from ..protocol import parse_json
from ..protocol.events import checked_message
from ..protocol.json import copy_json, to_json
from .parts import ArgumentsWatcher, Identity
from .questions import AskOptions, Questions, own_replies
from .run import Run
from .steps import Steps
from .voice import CallWriter, TurnVoice

Answered = TypeVar("Answered")


class ToolSpec:
    """A tool as the model is told of it. A bare one is the client's to run."""

    def __init__(self, name: str, description: str, parameters: Mapping[str, Any] | None) -> None:
        self.name = name
        self.description = description
        self.parameters = parameters or {"type": "object", "properties": {}}

    async def watch(self, turn: "Turn", call_id: str) -> ArgumentsWatcher | None:
        """Override this to get each fragment of a call's arguments as the model writes it."""
        return None


ToolChoice = Literal["auto", "none", "required"] | ToolSpec
"""Whether the model must call a tool, or the one that it must call."""
Pipeline = Callable[["Turn"], Awaitable[None]]
"""An agent, a terminal or a layer's `call_next`: any async function of the turn."""
Middleware = Callable[["Turn", Pipeline], Awaitable[None]]
"""A layer: an async function of the turn and of what comes next."""


class Turn(TurnVoice):
    """One request and its conversation, with the methods that answer it.

    Middleware changes the attributes; terminals and tools speak through the methods.
    """

    def __init__(
        self,
        run: Run,
        request: RunAgentInput,
        *,
        identity: Identity | None,
        headers: Mapping[str, str],
        ephemeral: bool,
    ) -> None:
        super().__init__(run, request, identity, headers)
        self._speaker = Speaker(run.recorder, None)
        self._steps = Steps(run.recorder, run.home)
        self._questions = Questions(own_replies(self))

        self.ephemeral = ephemeral
        """Nothing is stored: a suggestion, which runs no server tool, or a widget's request."""
        self.messages = self.history
        """What the model will see. Replace or reorder them, but leave each message as it is."""
        self.instructions: list[str] = []
        """The parts of the system prompt."""
        self.context = list(request.context or ())
        """What the page says about itself. The model gets it as data."""
        self.tools: dict[str, ToolSpec] = {
            tool.name: ToolSpec(tool.name, tool.description, tool.parameters)
            for tool in request.tools or ()
        }
        """The tools that the model is offered, by name."""
        self.tool_middleware: list[Callable[..., Awaitable[Any]]] = []
        """Layers around each call of a server tool. Outermost first."""
        self.model_middleware: list[Middleware] = []
        """Layers around each model call from here on, subagents' too. Outermost first."""
        self.terminal: Pipeline | None = None
        """What makes this agent's model calls, for layers that report on them."""
        self.usage = run.usage
        """The run's usage so far. A terminal appends to it."""
        self._tool_choice: ToolSpec | str = "auto"
        self.options: dict[str, Any] = {}
        """Fields for the provider's request body, over those of the terminal."""

    @property
    def tool_choice(self) -> ToolChoice:
        """Whether the model must call a tool, or which one. A tool's name may be assigned too."""
        match choice := self._tool_choice:
            case "auto" | "none" | "required" | ToolSpec():
                return choice
            case str() if choice in self.tools:
                return self.tools[choice]
        raise ConfigurationError(
            f'turn.tool_choice is {choice!r}. It must be "auto", "none", "required", or one of '
            "turn.tools or its name."
        )

    @tool_choice.setter
    def tool_choice(self, choice: ToolSpec | str) -> None:
        self._tool_choice = choice

    # Turns made from this one

    def __copy__(self) -> Self:
        """The same turn, with attributes that change apart from this one's."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin.messages, twin.instructions = self.messages.copy(), self.instructions.copy()
        twin.context, twin.tools = self.context.copy(), self.tools.copy()
        twin.tool_middleware = self.tool_middleware.copy()
        twin.model_middleware = self.model_middleware.copy()
        twin.options = self.options.copy()
        return twin

    @at_home
    def fork(self) -> "Turn":
        """A copy that also speaks in messages of its own."""
        self._speaker.end_message()
        twin = copy.copy(self)
        twin._speaker = Speaker(self._recorder, self.subagent_run_id)
        twin._state_seen, twin._questions = None, self._questions.branch()
        return twin

    def fork_for_call(self, call_id: str, answers: Sequence[Answer]) -> "Turn":
        """A tool's turn, with the answers that its call has had."""
        twin = self.fork()
        twin.call_id, twin._questions.replies = call_id, list(answers)
        return twin

    @at_home
    def fork_for_subagent(self, subagent_run_id: str) -> "Turn":
        """A subagent's turn: its own history, and none of this turn's instructions or tools."""
        child = self.fork()
        child.subagent_run_id, child.depth, child.call_id = subagent_run_id, self.depth + 1, None
        child._speaker = Speaker(self._recorder, subagent_run_id)
        child.messages, child.instructions, child.context = child.history, [], []
        child.tools, child.tool_choice, child.options = {}, "auto", {}
        child._questions = self._questions.branch(whole_run=True)
        child._questions.replies = own_replies(child)
        return child

    # For terminals

    @at_home
    async def call(
        self, name: str, arguments: str | Mapping[str, Any] = "", *, call_id: str | None = None
    ) -> CallWriter:
        """Start a tool call. More of its arguments may follow through the writer."""
        await checkpoint_if_cancelled()
        stream = self._speaker.open_call(name, call_id)
        watcher = await self.tools[name].watch(self, stream.target) if name in self.tools else None
        writer = CallWriter(self.run, self._speaker, stream, watcher)
        await writer.write(arguments if isinstance(arguments, str) else to_json(arguments).decode())
        return writer

    # For middleware

    @at_home
    def intercept(self, handler: Handler) -> None:
        """Pass the rest of this agent's events through `handler`, before those added earlier.

        It changes what clients get, now and on replay. The model still sees the original.
        """
        self._recorder.intercept(handler, self.subagent_run_id)

    @at_home
    def remember(self, message: Message) -> None:
        """Add a message to the thread that the model sees and clients do not."""
        owner = {"subagent_run_id": self.subagent_run_id}
        message = checked_message(message.model_copy(update=owner))
        self._recorder.keep(Splice(add=[message], only="model"))
        self.messages.append(message)

    # For tools

    @overload
    async def ask(self, question: str, **options: Unpack[AskOptions]) -> str: ...

    @overload
    async def ask(
        self, question: str, answer_type: type[Answered], **options: Unpack[AskOptions]
    ) -> Answered: ...

    @overload
    async def ask(self, question: str, answer_type: Any, **options: Unpack[AskOptions]) -> Any: ...

    @at_home
    async def ask(
        self,
        question: str,
        answer_type: Any = str,
        **options: Unpack[AskOptions],
    ) -> Any:
        """The user's answer, as `answer_type`: a Python type, or a JSON Schema.

        The run pauses here. When it resumes, the asking tool runs again from its start, and this
        call returns the answer, or raises `ToolError` if it was cancelled or came too late.
        """
        return self._questions.ask(self, question, answer_type, **options)

    async def once(self, name: str, function: Callable[[], Any]) -> Any:
        """What `function` returns, as JSON. It is stored with the call, under `name`.

        When the tool starts again after a question or a crash, this gives the stored value and
        does not call `function`. A synchronous function runs in a thread.
        """
        return await self._once(name, function, place_of(function, current_place()))

    @at_home
    async def _once(self, name: str, function: Callable[[], Any], place: Place) -> Any:
        await checkpoint_if_cancelled()
        progress = self._recorder.branch.work.calls.get(self.call_id or "")
        if self.call_id is None or progress is None:
            raise ConfigurationError("turn.once works only in a server tool, until it returns.")
        if name in progress.once:
            return copy_json(progress.once[name])
        if is_async(function):
            returned = await run_at(place, function)
        else:
            returned = await call_in_thread(function, limiter=self.run.threads, place=place)
        try:
            value = parse_json(to_json(returned))
        except ValueError as error:
            raise ProtocolError(f"The step {name!r} returned what JSON cannot carry.") from error
        self._recorder.keep(Once(self.call_id, name, value))
        await self.run.commit(sync=True)
        return copy_json(value)


async def run_pipeline(pipeline: Pipeline, turn: Turn) -> None:
    """Call an agent or a terminal, and notice if its answer would reach nobody."""
    size = turn.run.recorder.size
    returned = await pipeline(turn)  # type: ignore[func-returns-value]
    if isinstance(returned, str) and returned and turn.run.recorder.size == size:
        raise ConfigurationError(
            f"{getattr(pipeline, '__name__', type(pipeline).__name__)} returned its text, which "
            "sends nothing. Write `await turn.say(text)`."
        )
