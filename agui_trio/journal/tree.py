"""What a thread knows across its branches: their shape, its runs, and where each message began.

A point is a place in the log: so many records in, not counting deltas. Reading the log up to a
point gives the branch that was current there.
"""

import copy
import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ag_ui.core import Message, TokenUsage

from ..protocol import text_of
from .attachments import digest_of, parts_of
from .records import Answer, Attached, EndingKind, Rated, RunStart, dump
from .timeline import Timeline


class Node(NamedTuple):
    """A stretch of the log that one holder of the thread wrote. They are numbered from 1."""

    number: int
    parent: int
    branch: int
    """The number of the branch's first node."""
    start: int
    """The point just after its opening."""
    time: float | None
    run: int | None
    """Its run's place in `Tree.runs`."""


class RunEntry(NamedTuple):
    start: RunStart
    first_node: int
    last_node: int
    started_at: float | None
    attempt: int = 1
    crashes: int = 0
    handed_over: bool = False
    usage: Sequence[TokenUsage] = ()
    ended_at: float | None = None
    stopped: bool = False
    ending: EndingKind | None = None
    code: str | None = None
    message: str = ""
    result: Any = None

    def age(self, now: float | None) -> float:
        """Seconds since its first attempt began."""
        return max(0, now - self.started_at) if now and self.started_at else 0


class Effect(NamedTuple):
    """An approved call that has started."""

    name: str
    arguments: str
    result: str | None = None


@dataclass
class Tree:
    length: int = 0
    """The point that has been reached."""
    nodes: list[Node] = field(default_factory=list)
    tips: dict[int, int] = field(default_factory=dict)
    """Each branch's last node."""
    last_said: dict[int, int] = field(default_factory=dict)
    """The point of each node's last message, of those that clients send back."""
    runs: list[RunEntry] = field(default_factory=list)
    requests: dict[str, int] = field(default_factory=dict)
    """Each run's place in `runs`, by its request's digest."""
    origins: dict[str, int] = field(default_factory=dict)
    """The point at which each message first appeared."""
    wordings: dict[str, dict[str, int]] = field(default_factory=dict)
    """For a user's message that has left a branch: the point of each content that it had."""
    reworded: dict[str, int] = field(default_factory=dict)
    """For one that was edited: the point of its last edit."""
    callers: dict[str, str] = field(default_factory=dict)
    from_client: set[str] = field(default_factory=set)
    posted: set[str] = field(default_factory=set)
    guarded_calls: set[str] = field(default_factory=set)
    """Calls that are the server's to answer, and never a client's."""
    asked: dict[str, int] = field(default_factory=dict)
    """The point at which each interrupt was raised."""
    answers: dict[str, Answer] = field(default_factory=dict)
    """By interrupt, whichever branch it was answered on."""
    effects: dict[str, Effect] = field(default_factory=dict)
    attachments: dict[str, Attached] = field(default_factory=dict)
    """By digest."""
    ratings: dict[str, Rated] = field(default_factory=dict)
    """By message."""
    timeline: Timeline = field(default_factory=Timeline)

    def copy(self) -> "Tree":
        twin = Tree.__new__(Tree)
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    @property
    def branch(self) -> int:
        """The current one, or the one that the first node will begin."""
        return self.nodes[-1].branch if self.nodes else 1

    def node(self, number: int) -> Node:
        return self.nodes[number - 1]

    def node_at(self, point: int) -> Node:
        return self.node(bisect_right(self.nodes, point, key=lambda node: node.start))

    def end_of(self, number: int) -> int:
        return self.nodes[number].start - 1 if number < len(self.nodes) else self.length

    def with_silent_sequels(self, first: Node) -> list[Node]:
        """That node and those after it on its branch, until one has a message."""
        nodes = [first]
        for node in self.nodes[first.number :]:
            if node.branch == first.branch:
                if node.number in self.last_said:
                    break
                nodes.append(node)
        return nodes

    def silent_margins(self) -> list[Node]:
        """The nodes before the first message, and those from the last message's on."""
        first, last = min(self.last_said, default=1), max(self.last_said, default=1)
        return self.nodes[: first - 1] + self.nodes[last - 1 :]

    def run_named(self, run_id: str | None) -> RunEntry | None:
        return next((run for run in reversed(self.runs) if run.start.id == run_id), None)

    def run_for(self, request: str) -> RunEntry | None:
        return self.runs[self.requests[request]] if request in self.requests else None

    def run_leading_to(self, number: int) -> RunEntry | None:
        """The run of that node, or else of its nearest ancestor that has one."""
        while number and (node := self.node(number)).run is None:
            number = node.parent
        return self.runs[node.run] if number and node.run is not None else None

    def update_run(self, **changes: Any) -> None:
        self.runs[-1] = self.runs[-1]._replace(**changes)

    def point_of(self, message: Message) -> int:
        """Where a known user message got this content."""
        latest = self.reworded.get(message.id, self.origins[message.id])
        return self.wordings.get(message.id, {}).get(wording(message), latest)

    def keep_wording(self, message: Message) -> None:
        known = self.wordings.get(message.id, {})
        self.wordings[message.id] = known | {wording(message): self.point_of(message)}


def wording(message: Message) -> str:
    """A digest of the content. Clients rewrite a lone text as a list of one part, and back."""
    media = [digest_of(part) for part in parts_of(message) if part.type != "text"]
    return hashlib.sha256(dump([text_of(message), media])).hexdigest()[:32]
