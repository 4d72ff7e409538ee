"""Turns a completion's pieces into well-formed messages, so no terminal sends a start or an end."""

from typing import Any

from ag_ui.core import (
    ReasoningEncryptedValueEvent,
    ReasoningEndEvent,
    ReasoningMessageContentEvent,
    ReasoningMessageEndEvent,
    ReasoningMessageStartEvent,
    ReasoningStartEvent,
    TextMessageContentEvent,
    TextMessageEndEvent,
    TextMessageStartEvent,
    ToolCallArgsEvent,
    ToolCallEndEvent,
    ToolCallStartEvent,
)

from ..protocol.events import new_id
from .recorder import DeltaStream, Recorder


class Speaker:
    """Text and calls join one assistant message, and stay open for late fragments.

    Reasoning that follows them ends that message, which keeps the order in which things were said.
    """

    def __init__(self, recorder: Recorder, subagent_run_id: str | None) -> None:
        self.has_spoken = False
        self._recorder = recorder
        self._tag: dict[str, Any] = {"subagent_run_id": subagent_run_id}
        self._message_id: str | None = None
        self._text: DeltaStream | None = None
        self._reasoning: DeltaStream | None = None
        self._calls: list[DeltaStream] = []

    def say(self, text: str) -> None:
        self._recorder.write(self._text or self._open_text(), text)

    def think(self, text: str) -> None:
        self._recorder.write(self._reasoning or self._open_reasoning(), text)

    def open_call(self, name: str, call_id: str | None) -> DeltaStream:
        # Some servers number each completion's calls from zero, but a thread needs them apart.
        if not call_id or call_id in self._recorder.journal.tree.callers:
            call_id = f"call_{new_id().replace('-', '')}"
        self._recorder.emit_own(
            ToolCallStartEvent(
                tool_call_id=call_id,
                tool_call_name=name,
                parent_message_id=self._assistant_message(),
                **self._tag,
            )
        )
        stream = DeltaStream.of(ToolCallArgsEvent(tool_call_id=call_id, delta="", **self._tag))
        self._calls.append(stream)
        return stream

    def end_thought(self, signature: str | None) -> None:
        if signature is not None:
            self._sign("message", (self._reasoning or self._open_reasoning()).target, signature)
        if self._reasoning is not None:
            message_id, self._reasoning = self._reasoning.target, None
            self._recorder.emit_own(ReasoningMessageEndEvent(message_id=message_id, **self._tag))
            self._recorder.emit_own(ReasoningEndEvent(message_id=message_id, **self._tag))

    def sign_call(self, call_id: str, signature: str) -> None:
        self._sign("tool-call", call_id, signature)

    def end_message(self, signature: str | None = None) -> None:
        self.end_thought(None)
        if signature is not None:
            self._sign("message", self._message_id or self._open_text().target, signature)
        self._end_text()
        calls, self._calls = self._calls, []
        for call in calls:
            self._recorder.emit_own(ToolCallEndEvent(tool_call_id=call.target, **self._tag))

    def _assistant_message(self) -> str:
        self.has_spoken = True
        self.end_thought(None)
        self._message_id = self._message_id or new_id()
        return self._message_id

    def _open_text(self) -> DeltaStream:
        ids = {"message_id": self._assistant_message(), **self._tag}
        self._recorder.emit_own(TextMessageStartEvent(role="assistant", **ids))
        self._text = DeltaStream.of(TextMessageContentEvent(delta="", **ids))
        return self._text

    def _end_text(self) -> None:
        text, self._text, self._message_id = self._text, None, None
        if text is not None:
            self._recorder.emit_own(TextMessageEndEvent(message_id=text.target, **self._tag))

    def _open_reasoning(self) -> DeltaStream:
        self.has_spoken = True
        self._end_text()
        ids = {"message_id": new_id(), **self._tag}
        self._recorder.emit_own(ReasoningStartEvent(**ids))
        self._recorder.emit_own(ReasoningMessageStartEvent(**ids))
        self._reasoning = DeltaStream.of(ReasoningMessageContentEvent(delta="", **ids))
        return self._reasoning

    def _sign(self, subtype: Any, entity_id: str, signature: str) -> None:
        self._recorder.emit_own(
            ReasoningEncryptedValueEvent(
                subtype=subtype, entity_id=entity_id, encrypted_value=signature, **self._tag
            )
        )
