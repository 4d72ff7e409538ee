"""What to ask instead when a provider turns a request away.

A list of which model takes what would soon be stale, so the provider's answer decides.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ag_ui.core import Message, TextPart, UserMessage

from ..journal.memos import Memo
from ..protocol import calls_of, new_id
from ..turn import ToolSpec, Turn
from .conversation import notice
from .failures import ModelError
from .prompt import Json, Prompt

_ABOUT_SIGNATURES = re.compile(r"signature|thinking|reasoning|encrypted|bound to a", re.IGNORECASE)
_ABOUT_FORCING = re.compile(r"tool.choice|forc(e|ing)", re.IGNORECASE)
_ABOUT_MEDIA = re.compile(
    r"image|audio|video|pdf|document(?!ation)|media|mime|modal|base64|download|(?<!pro)file",
    re.IGNORECASE,
)

_REFUSED = Memo("refused", bool)

_Refusable = Literal["signatures", "attachments"]


class Attempts:
    """The requests of one model call. `unforceable` holds the models known to refuse forcing."""

    def __init__(self, turn: Turn, model: str, options: Json, unforceable: set[str]) -> None:
        self.options = options
        self._turn = turn
        self._model = model
        self._unforceable = unforceable
        self._refused = turn.memo(_REFUSED)
        self._dropped: set[str] = set()
        self._ways_to_force: list[str] = []
        choice = turn.tool_choice
        only = next(iter(turn.tools.values())) if len(turn.tools) == 1 else None
        self._forced = choice if isinstance(choice, ToolSpec) else only
        if turn.tools and choice not in ("auto", "none"):
            self._ways_to_force += [] if model in unforceable else ["natively"]
            self._ways_to_force += ["by schema", "by asking"] if self._forced else ["by asking"]

    def prompt(self) -> Prompt:
        turn, messages = self._turn, self._turn.messages
        if self._dropped or turn.ephemeral or self._refused:
            messages = [self._without_refused(message) for message in messages]
        prompt = Prompt(
            self._model, turn.instructions, messages, turn.tools, turn.tool_choice, self.options
        )
        tool = self._forced
        match self._ways_to_force:
            case ["by schema", *_] if tool:
                words = f"Answer with only the JSON arguments for the tool {tool.name}."
                prompt = replace(prompt, tool_choice="none", answer_as=tool)
            case ["by asking"]:
                words = f"Answer only by calling {f'the tool {tool.name}' if tool else 'a tool'}."
                tools = {tool.name: tool} if tool else turn.tools
                prompt = replace(prompt, tool_choice="auto", tools=tools)
            case _:
                return prompt
        return replace(prompt, messages=_ending_with(messages, words))

    def after_rejection(self, error: ModelError) -> bool:
        """Whether there is something else to ask."""
        if error.code not in ("MODEL_REJECTED", "MODEL_UNAVAILABLE") or error.status is None:
            return False
        rejected = error.code == "MODEL_REJECTED"
        if rejected and _ABOUT_FORCING.search(error.detail) and self._force_another_way():
            return True
        messages = self._turn.messages
        signed = [message for message in messages if _is_signed(message)]
        if rejected and _ABOUT_SIGNATURES.search(error.detail) and self._drop("signatures", signed):
            return True
        unreadable = "input is not supported" in error.detail  # llama.cpp says so with a 500
        if error.status == 413 or unreadable or (rejected and _ABOUT_MEDIA.search(error.detail)):
            if self._drop_attachments(messages):
                return True
            if messages and _has_attachments(messages[-1]):
                message = "The model's provider rejected an attachment. The log says why."
                raise ModelError(message, "UNSUPPORTED_ATTACHMENT") from error.__cause__
        return rejected and self._force_another_way()

    def after_answer(self, called: bool) -> bool:
        """Whether to ask again, as some servers take a forced choice and then ignore it."""
        for key in self._dropped:  # so that later requests start the same, and are not refused
            self._turn.keep(_REFUSED, key, True)
        if self._ways_to_force and not called:
            if self._force_another_way():
                return True
            raise ModelError("The model did not call the tool that it had to.", "MODEL_NO_CALL")
        if self._ways_to_force and self._ways_to_force[0] != "natively":
            self._unforceable.add(self._model)
        return False

    def _force_another_way(self) -> bool:
        if len(self._ways_to_force) < 2:
            return False
        del self._ways_to_force[0]
        self._turn.log.info("Forcing the tool call %s", self._ways_to_force[0])
        return True

    def _drop_attachments(self, messages: Sequence[Message]) -> bool:
        """First those that the model has never answered, then all. Never the user's newest."""
        earlier = messages[:-1] if messages and messages[-1].role == "user" else messages
        answered = max((i for i, m in enumerate(earlier) if m.role == "assistant"), default=0)
        return any(
            self._drop("attachments", list(filter(_has_attachments, suspects)))
            for suspects in (earlier[answered:], earlier)
        )

    def _drop(self, what: _Refusable, messages: Sequence[Message]) -> bool:
        keys = {self._key(what, m) for m in messages if not self._is_refused(what, m)}
        if keys:
            self._turn.log.warning("Asking again without the %s of %d messages", what, len(keys))
        self._dropped |= keys
        return bool(keys)

    def _key(self, what: _Refusable, message: Message) -> str:
        return f"{what}:{self._model}:{message.id}"

    def _is_refused(self, what: _Refusable, message: Message) -> bool:
        if what == "signatures" and self._turn.ephemeral:
            return True  # a suggestion has other tools than the chat that was signed
        key = self._key(what, message)
        return key in self._dropped or key in self._refused

    def _without_refused(self, message: Message) -> Message:
        if _has_attachments(message) and self._is_refused("attachments", message):
            left_out = TextPart(text=notice("the model's provider rejected it"))
            assert isinstance(message.content, list)
            parts = [part if part.type == "text" else left_out for part in message.content]
            return message.model_copy(update={"content": parts})
        if _is_signed(message) and self._is_refused("signatures", message):
            unsigned: Json = {"encrypted_value": None}
            if calls := calls_of(message):
                unsigned = unsigned | {"tool_calls": [c.model_copy(update=unsigned) for c in calls]}
            return message.model_copy(update=unsigned)
        return message


def _is_signed(message: Message) -> bool:
    if message.role == "assistant":
        calls = message.tool_calls
        return bool(message.encrypted_value or (calls and any(c.encrypted_value for c in calls)))
    return message.role == "reasoning" and bool(message.encrypted_value)


def _has_attachments(message: Message) -> bool:
    content = message.content
    return isinstance(content, list) and any(part.type != "text" for part in content)


def _ending_with(messages: list[Message], words: str) -> list[Message]:
    if not messages or (last := messages[-1]).role != "user":
        return [*messages, UserMessage(id=new_id(), content=words)]
    parts = [TextPart(text=last.content)] if isinstance(last.content, str) else last.content
    return [*messages[:-1], last.model_copy(update={"content": [*parts, TextPart(text=words)]})]
