"""The load: a very cheap HTTP/1.1 client that checks every token and notes when it came."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import httptools
import orjson

from .script import TOKEN_BYTES, TOKENS, Script

REUSE_SECONDS = 2
"""Well inside the five seconds for which each server keeps an idle connection."""


class BenchmarkError(Exception):
    """The work was not done properly, so there is no figure."""


def message(role: str, content: Any) -> dict[str, Any]:
    return {"id": str(uuid.uuid4()), "role": role, "content": content}


def run_input(messages: Sequence[Any], thread: str | None = None, **fields: Any) -> bytes:
    ids = {"threadId": thread or str(uuid.uuid4()), "runId": str(uuid.uuid4())}
    empty = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    return orjson.dumps({**ids, "protocolVersion": "1.0", "messages": messages, **empty, **fields})


class Stream:
    """One response, read as it comes."""

    def __init__(self, expected: bytes, *, keep: bool = False, is_run: bool = False) -> None:
        self.expected = expected
        self.is_run = is_run
        self.keep = keep
        self.sent_at = time.monotonic()
        self.answered_at = math.inf
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.body = bytearray()
        """Every whole frame, if asked to `keep` them."""
        self.text = bytearray()
        self.arrivals: list[tuple[float, int]] = []
        """When tokens came, and how many there were by then."""
        self.last_frames = self.unfinished = b""
        self.complete = False
        self.answered = asyncio.Event()
        self.begun = asyncio.Event()
        self.ended = asyncio.Event()
        self.transport: asyncio.Transport

    def feed(self, data: bytes) -> None:
        frames, blank_line, self.unfinished = (self.unfinished + data).rpartition(b"\n\n")
        if b"data:" in frames:
            self.last_frames = frames
        if self.keep:
            self.body += frames + blank_line
        if self.is_run and b"_SNAPSHOT" in frames:  # they repeat what has been said
            frames = b"".join(f for f in frames.split(b"\n\n") if b"_SNAPSHOT" not in f)
        if tokens := TOKENS.findall(frames):
            self.text += b"".join(tokens)
            self.arrivals.append((time.monotonic(), len(self.text) // TOKEN_BYTES))
            self.begun.set()

    def end(self, *, complete: bool) -> None:
        self.complete = complete
        self.answered.set()
        self.begun.set()
        self.ended.set()

    async def checked(self) -> "Stream":
        """Wait for the end, and insist on a finished run with every token once and in order."""
        await self.ended.wait()
        last = self.last_frames.rpartition(b"data:")[2]
        if self.status != 200 or not self.complete or b'"RUN_FINISHED"' not in last:
            ending = (last + self.unfinished)[:300]
            raise BenchmarkError(f"the run did not finish: status {self.status}, {ending!r}")
        if self.text != self.expected:
            pairs = enumerate(zip(self.text, self.expected, strict=False))
            shared = min(len(self.text), len(self.expected))
            place = next((at for at, (got, due) in pairs if got != due), shared) // TOKEN_BYTES
            raise BenchmarkError(f"token {place} was lost, repeated or out of order")
        return self

    def token_times(self) -> Iterator[float]:
        before = 0
        for moment, count in self.arrivals:
            yield from [moment] * (count - before)
            before = count

    def events(self) -> list[dict[str, Any]]:
        lines = self.body.split(b"\n")
        return [orjson.loads(line[5:]) for line in lines if line.startswith(b"data:")]


class Connection(asyncio.Protocol):
    def __init__(self, idle: dict["Connection", float]) -> None:
        self.idle = idle
        self.parser = httptools.HttpResponseParser(self)
        self.pieces: list[bytes] = []
        self.stream: Stream | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self.idle.pop(self, None)
        if self.stream:
            self.stream.end(complete=False)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)
        self.flush()

    def flush(self) -> None:
        if self.pieces:
            self.stream.feed(b"".join(self.pieces))
            self.pieces.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.stream.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.stream.answered_at = time.monotonic()
        self.stream.status = self.parser.get_status_code()
        self.stream.answered.set()

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)

    def on_message_complete(self) -> None:
        self.flush()
        self.stream.end(complete=True)
        self.stream = None
        if self.parser.should_keep_alive():
            self.idle[self] = time.monotonic()
        else:
            self.transport.close()


class Load:
    """Requests to one loopback port, over connections that are kept alive."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.idle: dict[Connection, float] = {}

    async def post(self, path: str, body: bytes, expected: bytes, *, keep: bool = False) -> Stream:
        stream = Stream(expected, keep=keep, is_run="/run" in path)
        connection = await self._connection()
        connection.stream, stream.transport = stream, connection.transport
        head = (
            f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1:{self.port}\r\naccept: text/event-stream\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        connection.transport.write(head.encode() + body)
        return stream

    async def start(
        self,
        script: Script,
        *,
        agent: str = "default",
        earlier: Sequence[Any] = (),
        keep: bool = False,
        **fields: Any,
    ) -> Stream:
        body = run_input([*earlier, message("user", script.prompt)], **fields)
        return await self.post(f"/agent/{agent}/run", body, script.text, keep=keep)

    async def run(self, script: Script, **options: Any) -> Stream:
        return await (await self.start(script, **options)).checked()

    async def connect(self, thread: str, expected: bytes, *, keep: bool = False) -> Stream:
        return await self.post("/agent/default/connect", run_input([], thread), expected, keep=keep)

    def close(self) -> None:
        while self.idle:
            self.idle.popitem()[0].transport.close()

    async def _connection(self) -> Connection:
        while self.idle:
            connection, since = self.idle.popitem()
            if time.monotonic() - since < REUSE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.close()
        loop = asyncio.get_running_loop()
        opened = await loop.create_connection(lambda: Connection(self.idle), "127.0.0.1", self.port)
        return opened[1]
