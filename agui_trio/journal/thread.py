"""A thread's log, and the thread that it adds up to.

An entry of the log is a JSON array of records. A record is an event as it was sent, or one of the
lower-case types below. `docs/threads.md` describes the format.
"""

import copy
import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

import orjson
from ag_ui.core import Event, Message, StateSnapshotEvent
from ag_ui.core import EventType as T

from ..protocol.events import EVENT, MESSAGE, encode, json_fields
from ..protocol.json import to_json
from ..protocol.patch import apply_patch, make_patch
from ..protocol.transcript import Transcript
from .replay import snapshot

Record = dict[str, Any]


class Thread:
    def __init__(self) -> None:
        self.history = Transcript()
        """What pipelines see."""
        self.shown = self.history
        """What clients see: the same object, until a run hides or rewrites something."""
        self.notes: dict[str, Any] = {}
        self.from_client: set[str] = set()
        self.guarded_calls: set[str] = set()
        """Calls that waited for the user or went to a subagent. No client can answer one."""
        self.settled_interrupts: set[str] = set()
        self.agent_id = ""
        self.runs = 0
        self.running = False

    def copy(self) -> "Thread":
        twin = copy.copy(self)
        twin.history = self.history.copy()
        twin.shown = twin.history if self.shown is self.history else self.shown.copy()
        for name in ("notes", "from_client", "guarded_calls", "settled_interrupts"):
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def views(self, only: str | None = None) -> tuple[Transcript, ...]:
        """The transcripts that a record changes: both, or `only` the model's or the client's."""
        if only is None:
            return (self.history,) if self.shown is self.history else (self.history, self.shown)
        if self.shown is self.history:
            self.shown = self.history.copy()
        return (self.history if only == "model" else self.shown,)

    def begin(self, agent_id: str, messages: Sequence[Message], state: Any) -> bytes:
        """Start a run on this conversation and state. Returns the record of what is new."""
        drop, add = _difference(self.history.messages, messages, self.history)
        record: Record = {"type": "input", "agentId": agent_id, "drop": drop, "add": add}
        if patch := make_patch(self.shown.state, state):
            record["state"] = patch
        data = orjson.dumps(record, default=json_fields)
        self._begin(agent_id, drop, add, patch)
        return data

    def apply(self, event: Event, data: bytes, only: str | None = None) -> bytes:
        """Apply an event whose JSON is `data`. Returns its record.

        Some agents send whole snapshots at every step, so only what one changes is stored.
        """
        if event.type is T.MESSAGES_SNAPSHOT:
            view = self.views(only)[0]
            after = view.copy()
            after.apply(event)
            return self.set_messages(_reusing(after.messages, view), only)
        if event.type is T.STATE_SNAPSHOT:
            patch = make_patch(self.views(only)[-1].state, event.snapshot)
            data = orjson.dumps({"type": "state", "patch": patch})
        self._apply_event(event, only)
        return _restricted(data, only)

    def set_messages(self, messages: Sequence[Message], only: str | None = None) -> bytes:
        """Returns a record that clients get as a `MESSAGES_SNAPSHOT`."""
        view = self.views(only)[0]
        return self.splice(*_difference(view.messages, messages, view), only)

    def splice(self, drop: list[str], add: list[Message | str], only: str | None = None) -> bytes:
        """`set_messages`, for a caller that knows the difference."""
        record = orjson.dumps({"type": "messages", "drop": drop, "add": add}, default=json_fields)
        _splice(self.views(only), drop, add)
        return _restricted(record, only)

    def set_note(self, key: str, value: Any) -> bytes:
        record = orjson.dumps({"type": "note", "key": key, "value": value})
        self._load(orjson.loads(record))
        return record

    def load(self, entries: Iterable[bytes]) -> Iterator[Record]:
        """Apply stored entries, yielding each record once it has been applied."""
        for entry in entries:
            for record in orjson.loads(entry):
                self._load(record)
                yield record

    def sent(self, record: Record) -> list[bytes]:
        """The encoded events that clients got for the record that was applied last."""
        match record["type"]:
            case "input" | "note" | "model":
                return []
            case "client":
                return self.sent(record["record"])
            case "deltas":  # not orjson: each of its results holds on to 4 kB
                return [to_json(record["event"] | {"delta": part}) for part in record["parts"]]
            case "state":
                return [encode(StateSnapshotEvent(snapshot=self.shown.state))]
            case "messages":
                return [data] if (data := snapshot(self.shown.messages)) else []
        return [orjson.dumps(record)]

    def _load(self, record: Record, only: str | None = None) -> None:
        match record["type"]:
            case "deltas":
                event = record["event"]
                target = event.get("toolCallId") or event.get("messageId", "")
                for view in self.views():
                    view.extend(T(event["type"]), target, "".join(record["parts"]))
            case "input":
                self._begin(record["agentId"], *_parse_splice(record), record.get("state"))
            case "messages":
                _splice(self.views(only), *_parse_splice(record))
            case "state":
                self._patch_state(record["patch"], only)
            case "note":
                self.notes[record["key"]] = record["value"]
            case "model" | "client":
                self._load(record["record"], only=record["type"])
            case _:
                self._apply_event(EVENT.validate_python(record), only)

    def _begin(self, agent_id: str, drop: list[str], add: list[Message | str], patch: Any) -> None:
        self.runs += 1
        self.running = True
        self.agent_id = agent_id
        self.settled_interrupts.update(interrupt.id for interrupt in self.history.interrupts)
        self.from_client.update(message.id for message in add if not isinstance(message, str))
        _splice(self.views(), drop, add)
        for view in self.views():
            view.interrupts = ()
        if patch:
            self._patch_state(patch)

    def _patch_state(self, patch: Any, only: str | None = None) -> None:
        views = self.views(only)
        state = apply_patch(views[-1].state, patch)
        for view in views:
            view.state = state

    def _apply_event(self, event: Event, only: str | None) -> None:
        for view in self.views(only):
            view.apply(event)
        if event.type is T.SUBAGENT_STARTED and event.parent_tool_call_id:
            self.guarded_calls.add(event.parent_tool_call_id)
        if event.type is T.RUN_FINISHED or event.type is T.RUN_ERROR:
            self.running = False
            waiting = (interrupt.tool_call_id for interrupt in self.history.interrupts)
            self.guarded_calls.update(filter(None, waiting))


def count_runs(entries: Iterable[bytes]) -> int:
    return sum(entry.startswith(b'[{"type":"input"') for entry in entries)


def deltas_record(prefix: bytes, parts: bytearray) -> bytes:
    """Consecutive deltas of one stream. They stay apart, so a reader can resume between two."""
    return b'{"type":"deltas","event":%b""},"parts":[%b]}' % (prefix, bytes(parts))


def _restricted(record: bytes, only: str | None) -> bytes:
    return record if only is None else b'{"type":"%b","record":%b}' % (only.encode(), record)


def _reusing(messages: Sequence[Message], view: Transcript) -> list[Message]:
    return [
        known if (known := view.message(message.id)) and vars(known) == vars(message) else message
        for message in messages
    ]


def _difference(
    old: Sequence[Message], new: Sequence[Message], view: Transcript
) -> tuple[list[str], list[Message | str]]:
    """The ids to drop and what to add. A message that `view` already has is added by its id."""
    same, known = sum(takewhile(bool, map(operator.is_, old, new))), view.known
    add: list[Message | str] = [m.id if known.get(m.id) is m else m for m in new[same:]]
    return [message.id for message in old[same:]], add


def _splice(views: Iterable[Transcript], drop: list[str], add: list[Message | str]) -> None:
    for view in views:
        resolved = (view.message(item) if isinstance(item, str) else item for item in add)
        view.splice(drop, [message for message in resolved if message is not None])


def _parse_splice(record: Record) -> tuple[list[str], list[Message | str]]:
    # By alias alone, as they were written: a client's unknown key may be a field's Python name.
    add = [
        item if isinstance(item, str) else MESSAGE.validate_python(item, by_name=False)
        for item in record["add"]
    ]
    return record["drop"], add
