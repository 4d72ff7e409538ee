"""The three chunk events, spelled out as start, content and end."""

from typing import Any, NamedTuple

from ag_ui.core import Event
from ag_ui.core import EventType as T

from ..errors import AguiError, ProtocolError
from .events import EVENT, label


class _Shape(NamedTuple):
    id_field: str
    start: T
    content: T
    end: T
    start_fields: tuple[str, ...] = ()


class _Chunked(NamedTuple):
    shape: _Shape
    id: str
    opening: dict[str, Any]


_SHAPES = {
    T.TEXT_MESSAGE_CHUNK: _Shape(
        "message_id",
        T.TEXT_MESSAGE_START,
        T.TEXT_MESSAGE_CONTENT,
        T.TEXT_MESSAGE_END,
        ("role", "name"),
    ),
    T.TOOL_CALL_CHUNK: _Shape(
        "tool_call_id",
        T.TOOL_CALL_START,
        T.TOOL_CALL_ARGS,
        T.TOOL_CALL_END,
        ("tool_call_name", "parent_message_id"),
    ),
    T.REASONING_MESSAGE_CHUNK: _Shape(
        "message_id",
        T.REASONING_MESSAGE_START,
        T.REASONING_MESSAGE_CONTENT,
        T.REASONING_MESSAGE_END,
    ),
}
_DEFAULTS = {"role": "assistant"}
_CLOSE_ALL = {T.RUN_STARTED, T.RUN_FINISHED, T.RUN_ERROR, T.MESSAGES_SNAPSHOT}
_CLOSE_NONE = {
    T.RAW,
    T.ACTIVITY_SNAPSHOT,
    T.ACTIVITY_DELTA,
    T.REASONING_ENCRYPTED_VALUE,
    T.SUBAGENT_STARTED,
}


class ChunkExpander:
    """Each agent or subagent has one chunk stream open at most. Most other events close it."""

    def __init__(self, fault: type[AguiError] = ProtocolError) -> None:
        self._fault = fault
        self._streams: dict[str | None, _Chunked] = {}

    def expand(self, event: Event) -> list[Event]:
        if shape := _SHAPES.get(event.type):
            return self._expand_chunk(event, shape)
        if not self._streams or event.type in _CLOSE_NONE:
            return [event]
        if event.type in _CLOSE_ALL:
            return [*self._close(*self._streams), event]
        return [*self._close(vars(event)["subagent_run_id"]), event]

    def _expand_chunk(self, chunk: Event, shape: _Shape) -> list[Event]:
        fields = vars(chunk)
        item_id = fields[shape.id_field]
        owner = self._owner(chunk, shape, item_id)
        stream = self._streams.get(owner)
        events = []
        if stream is None or stream.shape is not shape or item_id not in (None, stream.id):
            if item_id is None or fields.get("tool_call_name", "") is None:
                raise self._fault(f"The first {label(chunk)} lacks its id or its tool's name.")
            events = self._close(owner)
            opening = {name: fields[name] for name in shape.start_fields}
            stream = self._streams[owner] = _Chunked(shape, item_id, opening)
            events.append(_event(shape.start, stream, owner, metadata=chunk.metadata, **opening))
        for name, first in stream.opening.items():
            if fields[name] not in (None, first or _DEFAULTS.get(name, first)):
                raise self._fault(f"{label(chunk)} changes the {name} that its first chunk gave.")
        if fields["delta"] is not None or (chunk.metadata is not None and not events):
            delta = fields["delta"] or ""
            events.append(
                _event(shape.content, stream, owner, metadata=chunk.metadata, delta=delta)
            )
        return events

    def _owner(self, chunk: Event, shape: _Shape, item_id: str | None) -> str | None:
        """Whose stream a chunk belongs to. Later chunks may leave out both id and subagent."""
        tag: str | None = vars(chunk)["subagent_run_id"]
        if tag is not None:
            return tag
        owners = [
            owner
            for owner, stream in self._streams.items()
            if stream.shape is shape and item_id in (None, stream.id)
        ]
        if not owners or None in owners:
            return None
        if len(owners) > 1:
            raise self._fault(f"{label(chunk)} could continue the stream of several subagents.")
        return owners[0]

    def _close(self, *owners: str | None) -> list[Event]:
        return [
            _event(stream.shape.end, stream, owner)
            for owner in owners
            if (stream := self._streams.pop(owner, None))
        ]


def _event(kind: T, stream: _Chunked, owner: str | None, **fields: Any) -> Event:
    return EVENT.validate_python(
        {"type": kind, stream.shape.id_field: stream.id, "subagent_run_id": owner, **fields}
    )
