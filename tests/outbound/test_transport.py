"""The streaming transport, against servers that speak raw bytes on loopback."""

import httpx
import pytest
import trio

from agui_trio.outbound import open_sender

from .peers import HELLO, OK, STARTED, get, peer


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
