"""A run of another agent's: the request that it gets, and its events on their way back."""

import re
from collections.abc import Iterable
from typing import Any

from ag_ui.core import (
    Event,
    Interrupt,
    Message,
    ResumeEntry,
    RunErrorEvent,
    RunFinishedEvent,
    StateSnapshotEvent,
    SystemMessage,
    ToolCallResultEvent,
    ToolMessage,
    UserMessage,
)
from ag_ui.core import EventType as T

from ..client import CANCEL
from ..client.calls import resume_entry
from ..client.reader import run_body
from ..errors import RunError
from ..journal.memos import Memo
from ..protocol import calls_of, new_id
from ..protocol.events import DeltaEvent
from ..turn import Paused, Turn
from . import langgraph
from .page_context import marked_as_data

_INSTRUCTIONS_ID = "runtime-instructions"
_CODE = re.compile(r"[\w.:-]{1,64}")
_OWED = Memo("remote_interrupts", list[str])
_THREAD_IDS = Memo("remote_thread", str)
_UNTAGGED = {"subagent_run_id": None}


class Relay:
    def __init__(self, turn: Turn, *, raw: bool) -> None:
        self._raw = raw
        self._announced: list[Interrupt] = []
        self._turn = turn
        self._held = turn.run.recorder.branch.history
        self._calls = {call.id: call.function for m in turn.history for call in calls_of(m)}
        self._changed: set[str] = set()
        self._has_no_state = turn.state is None
        self._key = turn.subagent_run_id or ""
        self.answers = {
            langgraph.own_id(answer.interrupt): (
                answer.payload if answer.status == "resolved" else CANCEL
            )
            for answer in turn.answers.values()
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

    def request(self, *, for_older_langgraph: bool = False) -> dict[str, Any]:
        turn = self._turn
        command = langgraph.command_for(turn.answers.values()) if for_older_langgraph else {}
        return run_body(
            self._remote_thread_id(),
            self._messages(),
            state={} if self._has_no_state else turn.state,
            tools=turn.tools.values(),
            context=turn.context,
            forwarded_props={**turn.forwarded_props, **(command if self.answers else {})},
            resume=self._resume(),
        )

    def owe(self, interrupt_ids: Iterable[str]) -> None:
        """Keep with the thread which interrupts the remote may still be waiting on."""
        if (owed := list(interrupt_ids)) != self._turn.memo(_OWED).get(self._key, []):
            self._turn.keep(_OWED, self._key, owed)

    def pass_on(self, event: Event) -> None:
        turn = self._turn
        if self._repeats and getattr(event, "tool_call_id", None) in self._repeats:
            return self._hold_repeat(event)
        match event.type:
            case T.RUN_STARTED:
                return self.owe(())
            case T.RUN_FINISHED | T.RUN_ERROR:
                self.owe(())
                return turn.usage.extend(event.usage or ())
            case T.RAW if not self._raw:
                return None
            case T.CUSTOM if event.name == langgraph.ON_INTERRUPT:
                return self._announced.append(langgraph.interrupt_in(event))
            case T.SUBAGENT_ERROR:
                turn.log.warning("A remote sub-agent failed: %r", event.message)
                event = event.model_copy(update={"message": "The sub-agent failed."})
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
                turn.emit_nowait(StateSnapshotEvent(snapshot={}))  # what the remote was sent
            case T.MESSAGES_SNAPSHOT:
                if turn.subagent_run_id:  # it would replace the parent's conversation
                    return None
                shown = [message for message in event.messages if message.id != _INSTRUCTIONS_ID]
                event = event.model_copy(update={"messages": shown})
        if isinstance(event, DeltaEvent) and (event.timestamp or event.raw_event):
            # Without these a delta is stored as its text alone.
            event = event.model_copy(update={"timestamp": None, "raw_event": None})
        elif event.raw_event and not self._raw:
            event = event.model_copy(update={"raw_event": None})
        return turn.emit_nowait(event)

    def finish(self, ending: RunFinishedEvent | RunErrorEvent | None) -> None:
        """End this run as the other one ended."""
        if ending is None:
            message = "The remote agent's stream ended before its run did."
            raise RunError(message, code="INCOMPLETE_STREAM")
        if isinstance(ending, RunErrorEvent):
            raise _failure(ending)
        if ending.outcome and ending.outcome.type == "cancelled":
            raise RunError("The remote agent's run was cancelled.", code="REMOTE_CANCELLED")
        turn = self._turn
        interrupts = getattr(ending.outcome, "interrupts", self._announced)
        waiting = {interrupt.tool_call_id for interrupt in interrupts}
        for call_id, result in self._offered.items():
            if call_id not in waiting and not self._held.result(call_id):  # the remote took it
                turn.emit_nowait(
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

    def _hold_repeat(self, event: Event) -> None:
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
                    self._turn.emit_nowait(held)


def _failure(ending: RunErrorEvent) -> RunError:
    """Frameworks put an exception's text in the message, so that is for the log alone."""
    code = ending.code if _CODE.fullmatch(ending.code or "") else "REMOTE_FAILED"
    error = RunError("The remote agent failed.", code=code)
    error.__cause__ = RunError(f"It said {ending.message!r}, with the code {ending.code!r}.")
    return error
