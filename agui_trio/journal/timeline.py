"""The model calls and tool calls of a thread's runs. What clients never saw is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ag_ui.core import SubagentStartedEvent

from ..protocol.transcript import Transcript
from .records import Timed


class Span(NamedTuple):
    run: int
    """Its run's place in `Tree.runs`."""
    attempt: int
    timed: Timed
    tool: str | None
    has_error_result: bool


@dataclass(slots=True)
class Timeline:
    spans: list[Span] = field(default_factory=list)
    lineages: dict[str, Sequence[str]] = field(default_factory=dict)
    """Each sub-agent's name after those of its parents, by its id."""

    def __copy__(self) -> "Timeline":
        return Timeline(self.spans.copy(), self.lineages.copy())

    def lineage(self, subagent_run_id: str | None) -> Sequence[str]:
        return self.lineages.get(subagent_run_id or "", ())

    def add_subagent(self, started: SubagentStartedEvent) -> None:
        parents = self.lineage(started.parent_subagent_run_id)
        self.lineages[started.subagent_run_id] = (*parents, started.name)

    def add(self, timed: Timed, shown: Transcript, run: int, attempt: int) -> None:
        if timed.owner and timed.owner not in self.lineages:
            return
        if timed.call is None:
            self.spans.append(Span(run, attempt, timed, None, False))
        elif call := shown.call(timed.call):
            result = shown.result(call.id)
            is_error = bool(result and (result.metadata or {}).get("error"))
            self.spans.append(Span(run, attempt, timed, call.function.name, is_error))
