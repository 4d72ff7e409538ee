"""Questions to the user: each is a pause the first time, and an answer when it is asked again."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

import orjson
from ag_ui.core import Interrupt
from pydantic import TypeAdapter, ValidationError

from ..errors import ConfigurationError, ToolError
from ..journal.memos import Memo
from ..journal.records import Answer
from ..protocol import describe, new_id
from ..protocol.schema import schema_fault
from .parts import Paused
from .view import TurnView

_HEARD = Memo("answers", list[Answer])
"""By an interrupt's id, the answers that the code which asked it had had before."""


class AskOptions(TypedDict, total=False):
    reason: str
    """The interrupt's reason. By default it is ``input_required``."""
    expires_in: float | None
    """The seconds that the user has to answer in."""
    metadata: dict[str, Any] | None


def own_replies(turn: TurnView) -> list[Answer]:
    """The answers to what this agent asked outside its tools, those kept from earlier runs too."""
    answers: dict[str, Answer] = {}
    for latest in turn.answers.values():
        kept = turn.memo(_HEARD).get(latest.interrupt.id, [])
        answers |= {answer.interrupt.id: answer for answer in (*kept, latest)}
    return [
        answer
        for answer in answers.values()
        if answer.interrupt.subagent_run_id == turn.subagent_run_id
        and answer.interrupt.tool_call_id is None
    ]


class Questions:
    """A turn's answers so far. Code that starts again after a pause will ask for them again."""

    def __init__(
        self, replies: list[Answer], inherited: Sequence[Answer] = (), *, whole_run: bool = True
    ) -> None:
        self.replies = replies
        """The answers that `ask` has yet to hand out."""
        self._heard = list(inherited)
        # Middleware starts again whatever paused. A completion whose tool paused does not.
        self._handed_down = self._heard if whole_run else inherited

    def branch(self, *, whole_run: bool = False) -> "Questions":
        return Questions(self.replies, tuple(self._handed_down), whole_run=whole_run)

    def ask(
        self,
        turn: TurnView,
        question: str,
        answer_type: Any,
        reason: str = "input_required",
        expires_in: float | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Any:
        adapter = None if isinstance(answer_type, Mapping) else TypeAdapter(answer_type)
        if adapter is None and (fault := schema_fault(answer_type)):
            raise ConfigurationError(f"The question's schema is invalid: {fault}")
        while answer := self._take_answer(question, reason):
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
            turn.keep(_HEARD, interrupt.id, kept)
        raise Paused([interrupt])

    def _take_answer(self, question: str, reason: str) -> Answer | None:
        """Matched by its words: a yes to deleting 3 files is no yes to deleting 300."""
        for index, answer in enumerate(self.replies):
            if (answer.interrupt.message, answer.interrupt.reason) == (question, reason):
                self._heard.append(self.replies.pop(index))
                return answer
        return None
