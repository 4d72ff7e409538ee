"""One way to send a request and stream its response, whoever owns the connections."""

import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial

import httpx
import trio

from ..errors import unwrapped
from ..turn import Turn
from .transport import StreamingTransport

Send = Callable[[httpx.Request], Awaitable[httpx.Response]]
"""Returns once the headers have come. The caller closes the response."""

_SWEEP_SECONDS = 10
_NO_LIMIT = httpx.Limits(max_connections=None, max_keepalive_connections=20)


async def sender_for(turn: Turn, client: httpx.AsyncClient | None) -> Send:
    """The caller's own client if there is one, or else the runtime's connections."""
    return partial(_send_through, client) if client else await turn.resource(open_sender)


async def _send_through(client: httpx.AsyncClient, request: httpx.Request) -> httpx.Response:
    for name, value in client.headers.items():  # `send` alone would leave them out
        request.headers.setdefault(name, value)
    return await client.send(request, stream=True)


@asynccontextmanager
async def open_sender() -> AsyncIterator[Send]:
    """Straight onto a transport: a client would keep cookies, and share them between users."""
    proxies = urllib.request.getproxies()
    async with AsyncExitStack() as stack:
        transports = await stack.enter_async_context(AsyncExitStack())
        direct = await transports.enter_async_context(StreamingTransport())

        @cache
        def transport_to(scheme: str, host_and_port: str) -> httpx.AsyncBaseTransport:
            proxy = proxies.get(scheme) or proxies.get("all")
            if not proxy or urllib.request.proxy_bypass(host_and_port):
                return direct
            address = proxy if "://" in proxy else f"http://{proxy}"
            proxied = httpx.AsyncHTTPTransport(proxy=address, limits=_NO_LIMIT)
            transports.push_async_callback(proxied.aclose)
            return proxied

        async def send(request: httpx.Request) -> httpx.Response:
            transport = transport_to(request.url.scheme, request.url.netloc.decode())
            return await transport.handle_async_request(request)

        async def sweep() -> None:
            while True:
                await trio.sleep(_SWEEP_SECONDS)
                direct.close_idle()

        stack.enter_context(unwrapped())
        nursery = await stack.enter_async_context(trio.open_nursery())
        nursery.start_soon(sweep)
        yield send
        nursery.cancel_scope.cancel()
