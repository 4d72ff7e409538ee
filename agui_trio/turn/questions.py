"""Questions to the user: each is a pause the first time, and an answer when it is asked again."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import orjson
from ag_ui.core import Interrupt
from pydantic import TypeAdapter, ValidationError

from ..errors import ConfigurationError, ToolError
from ..journal.resume import Answer
from ..protocol import describe, new_id
from ..protocol.schema import schema_fault
from .parts import Paused

if TYPE_CHECKING:
    from .turn import Turn

_ANSWERS = TypeAdapter(list[Answer])


def own_replies(turn: "Turn") -> list[Answer]:
    """The answers to what this agent asked outside its tools, those kept from earlier runs too."""
    answers: dict[str, Answer] = {}
    for latest in turn.answers.values():
        kept = _ANSWERS.validate_python(turn.notes.get(f"answers:{latest.interrupt.id}", []))
        answers |= {answer.interrupt.id: answer for answer in (*kept, latest)}
    return [
        answer
        for answer in answers.values()
        if answer.interrupt.subagent_run_id == turn.subagent_run_id
        and answer.interrupt.tool_call_id is None
    ]


class Questions:
    """A turn's answers so far. Code that starts again after a pause will ask for them again."""

    def __init__(self, inherited: Sequence[Answer] = (), *, whole_run: bool = True) -> None:
        self._heard = list(inherited)
        # Middleware starts again whatever paused. A completion whose tool paused does not.
        self._handed_down = self._heard if whole_run else inherited

    def branch(self, *, whole_run: bool = False) -> "Questions":
        return Questions(tuple(self._handed_down), whole_run=whole_run)

    def ask(
        self,
        turn: "Turn",
        question: str,
        answer_type: Any,
        reason: str,
        expires_in: float | None,
        metadata: dict[str, Any] | None,
    ) -> Any:
        adapter = None if isinstance(answer_type, Mapping) else TypeAdapter(answer_type)
        if adapter is None and (fault := schema_fault(answer_type)):
            raise ConfigurationError(f"The question's schema is invalid: {fault}")
        while answer := self._take_answer(turn.replies, question, reason):
            if answer.status == "cancelled":
                raise ToolError("The user cancelled the request.", code="CANCELLED")
            if answer.status == "expired":
                raise ToolError("The user did not answer in time.", code="EXPIRED")
            if adapter is None:
                return answer.payload
            try:
                return adapter.validate_json(orjson.dumps(answer.payload))
            except ValidationError as error:  # a type can demand more than its schema says
                metadata = (metadata or {}) | {"problem": describe(error)}

        deadline = None if expires_in is None else datetime.now(UTC) + timedelta(seconds=expires_in)
        interrupt = Interrupt(
            id=new_id(),
            reason=reason,
            message=question,
            tool_call_id=turn.call_id,
            response_schema=adapter.json_schema() if adapter else dict(answer_type),
            expires_at=deadline.isoformat(timespec="milliseconds") if deadline else None,
            metadata=metadata,
            subagent_run_id=turn.subagent_run_id,
        )
        # A tool's own answers are kept with its paused call.
        if kept := [answer for answer in self._heard if answer.interrupt.tool_call_id is None]:
            turn.note(f"answers:{interrupt.id}", _ANSWERS.dump_python(kept, mode="json"))
        raise Paused([interrupt])

    def _take_answer(self, replies: list[Answer], question: str, reason: str) -> Answer | None:
        """Matched by its words: a yes to deleting 3 files is no yes to deleting 300."""
        for index, answer in enumerate(replies):
            if (answer.interrupt.message, answer.interrupt.reason) == (question, reason):
                self._heard.append(replies.pop(index))
                return answer
        return None
