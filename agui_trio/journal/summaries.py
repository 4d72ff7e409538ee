"""A thread's branches, runs and ratings, as the server lists them and the client reads them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from ag_ui.core import TokenUsage
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from .records import EndingKind
from .timeline import Span, Timeline
from .tree import RunEntry, Tree


class _Summary(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)


class BranchSummary(_Summary):
    """Its times are `None` if it was stored in format 1."""

    id: str
    current: bool
    parent_id: str | None = None
    """The branch that it left."""
    parent_run_id: str | None = None
    """The last run that the two share."""
    created_at: datetime | None = None
    updated_at: datetime | None = None


class SpanSummary(_Summary):
    """A model call or a server tool's call that is over."""

    kind: Literal["model", "tool"]
    name: str | None = None
    """The tool's."""
    tool_call_id: str | None = None
    subagents: list[str]
    """The names of the sub-agents that it ran in, outermost first."""
    attempt: int
    started_at: datetime
    seconds: float
    usage: list[TokenUsage]
    ending: EndingKind


class RunSummary(_Summary):
    """Its times are `None` if it was stored in format 1."""

    id: str
    parent_run_id: str | None = None
    branch: str
    agent_id: str
    attempts: int
    started_at: datetime | None = None
    ended_at: datetime | None = None
    usage: list[TokenUsage]
    ending: EndingKind | None = None
    """`None` while it has none."""
    code: str | None = None
    """The error's, if it failed."""
    message: str | None = None
    timeline: Sequence[SpanSummary] = ()
    """In the order of their starts."""


class Rating(_Summary):
    message_id: str
    rating: int | None = None
    comment: str | None = None
    rated_at: datetime


def ratings(tree: Tree) -> list[Rating]:
    return [
        Rating(
            message_id=rated.message,
            rating=rated.rating,
            comment=rated.comment,
            rated_at=datetime.fromtimestamp(rated.time, UTC),
        )
        for rated in sorted(tree.ratings.values(), key=lambda rated: rated.time)
        if rated.rating is not None or rated.comment is not None
    ]


def branch_summaries(tree: Tree) -> list[BranchSummary]:
    return [
        BranchSummary(
            id=str(first.number),
            current=first.number == tree.branch,
            parent_id=str(tree.node(first.parent).branch) if first.parent else None,
            parent_run_id=_id_of(tree.run_leading_to(first.parent)),
            created_at=_moment(first.time),
            updated_at=_moment(tree.node(tree.tips[first.number]).time),
        )
        for first in map(tree.node, tree.tips)
    ]


def run_summaries(tree: Tree, skip: int = 0) -> list[RunSummary]:
    spans = defaultdict[int, list[SpanSummary]](list)
    wanted = (span for span in tree.timeline.spans if span.run >= skip)
    for span in sorted(wanted, key=lambda span: span.timed.start):
        spans[span.run].append(_summary(span, tree.timeline))
    return [
        RunSummary(
            id=run.start.id,
            parent_run_id=_id_of(tree.run_leading_to(tree.node(run.first_node).parent)),
            branch=str(tree.node(run.first_node).branch),
            agent_id=run.start.agent,
            attempts=run.attempt,
            started_at=_moment(run.started_at),
            ended_at=_moment(run.ended_at),
            usage=list(run.usage),
            ending=run.ending,
            code=run.code,
            message=run.message or None,
            timeline=spans[place],
        )
        for place, run in enumerate(tree.runs[skip:], skip)
    ]


def _summary(span: Span, timeline: Timeline) -> SpanSummary:
    timed = span.timed
    return SpanSummary(
        kind="tool" if timed.call else "model",
        name=span.tool,
        tool_call_id=timed.call,
        subagents=list(timeline.lineage(timed.owner)),
        attempt=span.attempt,
        started_at=datetime.fromtimestamp(timed.start, UTC),
        seconds=timed.seconds,
        usage=list(timed.usage),
        ending="failed" if span.has_error_result else timed.ending,
    )


def _id_of(run: RunEntry | None) -> str | None:
    return run.start.id if run else None


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
