"""MCP Apps: who a tool is for, and the widget that shows its result."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import mcp.types
from mcp.client import advertise

from ...protocol.widgets import CallRequest, WidgetRequest
from ...turn import Turn
from ..results import within_time_limit
from ..signature import Arguments
from ..widgets import Returned, WidgetTool
from .connection import ServerConnection
from .translation import content_of, redacted

EXTENSION = advertise("io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]})

Connect = Callable[[], AbstractContextManager[ServerConnection]]


def page_of(tool: mcp.types.Tool) -> str | None:
    """The address of its widget's HTML, if it has a widget."""
    match tool.meta:
        case {"ui": {"resourceUri": str(uri)}} | {"ui/resourceUri": str(uri)}:
            return uri
    return None


def is_for(tool: mcp.types.Tool, request: WidgetRequest | None) -> bool:
    """Whether it serves that request of a widget or, with none, the model."""
    if request is None:
        return _is_visible(tool, "model")
    if isinstance(request, CallRequest):
        return tool.name == request.params.name and _is_visible(tool, "app")
    return page_of(tool) == request.params.uri


def _is_visible(tool: mcp.types.Tool, caller: str) -> bool:
    match tool.meta:
        case {"ui": {"visibility": callers}} if callers is not None:
            return isinstance(callers, list) and caller in callers
    return True


class AppTool(WidgetTool):
    def __init__(self, server: str, tool: mcp.types.Tool, connect: Connect, **options: Any) -> None:
        super().__init__(self._call, **options)
        self.returned = {}
        self._name_on_server = tool.name
        self._page = page_of(tool) or ""
        self._widget = {"resourceUri": self._page, "serverHash": server, "serverId": server}
        self._connect = connect

    async def read_page(self) -> dict[str, Any]:
        with self._connect() as connection:
            page = await within_time_limit(self, lambda: connection.read(self._page))
            return _as_json(page, connection.secrets)

    async def _call(self, arguments: Arguments, turn: Turn) -> Any:
        with self._connect() as connection:
            result = await connection.call(self._name_on_server, arguments)
        activity = self._widget | {"result": _as_json(result, connection.secrets)}
        # Twice, since middleware may change the one that it gets.
        self.returned[turn.call_id] = Returned(content_of(result, connection.secrets), activity)
        return content_of(result, connection.secrets)


def _as_json(result: mcp.types.Result, secrets: Iterable[str]) -> dict[str, Any]:
    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {cleaned(key): cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return redacted(value, secrets) if isinstance(value, str) else value

    return dict(cleaned(result.model_dump(mode="json", by_alias=True, exclude_none=True)))
