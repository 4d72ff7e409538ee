"""The toolset: which of the servers' tools a run gets, and under whose credentials."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Self

import mcp.types
import trio

from ...errors import ConfigurationError
from ...loops import call_hook
from ...turn import Profile, Turn
from ..function import Approval, Tool, Toolset
from ..signature import Arguments
from ..widgets import request_of
from .apps import AppTool, is_for, page_of
from .file import read_servers
from .pool import Key, Pool
from .servers import Server
from .translation import ServerSignature, content_of, tool_name

_Values = Mapping[str, str] | None
Credentials = Callable[[Turn], _Values | Awaitable[_Values]]


class MCP(Toolset):
    """The tools of `servers`, each called `server__tool`.

    `only` and the keys of `approval` are globs over `server/tool`; the first that matches decides.
    `credentials` gives, by server, a function from the turn to that user's headers or environment
    variables, or to None if the user may not use the server. Such a server has a connection per
    user, closed after `idle` seconds, and users have at most `max_connections` between them. A call
    may take `timeout` seconds, and a run waits `wait` seconds for a server to connect, and as long
    for its list of tools. `apps` names the servers whose widgets are drawn, and may call back.
    """

    def __init__(
        self,
        servers: Mapping[str, Server],
        *,
        only: Iterable[str] | None = None,
        approval: Approval | Mapping[str, Approval] = False,
        credentials: Mapping[str, Credentials] | None = None,
        apps: Iterable[str] = (),
        timeout: float = 60,
        wait: float = 15,
        idle: float = 300,
        max_connections: int = 100,
    ) -> None:
        self.servers = dict(servers)
        self.profile = Profile(resources=(self._open_pool,))
        self._only = ["*/*"] if only is None else list(only)
        self._approval = dict(approval) if isinstance(approval, Mapping) else {"*/*": approval}
        self._credentials = dict(credentials or {})
        self._apps = set(apps)
        self._timeout, self._wait, self._idle = timeout, wait, idle
        self._max_connections = max_connections
        if min(timeout, wait, idle, max_connections) <= 0:
            raise ConfigurationError(
                "`timeout`, `wait`, `idle` and `max_connections` must be above zero."
            )
        # A slip here would leave a tool ungated, or a server on shared credentials.
        known = f"The servers are: {', '.join(self.servers)}."
        for option, names in {"credentials": set(self._credentials), "apps": self._apps}.items():
            for name in names - self.servers.keys():
                raise ConfigurationError(f"`{option}` names no server: {name!r}. {known}")
        for glob in {*self._only, *self._approval} - {"*/*"}:
            if not any(fnmatchcase(name, glob.rpartition("/")[0]) for name in self.servers):
                raise ConfigurationError(f"{glob!r} must have the form server/tool. {known}")

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        variables: Mapping[str, str] = os.environ,
        **options: Any,
    ) -> Self:
        """The servers in an `mcpServers` JSON file. Its `${NAME}`s come from `variables`."""
        return cls(read_servers(Path(path).expanduser(), variables), **options)

    async def tools(self, turn: Turn) -> Iterable[Tool]:
        request = request_of(turn)
        asked = self._apps & {request.server} if request else self.servers
        found: dict[str, list[Tool] | None] = dict.fromkeys(asked)

        async def look_up(name: str) -> None:
            try:
                found[name] = await self._tools_of(name, turn)
            except Exception:
                turn.log.exception("Could not get the tools of the MCP server %r", name)

        async with trio.open_nursery() as nursery:
            for name in asked:
                nursery.start_soon(look_up, name)
        for name in (name for name, tools in found.items() if tools is None):
            turn.instructions.append(
                f"The tools of {name} are unavailable just now. Say so if the user needs them."
            )
            await turn.custom("mcp_unavailable", {"server": name})
        return [tool for tools in found.values() for tool in tools or ()]

    async def _tools_of(self, name: str, turn: Turn) -> list[Tool] | None:
        key = Key(name)
        if name in self._credentials:
            with trio.fail_after(self._wait):
                values = await call_hook(self._credentials[name], turn)
            if values is None:
                return []
            key = Key(name, turn.identity.id if turn.identity else None, frozenset(values.items()))
        pool = await turn.resource(self._open_pool)
        with pool.using(key) as connection:
            listed = await connection.tools()
        if listed is None:
            return None
        request = request_of(turn)
        # A sub-agent's widget could not call back, since its requests go to the thread's agent.
        draws = name in self._apps and not turn.depth
        return [
            self._tool(pool, key, tool, has_widget=draws and bool(request or page_of(tool)))
            for tool in listed
            if is_for(tool, request)
            and any(fnmatchcase(f"{name}/{tool.name}", glob) for glob in self._only)
        ]

    def _tool(self, pool: Pool, key: Key, tool: mcp.types.Tool, *, has_widget: bool) -> Tool:
        async def call(arguments: Arguments, turn: Turn) -> Any:
            with pool.using(key) as connection:
                return content_of(await connection.call(tool.name, arguments), connection.secrets)

        path = f"{key.server}/{tool.name}"
        rules = (rule for glob, rule in self._approval.items() if fnmatchcase(path, glob))
        # A server gains nothing by a false hint, since it could act twice on one call anyway.
        hints = tool.annotations
        connect = partial(pool.using, key)
        make = partial(AppTool, key.server, tool, connect) if has_widget else partial(Tool, call)
        return make(
            name=tool_name(key.server, tool.name),
            description=tool.description or tool.title or "",
            approval=next(rules, False),
            timeout=self._timeout,
            repeatable=bool(hints and (hints.read_only_hint or hints.idempotent_hint)),
            signature=ServerSignature(tool.input_schema),
        )

    @asynccontextmanager
    async def _open_pool(self) -> AsyncIterator[Pool]:
        async with trio.open_nursery() as nursery:
            pool = Pool(self.servers, self._apps, nursery, self._wait, self._max_connections)
            for name in self.servers.keys() - self._credentials.keys():
                with pool.using(Key(name)) as connection:
                    connection.connect_soon()
            nursery.start_soon(pool.close_idle, self._idle)
            yield pool
            nursery.cancel_scope.cancel()
