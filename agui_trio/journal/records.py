"""The records of a thread's log, and their JSON. `docs/formats.md` describes the format.

An entry of the log is a JSON array of records. A record is an AG-UI event as it was sent, or one
of the classes below.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypeGuard, get_args

import orjson
from ag_ui.core import ContentPart, Event, Interrupt, Message, TokenUsage
from pydantic import BaseModel, Field, TypeAdapter

from ..protocol.events import EVENT, json_fields

_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_NON_STR_KEYS
_WRITERS: dict[type, Callable[[Any], Any]] = {}

Patch = Sequence[dict[str, Any]]
View = Literal["model", "client"]
EndingKind = Literal["finished", "paused", "stopped", "failed"]


@dataclass(frozen=True, slots=True)
class Answer:
    interrupt: Interrupt
    status: Literal["resolved", "cancelled", "expired"]
    payload: Any = None


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a server call that has no result yet has come."""

    owner: str | None = None
    """The sub-agent that made it."""
    started: bool = False
    in_flight: bool = False
    """It started, and has not paused since."""
    answers: Sequence[Answer] = ()
    once: dict[str, Any] = field(default_factory=dict)


# What changes a branch


@dataclass(slots=True)
class Splice:
    """Drop those messages, then add these at the end. One that was there is added by its id."""

    drop: Sequence[str] = ()
    add: Sequence[Message | str] = ()
    only: View | None = None
    reorder: bool = False
    """The snapshot that clients get for it must also put right the order of what they hold."""
    type: Literal["messages"] = "messages"


@dataclass(slots=True)
class StatePatch:
    """Clients get it as a `STATE_SNAPSHOT`."""

    patch: Patch
    type: Literal["state"] = "state"


@dataclass(slots=True)
class Kept:
    """A value of a `Memo`."""

    kind: str
    key: str
    value: Any = None
    gone: bool = False
    type: Literal["memo"] = "memo"


@dataclass(slots=True)
class Pending:
    """Replaces what the branch is waiting for."""

    interrupts: Sequence[Interrupt] = ()
    calls: dict[str, Progress] = field(default_factory=dict)
    paused_by: str = ""
    type: Literal["pending"] = "pending"


@dataclass(slots=True)
class CutShort:
    """These messages end where their run was cut off."""

    messages: Sequence[str]
    type: Literal["cut"] = "cut"


Change = Splice | StatePatch | Kept | Pending | CutShort


# The tree


@dataclass(frozen=True, slots=True)
class RunStart:
    """What is needed to list a run, to know its request again, and to go on with it."""

    id: str
    agent: str
    request: str = ""
    """The request's digest."""
    version: str | None = None
    continuable: bool = False
    plain_caller: bool = False
    """The thread's owner is all that there was to know of the caller."""
    answers: Sequence[Answer] = ()
    action: Any = None
    """The click on a generated surface that it answers."""


@dataclass(slots=True)
class Opening:
    """Begins a node: a run, a run's next attempt, or with neither, changes between runs."""

    parent: int
    branch: int
    time: float | None = None
    changes: Sequence[Annotated[Change, Field(discriminator="type")]] = ()
    """From what the last node left to what this one starts with. Clients get no event for them."""
    run: RunStart | None = None
    attempt: int | None = None
    offer: Patch = ()
    """What changed in the tools and the context that the client offers."""
    type: Literal["node"] = "node"


@dataclass(slots=True)
class Ended:
    """Comes just before a run's terminal event."""

    time: float
    stopped: bool = False
    type: Literal["ended"] = "ended"


@dataclass(slots=True)
class HandedOver:
    """The attempt stops here on purpose, and the run is not over."""

    type: Literal["handed_over"] = "handed_over"


@dataclass(slots=True)
class Abandoned:
    """Ends a run whose process died. Readers may be ahead of the log, so it has no events."""

    time: float
    changes: Sequence[Annotated[Change, Field(discriminator="type")]] = ()
    type: Literal["abandoned"] = "abandoned"


# A run's output and progress


@dataclass(slots=True)
class Deltas:
    """That event, once for each part. They stay apart, so a reader can resume between two."""

    event: dict[str, Any]
    parts: Sequence[str]
    type: Literal["deltas"] = "deltas"


@dataclass(slots=True)
class Restricted:
    """An event that holds for one view only."""

    record: Event
    type: View


@dataclass(slots=True)
class Step:
    """An agent's completion is whole. `calls` are those of its calls that the server runs."""

    owner: str | None = None
    calls: Sequence[str] = ()
    last: bool = False
    type: Literal["step"] = "step"


@dataclass(slots=True)
class CallStarted:
    call: str
    approved: bool = False
    type: Literal["started"] = "started"


@dataclass(slots=True)
class CallPaused:
    call: str
    type: Literal["paused"] = "paused"


@dataclass(slots=True)
class Once:
    call: str
    name: str
    value: Any = None
    type: Literal["once"] = "once"


@dataclass(slots=True)
class Spent:
    """Usage of a run that is still live."""

    usage: Sequence[TokenUsage]
    type: Literal["usage"] = "usage"


@dataclass(frozen=True, slots=True)
class Attached:
    """The store has an attachment under this name. Its `size` is that of its base64 text."""

    name: str
    size: int
    type: Literal["attached"] = "attached"


@dataclass(slots=True)
class Timed:
    """How long a server's `call` took, or with no `call` an agent's model call."""

    start: float
    seconds: float
    owner: str | None = None
    call: str | None = None
    usage: Sequence[TokenUsage] = ()
    ending: EndingKind = "finished"
    type: Literal["timed"] = "timed"


# What reaches a thread from outside its run


@dataclass(slots=True)
class Posted:
    messages: Sequence[Message]
    type: Literal["posted"] = "posted"


@dataclass(slots=True)
class LateResult:
    """What came of a call after it had been given up on."""

    call: str
    content: str | list[ContentPart]
    error: str | None = None
    type: Literal["late"] = "late"


@dataclass(frozen=True, slots=True)
class Rated:
    """Replaces the message's earlier rating and comment. With neither, it has none."""

    message: str
    time: float
    rating: int | None = None
    comment: str | None = None
    type: Literal["rated"] = "rated"


@dataclass(slots=True)
class Refused:
    """Tells a letter's sender, who may be on another process, why it had no effect."""

    letter: str
    message: str
    type: Literal["refused"] = "refused"


OwnRecord = (
    Change
    | Opening
    | Ended
    | HandedOver
    | Abandoned
    | Deltas
    | Restricted
    | Step
    | CallStarted
    | CallPaused
    | Once
    | Spent
    | Attached
    | Timed
    | Posted
    | LateResult
    | Rated
    | Refused
)
Record = OwnRecord | Event


_OWN_KINDS = frozenset(get_args(OwnRecord))


def is_own(record: Record) -> TypeGuard[OwnRecord]:
    return type(record) in _OWN_KINDS


def dump(value: object) -> bytes:
    """A dataclass as JSON, without the fields that have their default."""
    return orjson.dumps(value, default=_fields, option=_OPTIONS)


def parse_record(stored: dict[str, Any]) -> Record:
    kind = stored["type"]
    if kind == "deltas":  # the bulk of any log, with nothing to validate
        return Deltas(stored["event"], stored["parts"])
    if kind.isupper():
        return EVENT.validate_python(stored)
    # By alias alone, as they were written: a client's unknown key may be a field's Python name.
    return _own_records().validate_python(stored, by_name=False)


def deltas_record(prefix: bytes, parts: bytearray) -> bytes:
    """The JSON of `Deltas`, from that of its pieces."""
    return b'{"type":"deltas","event":%b""},"parts":[%b]}' % (prefix, bytes(parts))


@cache
def _own_records() -> TypeAdapter[OwnRecord]:
    return TypeAdapter(Annotated[OwnRecord, Field(discriminator="type")])


def _fields(value: Any) -> Any:
    kind = type(value)
    return (_WRITERS.get(kind) or _WRITERS.setdefault(kind, _writer_of(kind)))(value)


def _writer_of(kind: Any) -> Callable[[Any], Any]:
    if not is_dataclass(kind):
        return json_fields if issubclass(kind, BaseModel) else list  # or a set, or a named tuple
    defaults = [(one.name, ... if one.name == "type" else one.default) for one in fields(kind)]
    return lambda value: {
        name: found
        for name, default in defaults
        if (found := getattr(value, name)) is not default and (found or default != ())
    }
