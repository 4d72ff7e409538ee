"""A thread's messages, tidied into entries that any provider accepts.

History may come from another provider, a stopped run or a careless client. None of it may make a
provider refuse the thread for good.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import orjson
from ag_ui.core import AssistantMessage, ToolCall, ToolMessage, UserMessage

from ..errors import ConfigurationError
from ..protocol import parse_json
from ..protocol.json import parse_exact_json
from ..protocol.request import left_out_notice
from ..turn import Turn
from .attachments import Media, Source, Unsupported, admit
from .dialects import Dialect
from .request import Json, ModelRequest
from .signatures import sources_in, unseal
from .tool_specs import name_for_model

Part = str | Media

_LONG_NUMBER = re.compile(r"\d{19}")
_UNSIGNED: Mapping[str, str] = {}
_NOTHING_SAID = "(no message)"
_RESULTS_READ = "I have read the results."


@dataclass(slots=True)
class CallEntry:
    id: str
    name: str
    arguments: Json
    arguments_text: str
    signed: Mapping[str, str]


@dataclass(slots=True)
class UserEntry:
    parts: list[Part]


@dataclass(slots=True)
class ModelEntry:
    thoughts: list[tuple[str, Mapping[str, str]]]
    """The reasoning that led here and that this API signed: its text, and what was sealed."""
    text: str
    signed: Mapping[str, str]
    sources: str = ""
    """A list of what the text cited, to follow it where the API has no better place."""
    calls: Sequence[CallEntry] = ()

    @property
    def text_with_sources(self) -> str:
        return self.text + self.sources


@dataclass(slots=True)
class ResultEntry:
    call: CallEntry
    parts: list[Part]
    failed: bool

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))


Entry = UserEntry | ModelEntry | ResultEntry


def entries(
    turn: Turn | ModelRequest, dialect: Dialect, sources: Collection[Source]
) -> list[Entry]:
    """The user speaks first, and never twice in a row. The model never speaks last.

    An agent has already put each call's one result after it, in the order of the calls.
    """
    found: list[Entry] = []
    thoughts: list[tuple[str, Mapping[str, str]]] = []
    batch: Iterator[tuple[ToolCall, CallEntry]] = iter(())
    used_ids: set[str] = set()
    carried: list[Part] = []
    alternating = isinstance(turn, ModelRequest) and turn.alternating
    for message in turn.messages:
        if carried and message.role != "tool":  # nothing may come between a batch's results
            _add_user(found, carried, alternating)
            carried = []
        if message.role == "reasoning":
            if signed := unseal(dialect.api, message.encrypted_value):
                thoughts.append((message.content, signed))
            continue
        if message.role == "user":
            _add_user(found, _parts(message, dialect, sources) or [_NOTHING_SAID], alternating)
        elif message.role == "assistant" and (entry := _model_entry(message, dialect, thoughts)):
            if calls := message.tool_calls:
                entry.calls = [_call(call, dialect, used_ids) for call in calls]
                batch = zip(calls, entry.calls, strict=True)
            found.append(entry)
        elif message.role == "tool":
            original, call = next(batch, (None, None))
            if not (original and call and original.id == message.tool_call_id):
                raise ConfigurationError("A result is out of place. Wrap the terminal in an Agent.")
            result = ResultEntry(call, _parts(message, dialect, sources), bool(message.error))
            if not dialect.media_in_results:
                carried += _take_media(result)
            found.append(result)
        thoughts = []  # reasoning that led to no answer is refused
    if carried:
        _add_user(found, carried, alternating)
    if not found or not isinstance(found[0], UserEntry):
        found.insert(0, UserEntry([_NOTHING_SAID]))
    if isinstance(found[-1], ModelEntry):
        found.append(UserEntry([_NOTHING_SAID]))
    return found


def _add_user(found: list[Entry], parts: list[Part], alternating: bool) -> None:
    if alternating and found and isinstance(found[-1], ResultEntry):
        found.append(ModelEntry([], _RESULTS_READ, {}))
    if found and isinstance(last := found[-1], UserEntry):
        last.parts += parts
    else:
        found.append(UserEntry(parts))


def _model_entry(
    message: AssistantMessage, dialect: Dialect, thoughts: list[tuple[str, Mapping[str, str]]]
) -> ModelEntry | None:
    text = said if (said := message.content) and not said.isspace() else ""
    if not text and not message.tool_calls:
        return None
    if not (envelope := message.encrypted_value):
        return ModelEntry(thoughts, text, _UNSIGNED)
    return ModelEntry(thoughts, text, unseal(dialect.api, envelope), sources_in(envelope))


def _parts(
    message: UserMessage | ToolMessage, dialect: Dialect, sources: Collection[Source]
) -> list[Part]:
    content = message.content
    if isinstance(content, str):
        return [content] if content and not content.isspace() else []
    parts: list[Part] = []
    for part in content:
        try:
            if part.type != "text":
                parts.append(admit(part, dialect.provider, dialect.media, sources))
            elif part.text.strip():
                parts.append(part.text)
        except Unsupported as reason:
            parts.append(left_out_notice(reason))
    return parts


def _take_media(result: ResultEntry) -> list[Part]:
    """Move a result's media out, for a user message after the batch."""
    media = [part for part in result.parts if isinstance(part, Media)]
    if not media:
        return []
    result.parts = [result.text] if result.text else []
    result.parts.append("[The attachments of this result follow in the next user message.]")
    return [f"Attachments of the result of {result.call.name} ({result.call.id}):", *media]


def _call(call: ToolCall, dialect: Dialect, used_ids: set[str]) -> CallEntry:
    signed = unseal(dialect.api, call.encrypted_value)
    call_id, text = signed.get("id", call.id), call.function.arguments.strip() or "{}"
    if call_id in used_ids or not ("id" in signed or dialect.call_ids.fullmatch(call_id)):
        call_id = f"call_{hashlib.sha256(f'{len(used_ids)}:{call_id}'.encode()).hexdigest()[:24]}"
    used_ids.add(call_id)
    try:
        arguments = parse_json(text.encode())
    except ValueError:
        arguments = None
    if arguments and _LONG_NUMBER.search(text):  # which the fast parser has rounded
        arguments = json.loads(json.dumps(parse_exact_json(text.encode()), default=float))
    if not isinstance(arguments, dict):
        arguments = {"invalid_arguments": text}
        text = orjson.dumps(arguments).decode()
    return CallEntry(call_id, name_for_model(call.function.name), arguments, text, signed)
