"""What the agent's layers know of a tool that belongs to an MCP App."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from ..protocol.widgets import WidgetRequest, widget_request
from ..turn import Turn
from .function import Tool


class Returned(NamedTuple):
    content: Any
    """What the tool gave its middleware."""
    activity: dict[str, Any]
    """What draws the widget, with the server's whole result."""


class WidgetTool(Tool, ABC):
    """Made anew for each run."""

    returned: dict[str | None, Returned]
    """By call id."""

    @abstractmethod
    async def read_page(self) -> dict[str, Any]:
        """MCP's result of reading the widget's HTML. Raises `ToolError`."""


def request_of(turn: Turn) -> WidgetRequest | None:
    """What a widget asks, if that is what this turn is."""
    return widget_request(turn.input.forwarded_props) if turn.ephemeral else None


def is_suggestion(turn: Turn) -> bool:
    """Such a turn runs no server tool."""
    return turn.ephemeral and request_of(turn) is None
