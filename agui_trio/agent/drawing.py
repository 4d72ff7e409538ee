"""Draws the widget of an MCP App, after its call's result."""

from ag_ui.core import ActivitySnapshotEvent
from outcome import Value

from ..errors import ProtocolError
from ..protocol.json import as_json
from ..protocol.widgets import WIDGET_ACTIVITY
from ..tools.results import Result, result_from
from ..tools.widgets import WidgetTool
from ..turn import Turn


def widget_id(call_id: str) -> str:
    return f"{call_id}-widget"


def draw_widget(turn: Turn, tool: WidgetTool, result: Result, max_characters: int) -> None:
    """A widget gets the server's whole result, so a call that any layer changed or hid has none."""
    recorder, call_id = turn.run.recorder, turn.call_id or ""
    returned = tool.returned.pop(call_id, None)
    shown, real = recorder.branch.shown, recorder.branch.history
    call = real.call(call_id)
    if not (
        returned
        and call
        and result == result_from(tool.name, Value(returned.content), turn.log, max_characters)
        and shown.call(call_id) == call
        and shown.result(call_id) == real.result(call_id)
    ):
        return
    arguments = as_json("arguments", tool.parse(call.function.arguments))
    try:
        recorder.emit(
            ActivitySnapshotEvent(
                message_id=widget_id(call_id),
                activity_type=WIDGET_ACTIVITY,
                content=returned.activity | {"toolInput": arguments},
                replace=True,
            )
        )
    except ProtocolError as error:
        turn.log.warning("The widget of %r is left out: %s", tool.name, error.message)
