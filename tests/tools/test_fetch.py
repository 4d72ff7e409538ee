"""Fetching. Names are resolved by a table, and the only real connections go to 127.0.0.1."""

import gzip
import ssl
import tracemalloc
from contextlib import asynccontextmanager
from functools import partial
from ipaddress import ip_address

import httpx
import pytest
import trio

from agui_trio.errors import ConfigurationError
from agui_trio.limits import MIB
from agui_trio.tools import Fetch
from agui_trio.tools.fetch import is_public
from tests.support.model import CUT, HANG, Answer, FakeModel, fake_model
from tests.support.needs import require

from .helpers import driving

PUBLIC, OTHER_PUBLIC = "11.0.0.1", "2a00::1"
HOSTS = {
    "public.test": [PUBLIC],
    "two.test": [OTHER_PUBLIC, PUBLIC],
    "mixed.test": [PUBLIC, "127.0.0.1"],
    "local.test": ["127.0.0.1"],
    "127.0.0.1": ["127.0.0.1"],
    "::1": ["::1"],
}


async def resolve(host):
    if host not in HOSTS:
        raise OSError("unknown host")
    return HOSTS[host]


class LoopbackOnly(httpx.AsyncHTTPTransport):
    """Safe whatever the tool's own guard does."""

    def __init__(self, verify=False):
        super().__init__(verify=verify)

    async def handle_async_request(self, request):
        assert request.url.host == "127.0.0.1"
        return await super().handle_async_request(request)


@asynccontextmanager
async def socketless(respond, resolver=resolve):
    """Yields the agent and the requests that would have been sent."""
    requests = []

    def handle(request):
        requests.append(request)
        return respond(request)

    fetch = Fetch(resolver=resolver, transport=lambda: httpx.MockTransport(handle))
    async with driving(fetch) as agent:
        yield agent, requests


def reply(status=200, body=b"ok", **headers):
    return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))


async def fetched(*answers, **options):
    fetch = Fetch(allow=["127.0.0.1"], resolver=resolve, transport=LoopbackOnly, **options)
    async with fake_model(*answers) as server, driving(fetch) as agent:
        outcome = await agent.call("fetch", url=server.url.replace("127.0.0.1", "local.test"))
    outcome.requests = server.requests
    return outcome


def page(*items, kind="text/plain", status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer(list(items), status, {"content-type": kind, **headers})


def test_which_addresses_are_public():
    private = """0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 169.254.0.1 172.16.0.1 192.0.0.100
        192.168.0.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 fc00::1
        fe80::1%lo fec0::1 ff0e::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::
        2001::1 2001:db8::1"""
    public = "11.0.0.1 172.32.0.1 2a00::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1"
    assert [text for text in private.split() if is_public(ip_address(text))] == []
    assert [text for text in public.split() if not is_public(ip_address(text))] == []


@pytest.mark.parametrize("host", ["local.test", "mixed.test", "127.0.0.1", "[::1]"])
async def test_a_private_address_is_refused_directly_and_after_a_redirect(host):
    async with socketless(lambda _: reply(302, location=f"http://{host}/")) as (agent, requests):
        for url in (f"http://{host}/", "http://public.test/"):
            assert (await agent.call("fetch", url=url)).error == "PRIVATE_ADDRESS"
    assert [request.url.host for request in requests] == [PUBLIC]


async def test_the_connection_goes_to_the_address_that_was_checked():
    answers = iter([[PUBLIC], ["127.0.0.1"]])

    async def rebinding(host):
        return next(answers)

    async with socketless(lambda _: reply(), rebinding) as (agent, requests):
        assert await agent.text("fetch", url="https://bücher.test:8443/a?b=c") == "ok"
    (request,) = requests
    assert request.url == f"https://{PUBLIC}:8443/a?b=c"
    assert request.headers["host"] == "xn--bcher-kva.test:8443"
    assert request.extensions["sni_hostname"] == "xn--bcher-kva.test"


async def test_the_certificate_must_be_for_the_name_asked_for(tmp_path, nursery):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=local.test -addext subjectAltName=DNS:local.test"
    await trio.run_process([require("openssl"), *f"{make} {names}".split()], cwd=tmp_path)
    identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identity.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    serve = partial(trio.serve_ssl_over_tcp, host="127.0.0.1", https_compatible=True)
    (listener,) = await nursery.start(serve, FakeModel([page(b"ok")]).handle, 0, identity)
    port = listener.transport_listener.socket.getsockname()[1]

    trusting = partial(LoopbackOnly, ssl.create_default_context(cafile=tmp_path / "cert"))
    async with driving(Fetch(allow=["127.0.0.1"], resolver=resolve, transport=trusting)) as agent:
        assert await agent.text("fetch", url=f"https://local.test:{port}") == "ok"
        assert (await agent.call("fetch", url=f"https://127.0.0.1:{port}")).error == "FETCH_FAILED"


async def test_the_next_address_is_tried_when_one_is_unreachable():
    def respond(request):
        if request.url.host == OTHER_PUBLIC:
            raise httpx.ConnectError("no route")
        return reply()

    async with socketless(respond) as (agent, requests):
        assert await agent.text("fetch", url="http://two.test") == "ok"
    assert len(requests) == 2


@pytest.mark.parametrize(
    "url",
    ["file:///x", "public.test", "http://", "http://a:b@public.test", "http://public.test:99999",
     "http://public.test/\r\nx: y", "http://[x]", "http://xn--a.test"],
)  # fmt: skip
async def test_a_bad_url_is_refused(url):
    async with socketless(lambda _: reply()) as (agent, requests):
        assert (await agent.call("fetch", url=url)).error == "BAD_URL"
    assert requests == []


async def test_redirects_are_followed_without_cookies_but_not_for_ever():
    hop = page(status=301, location="/next", set_cookie="a=b")
    outcome = await fetched(hop, page("é".encode("latin-1"), kind="text/plain; charset=latin-1"))
    assert outcome.content == "é"
    assert outcome.requests[1].path == "/next" and "cookie" not in outcome.requests[1].headers
    assert outcome.requests[1].headers["host"].startswith("local.test:")
    assert "over 5 redirects" in (await fetched(*[hop] * 6)).content


@pytest.mark.parametrize(
    ("kind", "head", "text", "charset"),
    [
        ("text/html", '<meta charset="windows-1251">', "Привет", "cp1251"),
        ("text/html", "<META content='text/html; CHARSET=Shift_JIS'>", "日本語", "shift_jis"),
        ("text/html", "<meta charset=iso-8859-1>", "“Café” 5 €", "cp1252"),
        ("text/html; charset=utf-8", "<meta charset=koi8-r>", "Привет", "utf-8"),
        ("text/xml", "", '<?xml version="1.0" encoding="ISO-8859-2"?><a>Żółć</a>', "iso8859-2"),
        ("text/csv", "", "Café", "utf-16"),
        ("text/plain; charset=iso-8859-1", "", "Café", "utf-8-sig"),
        ("text/plain", "", "encoding: latin-1 → é", "utf-8"),
    ],
    ids=range(8),
)
async def test_a_page_is_read_in_its_own_charset(kind, head, text, charset):
    assert (await fetched(page((head + text).encode(charset), kind=kind))).content == text


async def test_a_page_is_read_as_text():
    html = b"""<title>T</title><style>p{}</style><script>a<b</script><![odd]><h1>A &amp;
        B</h1><p>See <a href="/x">this</a>.</p><pre>if x:\n  y</pre>end & all"""
    outcome = await fetched(page(gzip.compress(html), kind="text/html", content_encoding="gzip"))
    assert outcome.content == "T\nA & B\nSee this (/x).\nif x:\n  y\nend & all"


@pytest.mark.parametrize("unit", [b"<a ", b"<!--", b"<div>", b"</", b"<a b='", b"&#9", b"9"])
async def test_broken_markup_is_read_in_time(unit):
    outcome = await fetched(page(b"<p>start</p>&#" + unit * 30_000, kind="text/html"), timeout=10)
    assert outcome.content.startswith("start")


async def test_a_compressed_or_endless_body_is_bounded():
    bomb = page(gzip.compress(b"a" * (50 * MIB)), content_encoding="gzip")
    tracemalloc.start()
    try:
        for answer in (bomb, page(b"a" * 5000, HANG)):
            outcome = await fetched(answer, max_bytes=1000)
            assert outcome.content.endswith("a\n[Only the first 1000 bytes were read.]")
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("answer", "content"),
    [
        (page(b"gone", status=404), "Error: The answer was HTTP 404.\ngone"),
        (page(b"\x89PNG", HANG, kind="image/png"), "[The content is image/png, not text.]"),
        (page(b"a", kind="text/plain; charset=nonsense"), "a"),
        (page(b"a", kind="text/plain; charset=zlib"), "Error: The charset zlib is not supported."),
        (page(b"a", CUT), "Error: Could not fetch from local.test."),
        (page(b"not gzip", content_encoding="gzip"), "Error: Could not fetch from local.test."),
        (page(b"a", content_encoding="br"), "Error: The content is compressed with br."),
    ],
)
async def test_odd_answers_are_explained(answer, content):
    assert (await fetched(answer)).content == content


async def test_a_silent_server_times_out():
    assert (await fetched(page(HANG), timeout=0.2)).error == "TOOL_TIMEOUT"


def test_allow_takes_networks():
    with pytest.raises(ConfigurationError, match="list of networks"):
        Fetch(allow=["intranet"])
