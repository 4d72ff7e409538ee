"""The mock model: HTTP/1.1 on loopback, one chunk per token, from bytes made in advance."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache

import httptools

from . import dialects
from .script import TOKEN_BYTES, Script, numbered_text

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
REFUSAL = b"HTTP/1.1 500 Internal Server Error\r\ncontent-length: 0\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


@lru_cache(maxsize=1024)
def reply(dialect: dialects.Dialect, script: Script | None) -> list[bytes]:
    """The response, as one write per token, or a single write if the script sets no pace."""
    text = numbered_text(script.tokens) if script else b"Done."
    tokens = [text[at : at + TOKEN_BYTES] for at in range(0, len(text), TOKEN_BYTES)]
    calls = script and script.tool and dialects.chat_calls(script.tool, script.calls, script.steps)
    writes = []
    for shape in calls or [dialect(text.decode())]:
        before, after = shape.token.split(dialects.SLOT.encode())
        chunks = [chunk(before + token + after) for token in tokens]
        chunks[0] = chunk(shape.opening) + chunks[0]
        chunks[-1] += chunk(shape.closing)
        writes += chunks
    writes[0] = HEAD + writes[0]
    writes[-1] += LAST_CHUNK
    if script and script.twist == "refuse":
        return [REFUSAL]
    if script and script.twist == "garble":
        writes.insert(len(writes) // 2, chunk(b"data: {not json\n\n"))
    return writes if script and (script.rate or script.twist) else [b"".join(writes)]


@dataclass
class Model:
    port: int = 0
    connections: set["Connection"] = field(default_factory=set)
    held: list["Connection"] = field(default_factory=list)
    sent_at: list[float] = field(default_factory=list)
    """When each token of the `timed` scripts left."""
    paced_writes: int = 0
    late_writes: int = 0
    """Those over 25 ms behind their time: the harness, not the server, was too slow."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def release(self) -> None:
        """Let the replies that `hold` go on."""
        while self.held:
            connection = self.held.pop()
            connection.due = time.monotonic()
            connection.write_next()


class Connection(asyncio.Protocol):
    def __init__(self, model: Model) -> None:
        self.model = model
        self.loop = asyncio.get_running_loop()
        self.parser = httptools.HttpRequestParser(self)
        self.path = b""
        self.body: list[bytes] = []
        self.writes: list[bytes] = []
        self.written = 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.model.connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.model.connections.remove(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_url(self, piece: bytes) -> None:
        self.path += piece

    def on_body(self, piece: bytes) -> None:
        self.body.append(piece)

    def on_message_complete(self) -> None:
        dialect = next(d for path, d in dialects.BY_PATH.items() if path in self.path)
        script = Script.find(b"".join(self.body))
        self.path, self.body = b"", []
        self.writes = reply(dialect, script)
        self.twist = script.twist if script else ""
        self.interval = 1 / script.rate if script and script.rate else 0
        self.written = 0
        self.due = time.monotonic()
        self.write_next()

    def write_next(self) -> None:
        """Write what is due. A model keeps its pace whether or not anybody reads."""
        while not self.transport.is_closing() and self.written < len(self.writes):
            now = time.monotonic()
            if self.due - now > 0.001:  # the loop's timers count whole milliseconds
                self.loop.call_later(self.due - now, self.write_next)
                return
            if self.interval:
                self.model.paced_writes += 1
                self.model.late_writes += now - self.due > 0.025
            self.transport.write(self.writes[self.written])
            self.written += 1
            self.due += self.interval
            if self.twist == "timed":
                self.model.sent_at.append(now)
            elif self.twist == "cut" and self.written == len(self.writes) // 2:
                self.transport.close()
            elif self.twist == "hold" and self.written == 1:
                self.model.held.append(self)
                return


@asynccontextmanager
async def open_model() -> AsyncIterator[Model]:
    model = Model()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(model), "127.0.0.1", 0, backlog=4096)
    model.port = server.sockets[0].getsockname()[1]
    try:
        yield model
    finally:
        server.close()
        for connection in list(model.connections):
            connection.transport.abort()
