"""Answers a widget in place of the model, so that its request has passed every other layer."""

from typing import Any

from ..errors import ToolError
from ..journal.records import Progress, Step
from ..protocol import text_of
from ..protocol.widgets import CallRequest, text_result
from ..tools.results import MAX_RESULT_CHARACTERS
from ..tools.widgets import WidgetTool, request_of
from ..turn import Paused, Pipeline, Turn
from .drawing import widget_id
from .tool_batch import ToolBatch

_NEEDS_THE_USER = "This call needs the user's approval or answer. Ask for it in the chat."


async def answer_widget(turn: Turn, call_next: Pipeline) -> None:
    if (request := request_of(turn)) is None:
        return await call_next(turn)
    # `MCP` gives such a turn only the tools that fit its request.
    tool = next((tool for tool in turn.tools.values() if isinstance(tool, WidgetTool)), None)
    if tool is None or turn.run.result is not None:  # another agent may answer, or has
        return None
    try:
        if isinstance(request, CallRequest):
            turn.set_result(await _call(turn, tool, request.params.arguments or {}))
        else:
            turn.set_result(await tool.read_page())
    except ToolError as error:
        turn.set_result(text_result(error.message, is_error=True))
    return None


async def _call(turn: Turn, tool: WidgetTool, arguments: dict[str, Any]) -> Any:
    """Make the call as the model would, and give what clients would have been shown of it."""
    recorder, owner = turn.run.recorder, turn.subagent_run_id
    call_id = (await turn.call(tool.name, arguments)).id
    await turn.end_message()
    recorder.keep(Step(owner, [call_id], True))
    try:
        await ToolBatch(turn, MAX_RESULT_CHARACTERS).run({call_id: Progress(owner)})
    except Paused:
        raise ToolError(_NEEDS_THE_USER) from None
    shown = recorder.branch.shown
    if (widget := shown.message(widget_id(call_id))) and widget.role == "activity":
        return widget.content.get("result", text_result(""))
    result = shown.result(call_id)
    has_failed = bool(result and (result.metadata or {}).get("error"))
    return text_result(text_of(result) if result else "", is_error=has_failed)
