"""From an HTTP response to a completion's events."""

import json
import math
import re
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from email.utils import parsedate_to_datetime
from typing import Protocol

import httpx
import orjson
import trio

from ..errors import PeerProtocolError, ProtocolError
from ..limits import MAX_EVENT_BYTES
from .completion import Completion
from .failures import DETAIL_LENGTH, bad_response
from .request import Json

_SECONDS_FOR_USAGE = 5  # it may follow the stop reason
_SECONDS_FOR_END = 0.5  # reading on to the end frees the connection for reuse
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Google's Retry-After
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, ProtocolError)


class Decoder(Protocol):
    def feed(self, chunk: bytes, /) -> Iterable[tuple[bytes, object]]:
        """The data of each event that this chunk completes, with its id."""


async def read_events(response: httpx.Response, decoder: Decoder, completion: Completion) -> None:
    """Feed the whole response. Whatever has an unexpected shape raises `ModelError`."""
    declared = "event-stream" in response.headers.get("content-type", "").lower()
    unframed = None if declared else bytearray()
    data = b""
    try:
        with trio.CancelScope() as lingering:
            async for chunk in response.aiter_bytes():
                if completion.reason:
                    lingering.deadline = math.inf  # it is for the server, not for a slow reader
                for data, _ in decoder.feed(chunk):
                    unframed = None
                    if data == b"[DONE]":
                        completion.last_event_seen = True
                    elif data:
                        await completion.feed(_parse(data))
                if completion.reason or completion.last_event_seen:
                    seen = completion.last_event_seen
                    lingering.relative_deadline = _SECONDS_FOR_END if seen else _SECONDS_FOR_USAGE
                elif unframed is not None and len(unframed) < MAX_EVENT_BYTES:
                    unframed += chunk
        if unframed:
            await completion.feed_whole(_parse(data := bytes(unframed)))
            if not completion.reason:
                raise bad_response(data)
    except (*_WRONG_SHAPE, PeerProtocolError) as error:
        problem = bad_response(f"{error!r} in {data[:DETAIL_LENGTH]!r}")
        raise problem from problem.__cause__


def _parse(data: bytes) -> Json:
    try:
        event: Json = orjson.loads(data)
    except orjson.JSONDecodeError:
        try:
            event = json.loads(data)  # this one takes half an emoji, which the turn then joins
        except RecursionError as error:
            raise ValueError("nested too deeply") from error
    return event


async def error_text(response: httpx.Response) -> str:
    """The start of an error's body. The status counts, even if the body never comes."""
    with trio.move_on_after(_SECONDS_FOR_USAGE), suppress(httpx.RequestError):
        async with aclosing(response.aiter_text(DETAIL_LENGTH)) as texts:  # type: ignore[type-var]
            return await anext(texts, "")
    return ""


def retry_after(response: httpx.Response, body: str) -> float | None:
    in_body = _RETRY_DELAY.search(body)
    value = response.headers.get("retry-after") or (in_body[1] if in_body else "")
    try:
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
