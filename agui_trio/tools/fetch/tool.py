"""One GET, checked at every hop and bounded in size."""

import codecs
import re
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from ipaddress import ip_address, ip_network

import httpx
import trio
from charset_normalizer.utils import any_specified_encoding, identify_sig_or_bom

from ...errors import ConfigurationError, ToolError
from ...limits import MIB
from ...outbound import checked_url, read_at_most, tls_context
from ...turn import Turn
from ..function import Approval, Tool
from .addresses import is_public
from .html import page_text

Resolver = Callable[[str], Awaitable[Iterable[str]]]

_MOST_REDIRECTS = 5
_CONNECT_SECONDS = 5
_TEXT_TYPES = re.compile(r"text/.*|.*[/+](json|xml|yaml|toml|javascript|x-ndjson)")
_HEADERS = {"user-agent": "agui-trio", "accept": "text/*, */*;q=0.5", "accept-encoding": "gzip"}


async def _resolve(host: str) -> list[str]:
    found = await trio.socket.getaddrinfo(host, None, type=trio.socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


def _direct_transport() -> httpx.AsyncBaseTransport:
    return httpx.AsyncHTTPTransport(verify=tls_context())


def _fetchable(address: str) -> httpx.URL:
    try:
        url = checked_url(address, "The address")
    except ConfigurationError as error:
        raise ToolError(error.message, code="BAD_URL") from None
    if url.userinfo:
        raise ToolError("A URL with a user name or password is not fetched.", code="BAD_URL")
    return url


def _decoded(body: bytes, declared: str | None) -> str:
    """As a browser reads it: a byte order mark counts most, and Latin-1 means Windows-1252."""
    try:
        charset = codecs.lookup(identify_sig_or_bom(body)[0] or declared or "utf-8").name
    except LookupError:
        charset = "utf-8"
    # Python has codecs that are no charsets, and punycode takes quadratic time.
    with suppress(LookupError, UnicodeError):
        if charset != "punycode":
            text = body.decode("cp1252" if charset == "iso8859-1" else charset, "replace")
            return text.removeprefix("\ufeff")
    raise ToolError(f"The charset {charset} is not supported.", code="FETCH_FAILED")


class Fetch(Tool):
    """`fetch`, which reads a URL as text. It sends no cookies or credentials and uses no proxy.

    Only public addresses are reached, and the networks in `allow`. `resolver` gives a host's
    addresses, and `transport` makes the transport for one request to one of them.
    """

    def __init__(
        self,
        *,
        allow: Iterable[str] = (),
        approval: Approval = False,
        timeout: float = 30,
        max_bytes: int = 2 * MIB,
        resolver: Resolver = _resolve,
        transport: Callable[[], httpx.AsyncBaseTransport] = _direct_transport,
    ) -> None:
        super().__init__(self.fetch, approval=approval, timeout=timeout, repeatable=True)
        try:
            self._allowed = [ip_network(network) for network in allow]
        except ValueError as error:
            message = f"`allow` takes a list of networks such as 10.1.0.0/16: {error}."
            raise ConfigurationError(message) from None
        self._max_bytes = max_bytes
        self._resolver = resolver
        self._transport = transport

    async def fetch(self, turn: Turn, url: str) -> str:
        """Read a web page or another text document.

        Args:
            url: The whole address, starting with https:// or http://.
        """
        try:
            target = _fetchable(url)
            for _ in range(_MOST_REDIRECTS + 1):
                async with self._get(target) as response:
                    if not response.has_redirect_location:
                        return await self._read(response)
                target = _fetchable(str(target.join(response.headers["location"])))
        except (httpx.InvalidURL, UnicodeError):
            raise ToolError("That is not a valid URL.", code="BAD_URL") from None
        except (httpx.HTTPError, OSError, zlib.error) as error:
            turn.log.info("Could not fetch from %r: %r", target.host, error)
            raise ToolError(f"Could not fetch from {target.host}.", code="FETCH_FAILED") from None
        raise ToolError(f"There were over {_MOST_REDIRECTS} redirects.", code="FETCH_FAILED")

    async def _checked_addresses(self, url: httpx.URL) -> list[str]:
        addresses = list(await self._resolver(url.raw_host.decode()))
        for address in map(ip_address, addresses):
            if not is_public(address) and not any(address in net for net in self._allowed):
                raise ToolError(f"{url.host} is not a public address.", code="PRIVATE_ADDRESS")
        return addresses

    @asynccontextmanager
    async def _get(self, url: httpx.URL) -> AsyncIterator[httpx.Response]:
        """Connects by address: a second look-up of the name could give another answer."""
        failure = httpx.TransportError("The host has no address.")
        for address in await self._checked_addresses(url):
            request = httpx.Request(
                "GET",
                url.copy_with(host=address),
                headers={**_HEADERS, "host": url.netloc.decode()},
                extensions={
                    "sni_hostname": url.raw_host.decode(),
                    "timeout": {"connect": _CONNECT_SECONDS},
                },
            )
            async with self._transport() as transport:
                try:
                    response = await transport.handle_async_request(request)
                except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                    failure = error
                    continue
                async with aclosing(response):
                    yield response
                    return
        raise failure

    async def _read(self, response: httpx.Response) -> str:
        kind = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
        text = f"[The content is {kind}, not text.]"
        if _TEXT_TYPES.fullmatch(kind):
            body, is_whole = await self._body(response)
            in_markup = any_specified_encoding(body) if kind.endswith(("html", "xml")) else None
            text = _decoded(body, response.charset_encoding or in_markup)
            if "html" in kind:
                text = await trio.to_thread.run_sync(page_text, text, abandon_on_cancel=True)
            if not is_whole:
                text += f"\n[Only the first {self._max_bytes} bytes were read.]"
        if not response.is_success:
            raise ToolError(
                f"The answer was HTTP {response.status_code}.\n{text}", code="HTTP_ERROR"
            )
        return text or "[The document is empty.]"

    async def _body(self, response: httpx.Response) -> tuple[bytes, bool]:
        """Inflated here, since httpx would inflate a small chunk to any size."""
        limit = self._max_bytes
        content = body = await read_at_most(response.aiter_raw(), limit)
        match response.headers.get("content-encoding", "").lower():
            case "gzip" if content:
                content = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(content, limit + 1)
            case "" | "identity" | "gzip":
                pass
            case other:
                raise ToolError(f"The content is compressed with {other}.", code="FETCH_FAILED")
        return content[:limit], max(len(body), len(content)) <= limit
