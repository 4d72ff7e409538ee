"""Layers that watch or rewrite a run's events on their way to clients."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ag_ui.core import Event, FunctionCall, Message, ToolCall, ToolCallArgsEvent
from ag_ui.core import EventType as T

from ..errors import ConfigurationError
from ..journal.handlers import Handler
from ..protocol import calls_of
from ..tools import Tool
from ..tools.approval import blind_approval
from ..tools.function import Question
from ..turn import Pipeline, ToolSpec, Turn

HIDDEN_RESULT = "[Hidden]"
_HIDDEN_ARGUMENTS = "{}"


class Intercept:
    """`handler` gets each event, and returns what clients get: it, a list of events, or `None`.

    The model sees the originals. If the handler raises, the event is not sent and the run fails.
    """

    once_per_run = True

    def __init__(self, handler: Handler) -> None:
        self._handler = _require_sync(handler)

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        turn.intercept(self._handler)
        await call_next(turn)


class Observe:
    """`observer` is told of each event and changes nothing. If it raises, that is logged."""

    once_per_run = True

    def __init__(self, observer: Callable[[Event], object]) -> None:
        self._observer = _require_sync(observer)

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        turn.intercept(partial(self._tell, turn))
        await call_next(turn)

    def _tell(self, turn: Turn, event: Event) -> Event:
        try:
            self._observer(event.model_copy())
        except Exception:
            turn.log.exception("An observer failed on %s", event.type.value)
        return event


class HideTools:
    """Clients see that these server tools were called, but not their arguments or results.

    Of a hidden sub-agent they see the start, the end and the names of the tools that it calls.
    A hidden tool that needs approval must word its `question`. For a toolset's tools, give those
    functions here, as `questions`, by the tool's name.
    """

    once_per_run = True

    def __init__(
        self, *tools: str | ToolSpec | Callable[..., Any], questions: Mapping[str, Question] = {}
    ) -> None:
        self._hidden = [(tool, _name_of(tool)) for tool in tools]
        self._questions = questions
        for tool in tools:
            if isinstance(tool, Tool) and tool.approval and tool.parameters.get("properties"):
                if tool.question or tool.name in questions:
                    continue
                raise blind_approval(tool.name)

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        ours = [tool for tool in turn.tools.values() if isinstance(tool, Tool)]
        names: set[str] = set()
        for given, name in self._hidden:  # a function may serve under other names than its own
            names |= {tool.name for tool in ours if tool.function == given} or {name}
        if not turn.ephemeral and (unknown := names - turn.tools.keys()):
            turn.log.warning("HideTools names %s, which this agent lacks", sorted(unknown))
        for tool in ours:
            if tool.name in self._questions:
                turn.tools[tool.name] = worded = copy.copy(tool)
                worded.question = self._questions[tool.name]
        turn.intercept(_Mask(names, turn))
        await call_next(turn)


class _Mask:
    """Hides for one run. Calls from earlier runs, such as resumed ones, are found in the thread."""

    def __init__(self, names: set[str], turn: Turn) -> None:
        self._names = names
        self._turn = turn
        self._calls: set[str] = set()
        self._subagents: set[str] = set()

    def __call__(self, event: Event) -> Event | list[Event] | None:
        inside = vars(event).get("subagent_run_id") in self._subagents
        match event.type:
            case T.TOOL_CALL_START if inside or event.tool_call_name in self._names:
                self._calls.add(event.tool_call_id)
                arguments = ToolCallArgsEvent(
                    tool_call_id=event.tool_call_id,
                    delta=_HIDDEN_ARGUMENTS,
                    subagent_run_id=event.subagent_run_id,
                )
                return [_bare(event), arguments]
            case T.TOOL_CALL_ARGS if event.tool_call_id in self._calls:
                return None
            case T.TOOL_CALL_END if event.tool_call_id in self._calls:
                return _bare(event)
            case T.TOOL_CALL_RESULT if inside or self._hides(event.tool_call_id):
                return _bare(event, content=HIDDEN_RESULT)
            case T.REASONING_ENCRYPTED_VALUE if event.entity_id in self._calls:
                return None
            case T.MESSAGES_SNAPSHOT:
                return event.model_copy(update={"messages": self._masked(event.messages)})
            case T.SUBAGENT_STARTED:
                parent, call_id = event.parent_subagent_run_id, event.parent_tool_call_id
                if parent in self._subagents or (call_id and self._hides(call_id)):
                    self._subagents.add(event.subagent_run_id)
                return event
            case T.SUBAGENT_FINISHED if inside:
                return _bare(event, result=None)
            case T.SUBAGENT_ERROR if inside:
                return _bare(event, message="The sub-agent failed.", code=None)
            case T.STATE_SNAPSHOT | T.STATE_DELTA:
                return event
        return None if inside else event

    def _hides(self, call_id: str) -> bool:
        call = self._turn.tool_call(call_id)
        return call is not None and call.function.name in self._names

    def _masked(self, messages: list[Message]) -> list[Message]:
        calls = (call for message in messages for call in calls_of(message))
        hidden = {call.id for call in calls if call.function.name in self._names}
        masked: list[Message] = []
        for message in messages:
            if message.role == "tool" and (
                message.tool_call_id in hidden or self._hides(message.tool_call_id)
            ):
                update: dict[str, Any] = {"content": HIDDEN_RESULT, "error": None, "metadata": None}
                message = message.model_copy(update=update)
            elif any(call.id in hidden for call in calls_of(message)):
                shown = [_masked_call(c) if c.id in hidden else c for c in calls_of(message)]
                message = message.model_copy(update={"tool_calls": shown})
            masked.append(message)
        return masked


def _masked_call(call: ToolCall) -> ToolCall:
    function = FunctionCall(name=call.function.name, arguments=_HIDDEN_ARGUMENTS)
    return ToolCall(id=call.id, function=function)


def _bare(event: Event, **changes: Any) -> Event:
    return event.model_copy(update={"metadata": None, "raw_event": None, **changes})


def _name_of(tool: str | ToolSpec | Callable[..., Any]) -> str:
    if isinstance(tool, str):
        return tool
    if isinstance(tool, ToolSpec):
        return tool.name
    if not hasattr(tool, "__name__"):
        raise ConfigurationError(f"HideTools takes tools or their names, not {tool!r}.")
    return tool.__name__


def _require_sync(handler: Callable[[Event], Any]) -> Callable[[Event], Any]:
    if not callable(handler) or inspect.isclass(handler) or inspect.iscoroutinefunction(handler):
        raise ConfigurationError(f"An event handler is a plain `def` function, not {handler!r}.")
    return handler
