"""What becomes of a run whose attempt stopped short of an ending."""

from ag_ui.core import ToolMessage

from ..protocol import new_id
from ..protocol.unanswered import CRASHED, NO_RESULT, missing_result
from .branch import Branch, splice_to
from .joining import Beginning
from .journal import Journal
from .records import Abandoned, Change, CutShort, Opening, Splice


def next_attempt(journal: Journal, time: float) -> Beginning:
    """Half a completion is withdrawn, to be made again."""
    attempt = journal.tree.runs[-1].attempt + 1
    return _again(journal, time, attempt, [Splice(drop=list(journal.branch.work.drafts))])


def last_words(journal: Journal, time: float) -> Beginning:
    """For a run that is only to be given its ending."""
    return _again(journal, time, journal.tree.runs[-1].attempt, _closing(journal.branch, False))


def abandonment(journal: Journal, time: float) -> Abandoned:
    """For a pipeline that cannot go on. It may have run any call by itself."""
    return Abandoned(time, _closing(journal.branch, True))


def _again(journal: Journal, time: float, attempt: int, changes: list[Change]) -> Beginning:
    tree = journal.tree
    opening = Opening(len(tree.nodes), tree.branch, time, changes, attempt=attempt)
    # A reader may have been ahead of the log.
    return Beginning(opening, Splice(reorder=True), journal.branch.shown.state is not None)


def _closing(branch: Branch, others_started: bool) -> list[Change]:
    work = branch.work
    results: list[ToolMessage] = []
    for call_id, owner in work.made.items():
        if branch.awaits_result(call_id):
            started = work.calls[call_id].started if call_id in work.calls else others_started
            results.append(
                ToolMessage(
                    id=new_id(),
                    tool_call_id=call_id,
                    content=missing_result(CRASHED, started=started),
                    subagent_run_id=owner,
                    metadata={"error": NO_RESULT},
                )
            )
    changes: list[Change] = []
    for only, view in branch.named_views():
        answered = view.copy()
        for result in results:
            if answered.has_call(result.tool_call_id):
                answered.add_result(result)
        changes.append(splice_to(view, answered.messages, only))
    return [*changes, CutShort(sorted(work.open))]
