"""The last layer before the terminal: makes `turn.messages` something that providers accept."""

import time
from collections.abc import Sequence
from functools import partial

from ag_ui.core import Message, ToolMessage, UserMessage

from ..loops.rest import rest_if_heavy
from ..protocol import calls_of
from ..protocol.unanswered import NO_RESULT
from ..turn import Middleware, Pipeline, Turn
from .page_context import marked_as_data, with_page_context

_NO_RESULT = "Error: no result came for this call. It may or may not have run."


async def model_view(turn: Turn, call_next: Pipeline) -> None:
    await _through((*turn.model_middleware, _show_conversation), call_next, turn)


async def _through(layers: Sequence[Middleware], terminal: Pipeline, turn: Turn) -> None:
    await layers[0](turn, partial(_through, layers[1:], terminal) if layers[1:] else terminal)


async def _show_conversation(turn: Turn, call_next: Pipeline) -> None:
    messages, began = turn.messages, time.perf_counter()
    turn.messages = with_page_context(turn, conversation(messages))
    try:
        await rest_if_heavy(began)
        await call_next(turn)
    finally:
        turn.messages = messages  # an outer layer may call again


def conversation(messages: Sequence[Message]) -> list[Message]:
    """Only user, assistant, reasoning and tool messages, each call followed by its one result."""
    view: list[Message | str] = []  # a call's id holds the place of its result
    places: dict[str, int] = {}  # some servers reuse call ids, so a result is for the latest
    for message in messages:
        if message.role == "assistant":
            if message.content or message.tool_calls:
                view.append(message)
            for call in calls_of(message):
                places[call.id] = len(view)
                view.append(call.id)
        elif message.role == "tool":
            if message.tool_call_id in places:
                view[places[message.tool_call_id]] = _result(message)
        elif message.role == "user" or message.role == "reasoning":
            view.append(message)
        elif message.role == "system" or message.role == "developer":
            content = marked_as_data({f"{message.role} message": message.content})
            view.append(UserMessage(id=message.id, content=content))
    if places and messages[-1].role == "tool":
        # What a tool said before it paused now comes last, where providers take it for a prefill.
        while not isinstance(view[-1], str) and view[-1].role in ("assistant", "reasoning"):
            view.pop()
    return [_missing_result(entry) if isinstance(entry, str) else entry for entry in view]


def _missing_result(call_id: str) -> ToolMessage:
    return ToolMessage(
        id=f"{call_id}-missing",
        tool_call_id=call_id,
        content=_NO_RESULT,
        error=NO_RESULT,
        metadata={"error": NO_RESULT},
    )


def _result(message: ToolMessage) -> ToolMessage:
    """A failed call has `error` set, and says so in its content."""
    if code := (message.metadata or {}).get("error"):
        return message.model_copy(update={"error": str(code)})
    if message.error and isinstance(message.content, str) and message.error not in message.content:
        content = f"Error: {message.error}\n{message.content}".strip()
        return message.model_copy(update={"content": content})
    return message
