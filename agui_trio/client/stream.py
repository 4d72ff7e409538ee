"""The events of one exchange with an agent, and what they come to."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from typing import Any, Self

import trio
from ag_ui.core import Event, Message, TokenUsage, aggregate_token_usage
from ag_ui.core import EventType as T

from ..errors import RunError
from ..loops import Home, at_home
from ..protocol import PatchError, Reply, Transcript
from ..protocol.events import label
from .calls import Call

logger = logging.getLogger("agui_trio")

Batches = AsyncGenerator[Iterator[Event], None]

_COMPLETE_A_MESSAGE = {
    T.TEXT_MESSAGE_END,
    T.REASONING_MESSAGE_END,
    T.TOOL_CALL_RESULT,
    T.ACTIVITY_SNAPSHOT,
}


class Exchange:
    """What the runs of one `send` or `connect` have brought so far."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.earlier: set[str] = set()
        self.called: dict[str, None] = {}
        """The ids of the calls that may be the client's to answer, in order."""
        self.usage: list[TokenUsage] = []
        self.result: Any = None
        self.stopped = False
        self.unwatched = False
        """Nobody will see the rest of the events, only what they come to."""

    def applied(self, events: Iterator[Event]) -> Iterator[Event]:
        """Each event takes effect as it is handed on, so the thread never runs ahead of it."""
        for event in events:
            if event.type is not T.TEXT_MESSAGE_CONTENT:
                self._note(event)
            try:
                self.transcript.apply(event)
            except PatchError as error:  # skipped, as the official client does
                logger.warning("Skipped %s: %s", label(event), error)
            yield event

    def reply(self) -> Reply:
        transcript = self.transcript
        return Reply(
            [message for message in transcript.messages if message.id not in self.earlier],
            transcript.state,
            transcript.interrupts,
            aggregate_token_usage(self.usage),
            self.stopped,
            self.result,
        )

    def _note(self, event: Event) -> None:
        match event.type:
            case T.TOOL_CALL_START:
                self.called[event.tool_call_id] = None
            case T.TOOL_CALL_RESULT if self.transcript.interrupts:
                # Its interrupt is settled, even if the run then fails.
                waiting, call_id = self.transcript.interrupts, event.tool_call_id
                self.transcript.interrupts = [i for i in waiting if i.tool_call_id != call_id]
            case T.STATE_DELTA if self.transcript.state is None:
                self.transcript.state = {}  # where the official client starts
            case T.RUN_ERROR:
                self.usage += event.usage or ()
            case T.RUN_FINISHED:
                self.usage += event.usage or ()
                self.result = event.result
                if (outcome := event.outcome) and outcome.type == "success":
                    self.called |= dict.fromkeys(outcome.pending_tool_call_ids or ())
                elif outcome and outcome.type == "cancelled":
                    self.stopped = True


class Stream:
    """The events of one exchange, as they arrive.

    Enter it with ``async with``, then iterate. Leaving it hangs up, but does not stop a run.
    """

    def __init__(self, transcript: Transcript, source: Callable[[Exchange], Batches]) -> None:
        self._home = Home.current()
        self._exchange = Exchange(transcript)
        self._batches = source(self._exchange)
        self._batch: Iterator[Event] = iter(())

    @property
    def reply(self) -> Reply:
        """What has arrived so far."""
        return self._exchange.reply()

    @property
    def result(self) -> Any:
        """The `result` of the last `RUN_FINISHED`."""
        return self._exchange.result

    @at_home
    async def wait(self) -> Reply:
        """Read to the end."""
        self._exchange.unwatched = True
        while True:
            for _ in self._batch:
                pass
            if not await self._next_batch():
                return self.reply

    def next_nowait(self) -> Event | None:
        """The next event, if it has arrived already."""
        return next(self._batch, None)

    def completed_by(self, event: Event) -> Message | Call | None:
        """The message or tool call that the latest event completed, if any."""
        transcript = self._exchange.transcript
        if event.type in _COMPLETE_A_MESSAGE:
            return transcript.message(vars(event)["message_id"])
        if event.type is T.TOOL_CALL_END and (call := transcript.call(event.tool_call_id)):
            return Call.of(call)
        return None

    def completed(self) -> AsyncIterator[Message | Call]:
        """Iterate over this, in place of the events, for whole messages and tool calls."""
        return _Completed(self)

    async def __aenter__(self) -> Self:
        return self

    @at_home
    async def __aexit__(self, *_: object) -> None:
        self._batch = iter(())
        await self._batches.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if trio.lowlevel.in_trio_task():
            await trio.lowlevel.checkpoint_if_cancelled()
        while (event := self.next_nowait()) is None:
            if not await self._next_batch():
                raise StopAsyncIteration
        return event

    @at_home
    async def _next_batch(self) -> bool:
        try:
            self._batch = self._exchange.applied(await anext(self._batches))
        except StopAsyncIteration:
            return False
        except RunError as error:
            error.reply = self.reply
            raise
        return True


class _Completed:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message | Call:
        while (item := self._stream.completed_by(await anext(self._stream))) is None:
            pass
        return item
