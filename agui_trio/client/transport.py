"""What a client asks of a server, apart from how it travels."""

import re
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self
from urllib.parse import quote, unquote

import httpx

from ..errors import AguiError, ConfigurationError, ProtocolError, RequestError
from ..outbound import checked_url
from ..protocol import parse_json
from ..protocol.json import to_json

_RUN_ROUTE = re.compile(r"/agent/([^/]+)/run/?$")
_MESSAGE_LENGTH = 1000


class TransportError(AguiError):
    """The server could not be reached, or the connection broke."""

    code = "CONNECTION_FAILED"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """With an `agent`, `url` is the base of a runtime's routes. Without, runs are posted to it."""

    url: httpx.URL
    agent: str | None

    @classmethod
    def parse(cls, address: str, agent: str | None = None) -> Self:
        url = checked_url(address, "The server's URL", ("http", "https", "ws", "wss"))
        if url.userinfo:
            raise ConfigurationError("Pass credentials as headers, not in the server's URL.")
        path = url.raw_path.decode().partition("?")[0]
        if route := _RUN_ROUTE.search(path):
            return cls(url.copy_with(path=path[: route.start()]), agent or unquote(route[1]))
        return cls(url, agent)

    @property
    def is_websocket(self) -> bool:
        return self.url.scheme in ("ws", "wss")


def segment(value: str) -> str:
    """An id as one step of a path. Dots too are escaped, or ``..`` would lead up."""
    return quote(value, safe="").replace(".", "%2E")


@dataclass(frozen=True, slots=True)
class Request:
    """One of a runtime's operations, by its name in the ``{method, params, body}`` envelope."""

    method: str
    params: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    last_event_id: str | None = None
    query: Mapping[str, str] = field(default_factory=dict)

    def at(self, url: httpx.URL) -> httpx.URL:
        return url.copy_merge_params(self.query) if self.query else url

    def envelope(self, agent: str | None) -> dict[str, Any]:
        params = {**({} if agent is None else {"agentId": agent}), **self.params, **self.query}
        return {"method": self.method, "params": params, "body": self.body}


class Batch(NamedTuple):
    """The JSON of the events that arrived together, and the position after them, if it is known."""

    events: list[bytes]
    last_event_id: str


class Transport(Protocol):
    """Both methods raise `RequestError` for a refusal and `TransportError` for a broken link."""

    endpoint: Endpoint

    async def fetch(self, request: Request) -> Any:
        """The JSON that answers the request."""

    def stream(self, request: Request) -> AsyncGenerator[Batch, None]:
        """The events that answer it. No cancel scope is open while the generator is suspended."""


def request_json(value: Any) -> bytes:
    try:
        return to_json(value)
    except ValueError as error:
        raise ProtocolError(f"The request holds a value that JSON cannot carry: {error}") from None


def refusal(status: int, body: bytes, retry_after: str = "") -> RequestError:
    """An HTTP failure, in the server's own words."""
    try:
        fields = parse_json(body)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        fields = {}
    said = (fields.get(name) for name in ("message", "detail", "error"))
    message = next(filter(None, said), body.decode(errors="replace").strip())
    code = fields.get("error") if "message" in fields else None
    return RequestError(
        f"HTTP {status}: {message or httpx.codes.get_reason_phrase(status)}"[:_MESSAGE_LENGTH],
        status=status,
        code=code if isinstance(code, str) else "HTTP_ERROR",
        retry_after=int(retry_after) if retry_after.isdecimal() else None,
    )
