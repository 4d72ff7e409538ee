"""An agent's typed answer. It is a tool call, so it is stored and continued like any other."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ag_ui.core import Message, ToolCall, UserMessage

from ..errors import RunError, ToolError
from ..journal.memos import Memo
from ..protocol import calls_of, new_id
from ..protocol.json import to_json
from ..tools import Tool
from ..tools.signature import ValueSignature
from ..turn import Turn

OUTPUT_TOOL = "final_result"

SUBAGENT_OUTPUTS = Memo("subagent_outputs", str)
"""By a sub-agent's id, its answer as JSON."""

_DESCRIPTION = "Give your final answer. Call this last, and by itself: it ends your turn."
_REMINDER = f"Give your final answer now, by calling {OUTPUT_TOOL}."


class OutputTool(Tool):
    """The model may get the answer wrong `retries` times."""

    def __init__(self, output_type: Any, retries: int) -> None:
        signature = ValueSignature(output_type)
        super().__init__(
            _accept,
            name=OUTPUT_TOOL,
            description=_DESCRIPTION,
            signature=signature,
            repeatable=True,
        )
        self.retries = retries
        self._adapter = signature.adapter

    def value_of(self, call: ToolCall) -> Any:
        return self.parse(call.function.arguments)["result"]

    def as_json(self, call: ToolCall) -> Any:
        return self._adapter.dump_python(self.value_of(call), mode="json", by_alias=True)


async def _accept(turn: Turn) -> str:
    """Beside other calls, an answer would tell of results that the model has not seen."""
    for calls in map(calls_of, _since_user_spoke(turn.history)):
        if len(calls) > 1 and any(call.id == turn.call_id for call in calls):
            raise ToolError(f"Read the other results, then call {OUTPUT_TOOL} once, by itself.")
    return "Accepted."


def accepted_call(messages: Sequence[Message]) -> ToolCall | None:
    """The answer that these messages end with, if they do."""
    recent = _since_user_spoke(messages)
    calls = next(filter(None, map(calls_of, recent)), ())
    is_answer = len(calls) == 1 and calls[0].function.name == OUTPUT_TOOL
    return calls[0] if is_answer and _verdicts(recent).get(calls[0].id) else None


class Answering:
    """Where one run of the tool loop stands with its answer. The thread holds all that matters."""

    def __init__(self, tool: OutputTool, turn: Turn) -> None:
        self._tool = tool
        self._turn = turn
        self._reminders = 0

    def is_over(self, was_last_step: bool) -> bool:
        """Publishes an accepted answer. Raises `RunError` once the model has had its tries."""
        turn, history = self._turn, self._turn.history
        if call := accepted_call(history):
            if turn.subagent_run_id:
                text = to_json(self._tool.as_json(call)).decode()
                turn.keep(SUBAGENT_OUTPUTS, turn.subagent_run_id, text)
            else:
                turn.set_result(self._tool.as_json(call))
            return True
        recent = _since_user_spoke(history)
        if was_last_step and turn.run.recorder.branch.history.unanswered(recent):
            return True  # the client's tools come first, and its next run goes on from here
        self._reminders += was_last_step
        verdicts = _verdicts(recent)
        misses = sum(
            any(c.function.name == OUTPUT_TOOL and c.id in verdicts for c in calls_of(message))
            for message in recent
        )
        if misses + self._reminders > self._tool.retries:
            message = "The model did not give its answer in the form that was asked for."
            raise RunError(message, code="INVALID_OUTPUT")
        return False

    def prepare(self, step: Turn, *, insist: bool) -> None:
        """A forced call rules out other tools, so it waits until the model has done with them."""
        if insist:
            step.messages.append(UserMessage(id=new_id(), content=_REMINDER))
        if insist or (len(step.tools) == 1 and step.tool_choice == "auto"):
            step.tool_choice = self._tool


def _since_user_spoke(messages: Sequence[Message]) -> list[Message]:
    """Latest first."""
    return list(takewhile(lambda message: message.role != "user", reversed(messages)))


def _verdicts(messages: Sequence[Message]) -> dict[str, bool]:
    """By a call's id, whether its result is a success."""
    return {
        message.tool_call_id: not (message.error or (message.metadata or {}).get("error"))
        for message in messages
        if message.role == "tool"
    }
