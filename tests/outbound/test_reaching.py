"""Certificates, proxies, credentials and a caller's own client."""

import ssl

import httpx
import pytest
import trustme

from agui_trio.errors import ConfigurationError
from agui_trio.outbound import (
    CertificateError,
    below,
    checked_url,
    open_sender,
    through,
    tls_context,
)

from .peers import SocksPeer, get, peer


def certified(name):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return authority, context


@pytest.mark.parametrize(
    ("name", "trusted", "reason"),
    [
        ("127.0.0.1", True, None),
        ("127.0.0.1", False, "unable to get local issuer"),
        ("other.example", True, "IP address mismatch"),
    ],
)
async def test_tls_needs_a_trusted_certificate_for_that_host(
    name, trusted, reason, tmp_path, monkeypatch
):
    authority, context = certified(name)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with peer(tls=context) as server, open_sender() as send:
        if reason is None:
            assert [await get(send, server.url) for _ in range(2)] == [b"hello"] * 2
            assert server.opened == 1
        else:
            with pytest.raises(CertificateError, match=f"{reason}.*SSL_CERT_FILE") as raised:
                await get(send, server.url)
            assert "127.0.0.1" not in str(raised.value)
            await server.closed.acquire()


async def test_a_certificate_is_named_as_the_cause_behind_a_proxy_or_a_given_client(monkeypatch):
    _, context = certified("127.0.0.1")
    async with peer(tls=context) as server, peer(tls=context, kind=SocksPeer) as proxy:
        async with httpx.AsyncClient() as client:
            with pytest.raises(CertificateError):
                await get(through(client), server.url)
        monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
        async with open_sender() as send:
            with pytest.raises(CertificateError):
                await get(send, server.url)
    assert (server.opened, proxy.opened) == (1, 1)


def test_the_systems_authorities_are_trusted_and_so_are_certifis(monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    system, bundled, ours = (
        set(context.get_ca_certs(binary_form=True))
        for context in (ssl.create_default_context(), httpx.create_ssl_context(), tls_context())
    )
    assert ours == system | bundled


def test_a_missing_certificate_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(ConfigurationError, match=r"SSL_CERT_FILE.*No such file"):
        tls_context()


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


async def test_a_socks_proxy_carries_the_request(monkeypatch):
    async with peer(kind=SocksPeer) as proxy, peer() as behind:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
        async with open_sender() as send:
            assert await get(send, behind.url) == b"hello"
    port = httpx.URL(behind.url).port
    assert proxy.requests[0].endswith(bytes([127, 0, 0, 1]) + port.to_bytes(2))
    assert not behind.opened


async def test_a_wrong_proxy_is_named(monkeypatch):
    async with peer(hang_up=True) as server:
        for scheme, error in ("socks5", httpx.ProxyError), ("socks4", ConfigurationError):
            monkeypatch.setenv("ALL_PROXY", f"{scheme}://{server.address}")
            async with open_sender() as send:
                with pytest.raises(error, match=r"(?i)proxy"):
                    await get(send, server.url)


@pytest.mark.parametrize(
    ("no_proxy", "host", "proxied"),
    [
        ("*", "127.0.0.1", False),
        ("example.com, *", "127.0.0.1", False),
        ("localhost,::1", "[::1]", False),
        ("fd00::/8,[::1],127.0.0.1", "127.0.0.1", False),
        ("localhost,::1", "127.0.0.1", True),
    ],
)
async def test_no_proxy_exempts_what_it_names(no_proxy, host, proxied, monkeypatch):
    async with peer() as proxy, peer(host=host.strip("[]")) as server:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        async with open_sender() as send:
            assert await get(send, server.url) == b"hello"
    assert (proxy.opened, server.opened) == (proxied, not proxied)


async def test_credentials_in_a_url_are_sent_as_httpx_sends_them():
    async with peer() as server, open_sender() as send, httpx.AsyncClient() as stock:
        url = below(checked_url(f"http://ann:p%40ss@{server.address}/v1", "It"), "/chat")
        await get(send, url)
        await stock.get(url)
    assert all(b"Authorization: Basic YW5uOnBAc3M=\r\n" in sent for sent in server.requests)


async def test_a_given_client_adds_its_params_headers_and_cookies_to_the_requests_own():
    client = httpx.AsyncClient(params={"v": "1"}, headers={"a": "1", "b": "1"}, cookies={"c": "1"})
    async with peer() as server, client:
        await get(through(client), server.url + "?alt=sse", headers={"b": "2"})
    lines = server.requests[0].lower().split(b"\r\n")
    assert lines[0] == b"get /?v=1&alt=sse http/1.1"
    assert {b"a: 1", b"b: 2", b"cookie: c=1"} <= set(lines) and b"b: 1" not in lines


@pytest.mark.parametrize(
    "address", ["s3cret", "ftp://s3cret", "http:///s3cret", "http://a:s3cret", "http://a:99999"]
)
def test_a_wrong_url_is_named_and_not_quoted(address):
    with pytest.raises(ConfigurationError, match=r"^BASE_URL ") as raised:
        checked_url(address, "BASE_URL")
    assert "s3cret" not in str(raised.value)


def test_a_path_goes_below_a_base_whose_query_stays():
    base = checked_url(" https://host/a%2Fb/?version=1\n", "It")
    assert below(base, "/chat?alt=sse") == "https://host/a%2Fb/chat?version=1&alt=sse"
