"""A thread's log, added up: its current branch and its tree."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import orjson
from ag_ui.core import Event, StateSnapshotEvent, aggregate_token_usage
from ag_ui.core import EventType as T

from ..protocol import Reply, apply_patch, encode
from ..protocol.json import copy_json, to_json
from ..protocol.reply import text_in
from . import format1
from . import records as r
from .attachments import DIGEST_LENGTH, Attachments
from .branch import Branch, is_resent
from .replay import correction
from .tree import Effect, Node, RunEntry, Tree

ABANDONED_CODE = "RUN_ABANDONED"
ABANDONED_MESSAGE = "The server running this turn went away."

_REFUSALS_KEPT = 100
_RESULT_CHARACTERS = 2000


class Journal:
    def __init__(self) -> None:
        self.branch = Branch()
        self.tree = Tree()
        self.offer: Any = {}
        """The tools and the context that the last run which can be continued was given."""
        self.first_state: Any = None
        self.state_changed_at = 0
        self.is_at_limit = False
        """Set once `load` has met a record beyond the point that it was to stop at."""
        self.refusals: dict[str, str] = {}

    def copy(self) -> "Journal":
        twin = copy.copy(self)
        twin.branch, twin.tree = self.branch.copy(), self.tree.copy()
        return twin

    @property
    def unfinished(self) -> RunEntry | None:
        """The run that has no ending yet, whether or not its process lives."""
        runs = self.tree.runs
        return runs[-1] if runs and runs[-1].ending is None else None

    def reply(self, run: RunEntry, attachments: Attachments | None = None) -> Reply:
        """What a run came to, if the log has been read no further than its end."""
        tree, history = self.tree, self.branch.history
        start = tree.node(run.first_node).start
        own = [
            m for m in history.messages if tree.origins[m.id] > start and m.id not in tree.posted
        ]
        return Reply(
            attachments.restored(own) if attachments else own,
            copy_json(history.state),
            history.interrupts,
            run.usage,
            stopped=run.ending == "stopped",
            result=copy_json(run.result),
        )

    def load(self, entries: Iterable[bytes], until: float = math.inf) -> Iterator[r.Record]:
        """Apply stored entries up to a point, yielding each record once it has been applied."""
        for entry in entries:
            for stored in orjson.loads(entry):
                record = r.parse_record(format1.upgraded(stored, self.branch, self.tree))
                if self.tree.length >= until and not isinstance(record, r.Deltas):
                    self.is_at_limit = True
                    return
                self.apply(record)
                yield record

    def apply(self, record: r.Record) -> None:
        """Raises `PatchError`, and changes nothing, for a delta that does not apply."""
        if isinstance(record, r.Deltas):
            event = record.event
            target = event.get("toolCallId") or event.get("messageId", "")
            self.branch.extend((T(event["type"]), target), "".join(record.parts))
            return
        state = self.branch.shown.state
        if isinstance(record, r.Restricted):
            self._apply_event(record.record, record.type)
        elif r.is_own(record):
            self.tree.length += 1
            self._apply_own(record)
        else:
            self._apply_event(cast(Event, record), None)
        if self.branch.shown.state is not state:
            self.state_changed_at = self.tree.length

    def sent(self, record: r.Record) -> list[bytes]:
        """The encoded events that clients get for the record that was applied last."""
        shown = self.branch.shown
        match record:
            case r.Deltas():  # not orjson: each of its results holds on to 4 kB
                return [to_json(record.event | {"delta": part}) for part in record.parts]
            case r.Restricted(type="client"):
                return [encode(record.record)]
            case r.StatePatch():
                return [encode(StateSnapshotEvent(snapshot=shown.state))]
            case r.Splice(only=None | "client"):
                return correction(shown.messages, reorder=record.reorder)
            case r.Posted() | r.LateResult():
                return correction(shown.messages, reorder=False)
        return [] if r.is_own(record) else [encode(cast(Event, record))]

    def _apply_own(self, record: r.OwnRecord) -> None:
        tree, branch = self.tree, self.branch
        match record:
            case r.Opening():
                self._open(record)
            case r.Step():
                branch.work.take_step(record)
                tree.guarded_calls.update(record.calls)
            case r.Ended():
                tree.update_run(ended_at=record.time, stopped=record.stopped)
            case r.CallStarted():
                branch.work.advance(record.call, started=True, in_flight=True)
                if record.approved and (call := branch.history.call(record.call)):
                    tree.effects[call.id] = Effect(call.function.name, call.function.arguments)
            case r.CallPaused():
                branch.work.advance(record.call, in_flight=False)
            case r.Once() if progress := branch.work.calls.get(record.call):
                branch.work.advance(record.call, once=progress.once | {record.name: record.value})
            case r.Spent():
                tree.update_run(usage=aggregate_token_usage([*tree.runs[-1].usage, *record.usage]))
            case r.Attached():
                tree.attachments[record.name[:DIGEST_LENGTH]] = record
            case r.Timed():
                tree.timeline.add(record, branch.shown, len(tree.runs) - 1, tree.runs[-1].attempt)
            case r.HandedOver():
                tree.update_run(handed_over=True)
            case r.Abandoned():
                self._change(*record.changes, r.Pending())
                self._abandon(record.time)
            case r.Posted():
                self._change(r.Splice(add=record.messages))
                tree.posted.update(message.id for message in record.messages)
                tree.from_client.update(m.id for m in record.messages if m.role == "user")
            case r.LateResult():
                branch.take_late(record)
                if result := branch.history.result(record.call):
                    tree.origins.setdefault(result.id, tree.length)
                self._note_effect(record.call, record.content)
            case r.Rated():
                tree.ratings[record.message] = record
            case r.Refused():
                latest = list(self.refusals.items())[-_REFUSALS_KEPT:]
                self.refusals = dict([*latest, (record.letter, record.message)])
            case r.Splice() | r.StatePatch() | r.Kept() | r.Pending() | r.CutShort():
                self._change(record)

    def _open(self, opening: r.Opening) -> None:
        tree, branch, start = self.tree, self.branch, opening.run
        number = len(tree.nodes) + 1
        if opening.attempt is not None:
            run = tree.runs[-1]
            crashes = run.crashes + (not run.handed_over)
            tree.update_run(
                last_node=number, attempt=opening.attempt, crashes=crashes, handed_over=False
            )
        elif self.unfinished:  # format 1 did not write a dead run's ending
            self._abandon(None)
        if start is not None:
            tree.requests[start.request] = len(tree.runs)
            tree.runs.append(RunEntry(start, number, number, opening.time))
        run_index = len(tree.runs) - 1 if start or opening.attempt else None
        tree.nodes.append(
            Node(number, opening.parent, opening.branch, tree.length, opening.time, run_index)
        )
        tree.tips[opening.branch] = number

        self._change(*opening.changes, is_requested=start is not None)
        branch.work.drafts, branch.work.open = {}, set()
        if start is not None:
            branch.work.begin_run(start.answers)
            tree.answers.update((answer.interrupt.id, answer) for answer in start.answers)
        for view in branch.views():
            if start and start.answers:
                view.interrupts = ()
            if opening.time is not None:  # format 1 brings superseded messages back by their ids
                view.forget_superseded()
        if opening.offer:
            self.offer = apply_patch(self.offer, opening.offer)
        if number == 1:
            self.first_state = branch.shown.state

    def _abandon(self, time: float | None) -> None:
        self.tree.update_run(
            ended_at=time, ending="failed", code=ABANDONED_CODE, message=ABANDONED_MESSAGE
        )

    def _change(self, *changes: r.Change, is_requested: bool = False) -> None:
        for change in changes:
            if isinstance(change, r.Splice):
                self._index(change, is_requested)
            self.branch.change(change)

    def _index(self, splice: r.Splice, is_requested: bool) -> None:
        tree, history = self.tree, self.branch.history
        if splice.drop and splice.only != "client":
            staying = {message for message in splice.add if isinstance(message, str)}
            for gone in tree.from_client.intersection(splice.drop) - staying:
                if (message := history.message(gone)) and message.role == "user":
                    tree.keep_wording(message)
        said, origins, point = False, tree.origins, tree.length
        for added in splice.add:
            if isinstance(added, str):
                continue
            if (message_id := added.id) not in origins:
                origins[message_id] = point
                said = said or is_resent(added)
                if is_requested and splice.only != "model":
                    tree.from_client.add(message_id)
            elif message_id in tree.wordings:
                tree.reworded[message_id] = point
            if added.role == "assistant" and added.tool_calls:
                tree.callers.update((call.id, message_id) for call in added.tool_calls)
        if said and splice.only != "model":
            tree.last_said[len(tree.nodes)] = tree.length

    def _apply_event(self, event: Event, only: r.View | None) -> None:
        tree, branch, fields = self.tree, self.branch, vars(event)
        was_paused = bool(branch.history.interrupts)
        branch.apply(event, only)
        tree.length += 1
        message_id = fields.get("message_id")
        match event.type:
            case T.TOOL_CALL_START:
                message_id = branch.views(only)[0].caller_of(event.tool_call_id)
                tree.callers[event.tool_call_id] = message_id
            case T.TOOL_CALL_RESULT if only != "client":
                self._note_effect(event.tool_call_id, event.content)
            case T.SUBAGENT_STARTED:
                if event.parent_tool_call_id:
                    tree.guarded_calls.add(event.parent_tool_call_id)
                if only != "model":
                    tree.timeline.add_subagent(event)
            case T.RUN_STARTED if not tree.runs[-1].start.id:  # format 1 has it nowhere else
                tree.update_run(start=r.RunStart(event.run_id, tree.runs[-1].start.agent))
            case T.RUN_ERROR:
                code, usage = event.code or "RUN_FAILED", event.usage or ()
                tree.update_run(ending="failed", code=code, message=event.message, usage=usage)
            case T.RUN_FINISHED:
                tree.update_run(result=event.result)
                self._finish(event.outcome, event.usage or (), was_paused)
        if message_id and message_id not in tree.origins:
            view = branch.views(only)[0]
            if message_id in view:
                tree.origins[message_id] = tree.length
                if only != "model" and is_resent(view.known[message_id]):
                    tree.last_said[len(tree.nodes)] = tree.length

    def _finish(self, outcome: Any, usage: Sequence[Any], was_paused: bool) -> None:
        tree, interrupts = self.tree, self.branch.history.interrupts
        run = tree.runs[-1]
        stopped = run.stopped or (outcome and outcome.type == "cancelled")
        ending = "stopped" if stopped else "paused" if interrupts else "finished"
        tree.update_run(ending=ending, usage=usage)
        if not was_paused:
            self.branch.paused_by = run.start.agent
        for interrupt in interrupts:
            tree.answers.pop(interrupt.id, None)  # a remote agent may use an id again
            tree.asked.setdefault(interrupt.id, tree.length)
            if interrupt.tool_call_id:
                tree.guarded_calls.add(interrupt.tool_call_id)

    def _note_effect(self, call_id: str, content: Any) -> None:
        if effect := self.tree.effects.get(call_id):
            result = text_in(content)[:_RESULT_CHARACTERS]
            self.tree.effects[call_id] = effect._replace(result=result)
