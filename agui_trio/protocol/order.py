"""Which event may come next. The server checks its output with this, the client its input."""

from collections.abc import Iterable
from typing import NoReturn

from ag_ui.core import (
    Event,
    Message,
    ReasoningEndEvent,
    ReasoningMessageEndEvent,
    StepFinishedEvent,
    SubagentErrorEvent,
    TextMessageEndEvent,
    ToolCallEndEvent,
)
from ag_ui.core import EventType as T

from ..errors import AguiError, ProtocolError
from .events import label

Item = tuple[T, str, str | None]
"""Something that opens and closes: its opening type, its id and, for a step, its subagent."""

_OPENED_BY = {
    T.TEXT_MESSAGE_CONTENT: T.TEXT_MESSAGE_START,
    T.TOOL_CALL_ARGS: T.TOOL_CALL_START,
    T.REASONING_MESSAGE_CONTENT: T.REASONING_MESSAGE_START,
}
_CLOSES = {
    T.TEXT_MESSAGE_END: T.TEXT_MESSAGE_START,
    T.TOOL_CALL_END: T.TOOL_CALL_START,
    T.REASONING_MESSAGE_END: T.REASONING_MESSAGE_START,
    T.REASONING_END: T.REASONING_START,
    T.STEP_FINISHED: T.STEP_STARTED,
    T.SUBAGENT_FINISHED: T.SUBAGENT_STARTED,
    T.SUBAGENT_ERROR: T.SUBAGENT_STARTED,
}
_OPENER = _OPENED_BY | _CLOSES | {opener: opener for opener in _CLOSES.values()}
_ID_FIELD = {
    T.TOOL_CALL_START: "tool_call_id",
    T.STEP_STARTED: "step_name",
    T.SUBAGENT_STARTED: "subagent_run_id",
}
_CHUNKS = {T.TEXT_MESSAGE_CHUNK, T.TOOL_CALL_CHUNK, T.REASONING_MESSAGE_CHUNK}


def item_of(event: Event) -> Item:
    opener = _OPENER[event.type]
    fields = vars(event)
    step_owner = fields["subagent_run_id"] if opener is T.STEP_STARTED else None
    return opener, fields[_ID_FIELD.get(opener, "message_id")], step_owner


class OrderChecker:
    """Follows one stream, which may hold several runs. A refused event changes nothing."""

    def __init__(self, fault: type[AguiError] = ProtocolError) -> None:
        self._fault = fault
        self._last_lifecycle: T | None = None
        self._owners: dict[str, str | None] = {}
        self._call_owners: dict[str, str | None] = {}
        self.subagents: set[str] = set()
        self.open: dict[Item, str | None] = {}
        """What is open, oldest first, each with the subagent that opened it."""

    @property
    def running(self) -> bool:
        return self._last_lifecycle is T.RUN_STARTED

    def check(self, event: Event) -> None:
        kind = event.type
        if kind is T.RUN_STARTED or kind is T.RUN_ERROR or not self.running:
            self._check_lifecycle(event)
        elif kind in _OPENER:
            self._check_item(event)
        elif kind is T.RUN_FINISHED:
            for opener, item_id, _ in self.open:
                self._refuse(event, f"{opener.value} {item_id!r} is still open")
            self._last_lifecycle = kind
        elif kind in _CHUNKS:
            self._refuse(event, "chunks must be expanded first")
        else:
            self._check_attribution(event)

    def closing_events(self, subagent_run_id: str | None = None) -> list[Event]:
        """What would close all that is open, or all that one subagent opened, innermost first."""
        return [
            _closing_event(item, owner)
            for item, owner in reversed(self.open.items())
            if subagent_run_id is None
            or (owner == subagent_run_id and item[0] is not T.SUBAGENT_STARTED)
        ]

    def _check_lifecycle(self, event: Event) -> None:
        if event.type is T.RUN_STARTED:
            if self.running:
                self._refuse(event, "a run is already active")
            self._owners.clear()
            self._call_owners.clear()
            self.subagents.clear()
            self._learn_owners(event.input.messages if event.input else ())
        elif event.type is not T.RUN_ERROR or self._last_lifecycle is T.RUN_ERROR:
            self._refuse(event, "no run is active")
        self.open.clear()
        self._last_lifecycle = event.type

    def _check_item(self, event: Event) -> None:
        item = item_of(event)
        tag = vars(event)["subagent_run_id"]
        if event.type is item[0]:
            if item in self.open:
                self._refuse(event, "it is already open")
            self.open[item] = self._claim(event, item[1], tag)
        elif item not in self.open:
            self._refuse(event, "it is not open")
        else:
            if tag is not None and tag != self.open[item]:
                self._refuse(event, "another agent opened it")
            if event.type in _CLOSES:
                del self.open[item]

    def _claim(self, event: Event, item_id: str, tag: str | None) -> str | None:
        """Settle whose item a starting event opens."""
        if event.type is T.STEP_STARTED:
            return tag
        if event.type is T.SUBAGENT_STARTED:
            parent = event.parent_subagent_run_id
            if item_id in self.subagents:
                self._refuse(event, "this run has used that subagent id")
            if parent is not None and parent not in self.subagents:
                self._refuse(event, f"its parent {parent!r} has not started")
            self.subagents.add(item_id)
            return tag
        owners = self._owners
        if event.type is T.TOOL_CALL_START:
            owners = self._call_owners
            if event.parent_message_id in self._owners:
                tag = self._owner_of(event, self._owners, event.parent_message_id, tag)
        owners[item_id] = self._owner_of(event, owners, item_id, tag)
        return owners[item_id]

    def _check_attribution(self, event: Event) -> None:
        if event.type is T.MESSAGES_SNAPSHOT:
            self._learn_owners(event.messages)
        elif event.type is T.TOOL_CALL_RESULT:
            self._owners[event.message_id] = event.subagent_run_id
        elif event.type is T.ACTIVITY_SNAPSHOT:
            if event.replace is not False or event.message_id not in self._owners:
                self._owners[event.message_id] = event.subagent_run_id
        elif event.type is T.ACTIVITY_DELTA:
            self._owner_of(event, self._owners, event.message_id, event.subagent_run_id)
        elif event.type is T.REASONING_ENCRYPTED_VALUE:
            owners = self._call_owners if event.subtype == "tool-call" else self._owners
            self._owner_of(event, owners, event.entity_id, event.subagent_run_id)

    def _owner_of(
        self, event: Event, owners: dict[str, str | None], item_id: str, tag: str | None
    ) -> str | None:
        owner = owners.get(item_id, tag)
        if tag is not None and tag != owner:
            self._refuse(event, f"{item_id!r} belongs to another agent")
        return owner

    def _learn_owners(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._owners[message.id] = message.subagent_run_id
            if message.role == "assistant":
                for call in message.tool_calls or ():
                    self._call_owners[call.id] = message.subagent_run_id

    def _refuse(self, event: Event, reason: str) -> NoReturn:
        raise self._fault(f"{label(event)} is out of order: {reason}.")


def _closing_event(item: Item, owner: str | None) -> Event:
    opener, item_id, _ = item
    match opener:
        case T.TEXT_MESSAGE_START:
            return TextMessageEndEvent(message_id=item_id, subagent_run_id=owner)
        case T.TOOL_CALL_START:
            return ToolCallEndEvent(tool_call_id=item_id, subagent_run_id=owner)
        case T.REASONING_MESSAGE_START:
            return ReasoningMessageEndEvent(message_id=item_id, subagent_run_id=owner)
        case T.REASONING_START:
            return ReasoningEndEvent(message_id=item_id, subagent_run_id=owner)
        case T.STEP_STARTED:
            return StepFinishedEvent(step_name=item_id, subagent_run_id=owner)
        case _:
            return SubagentErrorEvent(
                subagent_run_id=item_id, message="It ended with its parent.", code="CANCELLED"
            )
