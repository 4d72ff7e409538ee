"""Attachments that a model cannot be given. The run goes on, and both sides are told."""

from collections.abc import Callable, Collection, Sequence

from ag_ui.core import ContentPart, Message, TextPart

from ..journal.memos import Memo
from ..protocol.request import LEFT_OUT, left_out_notice
from ..turn import Turn
from .attachments import Attachment, Source, Unsupported, admit
from .dialects import Dialect

ACTIVITY = "attachment-left-out"

_TOLD = Memo("left-out", bool)


def attachments_of(message: Message) -> list[Attachment]:
    content = message.content
    return [part for part in content if part.type != "text"] if isinstance(content, list) else []


def with_attachments(message: Message, change: Callable[[Attachment], ContentPart]) -> Message:
    if not isinstance(message.content, list):
        return message
    parts = [part if part.type == "text" else change(part) for part in message.content]
    return message.model_copy(update={"content": parts})


def usable(part: Attachment, dialect: Dialect, sources: Collection[Source]) -> ContentPart:
    """The part if the API takes it, a text file's text, or else a notice."""
    try:
        admitted = admit(part, dialect.provider, dialect.media, sources)
    except Unsupported as reason:
        return notice(str(reason))
    return TextPart(text=admitted) if isinstance(admitted, str) else part


def notice(reason: str) -> TextPart:
    return TextPart(text=left_out_notice(reason), metadata={LEFT_OUT: reason})


def reasons_in(messages: Sequence[Message]) -> dict[str, list[str]]:
    """Why parts were left out, by the id of their message."""
    reasons: dict[str, list[str]] = {}
    for message in messages:
        for part in message.content if isinstance(message.content, list) else ():
            if isinstance(part.metadata, dict) and LEFT_OUT in part.metadata:
                reasons.setdefault(message.id, []).append(str(part.metadata[LEFT_OUT]))
    return reasons


async def tell_client(turn: Turn, reasons: dict[str, list[str]]) -> None:
    """Once for each message."""
    told = turn.memo(_TOLD) if reasons else {}
    for message_id, why in reasons.items():
        if message_id not in told and not turn.ephemeral:
            turn.keep(_TOLD, message_id, True)
            await turn.activity(ACTIVITY, {"messageId": message_id, "reasons": why})
