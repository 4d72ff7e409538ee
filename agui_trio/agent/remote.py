"""Another AG-UI endpoint as an agent of this runtime."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import httpx
import trio
from ag_ui.core import (
    Event,
    Message,
    ResumeEntry,
    RunFinishedEvent,
    SystemMessage,
    ToolCallResultEvent,
    ToolMessage,
    UserMessage,
)
from ag_ui.core import EventType as T

from ..client import CANCEL, TransportError
from ..client.calls import resume_entry
from ..client.reader import Reader, run_body
from ..client.sse import HttpTransport
from ..client.transport import Endpoint
from ..errors import AguiError, ConfigurationError, RequestError, RunError
from ..journal.memos import Memo
from ..outbound import open_sender, raw_headers, sender_for
from ..protocol import calls_of, new_id
from ..protocol.events import DeltaEvent
from ..turn import Paused, Profile, Turn
from .page_context import marked_as_data

_STOP_SECONDS = 0.8  # the runtime gives a cancelled pipeline one second
_INSTRUCTIONS_ID = "runtime-instructions"
_NOT_ABOUT_THE_BODY = (401, 403, 429, 502, 503, 504)
_OWED = Memo("remote_interrupts", list[str])
_THREAD_IDS = Memo("remote_thread", str)
_UNTAGGED = {"subagent_run_id": None}


class RemoteAgent:
    """Relays runs to `url`. The endpoint gains this runtime's threads, connect, stop and identity.

    Of the caller's headers only `forward_headers` are passed on, and `headers` win over them.
    `user_header` names a header that carries the caller's id. `timeout` is the longest silence.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        forward_headers: Collection[str] = (),
        user_header: str | None = None,
        description: str = "",
        timeout: float | None = 300,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        self._endpoint = Endpoint.parse(url)
        if self._endpoint.is_websocket:
            raise ConfigurationError("A remote agent's URL must start with http:// or https://.")
        if isinstance(forward_headers, str):
            raise ConfigurationError("forward_headers is a list of names, not a string.")
        raw_headers(headers or {})  # a wrong one should stop start-up, not each run
        self.profile = Profile(description, () if http_client else (open_sender,), acts_alone=True)
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}
        self._user_header = user_header and user_header.lower()
        self._forwarded = {name.lower() for name in forward_headers} - {self._user_header}
        self._timeout = timeout
        self._http_client = http_client

    async def __call__(self, turn: Turn) -> None:
        send = await sender_for(turn, self._http_client)
        transport = HttpTransport(self._endpoint, send, self._headers_for(turn), self._timeout)
        relay = _Relay(turn)
        reader = Reader(transport, "agent/run", relay.request())
        try:
            async with aclosing(reader.batches()) as batches:
                async for batch in batches:
                    for event in batch:
                        await relay.pass_on(event)
        except AguiError as error:
            if isinstance(error, RequestError) and error.status not in _NOT_ABOUT_THE_BODY:
                relay.owe(relay.answers)  # older ones might be refused for ever
            raise _for_clients(error) from error.__cause__ or error
        finally:
            # A plain endpoint stops when the connection closes, but a runtime has to be told.
            if reader.ending is None:
                await _stop(reader, turn)
        assert isinstance(reader.ending, RunFinishedEvent)
        await relay.finish(reader.ending)

    def _headers_for(self, turn: Turn) -> dict[str, str]:
        headers = {name: value for name, value in turn.headers.items() if name in self._forwarded}
        if self._user_header and turn.identity:
            headers[self._user_header] = quote(turn.identity.id, safe="@:|+")
        return headers | self._headers


def _for_clients(error: AguiError) -> AguiError:
    """The remote's address, and the body of its refusal, are for the log alone."""
    if isinstance(error, RequestError):
        told = RunError(f"The remote agent answered HTTP {error.status}.", code="REMOTE_FAILED")
    elif isinstance(error, TransportError):
        told = RunError("The remote agent could not be reached.", code="REMOTE_UNAVAILABLE")
    elif error.__cause__ and error.code == "INCOMPLETE_STREAM":
        told = RunError("The remote agent's stream ended before its run did.", code=error.code)
    else:
        return error
    return told


async def _stop(reader: Reader, turn: Turn) -> None:
    with trio.move_on_after(_STOP_SECONDS, shield=True):
        try:
            await reader.ask_to_stop()
        except AguiError as error:
            turn.log.info("The remote agent did not take the stop: %r", error.message)


class _Relay:
    """One run's request to the remote, and its events on their way back."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._held = turn.run.recorder.branch.history
        self._calls = {call.id: call.function for m in turn.history for call in calls_of(m)}
        self._changed: set[str] = set()
        self._has_no_state = turn.state is None
        self._key = turn.subagent_run_id or ""
        self.answers = {
            interrupt_id: answer.payload if answer.status == "resolved" else CANCEL
            for interrupt_id, answer in turn.answers.items()
            if turn.subagent_run_id in (None, answer.interrupt.subagent_run_id)
        }
        self._repeats: dict[str, list[Event]] = {}
        # The runtime drops what a client sends as the result of a call that waits for approval.
        # Whether it counts is for the remote to say: some read the answer from there.
        paused = {answer.interrupt.tool_call_id for answer in turn.answers.values()}
        self._offered: dict[str, ToolMessage] = {
            message.tool_call_id: message
            for message in turn.input.messages
            if message.role == "tool"
            and message.tool_call_id in paused
            and not self._held.result(message.tool_call_id)
        }

    def request(self) -> dict[str, Any]:
        turn = self._turn
        return run_body(
            self._remote_thread_id(),
            self._messages(),
            state={} if self._has_no_state else turn.state,
            tools=turn.tools.values(),
            context=turn.context,
            forwarded_props=turn.forwarded_props,
            resume=self._resume(),
        )

    def owe(self, interrupt_ids: Iterable[str]) -> None:
        """Keep with the thread which interrupts the remote may still be waiting on."""
        if (owed := list(interrupt_ids)) != self._turn.memo(_OWED).get(self._key, []):
            self._turn.keep(_OWED, self._key, owed)

    async def pass_on(self, event: Event) -> None:
        turn = self._turn
        if self._repeats and getattr(event, "tool_call_id", None) in self._repeats:
            return await self._hold_repeat(event)
        match event.type:
            case T.RUN_STARTED:
                return self.owe(())
            case T.RUN_FINISHED | T.RUN_ERROR:
                self.owe(())
                return turn.usage.extend(event.usage or ())
            case T.TOOL_CALL_START if event.tool_call_id in self._calls:
                self._repeats[event.tool_call_id] = [event]
                return None
            case T.TOOL_CALL_RESULT:
                self._offered.pop(event.tool_call_id, None)
                held = self._held.result(event.tool_call_id)
                if (
                    held
                    and held.content == event.content
                    and held.tool_call_id not in self._changed
                ):
                    return None
            case T.STATE_SNAPSHOT | T.STATE_DELTA if self._has_no_state:
                self._has_no_state = False
                await turn.set_state({})  # what the remote was sent
            case T.MESSAGES_SNAPSHOT:
                if turn.subagent_run_id:  # it would replace the parent's conversation
                    return None
                shown = [message for message in event.messages if message.id != _INSTRUCTIONS_ID]
                event = event.model_copy(update={"messages": shown})
        if isinstance(event, DeltaEvent) and (event.timestamp or event.raw_event):
            # Without these a delta is stored as its text alone.
            event = event.model_copy(update={"timestamp": None, "raw_event": None})
        return await turn.emit(event)

    async def finish(self, ending: RunFinishedEvent) -> None:
        turn = self._turn
        interrupts = getattr(ending.outcome, "interrupts", ())
        waiting = {interrupt.tool_call_id for interrupt in interrupts}
        for call_id, result in self._offered.items():
            if call_id not in waiting and not self._held.result(call_id):  # the remote took it
                await turn.emit(
                    ToolCallResultEvent(
                        message_id=result.id, tool_call_id=call_id, content=result.content
                    )
                )
        if turn.subagent_run_id:
            owner = {"subagent_run_id": turn.subagent_run_id}
            interrupts = [interrupt.model_copy(update=owner) for interrupt in interrupts]
        else:
            turn.set_result(ending.result)
        if interrupts:
            raise Paused(interrupts)

    def _resume(self) -> list[ResumeEntry]:
        """An answer that never got there is settled here, so it is cancelled there."""
        answers = dict.fromkeys(self._turn.memo(_OWED).get(self._key, ()), CANCEL) | self.answers
        self.owe(answers)
        return [resume_entry(*answer) for answer in answers.items()]

    def _remote_thread_id(self) -> str:
        """Its own, since users may choose the same id, and a deleted thread must not come back."""
        ids = self._turn.memo(_THREAD_IDS)
        if self._key not in ids:
            self._turn.keep(_THREAD_IDS, self._key, new_id())
        return ids[self._key]

    def _messages(self) -> list[Message]:
        """A client's system and developer messages get no authority, here as anywhere."""
        turn = self._turn
        messages: list[Message] = []
        if instructions := "\n\n".join(turn.instructions):
            messages.append(SystemMessage(id=_INSTRUCTIONS_ID, content=instructions))
        from_client = turn.run.recorder.journal.tree.from_client
        for message in turn.messages:
            if message.role == "developer" and message.id not in from_client:
                data = marked_as_data({"notice": message.content})
                messages.append(UserMessage(id=message.id, content=data))
            elif message.role not in ("system", "developer"):
                own = message.subagent_run_id is None
                messages.append(message if own else message.model_copy(update=_UNTAGGED))
                messages += filter(None, (self._offered.get(call.id) for call in calls_of(message)))
        return messages

    async def _hold_repeat(self, event: Event) -> None:
        """A call that the thread has goes out again only if it changed: clients double it."""
        call_id = vars(event)["tool_call_id"]
        self._repeats[call_id].append(event)
        if event.type is T.TOOL_CALL_END:
            events, known = self._repeats.pop(call_id), self._calls[call_id]
            arguments = "".join(e.delta for e in events if e.type is T.TOOL_CALL_ARGS)
            if vars(events[0])["tool_call_name"] != known.name or arguments not in (
                "",
                known.arguments,
            ):
                self._changed.add(call_id)
                for held in events:
                    await self._turn.emit(held)
