"""A program on asyncio uses and closes its own HTTP client there, so that is where we use it."""

from collections.abc import AsyncIterator
from functools import partial

import httpx
import trio

from ..loops import has_host, run_on_host
from ..loops.crossing import CLEAN_UP_SECONDS


async def send_on_host(client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
    response = await run_on_host(partial(client.send, request, stream=True))
    if has_host() and isinstance(response.stream, httpx.AsyncByteStream):
        response.stream = _HostedStream(response.stream)
    return response


class _HostedStream(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        read = partial(anext, aiter(self._stream), None)
        while (chunk := await run_on_host(read)) is not None:
            yield chunk

    async def aclose(self) -> None:
        with trio.move_on_after(CLEAN_UP_SECONDS, shield=True):  # or a stop would never get there
            await run_on_host(self._stream.aclose)
