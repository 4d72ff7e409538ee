"""The one gate for a run's output: each event is checked, applied, logged and published here."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import orjson
from ag_ui.core import Event, Message, MessagesSnapshotEvent, ToolCallResultEvent
from ag_ui.core import EventType as T

from ..errors import ProtocolError, RunError
from ..limits import MAX_EVENT_BYTES
from ..protocol import make_patch
from ..protocol.chunks import ChunkExpander
from ..protocol.events import (
    TERMINAL_TYPES,
    DeltaEvent,
    delta_prefix,
    delta_target,
    encode_checked,
    encode_own,
    label,
    new_id,
)
from ..protocol.order import Item, OrderChecker, item_of
from ..protocol.patch import PatchError
from ..protocol.transcript import DeltaKey
from ..protocol.unanswered import NO_RESULT, missing_result
from .attachments import Attachments, parts_of
from .branch import CUT_SHORT, splice_to
from .handlers import Handler, SubagentHandler, handled, inform
from .journal import Journal
from .records import (
    LateResult,
    Opening,
    OwnRecord,
    Posted,
    Restricted,
    Splice,
    StatePatch,
    View,
    deltas_record,
    dump,
)
from .replay import is_stand_in
from .tree import wording

_DELTA_CLASSES = get_args(DeltaEvent)
_PLAIN_DELTA_BYTES = MAX_EVENT_BYTES // 2


@dataclass(eq=False, slots=True)
class DeltaStream:
    """One message's text, or one call's arguments. All that its deltas share is worked out once."""

    empty: DeltaEvent
    item: Item
    key: DeltaKey
    prefix: bytes
    half_character: str = ""

    @classmethod
    def of(cls, empty: DeltaEvent) -> "DeltaStream":
        return cls(empty, item_of(empty), (empty.type, delta_target(empty)), delta_prefix(empty))

    @property
    def target(self) -> str:
        return self.key[1]

    def mend(self, text: str) -> str:
        """Some models cut an emoji between two deltas. Hold the first half for the second."""
        text, self.half_character = self.half_character + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.half_character = text[:-1], text[-1]
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Recorder:
    def __init__(
        self,
        journal: Journal,
        publish: Callable[[bytes], None] = lambda _: None,
        on_unstored: Callable[[], None] = lambda: None,
        max_bytes: int = sys.maxsize,
    ) -> None:
        self.journal = journal
        self.branch = journal.branch
        self.attachments = Attachments(journal.tree.attachments)
        self.order = OrderChecker()
        self.handlers: list[Handler] = []
        self.size = 0
        self.state_writes = 0
        """How often the pipeline, as opposed to the page, has changed the state."""
        self.sealed = False
        """Set once the run is ending, to refuse whatever its pipeline still tries."""
        self.on_first_token: Callable[[], None] | None = None
        self._muted = False
        self._publish = publish
        self._on_unstored = on_unstored
        self._max_bytes = max_bytes
        self._chunks = ChunkExpander()
        self._streams: dict[tuple[Item, str | None], DeltaStream] = {}
        self._records: list[bytes] = []
        self._last_stream: DeltaStream | None = None
        self._last_parts = bytearray()  # not a list: each result of orjson holds on to 4 kB

    @property
    def unanswered(self) -> list[str]:
        """The calls of this run that clients have seen, and that have no result."""
        branch = self.branch
        return [c for c in branch.work.made if branch.shown.has_call(c) and branch.awaits_result(c)]

    @property
    def overflow(self) -> RunError | None:
        if self.size <= self._max_bytes:
            return None
        message = f"The run's output passed the limit of {self._max_bytes} bytes."
        return RunError(message, code="RUN_TOO_LARGE")

    def mute(self) -> None:
        """The run will go on elsewhere, so what its pipeline says as it unwinds is not so."""
        self.sealed = self._muted = True

    def begin(self, started: Event) -> None:
        self.size = 0  # the limit is on output
        self._record(started, encode_own(started))

    def add(self, record: OwnRecord) -> None:
        """Record something of the runtime's own, whatever state the run is in."""
        self._take_attachments_out(record)
        data = dump(record)
        self.journal.apply(record)
        self._log(data)
        self._record_attachments()
        for event in self.journal.sent(record):
            self.size += len(event)
            self._publish(event)

    def keep(self, record: OwnRecord) -> None:
        """`add`, for the pipeline."""
        if self._takes_output():
            self.add(record)

    def emit(self, event: Event) -> None:
        """Record an event from the pipeline."""
        if not self._takes_output() or (isinstance(event, DeltaEvent) and self._wrote_plain(event)):
            return
        self._take(*_checked_output(event))

    def emit_own(self, event: Event) -> None:
        """`emit`, for an event that the runtime has just built from text and checked JSON."""
        if self._takes_output():
            self._take(encode_own(event), event)

    def _take(self, data: bytes, event: Event) -> None:
        for part in self._chunks.expand(event):
            if not self._record_if_rewritten(part):
                self._record(part, data if part is event else None)

    def write(self, stream: DeltaStream, text: str) -> None:
        """`emit` for a delta, without building a model. This runs once per token."""
        try:
            part = orjson.dumps(text)
        except orjson.JSONEncodeError:
            text = stream.mend(text)
            part = orjson.dumps(text)
        if (self.sealed or self.size > self._max_bytes) and not self._takes_output():
            return None
        is_plain = stream.item in self.order.open and len(part) <= _PLAIN_DELTA_BYTES
        if self.handlers or not is_plain:
            event = stream.empty.model_copy(update={"delta": text})
            if self._record_if_rewritten(event):
                return None
            if not is_plain:
                return self._record(event)
        if stream is not self._last_stream:
            self._start_record()
            self._last_stream = stream
            self._note_token()
        self._last_parts += b"," + part
        self.branch.extend(stream.key, text)
        data = b"%b%b}" % (stream.prefix, part)
        self.size += len(data)
        return self._publish(data)

    def intercept(self, handler: Handler, subagent_run_id: str | None) -> None:
        own = handler if subagent_run_id is None else SubagentHandler(handler, subagent_run_id)
        self.handlers.append(own)

    def close_open(self, cause: str | None, subagent_run_id: str | None = None) -> None:
        """Close what the run, or one subagent, left open.

        With a `cause` it was cut off: its messages say so, and its calls get that as their result,
        since a browser runs a call that has none.
        """
        if self._muted:
            return
        for event in self.order.closing_events(subagent_run_id):
            if cause and event.type in (T.TEXT_MESSAGE_END, T.REASONING_MESSAGE_END):
                event.metadata = CUT_SHORT
            inform(self.handlers, event)
            self._record(event)
        work = self.branch.work
        for call_id, owner in list(work.made.items()) if cause else ():
            if subagent_run_id in (None, owner):
                self.give_up_on(call_id, cause or "")

    def give_up_on(self, call_id: str, cause: str) -> None:
        """Give a call that has no result one that says why, and whether it may have had effect."""
        branch = self.branch
        if self._muted or not branch.awaits_result(call_id):
            return
        result = self.missing_result(call_id, cause)
        is_shown = branch.shown.has_call(call_id)
        if is_shown:
            inform(self.handlers, result)
        self._record(result, only=None if is_shown else "model")

    def missing_result(self, call_id: str, cause: str) -> ToolCallResultEvent:
        progress = self.branch.work.calls.get(call_id)
        return ToolCallResultEvent(
            message_id=new_id(),
            tool_call_id=call_id,
            content=missing_result(cause, started=progress.started if progress else None),
            subagent_run_id=self.branch.work.made.get(call_id),
            metadata={"error": NO_RESULT},
        )

    def end(self, terminal: Event) -> bytes:
        """Log the terminal event. The caller publishes it, once it has been stored."""
        data, terminal = encode_checked(terminal)
        self.order.check(terminal)
        self.journal.apply(terminal)
        self._log(data)
        inform(self.handlers, terminal)
        return data

    def take_entry(self) -> bytes | None:
        """All that has been recorded since the last call, as one entry of the log."""
        self._end_deltas()
        records, self._records = self._records, []
        return b"[%b]" % b",".join(records) if records else None

    def _wrote_plain(self, event: DeltaEvent) -> bool:
        extras = (event.timestamp, event.raw_event, event.metadata, event.model_extra or None)
        item, tag = item_of(event), event.subagent_run_id
        # A subclass may have fields of its own, which would follow the delta.
        plain = extras == (None,) * 4 and type(event.delta) is str and type(event) in _DELTA_CLASSES
        if not plain or self.order.open.get(item, ...) != tag:
            return False
        if (item, tag) not in self._streams:
            self._streams[item, tag] = DeltaStream.of(event.model_copy(update={"delta": ""}))
        self.write(self._streams[item, tag], event.delta)
        return True

    def _record_if_rewritten(self, event: Event) -> bool:
        given = self._as_shown(event) if event.type is T.MESSAGES_SNAPSHOT else event
        rewritten = handled(self.handlers, given) if self.handlers else None
        if rewritten is None:
            if given is event:
                return False
            rewritten = [given]
        for data, shown in list(map(_checked_output, rewritten)):
            self._record(shown, data, only="client")
        self._record(event, only="model")
        return True

    def _as_shown(self, event: MessagesSnapshotEvent) -> Event:
        """What was hidden or rewritten once stays so when a snapshot repeats it."""
        history, shown = self.branch.history, self.branch.shown
        if shown is history:
            return event
        messages: list[Message | None] = []
        for message in event.messages:
            known, public = history.message(message.id), shown.message(message.id)
            is_news = known is None or (public is not None and vars(known) != vars(message))
            messages.append(message if is_news else public)
        return event.model_copy(update={"messages": list(filter(None, messages))})

    def _record(self, event: Event, data: bytes | None = None, only: View | None = None) -> None:
        if event.type is T.TOOL_CALL_RESULT and parts_of(event):
            data, event = None, self.attachments.referring(event)
            self._record_attachments()
        if data is None:
            data, event = encode_checked(event)
        if only != "model":
            self.order.check(event)
        self.state_writes += event.type is T.STATE_SNAPSHOT or event.type is T.STATE_DELTA
        # Some agents send whole snapshots at every step, so only what one changes is stored.
        if event.type is T.STATE_SNAPSHOT:
            return self.add(StatePatch(make_patch(self.branch.shown.state, event.snapshot)))
        if event.type is T.MESSAGES_SNAPSHOT:
            view = self.branch.views(only)[0]
            after = view.copy()
            after.apply(event)
            messages = [_original(view.message(m.id), m) for m in after.messages]
            return self.add(splice_to(view, messages, only))
        try:
            self.journal.apply(event if only is None else Restricted(event, only))
        except PatchError as error:
            raise ProtocolError(f"{label(event)} is invalid: {error}.") from error
        self._log(data if only is None else b'{"type":"%b","record":%b}' % (only.encode(), data))
        if only == "model":
            return None
        if self.on_first_token and isinstance(event, DeltaEvent):
            self._note_token()
        if event.type is T.SUBAGENT_FINISHED or event.type is T.SUBAGENT_ERROR:
            self.handlers = [
                handler
                for handler in self.handlers
                if getattr(handler, "subagent_run_id", None) != event.subagent_run_id
            ]
        return self._publish(data)

    def _take_attachments_out(self, record: OwnRecord) -> None:
        referring = self.attachments.referring
        match record:
            case Opening():
                for change in record.changes:
                    self._take_attachments_out(change)
            case Splice():
                record.add = [
                    m if isinstance(m, str) or type(m.content) is not list else referring(m)
                    for m in record.add
                ]
            case Posted():
                record.messages = list(map(referring, record.messages))
            case LateResult() if isinstance(record.content, list):
                record.content = list(map(self.attachments.reference, record.content))

    def _record_attachments(self) -> None:
        while self.attachments.unrecorded:
            _, attached = self.attachments.unrecorded.popitem()
            self.size += attached.size
            self.add(attached)

    def _note_token(self) -> None:
        if report := self.on_first_token:
            self.on_first_token = None
            report()

    def _takes_output(self) -> bool:
        if self._muted:
            return False
        if self.sealed:
            raise ProtocolError("The run has ended, so its turn can send nothing more.")
        if error := self.overflow:
            raise error
        return True

    def _log(self, record: bytes) -> None:
        self._start_record()
        self._records.append(record)
        self.size += len(record)

    def _start_record(self) -> None:
        self._end_deltas()
        if not self._records:
            self._on_unstored()

    def _end_deltas(self) -> None:
        if self._last_stream is not None:
            self._records.append(deltas_record(self._last_stream.prefix, self._last_parts[1:]))
            self._last_stream, self._last_parts = None, bytearray()


def _original(held: Message | None, given: Message) -> Message:
    """A snapshot may repeat a message with its attachments inline, linked or left out."""
    has_parts = held is not None and parts_of(held)
    return (
        held
        if held and has_parts and (is_stand_in(given) or wording(held) == wording(given))
        else given
    )


def _checked_output(event: Event) -> tuple[bytes, Event]:
    data, event = encode_checked(event)
    if event.type is T.RUN_STARTED or event.type in TERMINAL_TYPES:
        raise ProtocolError(f"{label(event)} is sent by the runtime, not by a pipeline.")
    return data, event
