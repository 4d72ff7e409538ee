"""Tools from Model Context Protocol servers."""

from importlib.util import find_spec

from ...errors import missing_extra

if find_spec("mcp") is None:
    raise missing_extra("MCP", "mcp")

from .servers import HttpServer, StdioServer
from .toolset import MCP

__all__ = ["MCP", "HttpServer", "StdioServer"]
