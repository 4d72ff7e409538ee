"""Servers that speak raw bytes on loopback."""

from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

import httpx
import trio

from agui_trio.errors import unwrapped

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"content-length: 5\r\nset-cookie: a=b\r\n\r\nhello"
STARTED = OK + b"transfer-encoding: chunked\r\n\r\n2\r\nhe\r\n"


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
async def peer(answer=HELLO, hang_up=False, tls=None, kind=Peer, host="127.0.0.1"):
    server = kind(answer, hang_up, tls)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            serve = partial(trio.serve_tcp, server.handle, 0, host=host)
            (listener,) = await nursery.start(serve)
            port = listener.socket.getsockname()[1]
            server.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            server.url = f"{'https' if tls else 'http'}://{server.address}/"
            yield server
            nursery.cancel_scope.cancel()


async def get(send, url, **options):
    async with aclosing(await send(httpx.Request("GET", url, **options))) as response:
        return await response.aread()


class SocksPeer(Peer):
    """A SOCKS 5 proxy that notes where it was asked to connect, and then answers by itself."""

    async def handle(self, stream):
        await stream.receive_some()
        await stream.send_all(b"\5\0")
        self.requests.append(await stream.receive_some())
        await stream.send_all(b"\5\0\0\1" + bytes(6))
        await super().handle(stream)
