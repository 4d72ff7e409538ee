"""What a client may do during a soak, and what it must then see."""

import asyncio
import random
import uuid
from dataclasses import dataclass, field

from agui_trio.protocol import TERMINAL_TYPES, OrderChecker, SSEDecoder, decode

from ..live import RATE
from ..load import BenchmarkError, Load, Stream, run_input
from ..script import Script
from ..servers import Server

HUGE_THREAD = "huge"
"""Its replay is more than the sockets' buffers hold."""
STALL_SECONDS = 2
ANSWER_SECONDS = 10
"""A browser waits this long for a response's headers before it doubts the server."""


class RefusedError(Exception):
    """The server was full, and said so properly."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise BenchmarkError(otherwise)


async def ending(stream: Stream) -> str:
    """Check a whole stream against the schema and the order rules. Returns how it ended."""
    await stream.ended.wait()
    expect(stream.status == 200, f"status {stream.status}: {stream.unfinished[:200]!r}")
    expect(stream.complete and not stream.unfinished, "a stream was cut short")
    checker = OrderChecker()
    events = [decode(data) for data, _ in SSEDecoder().feed(bytes(stream.body))]
    for event in events:
        checker.check(event)
    expect(events and events[-1].type in TERMINAL_TYPES, "a stream has no terminal event")
    expect(stream.expected.startswith(stream.text), "a token was lost, repeated or out of order")
    expect(b"private detail" not in stream.body, "an exception's text reached a client")
    if events[-1].type == "RUN_ERROR":
        return f"error {events[-1].code}"
    return events[-1].outcome.type if events[-1].outcome else "success"


async def succeeds(stream: Stream) -> None:
    expect((outcome := await ending(stream)) == "success", f"a sound run ended in {outcome}")
    await stream.checked()


@dataclass
class Visit:
    server: Server
    load: Load
    dice: random.Random
    thread: str = field(default_factory=lambda: str(uuid.uuid4()))

    def paced(self, twist: str = "") -> Script:
        return Script(self.dice.randrange(20, 150), RATE, twist=twist)

    async def start(self, script: Script, *, until_it_streams: bool = True) -> Stream:
        """A run that has begun to stream, or has ended. Otherwise, one that has been taken."""
        stream = await self.load.start(script, thread=self.thread, keep=True)
        await (stream.begun if until_it_streams else stream.answered).wait()
        expect(stream.status, "the connection was closed without an answer")
        waited = stream.answered_at - stream.sent_at
        expect(waited < ANSWER_SECONDS, "a request was kept waiting, neither taken nor refused")
        if stream.status in (429, 503):
            expect(b"retry-after" in stream.headers, "a refusal does not say when to come back")
            raise RefusedError
        return stream

    async def reload(self, text: bytes) -> Stream:
        return await self.load.connect(self.thread, text, keep=True)

    async def converse(self) -> None:
        said = b""
        for _ in range(self.dice.randint(1, 3)):
            run = await self.start(self.paced())
            await succeeds(run)
            said += run.text
        await succeeds(await self.reload(said))

    async def burst(self) -> None:
        await succeeds(await self.start(Script(2000)))

    async def watch(self) -> None:
        run = await self.start(self.paced())
        for stream in [run, *[await self.reload(run.expected) for _ in range(3)]]:
            await succeeds(stream)

    async def disconnect(self) -> None:
        run = await self.start(self.paced())
        await asyncio.sleep(self.dice.random() / 2)
        run.transport.abort()
        await succeeds(await self.reload(run.expected))

    async def queue(self) -> None:
        """Messages that are sent during a run are answered after it, in order."""
        runs = [await self.start(self.paced())]
        for _ in range(self.dice.randint(1, 2)):
            runs.append(await self.start(self.paced(), until_it_streams=False))
        for run in runs:
            await succeeds(run)
        await succeeds(await self.reload(b"".join(run.expected for run in runs)))

    async def survive_a_kill(self, neighbour: Server) -> None:
        """The soaked server finishes the run of another process on its store."""
        run = await neighbour.load.start(Script(100, RATE), thread=self.thread)
        await run.begun.wait()
        await asyncio.sleep(self.dice.random())
        neighbour.kill()
        await (await self.reload(run.expected)).ended.wait()
        await succeeds(await self.reload(run.expected))

    async def stop(self) -> None:
        in_text, in_tool = Script(100 * RATE, RATE), Script(5, tool="hang")
        run = await self.start(self.dice.choice([in_text, in_tool]))
        await asyncio.sleep(self.dice.random())
        stop = await self.load.post(f"/agent/default/stop/{self.thread}", b"", b"")
        await stop.ended.wait()
        expect((outcome := await ending(run)) == "cancelled", f"a stopped run ended in {outcome}")
        await succeeds(await self.reload(bytes(run.text)))
        await succeeds(await self.start(Script(10)))

    async def call_tools(self) -> None:
        tool = self.dice.choice(["work", "crash", "crash_in_thread"])
        run = await self.start(Script(10, RATE, tool, calls=3))
        await succeeds(run)
        expect(run.body.count(b'"TOOL_CALL_RESULT"') == 3, "a tool call has no result")

    async def model_fails(self) -> None:
        run = await self.start(self.paced(self.dice.choice(["refuse", "cut", "garble"])))
        expect((await ending(run)).startswith("error"), "a model's failure was not reported")
        await succeeds(await self.reload(bytes(run.text)))
        await succeeds(await self.start(Script(10)))

    async def read_late(self) -> None:
        """A reader that pauses for less than the limit loses nothing."""
        run = await self.start(Script(5000, 100 * RATE))
        run.transport.pause_reading()
        await asyncio.sleep(STALL_SECONDS / 10)
        run.transport.resume_reading()
        await succeeds(run)

    async def stall(self) -> None:
        """A reader that never reads is dropped. The visit's time limit bounds the wait."""
        reader = await self.load.post("/agent/default/connect", run_input([], HUGE_THREAD), b"")
        reader.transport.pause_reading()
        port = reader.transport.get_extra_info("sockname")[1]
        try:
            await asyncio.sleep(STALL_SECONDS)
            if "uvicorn" in self.server.process.cmdline():
                # It closes a socket only once its last bytes have been read.
                await asyncio.sleep(5 * STALL_SECONDS)
                reader.transport.resume_reading()
                await reader.ended.wait()
                expect(not reader.complete, "a reader that did not read was kept")
            while (self.load.port, port) in self.server.sockets():
                await asyncio.sleep(1)
        finally:
            reader.transport.abort()


WEIGHTS = {
    Visit.converse: 30,
    Visit.burst: 8,
    Visit.watch: 8,
    Visit.disconnect: 12,
    Visit.queue: 6,
    Visit.stop: 12,
    Visit.call_tools: 14,
    Visit.model_fails: 12,
    Visit.read_late: 2,
    Visit.stall: 1,
}
