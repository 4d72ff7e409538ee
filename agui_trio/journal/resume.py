"""Which of a request's answers count. Only a pause that the server recorded can be resumed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from ag_ui.core import Interrupt, Message, ResumeEntry

from ..errors import RunError
from ..protocol.schema import schema_fault, schema_problems
from ..protocol.transcript import calls_of
from .thread import Thread


@dataclass(frozen=True, slots=True)
class Answer:
    interrupt: Interrupt
    status: Literal["resolved", "cancelled", "expired"]
    payload: Any = None


def settle_interrupts(
    thread: Thread, agent_id: str, resume: Sequence[ResumeEntry], messages: Sequence[Message]
) -> dict[str, Answer]:
    """An answer for each open interrupt, by id. A `RunError` leaves them all open.

    An answer to a settled interrupt is ignored, since clients repeat it after a failed run. An
    interrupt about a call that has been edited out of `messages` lapses, and one that has
    expired needs no answer.
    """
    open_interrupts = {interrupt.id: interrupt for interrupt in thread.history.interrupts}
    entries = {entry.interrupt_id: entry for entry in resume}
    if len(entries) < len(resume):
        raise RunError("resume: an interrupt is answered twice.", code="INVALID_RESUME")
    for unknown in entries.keys() - open_interrupts.keys() - thread.settled_interrupts:
        raise RunError(f"This thread has no interrupt {unknown!r}.", code="UNKNOWN_INTERRUPT")
    if not open_interrupts:
        return {}

    calls = {call.id for message in messages for call in calls_of(message)}
    answers = {}
    for interrupt in open_interrupts.values():
        call_id = interrupt.tool_call_id
        if call_id and call_id not in calls and thread.history.call(call_id):
            continue
        is_settled = interrupt.id in entries or _has_expired(interrupt)
        if not is_settled or agent_id != thread.agent_id:
            raise RunError(
                f"Agent {thread.agent_id!r} is waiting for an answer to interrupt "
                f"{interrupt.id!r}. Resolve or cancel it in `resume`.",
                code="INTERRUPT_UNANSWERED",
            )
        answers[interrupt.id] = _answer(interrupt, entries.get(interrupt.id))
    return answers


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
