"""How to reach a server. Arguments, addresses and headers may hold keys, so no repr shows them."""

import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client import ClientExtension
from mcp.client.streamable_http import streamable_http_client

from ...errors import ConfigurationError
from ...limits import MAX_EVENT_BYTES
from ...outbound import checked_url, raw_headers, tls_context

_SECRET_NAME = re.compile(r"auth|cookie|credential|key|passw|secret|token", re.IGNORECASE)
_SHORTEST_SECRET = 8

_client = partial(Client, cache=None, validate_tool_results=False)


@dataclass(frozen=True)
class StdioServer:
    """A program to start. It gets `env` and a few harmless variables, such as `PATH`."""

    command: str
    args: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.args, str):
            raise ConfigurationError("`args` must be a list of arguments, not one string.")

    @property
    def secrets(self) -> list[str]:
        return _secrets_in(self.env)

    def with_credentials(self, credentials: Mapping[str, str]) -> Self:
        return replace(self, env={**self.env, **credentials})

    @asynccontextmanager
    async def connect(self, extensions: Sequence[ClientExtension]) -> AsyncIterator[Client]:
        program = StdioServerParameters(
            command=self.command,
            args=list(map(str, self.args)),
            env=dict(self.env),
            cwd=None if self.cwd is None else os.fspath(self.cwd),
        )
        async with _client(program, extensions=extensions) as client:
            yield client


@dataclass(frozen=True)
class HttpServer:
    """A streamable HTTP endpoint."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        checked_url(self.url, "`url`")
        for name, value in raw_headers(self.headers):
            if not value.isascii():
                raise ConfigurationError(
                    f"The header {name.decode()!r} must be plain ASCII. "
                    "Look for a pasted non-breaking space."
                )

    @property
    def secrets(self) -> list[str]:
        return _secrets_in(self.headers) + _secrets_in(checked_url(self.url, "`url`").params)

    def with_credentials(self, credentials: Mapping[str, str]) -> Self:
        # Header names ignore case: a user's value must replace the shared one, not join it.
        both = (*self.headers.items(), *credentials.items())
        return replace(self, headers={name.lower(): value.strip() for name, value in both})

    @asynccontextmanager
    async def connect(self, extensions: Sequence[ClientExtension]) -> AsyncIterator[Client]:
        # No limits of its own: every use of the client has a deadline.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        async with httpx2.AsyncClient(
            headers=raw_headers(self.headers), verify=tls_context(), timeout=None, limits=limits
        ) as http:
            transport = streamable_http_client(
                self.url.strip(),
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            )
            async with _client(transport, extensions=extensions) as client:
                yield client


Server = StdioServer | HttpServer


def _secrets_in(values: Mapping[str, str]) -> list[str]:
    """The words of the values whose names sound secret: in `Bearer abc...`, the token."""
    secret = (value for name, value in values.items() if _SECRET_NAME.search(name))
    return [word for value in secret for word in value.split() if len(word) >= _SHORTEST_SECRET]
