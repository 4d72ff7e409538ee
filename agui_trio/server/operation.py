"""An operation's input and output, free of the transport that carried them."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import trio
from werkzeug.exceptions import HTTPException

from ..actors import Caller, Runtime, Subscription
from ..errors import AguiError, RequestError, StoreError
from ..protocol.json import to_json
from .access import Access
from .resent import ResentMessages

logger = logging.getLogger("agui_trio")

_TRANSCRIPTIONS = 32  # at once: each holds a recording and a paid request

Transcriber = Callable[[bytes, str], Awaitable[str]]
"""Gets a recording and its media type, such as ``audio/webm``. Returns the text."""


class Upload(NamedTuple):
    """A file in a form."""

    data: bytes
    media_type: str


@dataclass(frozen=True, slots=True)
class Service:
    """What an app serves."""

    runtime: Runtime
    access: Access
    transcriber: Transcriber | None = None
    public_url: str | None = None
    transcriptions: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(_TRANSCRIPTIONS))
    resent: ResentMessages = field(default_factory=ResentMessages)


@dataclass(frozen=True, slots=True)
class Inquiry:
    service: Service
    caller: Caller
    params: Mapping[str, str] = field(default_factory=dict)
    """From the path and the query, or from the envelope."""
    body: Any = None
    last_event_id: str | None = None

    @property
    def runtime(self) -> Runtime:
        return self.service.runtime

    def param(self, name: str) -> str:
        if name not in self.params:
            raise RequestError(f"params.{name}: Field required")
        return self.params[name]


@dataclass(frozen=True, slots=True)
class Streamed:
    events: Subscription
    on_close: Callable[[], object] = lambda: None


Operation = Callable[[Inquiry], Awaitable[Streamed | Mapping[str, Any] | bytes | None]]
"""Answers with events, with JSON that may be encoded already, or with nothing."""


def as_refusal(error: Exception) -> RequestError:
    """Any failure of an operation, in words that are safe to send."""
    if isinstance(error, RequestError):
        return error
    if isinstance(error, HTTPException) and error.code:
        code = error.name.upper().replace(" ", "_")
        return RequestError(error.description or error.name, status=error.code, code=code)
    logger.error("A request failed", exc_info=error)
    if isinstance(error, StoreError):
        return RequestError(error.message, status=503, code=error.code, retry_after=1)
    if isinstance(error, AguiError):
        return RequestError(error.message, status=500, code=error.code)
    return RequestError("The server failed unexpectedly.", status=500, code="INTERNAL_ERROR")


def refusal_body(refusal: RequestError) -> dict[str, Any]:
    return {
        "error": refusal.code,
        "message": refusal.message,
        "retryable": refusal.retry_after is not None,
    }


def encoded(result: Mapping[str, Any] | bytes | None) -> bytes:
    return result if isinstance(result, bytes) else to_json(result)
