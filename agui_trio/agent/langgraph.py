"""By default LangGraph announces an interrupt in a `CUSTOM` event, which no reload brings back."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ag_ui.core import CustomEvent, Interrupt

from ..journal.records import Answer
from ..protocol import new_id, parse_json
from ..protocol.json import to_json

ON_INTERRUPT = "on_interrupt"

_MARK = "langgraph"


def interrupt_in(event: CustomEvent) -> Interrupt:
    """As ag-ui-langgraph itself would word it, but under an id of our own.

    LangGraph gives all the questions of one node the same id, so an old answer would fit a new one.
    """
    value = event.value
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            value = parse_json(value.encode())
    fields = value if isinstance(value, dict) else {"message": value}
    schema = fields.get("responseSchema") or fields.get("response_schema")

    def text(*names: str) -> str | None:
        return next((found for name in names if isinstance(found := fields.get(name), str)), None)

    source = event.raw_event if isinstance(event.raw_event, dict) else {}
    return Interrupt(
        id=new_id(),
        reason=text("reason") or "langgraph:interrupt",
        message=text("message"),
        tool_call_id=text("toolCallId", "tool_call_id"),
        response_schema=schema if isinstance(schema, dict) else None,
        expires_at=text("expiresAt", "expires_at"),
        metadata={_MARK: {"raw": value, ON_INTERRUPT: source.get("id")}},
        subagent_run_id=event.subagent_run_id,
    )


def own_id(interrupt: Interrupt) -> str:
    """The id by which the agent that asked knows an interrupt."""
    known = _mark_of(interrupt).get(ON_INTERRUPT)
    return known if isinstance(known, str) else interrupt.id


def command_for(answers: Collection[Answer]) -> dict[str, Any]:
    """Forwarded props for the versions that know no `resume`. They parse a string as JSON."""
    match list(answers):
        case [answer] if answer.status == "resolved" and ON_INTERRUPT in _mark_of(answer.interrupt):
            payload = answer.payload
            resume = to_json(payload).decode() if isinstance(payload, str) else payload
            return {"command": {"resume": resume}}
    return {}


def _mark_of(interrupt: Interrupt) -> dict[str, Any]:
    mark = (interrupt.metadata or {}).get(_MARK)
    return mark if isinstance(mark, dict) else {}
