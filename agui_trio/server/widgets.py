"""The stream that answers the widget of an MCP App."""

from ag_ui.core import RunFinishedEvent, RunStartedEvent

from ..actors import Subscription
from ..actors.handle import RunHandle
from ..protocol import encode
from ..protocol.widgets import text_result

_NOT_OFFERED = "Widgets have no such tool or page here, or its server is unavailable."


async def widget_answer(run: RunHandle) -> Subscription:
    """Only the run's result. The page would add any other event to its conversation."""
    async with run.subscribe() as events:
        *_, ending = [event async for event in events]
    if isinstance(ending, RunFinishedEvent):
        result = ending.result or text_result(_NOT_OFFERED, is_error=True)
    else:
        result = text_result(getattr(ending, "message", _NOT_OFFERED), is_error=True)
    started = RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id)
    finished = RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id, result=result)
    return Subscription.of([encode(started), encode(finished)])
