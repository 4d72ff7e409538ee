"""One server with one set of credentials. It connects again whenever it is needed and down."""

import contextvars
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import mcp.types
import trio
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.client import ClientExtension

from ...errors import ConfigurationError, ToolError, sole_exception
from ..signature import check_schema
from .servers import Server
from .translation import redacted

logger = logging.getLogger("agui_trio")

Value = TypeVar("Value")

RETRY_SECONDS = 1
_CONNECT_SECONDS = 120  # a first `npx` or `uvx` downloads the server
_WAIT_AFTER_FAILURE_SECONDS = 2
_MOST_PAGES = 100


@dataclass
class _Attempt:
    """One attempt to connect and, if it succeeds, the life of its client."""

    wait_until: float
    settled: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    client: Client | None = None
    calls: int = 0


class ServerConnection:
    """Nobody waits longer than `wait` seconds for it to connect, or to list its tools."""

    def __init__(
        self,
        name: str,
        server: Server,
        extensions: Sequence[ClientExtension],
        nursery: trio.Nursery,
        wait: float,
    ) -> None:
        self._name = name
        self._server = server
        self._extensions = extensions
        self._nursery = nursery
        self._wait = wait
        self._link: _Attempt | None = None
        self._failed_at: float | None = None
        self._listed: list[mcp.types.Tool] | None = None
        self._usable: list[mcp.types.Tool] | None = None
        self.secrets = server.secrets

    def connect_soon(self) -> _Attempt:
        if self._link is None:
            now, wait = trio.current_time(), self._wait
            if self._failed_at is not None:
                if now < self._failed_at + RETRY_SECONDS:
                    raise self._unavailable()
                wait = min(wait, _WAIT_AFTER_FAILURE_SECONDS)
            self._link = _Attempt(now + wait)
            # An empty context, or the task would keep this user's request alive.
            contextvars.Context().run(self._nursery.start_soon, self._hold, self._link)
        return self._link

    def close(self) -> None:
        if self._link is not None:
            self._drop(self._link)

    async def tools(self) -> Sequence[mcp.types.Tool] | None:
        """The server's tools. During an outage, those it last had, if it ever answered."""
        try:
            # The first failure may only show that the server went away while it was not in use.
            if not await self._refresh_tools():
                await self._refresh_tools()
        except ToolError:
            pass
        return self._usable

    async def call(self, tool: str, arguments: dict[str, Any]) -> mcp.types.CallToolResult:
        return await self._ask(
            f"a call to {tool!r}", lambda client: client.call_tool(tool, arguments)
        )

    async def read(self, uri: str) -> mcp.types.ReadResourceResult:
        return await self._ask(f"to read {uri!r}", lambda client: client.read_resource(uri))

    async def _ask(self, what: str, send: Callable[[Client], Awaitable[Value]]) -> Value:
        """Never sent twice: a call that was cut off may have had its effect."""
        link, client = await self._connected()
        link.calls += 1
        try:
            try:
                return await send(client)
            finally:
                link.calls -= 1
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self._report("lost its connection", error)
            self._drop_unless_busy(link)
            raise ToolError(
                f"The connection to {self._name} was lost. The call may or may not have run.",
                code="MCP_UNAVAILABLE",
            ) from None
        except MCPError as error:
            self._report(f"refused {what}", error)
            if error.code == mcp.types.INVALID_PARAMS:
                message = redacted(error.message, self.secrets)
                raise ToolError(message, code="BAD_ARGUMENTS") from None
            raise ToolError(f"The server {self._name} could not do that.") from None

    async def _hold(self, link: _Attempt) -> None:
        """The only task that opens or closes this client, as the SDK's task groups require."""
        link.scope.relative_deadline = _CONNECT_SECONDS
        try:
            with link.scope:
                async with self._server.connect(self._extensions) as link.client:
                    link.scope.deadline = math.inf
                    link.settled.set()
                    await trio.sleep_forever()
        except Exception as error:
            self._report("is unavailable", error)
        finally:
            if self._link is link:
                self._link, self._failed_at = None, trio.current_time()
            link.client = None
            link.settled.set()

    async def _connected(self) -> tuple[_Attempt, Client]:
        link = self.connect_soon()
        with trio.move_on_at(link.wait_until):
            await link.settled.wait()
        if link.client is None:
            raise self._unavailable()
        return link, link.client

    async def _refresh_tools(self) -> bool:
        link, client = await self._connected()
        try:
            with trio.fail_after(self._wait):
                listed = await _list_tools(client)
        except Exception as error:
            self._report("did not list its tools", error)
            self._drop_unless_busy(link)
            if isinstance(error, trio.TooSlowError):
                self._failed_at = trio.current_time()
                raise self._unavailable() from None
            return False
        self._failed_at = None
        if listed != self._listed:
            self._listed, self._usable = listed, list(filter(self._has_valid_schema, listed))
        return True

    def _has_valid_schema(self, tool: mcp.types.Tool) -> bool:
        """A provider refuses a whole request over one bad schema."""
        try:
            check_schema(tool.input_schema, patterns=False)
        except ConfigurationError as error:
            self._report(f"has a tool {tool.name!r} that is left out", error)
            return False
        return True

    def _drop_unless_busy(self, link: _Attempt) -> None:
        """Other calls may still succeed, and they may be why the server is slow."""
        if not link.calls:
            self._drop(link)

    def _drop(self, link: _Attempt) -> None:
        link.scope.cancel()
        if self._link is link:
            self._link = None

    def _unavailable(self) -> ToolError:
        return ToolError(f"The server {self._name} is unavailable.", code="MCP_UNAVAILABLE")

    def _report(self, what: str, error: BaseException) -> None:
        cause = sole_exception(error)
        detail = redacted(f"{type(cause).__name__}: {cause}", self.secrets)
        logger.warning("The MCP server %r %s: %r", self._name, what, detail)


async def _list_tools(client: Client) -> list[mcp.types.Tool]:
    """By name, so that the prompt stays the same whatever order the server picks."""
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, mcp.types.Tool] = {}
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return [tools[name] for name in sorted(tools)]
    raise ValueError(f"The list has over {_MOST_PAGES} pages.")
