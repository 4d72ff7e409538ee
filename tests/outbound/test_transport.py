"""The streaming transport and the sender, against servers that speak raw bytes on loopback."""

import os
import ssl
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

import httpx
import pytest
import trio
import trustme

from agui_trio.errors import unwrapped
from agui_trio.outbound import open_sender

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"content-length: 5\r\nset-cookie: a=b\r\n\r\nhello"
STARTED = OK + b"transfer-encoding: chunked\r\n\r\n2\r\nhe\r\n"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Peer:
    """Gives every request the same answer."""

    def __init__(self, answer, hang_up, tls):
        self.answer, self.hang_up, self.tls = answer, hang_up, tls
        self.requests = []
        self.opened = 0
        self.closed = trio.Semaphore(0)

    async def handle(self, stream):
        self.opened += 1
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True)
        with suppress(trio.BrokenResourceError):
            while request := await stream.receive_some():
                self.requests.append(request)
                await stream.send_all(self.answer)
                if self.hang_up:
                    break
        await stream.aclose()
        self.closed.release()


@asynccontextmanager
async def peer(answer=HELLO, hang_up=False, tls=None):
    server = Peer(answer, hang_up, tls)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            serve = partial(trio.serve_tcp, server.handle, 0, host="127.0.0.1")
            (listener,) = await nursery.start(serve)
            server.address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
            server.url = f"{'https' if tls else 'http'}://{server.address}/"
            yield server
            nursery.cancel_scope.cancel()


async def get(send, url, **options):
    async with aclosing(await send(httpx.Request("GET", url, **options))) as response:
        return await response.aread()


async def test_a_connection_is_reused_keeps_no_cookie_and_closes_with_the_sender():
    async with peer() as server:
        async with open_sender() as send:
            assert [await get(send, server.url) for _ in range(3)] == [b"hello"] * 3
        await server.closed.acquire()
    assert server.opened == 1 and b"cookie" not in server.requests[-1].lower()


async def test_a_connection_that_the_server_has_closed_is_not_reused():
    async with peer(hang_up=True) as server, open_sender() as send:
        for _ in range(2):
            assert await get(send, server.url) == b"hello"
            await server.closed.acquire()


async def test_an_idle_connection_is_closed_in_time(autojump_clock):
    async with peer() as server, open_sender() as send:
        await get(send, server.url)
        await server.closed.acquire()
        assert 30 <= trio.current_time() <= 41


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + HELLO,
        STARTED + b"3\r\nllo\r\n0\r\ntrailer: yes\r\n\r\n",
        HELLO + b"junk",
        HELLO + HELLO,
    ],
    ids=["ends at close", "after hints", "chunked", "then junk", "twice"],
)
async def test_a_body_is_read_however_it_is_framed(answer):
    async with peer(answer, hang_up=True) as server, open_sender() as send:
        assert await get(send, server.url) == b"hello"


@pytest.mark.parametrize(
    "answer",
    [STARTED, HELLO[:-1], b"SSH-2.0\r\n", OK + b"a: b\r\n" * 60_000],
    ids=["cut in chunks", "cut", "not HTTP", "endless headers"],
)
async def test_a_broken_response_is_an_error(answer):
    async with peer(answer, hang_up=True) as server:
        with pytest.raises(httpx.RemoteProtocolError):
            async with open_sender() as send:
                await get(send, server.url)


@pytest.mark.parametrize("answer", [OK, STARTED], ids=["in the head", "in the body"])
async def test_cancelling_or_timing_out_closes_the_socket(answer, autojump_clock):
    async with peer(answer) as server, open_sender() as send:
        with trio.move_on_after(1):
            await get(send, server.url)
        await server.closed.acquire()
        with pytest.raises(httpx.ReadTimeout):
            await get(send, server.url, extensions={"timeout": {"read": 2}})
        await server.closed.acquire()
        assert trio.current_time() < 5


async def test_a_header_cannot_smuggle_another_and_is_not_quoted():
    async with peer() as server, open_sender() as send:
        with pytest.raises(httpx.LocalProtocolError) as raised:
            await get(send, server.url, headers={"x-key": "secret\r\nother: 1"})
    assert "secret" not in str(raised.value) and not server.opened


@pytest.mark.parametrize(
    ("name", "trusted"), [("127.0.0.1", True), ("127.0.0.1", False), ("other.example", True)]
)
async def test_tls_needs_a_trusted_certificate_for_that_host(name, trusted, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with peer(tls=context) as server, open_sender() as send:
        if trusted and name == "127.0.0.1":
            assert [await get(send, server.url) for _ in range(2)] == [b"hello"] * 2
            assert server.opened == 1
        else:
            with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
                await get(send, server.url)
            await server.closed.acquire()


@pytest.mark.parametrize(("variable", "scheme"), [("http_proxy", "http://"), ("ALL_PROXY", "")])
async def test_proxy_variables_are_obeyed(variable, scheme, monkeypatch):
    async with peer() as proxy, peer() as behind, peer() as exempt:
        monkeypatch.setenv(variable, scheme + proxy.address)
        monkeypatch.setenv("no_proxy", exempt.address)
        async with open_sender() as send:
            assert await get(send, behind.url) == await get(send, exempt.url) == b"hello"
        await proxy.closed.acquire()
    (request,) = proxy.requests
    assert request.startswith(f"GET {behind.url} HTTP/1.1".encode())
    assert (behind.opened, exempt.opened) == (0, 1)
