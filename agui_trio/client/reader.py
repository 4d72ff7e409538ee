"""A server's stream as checked events, in one piece even if the connection breaks."""

import math
import re
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

import trio
from ag_ui.core import (
    Context,
    Event,
    Message,
    ResumeEntry,
    RunErrorEvent,
    RunFinishedCancelledOutcome,
    RunFinishedEvent,
)

from ..errors import AguiError, PeerProtocolError, RequestError, RunError
from ..protocol import (
    PROTOCOL_VERSION,
    ChunkExpander,
    decode,
    encode,
    new_id,
)
from ..turn import ToolSpec
from .deltas import Halves, merged
from .seams import Seams, Terminal
from .threads import Threads
from .transport import Batch, Request, Transport, TransportError

_POSITION = re.compile(r"\d+\.\d+")  # the ids after which this runtime can go on
_REJOIN_DELAYS = (0, 0.25, 0.5, 1, 2, 4, 8, 8, 8)
_LINGER_SECONDS = 1  # after a run's last event, for the server to end its response
_PROBE_SECONDS = 10


def run_body(
    thread_id: str,
    messages: Iterable[Message] = (),
    *,
    state: Any = None,
    tools: Iterable[ToolSpec] = (),
    context: Sequence[Context] = (),
    forwarded_props: Any = None,
    resume: Sequence[ResumeEntry] = (),
) -> dict[str, Any]:
    """A `RunAgentInput` with its empty fields too, which many servers require."""
    return {
        "threadId": thread_id,
        "runId": new_id(),
        "protocolVersion": PROTOCOL_VERSION,
        "messages": [message for message in messages if message.role != "activity"],
        "state": state,
        "tools": [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in tools
        ],
        "context": context,
        "forwardedProps": forwarded_props or {},
        **({"resume": resume} if resume else {}),
    }


class Reader:
    """Follows one ``agent/run`` or ``agent/connect`` request.

    With `merge`, deltas that arrive together become one event: for a caller who sees no events.
    """

    def __init__(
        self,
        transport: Transport,
        method: str,
        body: dict[str, Any],
        *,
        query: Mapping[str, str] = {},
        merge: bool = False,
    ) -> None:
        self._transport = transport
        self._merge = merge
        self._request = Request(method, body=body, query=query)
        self._thread_id: str = body["threadId"]
        self._run_id: str | None = body["runId"] if method == "agent/run" else None
        self._chunks = ChunkExpander(PeerProtocolError)
        self._mend = Halves().joined
        self._is_endless = "follow" in query
        self._seams = Seams(can_repeat=self._is_endless)
        self._position = ""  # stays empty with a server that cannot be rejoined
        self._hung_up = False
        self._answered = trio.Event()
        self._waiting = trio.CancelScope()

    @property
    def ending(self) -> Terminal | None:
        return self._seams.ending

    async def batches(self) -> AsyncGenerator[Iterator[Event], None]:
        """Read each batch to its end before asking for the next.

        Raises `RunError` after a `RUN_ERROR`, or if the stream is cut and cannot be rejoined.
        """
        try:
            async with aclosing(self._across_breaks()) as batches:
                async for batch in batches:
                    self._answered.set()
                    yield batch
        finally:
            self._answered.set()
        if isinstance(self.ending, RunErrorEvent):
            raise RunError(self.ending.message, code=self.ending.code)

    async def _across_breaks(self) -> AsyncGenerator[Iterator[Event], None]:
        request, delays = self._request, iter(_REJOIN_DELAYS)
        while True:
            failure: AguiError | None = None
            self._seams.cut = None
            try:
                async with aclosing(self._transport.stream(request)) as stream:
                    while batch := await self._next(stream):
                        position = batch.last_event_id
                        if position != self._position and _POSITION.fullmatch(position):
                            self._position, delays = position, iter(_REJOIN_DELAYS)
                        yield self._checked(merged(batch.events) if self._merge else batch.events)
            except (TransportError, RequestError) as error:
                if not (self._seams.order.running or self.ending or await self._repeats(error)):
                    raise
                failure = error
            if self._hung_up and self._seams.order.running:
                self._chunks = ChunkExpander(PeerProtocolError)  # or it would close its own again
                yield self._checked(map(encode, self._cancellation()))
            failure = self._seams.cut or failure
            if self._is_complete(failure):
                return
            await self._wait_to_rejoin(failure, next(delays, None))
            request = self._rejoining() if self._position else request

    async def stop(self) -> bool:
        """End the run, and return whether it was live. A plain endpoint is hung up on."""
        await self._answered.wait()  # or the stop could overtake the run
        if (stopped := await self.ask_to_stop()) is not None:
            return stopped
        self._hung_up = True
        self._waiting.cancel()
        return self.ending is None

    async def ask_to_stop(self) -> bool | None:
        """Whether the run was live, or `None` if the server is no runtime."""
        if not (self._transport.endpoint.agent or self._can_rejoin):
            return None
        try:
            return await stop(self._transport, self._thread_id, self._run_id)
        except RequestError as error:
            if error.status in (404, 405):
                return None
            raise

    async def _next(self, stream: AsyncGenerator[Batch, None]) -> Batch | None:
        if not self._hung_up:
            seconds = _LINGER_SECONDS if self.ending and self._run_id else math.inf
            with trio.move_on_after(seconds) as self._waiting:
                return await anext(stream, None)
        return None

    async def _repeats(self, error: AguiError) -> bool:
        """Whether to send a run again that was lost before its first event, and may have begun.

        Only this runtime takes the second request for the first, and only it lists a thread's runs.
        """
        if self._run_id and not self._seams.can_repeat and self._transport.endpoint.agent:
            is_refusal = isinstance(error, RequestError) and error.status not in (502, 504)
            if not is_refusal or error.code == "SHUTTING_DOWN":
                with suppress(AguiError), trio.move_on_after(_PROBE_SECONDS):
                    await Threads(self._transport).runs(self._thread_id)
                    self._seams.can_repeat = True
        return bool(self._run_id) and self._seams.can_repeat

    @property
    def _can_rejoin(self) -> bool:
        return bool(self._position) or self._seams.can_repeat

    def _is_complete(self, failure: AguiError | None) -> bool:
        if self._run_id:
            return self.ending is not None
        # After a replay's last event a live run may follow, so only a clean end counts.
        return failure is None and not (self._seams.order.running or self._is_endless)

    def _rejoining(self) -> Request:
        """As a connect, so that no server can take it for a second run."""
        body = run_body(self._thread_id, forwarded_props=self._request.body["forwardedProps"])
        return Request("agent/connect", {}, body, self._position, self._request.query)

    async def _wait_to_rejoin(self, error: AguiError | None, delay: float | None) -> None:
        error = error or TransportError("The server closed it.")
        is_final = isinstance(error, RequestError) and error.status < 500 and not error.retry_after
        if is_final or delay is None or not self._can_rejoin:
            if self._seams.cut:
                raise self._seams.cut
            message = f"The stream ended before its run did. {error.message}"
            raise RunError(message, code="INCOMPLETE_STREAM") from error
        await trio.sleep(delay)

    def _cancellation(self) -> list[Event]:
        finished = RunFinishedEvent(
            thread_id=self._thread_id,
            run_id=self._request.body["runId"],
            outcome=RunFinishedCancelledOutcome(),
        )
        return [*self._seams.order.closing_events(), finished]

    def _checked(self, frames: Iterable[bytes]) -> Iterator[Event]:
        for data in frames:
            if (decoded := decode(data, self._mend)) is None:
                continue
            for event in self._chunks.expand(decoded):
                yield from self._seams.joined(event)


async def stop(transport: Transport, thread_id: str, run_id: str | None = None) -> bool:
    body = {"runId": run_id} if run_id else None
    answer = await transport.fetch(Request("agent/stop", {"threadId": thread_id}, body))
    return isinstance(answer, dict) and answer.get("stopped") is True
