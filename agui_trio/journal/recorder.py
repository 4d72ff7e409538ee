"""The one gate for a run's output: each event is checked, applied, logged and published here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, get_args

import orjson
from ag_ui.core import Event, Interrupt, Message, MessagesSnapshotEvent, ToolCallResultEvent
from ag_ui.core import EventType as T

from ..errors import ProtocolError, RunError
from ..limits import MAX_EVENT_BYTES
from ..protocol.chunks import ChunkExpander
from ..protocol.events import (
    TERMINAL_TYPES,
    DeltaEvent,
    delta_prefix,
    delta_target,
    encode_checked,
    label,
    new_id,
)
from ..protocol.order import Item, OrderChecker, item_of
from ..protocol.patch import PatchError
from .handlers import Handler, SubagentHandler, handled, inform
from .replay import snapshot
from .thread import Thread, deltas_record

_DELTA_CLASSES = get_args(DeltaEvent)


@dataclass(eq=False, slots=True)
class DeltaStream:
    """One message's text, or one call's arguments. All that its deltas share is worked out once."""

    empty: DeltaEvent
    item: Item
    target: str
    prefix: bytes
    half_character: str = ""

    @classmethod
    def of(cls, empty: DeltaEvent) -> "DeltaStream":
        return cls(empty, item_of(empty), delta_target(empty), delta_prefix(empty))

    def mend(self, text: str) -> str:
        """Some models cut an emoji between two deltas. Hold the first half for the second."""
        text, self.half_character = self.half_character + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.half_character = text[:-1], text[-1]
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Recorder:
    def __init__(
        self,
        thread: Thread,
        publish: Callable[[bytes], None],
        on_unstored: Callable[[], None],
        max_bytes: int,
    ) -> None:
        self.thread = thread
        self.order = OrderChecker()
        self.handlers: list[Handler] = []
        self.unanswered: dict[str, str | None] = {}
        """This run's calls that have no result yet, each with its subagent."""
        self.size = 0
        self._publish = publish
        self._on_unstored = on_unstored
        self._max_bytes = max_bytes
        self._chunks = ChunkExpander()
        self._streams: dict[tuple[Item, str | None], DeltaStream] = {}
        self._records: list[bytes] = []
        self._last_stream: DeltaStream | None = None
        self._last_parts = bytearray()  # not a list: each result of orjson holds on to 4 kB
        self.sealed = False
        """Set once the run is ending, to refuse whatever its pipeline still tries."""

    def begin(self, record: bytes, started: Event) -> None:
        self._log(record)
        self.size = 0  # the limit is on output
        self._record(started)

    def emit(self, event: Event) -> None:
        """Record an event from the pipeline."""
        self._check_room()
        if isinstance(event, DeltaEvent) and self._write_if_plain(event):
            return
        data, event = _checked_output(event)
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
        if self.sealed or self.size > self._max_bytes:
            self._check_room()
        if self.handlers or stream.item not in self.order.open or len(part) > MAX_EVENT_BYTES // 2:
            event = stream.empty.model_copy(update={"delta": text})
            if self._record_if_rewritten(event):
                return None
            if stream.item not in self.order.open or len(part) > MAX_EVENT_BYTES // 2:
                return self._record(event)
        if stream is not self._last_stream:
            self._start_record()
            self._last_stream = stream
        self._last_parts += b"," + part
        for view in self.thread.views():
            view.extend(stream.empty.type, stream.target, text)
        data = b"%b%b}" % (stream.prefix, part)
        self.size += len(data)
        return self._publish(data)

    def intercept(self, handler: Handler, subagent_run_id: str | None) -> None:
        own = handler if subagent_run_id is None else SubagentHandler(handler, subagent_run_id)
        self.handlers.append(own)

    def expect_results(self, interrupts: Iterable[Interrupt]) -> None:
        """The calls that these interrupts paused are this run's to answer."""
        self._expect_results({i.tool_call_id: i.subagent_run_id for i in interrupts})

    def note(self, key: str, value: Any) -> None:
        self._check_room()
        self._log(self.thread.set_note(key, value))

    def remember(self, message: Message) -> None:
        self._check_room()
        self._log(self.thread.splice([], [message], "model"))

    def resend_messages(self) -> None:
        """Correct a client that holds a message which does not count."""
        self._log(self.thread.splice([], []))
        self._publish_messages()

    def close_open(self, result: str | None, subagent_run_id: str | None = None) -> None:
        """Close what the run, or one subagent, left open. Unanswered calls get `result`, if any."""
        results = [
            ToolCallResultEvent(
                message_id=new_id(),
                tool_call_id=call_id,
                content=result,
                subagent_run_id=owner,
                metadata={"error": "NO_RESULT"},
            )
            for call_id, owner in self.unanswered.items()
            if result is not None and subagent_run_id in (None, owner)
        ]
        for event in (*self.order.closing_events(subagent_run_id), *results):
            inform(self.handlers, event)
            self._record(event)

    def end(self, terminal: Event) -> bytes:
        """Log the terminal event. The caller publishes it, once it has been stored."""
        data, terminal = encode_checked(terminal)
        self.order.check(terminal)
        self._log(self.thread.apply(terminal, data))
        inform(self.handlers, terminal)
        return data

    def take_entry(self) -> bytes | None:
        """All that has been recorded since the last call, as one entry of the log."""
        self._end_deltas()
        records, self._records = self._records, []
        return b"[%b]" % b",".join(records) if records else None

    def _write_if_plain(self, event: DeltaEvent) -> bool:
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
        history, shown = self.thread.history, self.thread.shown
        if shown is history:
            return event
        messages: list[Message | None] = []
        for message in event.messages:
            known, public = history.message(message.id), shown.message(message.id)
            is_news = known is None or (public is not None and vars(known) != vars(message))
            messages.append(message if is_news else public)
        return event.model_copy(update={"messages": list(filter(None, messages))})

    def _record(self, event: Event, data: bytes | None = None, only: str | None = None) -> None:
        if data is None:
            data, event = encode_checked(event)
        if only != "model":
            self.order.check(event)
        try:
            self._log(self.thread.apply(event, data, only))
        except PatchError as error:
            raise ProtocolError(f"{label(event)} is invalid: {error}.") from error
        if event.type is T.TOOL_CALL_RESULT:
            self.unanswered.pop(event.tool_call_id, None)
        if only == "model":
            return
        if event.type is T.TOOL_CALL_START:
            self.unanswered[event.tool_call_id] = event.subagent_run_id
        elif event.type is T.SUBAGENT_STARTED:  # a resumed one's call is from an earlier run
            self._expect_results({event.parent_tool_call_id: event.parent_subagent_run_id})
        elif event.type is T.SUBAGENT_FINISHED or event.type is T.SUBAGENT_ERROR:
            self.handlers = [
                handler
                for handler in self.handlers
                if getattr(handler, "subagent_run_id", None) != event.subagent_run_id
            ]
        if event.type is T.MESSAGES_SNAPSHOT:
            self._forget_answered(event.messages)
            self._publish_messages()
        else:
            self._publish(data)

    def _expect_results(self, owners: dict[str | None, str | None]) -> None:
        if new := {
            call_id: owner
            for call_id, owner in owners.items()
            if call_id and call_id not in self.unanswered and self.thread.shown.has_call(call_id)
        }:
            self.unanswered |= new
            self._forget_answered(self.thread.history.messages)

    def _forget_answered(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if message.role == "tool":
                self.unanswered.pop(message.tool_call_id, None)

    def _publish_messages(self) -> None:
        if data := snapshot(self.thread.shown.messages):
            self.size += len(data)
            self._publish(data)

    def _check_room(self) -> None:
        if self.sealed:
            raise ProtocolError("The run has ended, so its turn can send nothing more.")
        if self.size > self._max_bytes:
            message = f"The run's output passed the limit of {self._max_bytes} bytes."
            raise RunError(message, code="RUN_TOO_LARGE")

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


def _checked_output(event: Event) -> tuple[bytes, Event]:
    data, event = encode_checked(event)
    if event.type is T.RUN_STARTED or event.type in TERMINAL_TYPES:
        raise ProtocolError(f"{label(event)} is sent by the runtime, not by a pipeline.")
    return data, event
