"""Events to JSON and back, exactly as the official models spell them."""

import uuid
from collections.abc import Callable
from functools import cache
from typing import Any

import orjson
from ag_ui.core import (
    Event,
    EventType,
    Message,
    ReasoningMessageContentEvent,
    TextMessageContentEvent,
    ToolCallArgsEvent,
)
from pydantic import BaseModel, TypeAdapter, ValidationError

from ..errors import PeerProtocolError, ProtocolError
from ..limits import MAX_EVENT_BYTES
from .json import check_nesting, describe, parse_json

PROTOCOL_VERSION = "1.0"
TERMINAL_TYPES = frozenset({EventType.RUN_FINISHED, EventType.RUN_ERROR})

DeltaEvent = TextMessageContentEvent | ReasoningMessageContentEvent | ToolCallArgsEvent

EVENT = TypeAdapter[Event](Event)
MESSAGE = TypeAdapter[Message](Message)

_KNOWN_TYPES = frozenset(kind.value for kind in EventType)
_UNKNOWN_KIND = "union_tag_invalid"
_ID_FIELDS = ("tool_call_id", "message_id", "entity_id", "step_name", "subagent_run_id", "name")


def new_id() -> str:
    return str(uuid.uuid4())


def encode(model: BaseModel) -> bytes:
    """What the official encoder puts after ``data:``."""
    return model.__pydantic_serializer__.to_json(model, by_alias=True, warnings=False)


def encode_own(event: Event) -> bytes:
    """`encode`, for an event that the runtime has just built, and so has had checked."""
    try:
        data = orjson.dumps(event, default=json_fields)
    except orjson.JSONEncodeError:
        data = b""
    return data if 0 < len(data) <= MAX_EVENT_BYTES else encode_checked(event)[0]


def json_fields(model: BaseModel) -> dict[str, Any]:
    """As orjson's `default`, this encodes a parsed message at a fraction of `encode`'s cost."""
    fields: dict[str, Any] = {}
    aliases, nullable = _spelling(type(model))
    for name, value in model.__dict__.items():
        if value is not None or (nullable and name in nullable):
            fields[aliases[name]] = value
    return fields | extra if (extra := model.__pydantic_extra__) else fields


@cache
def _spelling(kind: type[BaseModel]) -> tuple[dict[str, str], set[str]]:
    """Each field's name in JSON, and the fields that are written even when they are null."""
    fields = kind.model_fields.items()
    nullable = {name for name, field in fields if field.is_required() and field.annotation is Any}
    return {name: field.alias or name for name, field in fields}, nullable


def encode_checked(event: Event) -> tuple[bytes, Event]:
    """An event's JSON and the event as a reader will see it, or a `ProtocolError`."""
    if not isinstance(event, BaseModel):
        raise ProtocolError(f"Expected an event from ag_ui.core, not a {type(event).__name__}.")
    try:
        data = encode(event)
        if len(data) > MAX_EVENT_BYTES:
            raise ProtocolError(f"{label(event)} is over the 10 MiB that clients accept.")
        value = orjson.loads(data)
        check_nesting(value)
        return data, EVENT.validate_python(value)
    except ValidationError as error:
        raise ProtocolError(f"{label(event)} is invalid: {describe(error)}") from None
    except ValueError as error:
        raise ProtocolError(f"{label(event)} holds a value that JSON cannot carry.") from error


def checked_message(message: Message) -> Message:
    """The message as it will be read back from the log, or a `ProtocolError`."""
    try:
        return MESSAGE.validate_python(parse_json(encode(message)))
    except ValidationError as error:
        raise ProtocolError(f"The message {message.id!r} is invalid: {describe(error)}") from None
    except ValueError as error:
        raise ProtocolError(f"The message {message.id!r} cannot be written as JSON.") from error


def decode(data: bytes, mend: Callable[[bytes], bytes] = bytes) -> Event | None:
    """A peer's event without what a newer protocol version added: `None` if that is its type.

    Data that is not valid as it stands goes through `mend` first.
    """
    try:
        return EVENT.validate_json(data)
    except ValidationError:
        return _decode_unusual(mend(data))


def _decode_unusual(data: bytes) -> Event | None:
    try:
        value = parse_json(data)
    except ValueError as error:
        raise PeerProtocolError(f"An event is not valid JSON: {error}") from None
    kind = value.get("type") if isinstance(value, dict) else None
    if isinstance(kind, str) and kind not in _KNOWN_TYPES:
        return None
    try:
        return EVENT.validate_python(value)
    except ValidationError as error:
        tagged = (fault["input"] for fault in error.errors() if fault["type"] == _UNKNOWN_KIND)
        unknown = {id(member) for member in tagged}
    try:
        return EVENT.validate_python(_without(value, unknown))
    except ValidationError as error:
        raise PeerProtocolError(f"An event is invalid: {describe(error)}") from None


def _without(value: Any, unknown: set[int]) -> Any:
    """Leaves out the objects with these ids. A content part goes with its source."""
    if isinstance(value, dict):
        return {key: _without(v, unknown) for key, v in value.items() if id(v) not in unknown}
    if isinstance(value, list):
        return [
            _without(item, unknown)
            for item in value
            if not (isinstance(item, dict) and unknown & {id(item), id(item.get("source", item))})
        ]
    return value


def label(event: Any) -> str:
    """An event's type and the id of what it is about, for error messages."""
    kind = getattr(getattr(event, "type", None), "value", type(event).__name__)
    ids = filter(None, (vars(event).get(field) for field in _ID_FIELDS))
    return f"{kind} {found!r}" if (found := next(ids, None)) else kind


def delta_target(event: DeltaEvent) -> str:
    return event.tool_call_id if isinstance(event, ToolCallArgsEvent) else event.message_id


def delta_prefix(empty: DeltaEvent) -> bytes:
    """The JSON of an event with an empty delta, up to the delta's value, which comes last.

    Adding a JSON string and ``}`` gives the official encoding, with no model to build and dump.
    """
    return encode_own(empty).removesuffix(b'""}')
