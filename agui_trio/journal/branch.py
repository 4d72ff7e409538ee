"""What belongs to one branch: its messages, state and memos, and the work that is under way."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ag_ui.core import Event, Message, ToolMessage
from ag_ui.core import EventType as T

from ..protocol import TERMINAL_TYPES, Transcript, apply_patch, make_patch
from ..protocol.transcript import DeltaKey, shared_start
from .memos import CHILDREN
from .records import (
    Answer,
    Change,
    CutShort,
    Kept,
    LateResult,
    Pending,
    Progress,
    Splice,
    StatePatch,
    Step,
    View,
)

CUT_SHORT = {"cutShort": True}
"""In the `metadata` of a message that was still being written when its run ended."""

_OPENS = {T.TEXT_MESSAGE_START, T.REASONING_MESSAGE_START}
_CLOSES = {T.TEXT_MESSAGE_END, T.REASONING_MESSAGE_END}


@dataclass(slots=True)
class Work:
    """Where the last run stands. Messages and calls are listed with their sub-agent."""

    calls: dict[str, Progress] = field(default_factory=dict)
    """The server's own calls that have no result."""
    made: dict[str, str | None] = field(default_factory=dict)
    """Every call that the run made."""
    drafts: dict[str, str | None] = field(default_factory=dict)
    """The messages begun since their agent's last step."""
    open: set[str] = field(default_factory=set)
    finished: set[str | None] = field(default_factory=set)
    """The agents that have made their last step."""

    def copy(self) -> "Work":
        return Work(
            self.calls.copy(),
            self.made.copy(),
            self.drafts.copy(),
            self.open.copy(),
            self.finished.copy(),
        )

    def begin_run(self, answers: Sequence[Answer]) -> None:
        self.made = {call_id: progress.owner for call_id, progress in self.calls.items()}
        asking = (answer.interrupt for answer in answers)  # a remote agent's calls are not in there
        self.made |= {i.tool_call_id: i.subagent_run_id for i in asking if i.tool_call_id}
        self.finished.discard(None)
        for answer in answers:
            if (call_id := answer.interrupt.tool_call_id) in self.calls:
                self.advance(call_id, answers=[*self.calls[call_id].answers, answer])

    def take_step(self, step: Step) -> None:
        self.calls.update(dict.fromkeys(step.calls, Progress(step.owner)))
        self.commit_drafts(step.owner)
        (self.finished.add if step.last else self.finished.discard)(step.owner)

    def advance(self, call_id: str, **changes: Any) -> None:
        if call_id in self.calls:
            self.calls[call_id] = replace(self.calls[call_id], **changes)

    def settle(self, call_id: str) -> None:
        if progress := self.calls.pop(call_id, None):
            self.commit_drafts(progress.owner)

    def commit_drafts(self, owner: str | None) -> None:
        self.drafts = {draft: by for draft, by in self.drafts.items() if by != owner}


class Branch:
    def __init__(self) -> None:
        self.history = Transcript()
        """What pipelines see."""
        self.shown = self.history
        """What clients see: the same object, until a run hides or rewrites something."""
        self.memos: dict[str, dict[str, Any]] = {}
        self.work = Work()
        self.paused_by = ""
        """The agent that the open interrupts belong to."""

    def copy(self) -> "Branch":
        twin = copy.copy(self)
        twin.history = self.history.copy()
        twin.shown = twin.history if self.shown is self.history else self.shown.copy()
        twin.memos = {kind: values.copy() for kind, values in self.memos.items()}
        twin.work = self.work.copy()
        return twin

    def views(self, only: View | None = None) -> tuple[Transcript, ...]:
        """The transcripts that a record changes: both, or `only` the model's or the client's."""
        if only is None:
            return (self.history,) if self.shown is self.history else (self.history, self.shown)
        if self.shown is self.history:
            self.shown = self.history.copy()
        return (self.history if only == "model" else self.shown,)

    def extend(self, key: DeltaKey, delta: str) -> None:
        self.history.deltas[key].append(delta)
        if self.shown is not self.history:
            self.shown.deltas[key].append(delta)

    def named_views(self) -> list[tuple[View | None, Transcript]]:
        if self.shown is self.history:
            return [(None, self.history)]
        return [("model", self.history), ("client", self.shown)]

    def change(self, change: Change) -> None:
        match change:
            case Splice():
                for view in self.views(change.only):
                    added = [view.message(m) if isinstance(m, str) else m for m in change.add]
                    view.splice(change.drop, [message for message in added if message is not None])
                if self.work.calls and (
                    change.drop or _has_result(change)
                ):  # a snapshot may withdraw or answer calls
                    calls = self.work.calls
                    self.work.calls = {
                        call: calls[call] for call in calls if self.awaits_result(call)
                    }
            case StatePatch():
                state = apply_patch(self.shown.state, change.patch)
                for view in self.views():
                    view.state = state
            case Kept(gone=True):
                self.memos.get(change.kind, {}).pop(change.key, None)
            case Kept():
                self.memos.setdefault(change.kind, {})[change.key] = change.value
            case Pending():
                self.work, self.paused_by = Work(dict(change.calls)), change.paused_by
                for view in self.views():
                    view.interrupts = change.interrupts
            case CutShort():
                for view in self.views():
                    for message in filter(None, map(view.message, change.messages)):
                        view.replace(message.id, metadata=(message.metadata or {}) | CUT_SHORT)

    def apply(self, event: Event, only: View | None) -> None:
        work, kind, fields = self.work, event.type, vars(event)
        begun = fields.get("parent_message_id") or fields.get("message_id")
        if kind is T.TOOL_CALL_START:
            begun = begun or fields["tool_call_id"]
            work.made[fields["tool_call_id"]] = fields["subagent_run_id"]
        is_new = begun and kind is not T.TOOL_CALL_RESULT and begun not in self.history
        for view in self.views(only):
            view.apply(event)
        if begun and is_new and (only == "client" or begun in self.history):
            work.drafts[begun] = fields["subagent_run_id"]
        if kind in _OPENS:
            work.open.add(fields["message_id"])
        elif kind in _CLOSES:
            work.open.discard(fields["message_id"])
        elif kind is T.TOOL_CALL_RESULT:
            work.settle(fields["tool_call_id"])
            self.memos.get(CHILDREN.name, {}).pop(fields["tool_call_id"], None)
        elif kind in TERMINAL_TYPES and not self.history.interrupts:
            self.work = Work()

    def take_late(self, late: LateResult) -> None:
        """Clients get it only if they were shown the result that it replaces."""
        given = self.history.result(late.call)
        metadata = {"error": late.error} if late.error else None
        for view in self.views():
            held = view.result(late.call)
            if held and given and held.content == given.content:
                view.replace(held.id, content=late.content, metadata=metadata)
            elif not (held or given) and view.has_call(late.call):
                result = ToolMessage(
                    id=f"{late.call}-late",
                    tool_call_id=late.call,
                    content=late.content,
                    metadata=metadata,
                    subagent_run_id=self.work.made.get(late.call),
                )
                view.add_result(result)
        self.work.settle(late.call)

    def awaits_result(self, call_id: str) -> bool:
        views = self.views()
        return any(v.has_call(call_id) for v in views) and not any(v.result(call_id) for v in views)

    def changes_to(self, target: "Branch") -> list[Change]:
        """What makes this branch like that one, so that the log can always be read straight on."""
        changes: list[Change] = []
        if self.shown is self.history and target.shown is target.history:
            changes.append(splice_to(self.history, target.history.messages))
        else:
            changes.append(splice_to(self.history, target.history.messages, "model"))
            changes.append(splice_to(self.shown, target.shown.messages, "client"))
        changes.append(StatePatch(make_patch(self.shown.state, target.shown.state)))
        for kind in self.memos | target.memos:
            old, new = self.memos.get(kind, {}), target.memos.get(kind, {})
            changes += [Kept(kind, key, gone=True) for key in old if key not in new]
            changes += [Kept(kind, k, v) for k, v in new.items() if make_patch(old.get(k, [v]), v)]
        return [*changes, Pending(target.history.interrupts, target.work.calls, target.paused_by)]


def _has_result(splice: Splice) -> bool:
    return any(not isinstance(added, str) and added.role == "tool" for added in splice.add)


def splice_to(view: Transcript, messages: Sequence[Message], only: View | None = None) -> Splice:
    """The splice after which `view` holds `messages`. It stores only what is new."""
    held, known = view.messages, view.known
    wanted = [
        known[m.id] if m.id in view and (known[m.id] is m or vars(known[m.id]) == vars(m)) else m
        for m in messages
    ]
    same = shared_start(held, wanted)
    add = [m.id if m.id in view and known[m.id] is m else m for m in wanted[same:]]
    return Splice([message.id for message in held[same:]], add, only)


def is_resent(message: Message) -> bool:
    """Whether a client that was shown this message can be counted on to send it back."""
    return message.role in ("user", "assistant", "tool") and message.subagent_run_id is None
