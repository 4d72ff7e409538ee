"""How a request joins a thread. Leaving a message out never removes it: going back takes a sign."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import orjson
from ag_ui.core import DeveloperMessage, Interrupt, Message, RunAgentInput

from ..protocol import Transcript, make_patch, text_of
from ..protocol.json import copy_json
from ..protocol.patch import same_json
from .branch import CUT_SHORT, Branch, is_resent, splice_to
from .exact import as_listed
from .journal import Journal
from .merge import merged, nearest
from .recognise import Recognised, recognise
from .records import Change, Opening, Pending, RunStart, Splice, StatePatch
from .resume import answers_to, check_not_lapsed, check_resume, unanswered
from .rounding import unrounded
from .tree import Node

History = Literal["partial", "exact", "current"]
"""How to read a request's messages. `current` is for a program that adds to the thread as it is."""

USER_ACTION = "a2uiAction"
"""The one forwarded prop that is something the user said: a click on a generated surface."""

_NODES_LOOKED_BACK = 32


def user_action(sent: RunAgentInput) -> Any:
    props = sent.forwarded_props
    return props.get(USER_ACTION) if isinstance(props, dict) else None


@dataclass(slots=True)
class Past:
    """What a join needs from earlier in the log."""

    branch: Branch | None = None
    """The branch as it was at `Joining.fork`."""
    states: list[Any] = field(default_factory=list)
    """The state at each of `Joining.sightings`."""


@dataclass(frozen=True, slots=True)
class Beginning:
    opening: Opening
    correction: Splice | None = None
    """What puts right the client's messages, if they differ from the thread's."""
    sends_state: bool = False
    is_idle: bool = False
    """The agent has nothing to do. The run only stores and corrects."""


class Joining:
    """First it says what it needs of the past, which the caller reads. Then it can `begin`."""

    def __init__(
        self, journal: Journal, sent: RunAgentInput, history: History, *, queued: bool = False
    ) -> None:
        self._journal, self._tree, self._sent = journal, journal.tree, sent
        self._history, self._queued = history, queued
        self._resume = sent.resume or ()
        state = None if sent.state == {} else sent.state  # some clients have no other
        self._state = unrounded(state, self._present_state)
        check_resume(self._tree, self._resume)
        self._found = recognise(self._tree, journal.branch, sent.messages)
        self._is_listed = self._found.edited is not None or (history == "exact" and not queued)
        self._regenerated = self._regenerates()
        self.fork = self._fork()
        """The point that the request goes back to, if it does."""

    @cached_property
    def has_news(self) -> bool:
        return self._found.has_news or user_action(self._sent) is not None

    @property
    def is_import(self) -> bool:
        """Whether it brings answers, and the thread knows none of its messages."""
        return not self._found.known and any(m.role == "assistant" for m in self._found.new)

    @property
    def new_messages(self) -> list[Message]:
        return [] if self._found.edited else self._found.new

    @cached_property
    def sightings(self) -> list[range]:
        """The points at which its client may have got its state. None, if it is the present one."""
        if self._state is None or self._history == "current":
            return []
        tree, last = self._tree, self._last_known
        node = None if last is None else tree.node_at(tree.origins[last])
        if node is None:
            nodes = tree.silent_margins()
        elif self.fork is None:
            nodes = tree.with_silent_sequels(node)
        else:  # clients that go back cut their messages, and keep their state
            nodes = tree.nodes[node.number - 1 :]
        ends = [tree.end_of(later.number) for later in nodes[-_NODES_LOOKED_BACK:]]
        points = [range(end, end + 1) for end in ends]
        if node and last and self.fork is None and not self._has_seen_all_of(node, last):
            points.insert(0, range(tree.origins[last], tree.end_of(node.number)))
        is_present = not points or points[0].start >= self._journal.state_changed_at
        return [] if is_present or same_json(self._state, self._present_state) else points

    def begin(self, past: Past, start: RunStart, time: float) -> Beginning:
        """Raises `RunError` if the request is refused."""
        tree, current = self._tree, self._journal.branch
        base = past.branch or current
        found = self._found if base is current else recognise(tree, base, self._sent.messages)
        splice = self._splice(base, found)
        drops = set(splice.drop).difference(m for m in splice.add if isinstance(m, str))
        changes: list[Change] = [] if base is current else current.changes_to(base)

        waiting = still_waiting(self._journal, base)
        answered = {entry.interrupt_id for entry in self._resume}
        if self.fork is not None and (
            not answered or _loses_a_call(base.history, waiting, drops) or not waiting
        ):
            waiting = ()
            changes.append(Pending())
        if self.fork is None:
            check_not_lapsed(tree, self._resume, waiting)
        is_for_it = not waiting or base.paused_by == start.agent
        answers = answers_to(waiting, self._resume) if is_for_it else None
        if answers is None and not self._is_unaware():
            raise unanswered(base.paused_by, waiting, self._resume)

        state = self._merged_state(base, past)
        changes += [splice, *self._masking(splice)]
        if found.replaced:
            changes.append(Splice(drop=found.replaced))
        changes += self._notices(base, splice, drops, base.work.calls if waiting else ())
        if patch := make_patch(base.shown.state, state):
            changes.append(StatePatch(patch))
        parent, branch = self._place(drops)
        if answers or user_action(self._sent) is not None:
            start = replace(start, answers=answers or (), action=user_action(self._sent))
        return Beginning(
            Opening(parent, branch, time, changes, start),
            self._correction(base, found, drops),
            sends_state=self._must_send(state),
            is_idle=answers is None or (not answers and self._asks_nothing()),
        )

    # Going back

    @cached_property
    def _last_known(self) -> str | None:
        return max(self._found.known, key=self._tree.origins.__getitem__, default=None)

    def _regenerates(self) -> Message | None:
        """The user message that a request with nothing new ends at."""
        last = next((m for m in reversed(self._sent.messages) if is_resent(m)), None)
        if self.has_news or self._queued or last is None or last.role != "user":
            return None
        tree, shown = self._tree, self._journal.branch.shown
        if last.id not in tree.origins:
            return None  # a later message of the request took its id
        if any(tree.asked[entry.interrupt_id] < tree.origins[last.id] for entry in self._resume):
            return None  # it was typed while the question was open
        questions = {i.id for i in shown.interrupts if i.tool_call_id is None}
        if any(e.status == "resolved" and e.interrupt_id in questions for e in self._resume):
            return None
        is_unanswered = last.id == next(filter(is_resent, reversed(shown.messages)), last).id
        if is_unanswered and last.id in shown and (self._resume or last.id in tree.posted):
            return None
        return last

    def _fork(self) -> int | None:
        tree = self._tree
        if self._history == "current" or not tree.nodes:
            return None
        if self._found.edited:
            return tree.point_of(self._found.edited)
        if self._regenerated:
            return tree.point_of(self._regenerated)
        parent = None if self._resume else self._sent.parent_run_id
        run = tree.run_named(parent) if parent else None
        if run and run is not tree.run_leading_to(len(tree.nodes)):
            return tree.end_of(run.last_node)
        return self._fork_of_list() if self._is_listed and self._leaves_some_out() else None

    def _leaves_some_out(self) -> bool:
        branch, items = self._journal.branch, self._found.items
        if not items:
            return False
        listed = [message for message in self._listed(branch, self._found) if is_resent(message)]
        held = [message for message in branch.history.messages if is_resent(message)]
        is_elsewhere = any(known not in branch.shown for known in self._found.known)
        return is_elsewhere or listed[: len(held)] != held

    def _fork_of_list(self) -> int:
        tree, last = self._tree, self._last_known
        if last is None:
            return tree.nodes[0].start
        node = tree.node_at(tree.origins[last])
        if tree.origins[last] == node.start:
            return node.start
        return tree.end_of(tree.with_silent_sequels(node)[-1].number)

    def _place(self, drops: set[str]) -> tuple[int, int]:
        """The new node's parent and branch."""
        tree = self._tree
        if self.fork is None:
            return len(tree.nodes), tree.branch
        node = tree.node_at(self.fork)
        if self.fork == tree.end_of(node.number) and not drops:
            is_tip = tree.tips[node.branch] == node.number
            return node.number, node.branch if is_tip else len(tree.nodes) + 1
        return node.parent if self.fork == node.start else node.number, len(tree.nodes) + 1

    # Messages

    def _splice(self, base: Branch, found: Recognised) -> Splice:
        if self.fork is not None and (self._is_listed or self._regenerated):
            return splice_to(base.history, self._listed(base, found))
        new = found.new
        if not any(m.role == "tool" and base.history.has_call(m.tool_call_id) for m in new):
            return Splice(add=new)
        return splice_to(base.history, _with_results_in_place(base.history, new))

    def _listed(self, base: Branch, found: Recognised) -> list[Message]:
        """The conversation, if the request's list counts from where it goes back."""
        held, items = base.history.known, found.items
        if self._history != "exact" and (turning := found.edited or self._regenerated):
            ids = list(items)
            kept = {*ids[ids.index(turning.id) :], *(message.id for message in found.new)}
            items = {key: new for key, new in items.items() if key in kept}
        # A listed message that came after the fork is on the branch that is being left, or none.
        copies = {m.id: m for m in self._sent.messages} | dict(self._journal.branch.history.known)
        listed = (new or held.get(key) or copies.get(key) for key, new in items.items())
        return as_listed(base, {m.id: m for m in listed if m}, self._tree.from_client)

    def _masking(self, splice: Splice) -> list[Splice]:
        """What a list brings along from the branch that it leaves is shown as it was there."""
        history, shown = self._journal.branch.history, self._journal.branch.shown
        if shown is history:
            return []
        brought = {
            m.id for m in splice.add if not isinstance(m, str) and history.message(m.id) is m
        }
        ids = (m if isinstance(m, str) else m.id for m in splice.add)
        masked = (shown.message(key) if key in brought else key for key in ids)
        return [Splice(sorted(brought), list(filter(None, masked)), "client")] if brought else []

    def _notices(
        self, base: Branch, splice: Splice, drops: set[str], awaited: Container[str]
    ) -> list[Splice]:
        """The model must not take a refund for undone because its branch was left."""
        history = base.history
        notices: list[Message | str] = [
            DeveloperMessage(id=f"elsewhere-{call_id}", content=_ELSEWHERE + _told(effect))
            for call_id, effect in self._tree.effects.items()
            if f"elsewhere-{call_id}" not in history
            and call_id not in awaited
            and ((result := history.result(call_id)) is None or result.id in drops)
        ]
        if not notices:
            return []
        newest = (m for m in splice.add[-1:] if not isinstance(m, str))
        last = self._regenerated or next(newest, None)
        question = [last.id] if last and last.role == "user" else []  # it stays the last word
        return [Splice(add=notices + question, only="model")]

    def _correction(self, base: Branch, found: Recognised, drops: set[str]) -> Splice | None:
        if self._history == "current":
            return None
        shown, items = base.shown, found.items
        if not self._tree.nodes:
            return Splice() if found.discarded else None
        lacking = shown.ids.difference(items, drops)
        is_behind = any(is_resent(shown.known[message_id]) for message_id in lacking)
        kinds = [new is None for new in items.values() if new is None or is_resent(new)]
        is_shuffled = not self._is_listed and kinds != sorted(kinds, reverse=True)
        if is_behind or is_shuffled or self._queued:
            return Splice(reorder=True)
        holds_more = not self._is_listed and not shown.ids.issuperset(found.known)
        return Splice() if holds_more or found.discarded or self._lost_an_ending(shown) else None

    def _lost_an_ending(self, shown: Transcript) -> bool:
        """Whether its stream broke in its last reply, which has since gone on or been cut short."""
        copy = next((m for m in reversed(self._sent.messages) if m.role == "assistant"), None)
        if copy is None or (reply := shown.message(copy.id)) is None:
            return False
        is_shorter = len(text_of(copy).strip()) < len(text_of(reply).strip())
        return is_shorter or _is_cut_short(reply) > _is_cut_short(copy)

    def _is_unaware(self) -> bool:
        """Whether the sender cannot have seen the open interrupts, and so must be shown them."""
        if self._queued:
            return True
        tree, last = self._tree, self._last_known
        if last is None or self._history == "current" or not self.has_news:
            return False
        shown = (m.id for m in self._journal.branch.shown.messages if is_resent(m))
        return any(tree.origins[held] > tree.origins[last] for held in shown)

    def _asks_nothing(self) -> bool:
        """A queued message that the live run took, or an answer whose run has finished."""
        if self.has_news or self.fork is not None:
            return False
        last = self._tree.run_leading_to(len(self._tree.nodes))
        return self._queued or bool(self._resume and last and last.ending == "finished")

    # State

    @property
    def _present_state(self) -> Any:
        return self._journal.branch.shown.state

    def _has_seen_all_of(self, node: Node, last: str) -> bool:
        tree, shown = self._tree, self._journal.branch.shown.message(last)
        if self._queued or tree.origins[last] < tree.last_said.get(node.number, 0):
            return False
        held = next((m for m in reversed(self._sent.messages) if m.id == last), None)
        if shown is None or held is None or shown.role != "assistant":
            return True
        return (held.content or "") == (shown.content or "")

    def _merged_state(self, base: Branch, past: Past) -> Any:
        if self._state is None:  # deltas then start from what the client has
            return {} if base.shown.state is None and self._sent.state == {} else base.shown.state
        candidates = past.states or [self._present_state]
        if self._last_known is None and self._history != "current" and self._tree.nodes:
            # It sends new messages only, or it has had nothing from the thread.
            candidates = [None, self._journal.first_state, *past.states, self._present_state]
        # A copy, or a pipeline could change the thread behind the log's back through its input.
        sent = copy_json(self._state)
        return merged(nearest(candidates, sent), base.shown.state, sent)

    def _must_send(self, state: Any) -> bool:
        if state is None:
            return self._state is not None
        return self._queued or not same_json(state, self._sent.state)


def still_waiting(journal: Journal, branch: Branch) -> Sequence[Interrupt]:
    """A branch's open interrupts, unless they have been answered on another."""
    waiting = branch.history.interrupts
    return () if any(journal.tree.answers.get(interrupt.id) for interrupt in waiting) else waiting


def _is_cut_short(message: Message) -> bool:
    return CUT_SHORT.items() <= (message.metadata or {}).items()


def _with_results_in_place(history: Transcript, new: Sequence[Message]) -> list[Message]:
    """A result follows its call and the results that are there. The rest come at the end."""
    owed, rest = defaultdict[str, list[Message]](list), dict[str, Message]()
    for message in new:
        if message.role == "tool" and history.has_call(message.tool_call_id):
            owed[history.caller_of(message.tool_call_id)].append(message)
        else:
            rest[message.id] = message
    joined, due = list[Message](), list[Message]()
    for message in history.messages:
        if message.role not in ("tool", "activity"):
            joined += due
            due = owed[message.id]
        if message.id not in rest:
            joined.append(message)
    return [*joined, *due, *rest.values()]


def _loses_a_call(history: Transcript, waiting: Sequence[Interrupt], drops: set[str]) -> bool:
    calls = (interrupt.tool_call_id or "" for interrupt in waiting)
    return any(history.has_call(call) and history.caller_of(call) in drops for call in calls)


_ELSEWHERE = (
    "The user approved this call on another branch of the conversation, and it ran. Going back "
    "did not undo it: "
)


def _told(effect: Any) -> str:
    return orjson.dumps(effect._asdict()).decode()
