"""A thread as the fewest events that bring any client to its present state."""

from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui.core import (
    ActivityMessage,
    Interrupt,
    Message,
    MessagesSnapshotEvent,
    ReasoningMessage,
    RunAgentInput,
    RunFinishedEvent,
    RunFinishedInterruptOutcome,
    RunStartedEvent,
    StateSnapshotEvent,
    SystemMessage,
    TextPart,
)

from ..limits import MAX_EVENT_BYTES
from ..protocol import encode, new_id, text_of
from .attachments import STAND_IN

_ROOM = MAX_EVENT_BYTES - 4096  # less the event around the messages
_TOO_LARGE = "[Too large to show again.]"

# When CopilotKit connects a second time it keeps the reasoning and activity that it holds, which
# then sit at the top, and a live run's reasoning is added to itself. A snapshot drops a kind only
# if it has one of that kind. So stand-ins drop them, and then become a kind that is never kept.
_STAND_INS: list[Message] = [
    ReasoningMessage(id="replay-reasoning", content=""),
    ActivityMessage(id="replay-activity", activity_type="replay", content={}),
]
_RESET = [
    encode(MessagesSnapshotEvent(messages=_STAND_INS)),
    encode(
        MessagesSnapshotEvent(messages=[SystemMessage(id=m.id, content="") for m in _STAND_INS])
    ),
]


def replay(
    thread_id: str,
    messages: Sequence[Message],
    state: Any,
    interrupts: Sequence[Interrupt] = (),
    *,
    before_live_run: bool = False,
) -> Iterator[bytes]:
    """Encoded events of one made-up run, or of several if one frame cannot hold the messages."""
    first, *rest = _batches(messages)
    run_id = new_id()
    yield encode(RunStartedEvent(thread_id=thread_id, run_id=run_id))
    if before_live_run or any(message.role in ("reasoning", "activity") for message in messages):
        yield from _RESET
    yield _holding(encode(MessagesSnapshotEvent(messages=[])), first)
    for batch in rest:
        yield encode(RunFinishedEvent(thread_id=thread_id, run_id=run_id))
        run_id = new_id()
        request = RunAgentInput(thread_id=thread_id, run_id=run_id, messages=[])
        started = RunStartedEvent(thread_id=thread_id, run_id=run_id, input=request)
        yield _holding(encode(started), batch)
    if state is not None:
        yield encode(StateSnapshotEvent(snapshot=state))
    outcome = RunFinishedInterruptOutcome(interrupts=list(interrupts)) if interrupts else None
    yield encode(RunFinishedEvent(thread_id=thread_id, run_id=run_id, outcome=outcome))


def snapshot(messages: Sequence[Message]) -> bytes | None:
    """An encoded `MESSAGES_SNAPSHOT`, without attachments if need be. `None` if nothing fits."""
    first, *rest = _batches(messages)
    if rest:
        first, *rest = _batches([_without_media(message) for message in messages])
    return None if rest else _holding(encode(MessagesSnapshotEvent(messages=[])), first)


def correction(messages: Sequence[Message], *, reorder: bool) -> list[bytes]:
    """What makes a client hold these messages. A snapshot alone leaves its order as it is."""
    if (data := snapshot(messages)) is None:
        return []
    return [*_RESET, data] if reorder else [data]


def is_stand_in(message: Message) -> bool:
    """Whether a client got this in place of a message that was too large."""
    return STAND_IN in text_of(message).lower()


def _shrunk(message: Message) -> Message:
    """What stands for a message that does not fit in a frame. The stored copy stays whole."""
    message = _without_media(message)
    if len(encode(message)) <= _ROOM:
        return message
    notice = {"notice": _TOO_LARGE} if message.role == "activity" else _TOO_LARGE
    update: dict[str, Any] = {"content": notice, "metadata": None}
    if message.role == "assistant":
        update["tool_calls"] = None
    return message.model_copy(update=update)


def _without_media(message: Message) -> Message:
    if not isinstance(message.content, list):
        return message
    parts = [
        TextPart(type="text", text=f"[The {part.type} is too large to show again.]")
        if part.type != "text" and part.source.type == "data"
        else part
        for part in message.content
    ]
    return message.model_copy(update={"content": parts})


def _batches(messages: Sequence[Message]) -> list[list[bytes]]:
    batches: list[list[bytes]] = [[]]
    used = 0
    for message in messages:
        data = encode(message)
        if len(data) > _ROOM:
            data = encode(_shrunk(message))
        if used + len(data) > _ROOM:
            batches.append([])
            used = 0
        batches[-1].append(data)
        used += len(data) + 1
    return batches


def _holding(event: bytes, messages: list[bytes]) -> bytes:
    """Fill an encoded event's empty message list, so that no message is encoded twice."""
    return event.replace(b'"messages":[]', b'"messages":[%b]' % b",".join(messages), 1)
