"""The reducer: events in, messages and state out, as the official client computes them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from operator import attrgetter, indexOf, is_
from typing import Any

from ag_ui.core import (
    ActivityDeltaEvent,
    ActivityMessage,
    ActivitySnapshotEvent,
    AssistantMessage,
    Event,
    FunctionCall,
    Interrupt,
    Message,
    ToolCall,
    ToolCallResultEvent,
    ToolCallStartEvent,
    ToolMessage,
)
from ag_ui.core import EventType as T
from pydantic import BaseModel

from .events import MESSAGE, delta_target, json_fields
from .patch import PatchError, apply_patch
from .snapshots import after_snapshot
from .snapshots import calls_of as calls_of

DeltaKey = tuple[T, str]
"""The type of a content or arguments event, and the id of its message or call."""

_ID = attrgetter("id")
_ACTIVITY_TYPES = (T.ACTIVITY_SNAPSHOT, T.ACTIVITY_DELTA)


class Transcript:
    """A conversation's messages, state and open interrupts.

    Messages and state are replaced, never changed in place, so what was read stays as it was.
    """

    def __init__(self, messages: Iterable[Message] = (), state: Any = None) -> None:
        self.state = state
        self.interrupts: Sequence[Interrupt] = ()
        self._order: list[str] = []
        self._known: dict[str, Message] = {}  # superseded messages too
        self._current: set[str] = set()
        self._listed: list[Message] = []  # those of the first ids in the order, as they are now
        self._has_owned = False
        self._callers: dict[str, str] = {}
        self._results: dict[str, str] = {}
        self._owned: dict[str, list[str]] | None = None  # each subagent's order, made on demand
        self._latest_results: dict[str, str] = {}  # by caller, until messages are moved
        # Deltas are joined only when somebody reads, which keeps a long stream linear.
        self.deltas = defaultdict[DeltaKey, list[str]](list)
        """Add to a message's text or a call's arguments here, with no event to build."""
        self._restarted: set[str] = set()  # calls whose next deltas replace their arguments
        for message in messages:
            self._put(message)

    @property
    def messages(self) -> list[Message]:
        self._join_deltas()
        self._listed += map(self._known.__getitem__, self._order[len(self._listed) :])
        return self._listed.copy()

    def messages_of(self, subagent_run_id: str | None) -> list[Message]:
        """One agent's messages. A subagent's cost no more however many others there are."""
        if subagent_run_id is None:
            every = self.messages
            return [m for m in every if m.subagent_run_id is None] if self._has_owned else every
        if self._owned is None:
            self._owned = defaultdict(list)
            for message in self.messages:
                self._owned[message.subagent_run_id or ""].append(message.id)
        return list(map(self.known.__getitem__, self._owned[subagent_run_id]))

    @property
    def count(self) -> int:
        return len(self._order)

    @property
    def ids(self) -> set[str]:
        """Those of `messages`. Leave it unchanged."""
        return self._current

    def __contains__(self, message_id: str) -> bool:
        return message_id in self._current

    @property
    def known(self) -> Mapping[str, Message]:
        """The last copy of each message by id, even of one that has been superseded."""
        self._join_deltas()
        return self._known

    def message(self, message_id: str) -> Message | None:
        return self.known.get(message_id)

    def has_call(self, call_id: str) -> bool:
        return self._callers.get(call_id) in self._current

    def caller_of(self, call_id: str) -> str:
        return self._callers[call_id]

    def result(self, call_id: str) -> ToolMessage | None:
        result_id = self._results.get(call_id, "")
        result = self._known[result_id] if result_id in self._current else None
        return result if isinstance(result, ToolMessage) else None

    def unanswered(self, messages: Iterable[Message]) -> list[ToolCall]:
        """The calls in those messages that have no result here."""
        calls = (call for message in messages for call in calls_of(message))
        return [call for call in calls if self.result(call.id) is None]

    def call(self, call_id: str) -> ToolCall | None:
        self._join_deltas()
        return self._unjoined_call(call_id)

    def copy(self) -> "Transcript":
        self._join_deltas()
        twin = copy.copy(self)
        twin._order, twin._current = self._order.copy(), self._current.copy()
        twin._known, twin._restarted = self._known.copy(), self._restarted.copy()
        twin._callers, twin._results = self._callers.copy(), self._results.copy()
        twin._listed = self._listed.copy()
        twin.deltas, twin._latest_results, twin._owned = defaultdict(list), {}, None
        return twin

    def forget_superseded(self) -> None:
        if len(self._known) > len(self._order):
            self._known = known = {message.id: message for message in self.messages}
            self._callers = {call: m for call, m in self._callers.items() if m in known}
            self._results = {call: m for call, m in self._results.items() if m in known}

    def replace(self, message_id: str, **fields: Any) -> None:
        """Change a message where it stands, if it is here."""
        self._join_deltas()
        self._change(message_id, **fields)

    def splice(self, drop: Iterable[str], add: Sequence[Message]) -> None:
        """Take the `drop` ids out, and put `add` at the end, wherever its ids stood before."""
        self._join_deltas()
        if self._current and (gone := self._current.intersection([*drop, *map(_ID, add)])):
            self._order = [kept for kept in self._order if kept not in gone]
            self._current -= gone
            self._latest_results, self._owned, self._listed = {}, None, []
        for message in add:
            self._put(message)

    def add_result(self, result: ToolMessage) -> None:
        """A result follows its call, and the results that are already there."""
        index = len(self._order)
        if (caller := self._callers.get(result.tool_call_id, "")) in self:
            # Searching from the near end, for the caller's latest result, keeps a batch cheap.
            index -= indexOf(reversed(self._order), self._latest_results.get(caller, caller))
            for later in map(self._order.__getitem__, range(index, len(self._order))):
                if self._known[later].role not in ("tool", "activity"):
                    break
                index += 1
            if result.id not in self:
                self._latest_results[caller] = result.id
        self._put(result, index)

    def apply(self, event: Event) -> None:
        """Raises `PatchError`, and changes nothing, for a delta that does not apply."""
        match event.type:
            case T.TEXT_MESSAGE_CONTENT | T.REASONING_MESSAGE_CONTENT | T.TOOL_CALL_ARGS:
                self.deltas[event.type, delta_target(event)].append(event.delta)
            case T.TEXT_MESSAGE_START:
                role = event.role or "assistant"
                self._start(event.message_id, role, event.subagent_run_id, name=event.name)
            case T.REASONING_MESSAGE_START:
                self._start(event.message_id, "reasoning", event.subagent_run_id)
            case T.TOOL_CALL_START:
                self._start_call(event)
            case T.TOOL_CALL_RESULT:
                self._add_result(event)
            case T.REASONING_ENCRYPTED_VALUE:
                if event.subtype == "tool-call":
                    self._change_call(event.entity_id, encrypted_value=event.encrypted_value)
                elif not self._is_activity(event.entity_id):
                    self._change(event.entity_id, encrypted_value=event.encrypted_value)
            case T.STATE_SNAPSHOT:
                self.state = event.snapshot
            case T.STATE_DELTA:
                self.state = _patched(self.state, event.delta)
            case T.MESSAGES_SNAPSHOT:
                self.splice(list(self._order), after_snapshot(self.messages, event))
            case T.ACTIVITY_SNAPSHOT:
                self._set_activity(event)
            case T.ACTIVITY_DELTA:
                self._patch_activity(event)
            case T.RUN_STARTED if event.input:
                for message in event.input.messages:
                    if message.id not in self:
                        self._put(message)
            case T.RUN_FINISHED:
                outcome = event.outcome
                paused = outcome is not None and outcome.type == "interrupt"
                self.interrupts = vars(outcome)["interrupts"] if paused else ()
        if event.metadata is not None:
            self._merge_metadata(event, event.metadata)

    def _unjoined_call(self, call_id: str) -> ToolCall | None:
        calls = calls_of(self._known[self._callers[call_id]]) if call_id in self._callers else ()
        return next((call for call in calls if call.id == call_id), None)

    def _is_activity(self, message_id: str) -> bool:
        return message_id in self and self._known[message_id].role == "activity"

    def _put(self, message: Message, index: int | None = None) -> None:
        message_id = message.id
        if message_id in self._current:
            self._join_deltas()  # those so far belong to what it replaces
            if self._known[message_id].subagent_run_id != message.subagent_run_id:
                self._owned = None
            self._unlist(message_id)
        else:
            self._current.add(message_id)
            if index is None:
                self._order.append(message_id)
            else:
                self._order.insert(index, message_id)
                del self._listed[index:]
            if self._owned is not None and (owner := message.subagent_run_id):
                self._note_owned(self._owned[owner], message_id, index)
        self._known[message_id] = message
        self._has_owned |= message.subagent_run_id is not None
        if message.role == "assistant":
            for call in message.tool_calls or ():
                self._callers[call.id] = message_id
        elif message.role == "tool":
            self._results[message.tool_call_id] = message_id

    def _note_owned(self, owned: list[str], message_id: str, index: int | None) -> None:
        """A result that was put in the middle may come before some of its owner's last messages."""
        later = set() if index is None else set(self._order[index + 1 :])
        place = len(owned)
        while place and owned[place - 1] in later:
            place -= 1
        owned.insert(place, message_id)

    def _change(self, message_id: str, **fields: Any) -> None:
        if message_id in self:
            self._known[message_id] = self._known[message_id].model_copy(update=fields)
            self._has_owned |= fields.get("subagent_run_id") is not None
            self._unlist(message_id)

    def _unlist(self, message_id: str) -> None:
        """What changes is nearly always at the end, where this takes no time."""
        del self._listed[len(self._order) - 1 if self._order[-1] == message_id else 0 :]

    def _change_call(self, call_id: str, **fields: Any) -> None:
        if (caller := self._callers.get(call_id)) is not None:
            calls = [
                call.model_copy(update=fields) if call.id == call_id else call
                for call in calls_of(self._known[caller])
            ]
            self._change(caller, tool_calls=calls)

    def _join_deltas(self) -> None:
        if not self.deltas:
            return
        deltas, self.deltas = self.deltas, defaultdict(list)
        for (kind, target), parts in deltas.items():
            if kind is T.TOOL_CALL_ARGS:
                if call := self.call(target):
                    so_far = "" if target in self._restarted else call.function.arguments
                    self._restarted.discard(target)
                    arguments = "".join([so_far, *parts])
                    function = FunctionCall(name=call.function.name, arguments=arguments)
                    self._change_call(target, function=function)
            elif target in self and (message := self._known[target]).role != "activity":
                so_far = message.content if isinstance(message.content, str) else ""
                self._change(target, content="".join([so_far, *parts]))

    def _start(self, message_id: str, role: str, owner: str | None, **fields: Any) -> None:
        if message_id not in self:
            self._join_deltas()  # any for this id came while a snapshot had removed it
            fields |= {"id": message_id, "role": role, "content": "", "subagent_run_id": owner}
            self._put(MESSAGE.validate_python(fields))

    def _start_call(self, event: ToolCallStartEvent) -> None:
        call_id = event.tool_call_id
        function = FunctionCall(name=event.tool_call_name, arguments="")
        known = self.call(call_id) if call_id in self._callers else None
        if known and self._callers[call_id] in self:  # streamed again
            function.arguments = known.function.arguments
            self._restarted.add(call_id)
            self._change_call(call_id, function=function)
            return
        parent_id = event.parent_message_id or call_id
        if parent_id in self and self._known[parent_id].role != "assistant":
            parent_id = call_id
        if parent_id not in self:
            self._put(AssistantMessage(id=parent_id, subagent_run_id=event.subagent_run_id))
        earlier = calls_of(self._known[parent_id])
        self._change(parent_id, tool_calls=[*earlier, ToolCall(id=call_id, function=function)])
        self._callers[call_id] = parent_id

    def _add_result(self, event: ToolCallResultEvent) -> None:
        result = ToolMessage(
            id=event.message_id,
            tool_call_id=event.tool_call_id,
            content=event.content,
            subagent_run_id=event.subagent_run_id,
        )
        earlier = self._known[result.id] if result.id in self else None
        if isinstance(earlier, ToolMessage) and earlier.tool_call_id == result.tool_call_id:
            self._change(result.id, content=result.content, subagent_run_id=result.subagent_run_id)
            self._owned = None
        else:
            self.add_result(result)

    def _set_activity(self, event: ActivitySnapshotEvent) -> None:
        if event.message_id in self and event.replace is False:
            return
        earlier = self._known[event.message_id] if event.message_id in self else None
        self._put(
            ActivityMessage(
                id=event.message_id,
                activity_type=event.activity_type,
                content=event.content,
                subagent_run_id=event.subagent_run_id,
                metadata=earlier.metadata if earlier and earlier.role == "activity" else None,
            )
        )

    def _patch_activity(self, event: ActivityDeltaEvent) -> None:
        if self._is_activity(event.message_id):
            message = self._known[event.message_id]
            content = _patched(message.content, event.patch)
            if not isinstance(content, dict):
                raise PatchError("an activity's content must stay an object")
            self._change(message.id, content=content, activity_type=event.activity_type)

    def _merge_metadata(self, event: Event, metadata: dict[str, Any]) -> None:
        fields = vars(event)
        if event.type in (T.REASONING_START, T.REASONING_END):
            return
        if "message_id" in fields:
            message = self._known.get(fields["message_id"])
            if message and (message.role == "activity") == (event.type in _ACTIVITY_TYPES):
                self._change(message.id, metadata=(message.metadata or {}) | metadata)
        elif "tool_call_id" in fields and (call := self._unjoined_call(fields["tool_call_id"])):
            self._change_call(call.id, metadata=(call.metadata or {}) | metadata)


def shared_start(
    first: Iterable[Any], second: Iterable[Any], same: Callable[[Any, Any], bool] = is_
) -> int:
    """How many items the two begin with."""
    return sum(takewhile(bool, map(same, first, second)))


def _patched(document: Any, operations: Iterable[BaseModel]) -> Any:
    return apply_patch(document, map(json_fields, operations))
