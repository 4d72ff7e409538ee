"""Requests over HTTP, answered with JSON or server-sent events."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx
import orjson
import trio

from ..errors import PeerProtocolError
from ..outbound import Send, below, raw_headers, read_at_most, timeouts
from ..protocol import SSEDecoder
from .transport import (
    Batch,
    Endpoint,
    Request,
    TransportError,
    refusal,
    request_json,
    segment,
)

_REFUSAL_BYTES = 64 * 1024
_EVENT_STREAM = "text/event-stream"


class HttpTransport:
    def __init__(
        self,
        endpoint: Endpoint,
        send: Send,
        headers: Mapping[str, str],
        timeout: float | None,
    ) -> None:
        self.endpoint = endpoint
        self._send = send
        self._headers = raw_headers(headers)
        self._timeouts = timeouts(timeout)

    async def fetch(self, request: Request) -> Any:
        async with self._response(request, "application/json") as response:
            data = await response.aread()
        try:
            return orjson.loads(data) if data else None
        except ValueError:
            raise PeerProtocolError("The server's answer is not JSON.") from None

    async def stream(self, request: Request) -> AsyncGenerator[Batch, None]:
        decoder, frames = SSEDecoder(), 0
        async with self._response(request, _EVENT_STREAM) as response:
            async for chunk in response.aiter_bytes():
                if complete := decoder.feed(chunk):
                    frames += len(complete)
                    yield Batch([data for data, _ in complete], complete[-1][1].decode("latin-1"))
        kind = response.headers.get("content-type", _EVENT_STREAM)
        if not frames and not kind.lower().startswith(_EVENT_STREAM):
            raise PeerProtocolError(f"The server answered with {kind}, not with AG-UI events.")

    @asynccontextmanager
    async def _response(self, request: Request, accept: str) -> AsyncIterator[httpx.Response]:
        try:
            response = await self._send(self._prepared(request, accept))
            try:
                if not response.is_success:
                    retry_after = response.headers.get("retry-after", "")
                    raise refusal(response.status_code, await _reason(response), retry_after)
                yield response
            finally:
                with trio.CancelScope(shield=True):
                    await response.aclose()
        except httpx.RequestError as error:
            host, cause = self.endpoint.url.netloc.decode(), str(error) or type(error).__name__
            raise TransportError(f"The connection to {host} failed: {cause}") from error

    def _prepared(self, request: Request, accept: str) -> httpx.Request:
        verb, url, body = self._route(request)
        headers = httpx.Headers({"accept": accept, "content-type": "application/json"})
        headers.update(self._headers)
        if request.last_event_id:
            headers["last-event-id"] = request.last_event_id
        content = None if verb == "GET" else request_json({} if body is None else body)
        return httpx.Request(verb, url, headers=headers, content=content, extensions=self._timeouts)

    def _route(self, request: Request) -> tuple[str, httpx.URL, Any]:
        endpoint, params = self.endpoint, request.params
        if request.method == "info":
            return "GET", below(endpoint.url, "/info"), None
        if request.method == "resource/request":
            return params["httpMethod"], below(endpoint.url, params["path"]), request.body
        if endpoint.agent is None:
            if request.method == "agent/run":
                return "POST", request.at(endpoint.url), request.body
            return "POST", endpoint.url, request.envelope(None)
        steps = [endpoint.agent, request.method.removeprefix("agent/"), *params.values()]
        path = "/agent/" + "/".join(map(segment, steps))
        return "POST", request.at(below(endpoint.url, path)), request.body


async def _reason(response: httpx.Response) -> bytes:
    if response.has_redirect_location:
        return f"The endpoint has moved to {response.headers['location']}".encode()
    return await read_at_most(response.aiter_bytes(), _REFUSAL_BYTES)
