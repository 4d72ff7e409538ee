"""A conversation as its client holds it, and the rounds that answer one prompt."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypedDict, Unpack

import trio
from ag_ui.core import (
    ContentPart,
    Context,
    Event,
    EventType,
    Interrupt,
    Message,
    ResumeEntry,
    ToolCallResultEvent,
    ToolMessage,
    UserMessage,
)

from ..errors import AguiError, RunError, ThreadBusyError
from ..loops import Homed
from ..protocol import Reply, Transcript, new_id
from ..protocol.events import MESSAGE
from .calls import Call, Responder, resume_entry
from .reader import Reader, run_body, stop
from .stream import Batches, Exchange, Stream
from .transport import Transport

Said = str | Sequence[ContentPart] | None


class RunOptions(TypedDict, total=False):
    resume: Mapping[str, Any]
    """An answer, or `CANCEL`, for each open interrupt, by its id."""
    context: Mapping[str, str]
    """What the agent should know, by description."""
    forwarded_props: Mapping[str, Any]


class Thread(Homed):
    """The client's copy of one conversation.

    Made by `Client.thread`. It carries one exchange at a time.
    """

    def __init__(
        self, transport: Transport, responder: Responder, max_rounds: int, thread_id: str
    ) -> None:
        self.id = thread_id
        self._transport = transport
        self._responder = responder
        self._max_rounds = max_rounds
        self._transcript = Transcript()
        self._is_assigned = False
        """The next run must tell a runtime that what its messages leave out is meant."""
        self._exchange: Exchange | None = None
        self._reader: Reader | None = None
        self._responding = trio.CancelScope()

    @property
    def messages(self) -> Sequence[Message]:
        """Assign to it to edit the conversation, or to add a tool result by hand."""
        return tuple(self._transcript.messages)

    @messages.setter
    def messages(self, messages: Iterable[Message | Mapping[str, Any]]) -> None:
        self._hold(list(map(MESSAGE.validate_python, messages)))
        self._is_assigned = True

    def _hold(self, messages: Sequence[Message]) -> None:
        self._transcript.splice([message.id for message in self.messages], messages)
        self._is_assigned = False

    @property
    def state(self) -> Any:
        """The shared state. What it holds goes to the agent with the next run."""
        return self._transcript.state

    @state.setter
    def state(self, state: Any) -> None:
        self._transcript.state = state

    @property
    def interrupts(self) -> Sequence[Interrupt]:
        """What must be answered in `resume` before the thread goes on."""
        return self._transcript.interrupts

    @property
    def pending_calls(self) -> list[Call]:
        """The calls that have no result and wait for no interrupt."""
        waiting = {interrupt.tool_call_id for interrupt in self.interrupts}
        calls = self._transcript.unanswered(self.messages)
        return [Call.of(call) for call in calls if call.id not in waiting]

    async def send(self, prompt: Said = None, **options: Unpack[RunOptions]) -> Reply:
        """Run the agent, and the local tools that it calls, until it has finished or must wait."""
        async with self.stream(prompt, **options) as stream:
            return await stream.wait()

    def stream(self, prompt: Said = None, **options: Unpack[RunOptions]) -> Stream:
        """`send`, with the events as they arrive."""
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"There is no option {min(unknown)!r}.")
        return Stream(self._transcript, partial(self._converse, prompt, options))

    def connect(self, *, follow: bool = False) -> Stream:
        """A runtime's copy of the thread, which replaces this one, and then its live run.

        With `follow` it stays open, and carries later runs, posts and state edits.
        """
        return Stream(self._transcript, partial(self._follow, {"follow": "true"} if follow else {}))

    async def load(self) -> Reply:
        """`connect`, read to its end."""
        async with self.connect() as stream:
            return await stream.wait()

    async def stop(self) -> bool:
        """Stop the live run, and any local tools. Returns whether there was something to stop."""
        if (exchange := self._exchange) is None:
            return await stop(self._transport, self.id)
        exchange.stopped = True
        self._responding.cancel()
        try:
            return await self._reader.stop() if self._reader else True
        except AguiError:
            exchange.stopped = False
            raise

    async def _converse(self, prompt: Said, options: RunOptions, exchange: Exchange) -> Batches:
        resume = [resume_entry(*answer) for answer in options.get("resume", {}).items()]
        content = prompt if isinstance(prompt, str | None) else list(prompt)
        said = [] if content is None else [UserMessage(id=new_id(), content=content)]
        with self._busy(exchange):
            exchange.earlier = {message.id for message in (*self.messages, *said)}
            for rounds_left in reversed(range(self._max_rounds)):
                exchange.called = {i.tool_call_id: None for i in self.interrupts if i.tool_call_id}
                body = self._body(said, resume, options)
                query = {"history": "exact"} if self._is_assigned else {}
                async with self._reading("agent/run", body, query) as batches:
                    async for batch in batches:
                        is_new = said or self._is_assigned
                        yield self._once_started(said, batch) if is_new else batch
                calls = self._local_calls(exchange)
                can_answer = self.interrupts and self._responder.handler
                if exchange.stopped or not (calls or can_answer):
                    return
                if not rounds_left:
                    message = f"The agent had not finished after {self._max_rounds} rounds."
                    raise RunError(message, code="TOO_MANY_ROUNDS")
                results, resume = await self._respond(calls)
                yield map(_as_event, results)
                if exchange.stopped or len(resume) < len(self.interrupts):
                    return

    async def _follow(self, query: Mapping[str, str], exchange: Exchange) -> Batches:
        with self._busy(exchange):
            async with self._reading("agent/connect", run_body(self.id), query) as batches:
                first = await anext(batches, iter(()))  # a refusal must leave the thread as it is
                self._hold(())
                self.state, self._transcript.interrupts = None, ()
                yield first
                async for batch in batches:
                    yield batch

    @contextmanager
    def _busy(self, exchange: Exchange) -> Iterator[None]:
        if self._exchange is not None:
            raise ThreadBusyError
        self._exchange = exchange
        try:
            yield
        finally:
            self._exchange = None

    @asynccontextmanager
    async def _reading(
        self, method: str, body: dict[str, Any], query: Mapping[str, str]
    ) -> AsyncIterator[Batches]:
        unwatched = self._exchange is not None and self._exchange.unwatched
        self._reader = Reader(self._transport, method, body, query=query, merge=unwatched)
        try:
            async with aclosing(self._reader.batches()) as batches:
                yield batches
        finally:
            self._reader = None

    def _body(
        self, said: Sequence[Message], resume: Sequence[ResumeEntry], options: RunOptions
    ) -> dict[str, Any]:
        return run_body(
            self.id,
            [*self.messages, *said],
            state=self.state,
            tools=self._responder.tools.values(),
            context=[
                Context(description=d, value=v) for d, v in options.get("context", {}).items()
            ],
            forwarded_props=options.get("forwarded_props"),
            resume=resume,
        )

    def _once_started(self, said: list[UserMessage], events: Iterator[Event]) -> Iterator[Event]:
        """A prompt joins the thread when its run starts, so a refused one can be sent again."""
        for event in events:
            if event.type is EventType.RUN_STARTED:
                self._transcript.splice((), said)
                said.clear()
                self._is_assigned = False
            yield event

    def _local_calls(self, exchange: Exchange) -> list[Call]:
        tools = self._responder.tools
        calls = self.pending_calls if tools and exchange.called else ()
        return [call for call in calls if call.id in exchange.called and call.name in tools]

    async def _respond(self, calls: Sequence[Call]) -> tuple[list[ToolMessage], list[ResumeEntry]]:
        results: list[ToolMessage] = []
        resume = []

        def keep(result: ToolMessage) -> None:
            self._transcript.add_result(result)
            results.append(result)

        with trio.CancelScope() as self._responding:
            await self._responder.run(calls, keep)
            for interrupt in self.interrupts if self._responder.handler else ():
                resume.append(resume_entry(interrupt.id, await self._responder.ask(interrupt)))
        return results, resume


def _as_event(result: ToolMessage) -> ToolCallResultEvent:
    """So that a stream shows a local tool's result like any other."""
    return ToolCallResultEvent(
        message_id=result.id, tool_call_id=result.tool_call_id, content=result.content
    )
