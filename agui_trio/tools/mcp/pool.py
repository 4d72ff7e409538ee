"""A runtime's connections: one per shared server, and one per user of each other server."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import trio

from ...errors import ToolError
from .apps import EXTENSION
from .connection import ServerConnection
from .servers import Server


class Key(NamedTuple):
    """All that sets a connection apart. A shared one has no `credentials`."""

    server: str
    user: str | None = None
    credentials: frozenset[tuple[str, str]] | None = None


@dataclass
class _Pooled:
    connection: ServerConnection
    users: int = 0
    last_used: float = 0


class Pool:
    def __init__(
        self,
        servers: Mapping[str, Server],
        apps: Container[str],
        nursery: trio.Nursery,
        wait: float,
        most_personal: int,
    ) -> None:
        self._servers = servers
        self._apps = apps
        self._nursery = nursery
        self._wait = wait
        self._most_personal = most_personal
        self._entries: dict[Key, _Pooled] = {}

    @contextmanager
    def using(self, key: Key) -> Iterator[ServerConnection]:
        if key not in self._entries:
            # Or a token made for each run would leave a process behind for each run.
            earlier = (k for k in self._entries if (k.server, k.user) == (key.server, key.user))
            self._close_unused(earlier)
            self._make_room(key)
            server = self._servers[key.server].with_credentials(dict(key.credentials or ()))
            extensions = [EXTENSION] if key.server in self._apps else []
            connection = ServerConnection(key.server, server, extensions, self._nursery, self._wait)
            self._entries[key] = _Pooled(connection)
        entry = self._entries[key]
        entry.users += 1
        try:
            yield entry.connection
        finally:
            entry.users -= 1
            entry.last_used = trio.current_time()

    async def close_idle(self, seconds: float) -> None:
        """For ever: close each user's connection that has gone unused for that long."""
        while True:
            await trio.sleep(seconds / 4)
            self._close_unused(self._entries, since=trio.current_time() - seconds)

    def _make_room(self, key: Key) -> None:
        """At the limit, the user's connection that has gone unused for longest gives way."""
        personal = {k: entry for k, entry in self._entries.items() if k.credentials is not None}
        if len(personal) < self._most_personal:
            return
        unused = [k for k, entry in personal.items() if not entry.users]
        if not unused:
            message = f"The server {key.server} is unavailable: all connections are in use."
            raise ToolError(message, code="MCP_UNAVAILABLE")
        self._close_unused([min(unused, key=lambda k: personal[k].last_used)])

    def _close_unused(self, keys: Iterable[Key], since: float = math.inf) -> None:
        for key in list(keys):
            entry = self._entries[key]
            if key.credentials is not None and not entry.users and entry.last_used <= since:
                self._entries.pop(key).connection.close()
