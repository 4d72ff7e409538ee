"""Which of a request's answers count. Only a pause that the server recorded can be resumed."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ag_ui.core import Interrupt, ResumeEntry

from ..errors import RunError
from ..protocol.patch import same_json
from ..protocol.schema import schema_fault, schema_problems
from .records import Answer
from .tree import Tree


def check_resume(tree: Tree, resume: Sequence[ResumeEntry]) -> None:
    """An interrupt has one answer, on whichever branch. Clients repeat it after a failed run."""
    if len({entry.interrupt_id for entry in resume}) < len(resume):
        raise RunError("resume: an interrupt is answered twice.", code="INVALID_RESUME")
    for entry in resume:
        if entry.interrupt_id not in tree.asked:
            message = f"This thread has no interrupt {entry.interrupt_id!r}."
            raise RunError(message, code="UNKNOWN_INTERRUPT")
        answer = tree.answers.get(entry.interrupt_id)
        if answer and _contradicts(entry, answer):
            message = (
                f"Interrupt {entry.interrupt_id!r} has had another answer already, which stands."
            )
            raise RunError(message, code="ALREADY_ANSWERED")


def _contradicts(entry: ResumeEntry, answer: Answer) -> bool:
    if answer.status == "resolved":
        return entry.status != "resolved" or not same_json(entry.payload, answer.payload)
    return answer.status == "cancelled" and entry.status != "cancelled"


def check_not_lapsed(
    tree: Tree, resume: Sequence[ResumeEntry], waiting: Sequence[Interrupt]
) -> None:
    """A yes must not pass for granted when its question is on a branch that was left."""
    open_ids = {interrupt.id for interrupt in waiting}
    for entry in resume:
        is_lapsed = entry.interrupt_id not in tree.answers and entry.interrupt_id not in open_ids
        if is_lapsed and entry.status == "resolved":
            raise RunError(
                f"Interrupt {entry.interrupt_id!r} is on a branch that the thread has left, so "
                "nothing was run. Cancel it, or make that branch current.",
                code="INTERRUPT_LAPSED",
            )


def answers_to(waiting: Sequence[Interrupt], resume: Sequence[ResumeEntry]) -> list[Answer] | None:
    """One for each open interrupt, or `None` if any lacks one. An expired one needs none."""
    entries = {entry.interrupt_id: entry for entry in resume}
    if all(interrupt.id in entries or _has_expired(interrupt) for interrupt in waiting):
        return [_answer(interrupt, entries.get(interrupt.id)) for interrupt in waiting]
    return None


def unanswered(
    agent_id: str, waiting: Sequence[Interrupt], resume: Sequence[ResumeEntry]
) -> RunError:
    given = {entry.interrupt_id for entry in resume}
    first = min(waiting, key=lambda interrupt: interrupt.id in given)
    return RunError(
        f"Agent {agent_id!r} is waiting for an answer to interrupt {first.id!r}. "
        "Resolve or cancel it in `resume`.",
        code="INTERRUPT_UNANSWERED",
    )


def _answer(interrupt: Interrupt, entry: ResumeEntry | None) -> Answer:
    if entry is None or _has_expired(interrupt):
        return Answer(interrupt, "expired")
    if entry.status == "cancelled":
        return Answer(interrupt, "cancelled")
    schema = interrupt.response_schema
    # A remote agent's schema may be broken. The answer is then for that agent to judge.
    if schema and not schema_fault(schema) and (problems := schema_problems(schema, entry.payload)):
        raise RunError(
            f"The answer to interrupt {interrupt.id!r} does not fit its schema: {problems}",
            code="INVALID_RESUME",
        )
    return Answer(interrupt, "resolved", entry.payload)


def _has_expired(interrupt: Interrupt) -> bool:
    try:
        deadline = datetime.fromisoformat(interrupt.expires_at or "")
    except ValueError:  # none, or a remote agent's own format, which that agent enforces
        return False
    return deadline.replace(tzinfo=deadline.tzinfo or UTC) <= datetime.now(UTC)
