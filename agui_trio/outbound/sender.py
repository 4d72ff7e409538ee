"""One way to send a request and stream its response, whoever owns the connections."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress

import httpx
import trio
from httpx._utils import URLPattern, get_environment_proxies

from ..errors import unwrapped
from ..turn import Turn
from .hosted import send_on_host
from .parts import checked_url
from .sockets import certificate_error, tls_context
from .transport import StreamingTransport

Send = Callable[[httpx.Request], Awaitable[httpx.Response]]
"""Returns once the headers have come. The caller closes the response."""

_SWEEP_SECONDS = 10
_NO_LIMIT = httpx.Limits(max_connections=None, max_keepalive_connections=20)
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


class Connections(httpx.AsyncBaseTransport):
    """Takes proxies from the environment, and credentials from the URL, by httpx's own rules.

    It is no client, because a client would share cookies between users and log keys in URLs.
    """

    def __init__(self) -> None:
        self.direct = StreamingTransport()
        self._proxied: dict[str, httpx.AsyncBaseTransport] = {}
        self._proxies: dict[URLPattern, str | None] = {}
        for pattern, proxy in get_environment_proxies().items():
            with suppress(httpx.InvalidURL):  # NO_PROXY may be written for other programs too
                self._proxies[URLPattern(pattern)] = proxy

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        if url.userinfo:
            request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
        closest = min((pattern for pattern in self._proxies if pattern.matches(url)), default=None)
        if not (proxy := closest and self._proxies[closest]):
            return await self.direct.handle_async_request(request)
        transport = self._transport_via(proxy)
        try:
            return await transport.handle_async_request(request)
        except httpx.TimeoutException:
            raise
        except Exception as error:  # httpx lets the SOCKS library's own errors through
            failure = httpx.ProxyError(f"The request through the proxy failed: {error}")
            raise certificate_error(error) or failure from error

    async def aclose(self) -> None:
        for transport in (self.direct, *self._proxied.values()):
            await transport.aclose()

    def _transport_via(self, address: str) -> httpx.AsyncBaseTransport:
        if address not in self._proxied:
            url = checked_url(address, "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY", _PROXY_SCHEMES)
            tls = tls_context()
            proxy = httpx.Proxy(url, ssl_context=tls if url.scheme == "https" else None)
            self._proxied[address] = httpx.AsyncHTTPTransport(tls, proxy=proxy, limits=_NO_LIMIT)
        return self._proxied[address]


@asynccontextmanager
async def open_sender() -> AsyncIterator[Send]:
    async def sweep() -> None:
        while True:
            await trio.sleep(_SWEEP_SECONDS)
            connections.direct.close_idle()

    with unwrapped():
        async with Connections() as connections, trio.open_nursery() as nursery:
            nursery.start_soon(sweep)
            yield connections.handle_async_request
            nursery.cancel_scope.cancel()


def through(client: httpx.AsyncClient) -> Send:
    """Sends with the client's headers, cookies and params, which its `send` alone leaves out."""

    async def send(request: httpx.Request) -> httpx.Response:
        merged = client.build_request(
            request.method,
            request.url,
            params=request.url.params if client.params else None,  # or they replace the query
            headers=request.headers,
            content=await request.aread(),
            extensions=request.extensions,
        )
        try:
            return await send_on_host(client, merged)
        except httpx.ConnectError as error:
            raise certificate_error(error) or error from error.__cause__

    return send


async def sender_for(turn: Turn, client: httpx.AsyncClient | None) -> Send:
    """The caller's own client if there is one, or else the runtime's connections."""
    return through(client) if client else await turn.resource(open_sender)


async def read_at_most(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    """The start of a response's body. It has one byte more than `limit` if there is more."""
    body = bytearray()
    async with aclosing(chunks):  # type: ignore[type-var]
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                break
    return bytes(body[: limit + 1])
