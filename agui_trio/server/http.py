"""HTTP in and out: requests become calls, and answers become JSON or server-sent events."""

import time
from collections.abc import Callable
from io import BytesIO
from types import TracebackType
from typing import Any, Self

from quart import Request, Response
from quart.wrappers.response import ResponseBody
from quart_trio.wrappers import TrioResponse
from werkzeug.exceptions import HTTPException
from werkzeug.formparser import FormDataParser

from ..errors import RequestError
from ..loops.rest import rest_if_heavy
from ..protocol.json import parse_request
from .attachments import Links
from .gate import BODY_TOO_LARGE
from .operation import (
    Inquiry,
    Operation,
    Service,
    Streamed,
    Upload,
    as_refusal,
    encoded,
    refusal_body,
)
from .transcribe import transcribe

_MOST_FORM_PARTS = 16
_SSE_HEADERS = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
_JSON_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


async def answer(
    service: Service, operation: Operation, request: Request, in_path: dict[str, str]
) -> Response:
    caller = await service.access.admit(request)
    params = {**request.args, **in_path} if request.query_string else in_path
    body = None
    if operation is transcribe and request.mimetype == "multipart/form-data":
        service.access.check_origin(caller)
        body = await _uploads(service, request)
    elif request.method not in ("GET", "HEAD"):
        body = await _json_body(service, request)
    result = await operation(
        Inquiry(service, caller, params, body, caller.headers.get("last-event-id") or None)
    )
    if result is None:
        return TrioResponse(b"", 204)
    links = Links(request, caller.identity, service.public_url)
    if not isinstance(result, Streamed):
        return json_response(links(encoded(result)))
    events = _EventStream(result, links)
    response = TrioResponse(events, headers=_SSE_HEADERS, content_type="text/event-stream")
    response.timeout = None  # Quart would cut it after 60 s
    return response


def json_response(value: Any, status: int = 200) -> Response:
    return TrioResponse(encoded(value), status, _JSON_HEADERS, content_type="application/json")


async def error_response(error: Exception) -> Response:
    refusal = as_refusal(error)
    response = json_response(refusal_body(refusal), refusal.status)
    if refusal.retry_after is not None:
        response.headers["Retry-After"] = str(refusal.retry_after)
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, HTTPException) and (allowed := getattr(error, "valid_methods", None)):
        response.headers["Allow"] = ", ".join(sorted(allowed))
    return response


async def _read_body(service: Service, request: Request) -> bytes:
    data = await request.get_data(cache=False, as_text=False, parse_form_data=False)
    if BODY_TOO_LARGE in request.scope:
        message = f"The body is over the limit of {service.runtime.limits.body_bytes} bytes."
        raise RequestError(message, status=413, code="TOO_LARGE")
    return data


async def _uploads(service: Service, request: Request) -> dict[str, Upload]:
    """A form's files. One that is broken has none."""
    data = await _read_body(service, request)
    parser = FormDataParser(lambda *_, **__: BytesIO(), max_form_parts=_MOST_FORM_PARTS)
    _, _, files = parser.parse(BytesIO(data), request.mimetype, len(data), request.mimetype_params)
    return {name: Upload(file.read(), file.mimetype) for name, file in files.items()}


async def _json_body(service: Service, request: Request) -> Any:
    # Even an empty POST must say JSON: that is what makes a browser ask before crossing origins.
    declared = request.mimetype == "application/json"
    data = await _read_body(service, request) if declared or request.method != "POST" else None
    if not declared and data != b"":
        message = "Content-Type must be application/json."
        raise RequestError(message, status=415, code="UNSUPPORTED_MEDIA_TYPE")
    began = time.perf_counter()
    body = parse_request(data, "body", service.runtime.limits) if data else None
    await rest_if_heavy(began)
    return body


class _EventStream(ResponseBody):
    def __init__(self, stream: Streamed, links: Links) -> None:
        self._links = links
        self._events = stream.events
        self._on_close: Callable[[], object] = stream.on_close

    async def __aenter__(self) -> Self:
        await self._events.__aenter__()
        return self

    async def __aexit__(self, kind: Any, error: BaseException, traceback: TracebackType) -> None:
        self._on_close()
        await self._events.__aexit__(kind, error, traceback)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if (burst := await self._events.receive()) is None:
            raise StopAsyncIteration
        return self._links(burst.frames)
