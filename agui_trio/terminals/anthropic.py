"""Anthropic's Messages API."""

import os
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import Any, ClassVar

import orjson

from ..turn import ToolSpec, Turn
from .anthropic_stream import AnthropicCompletion
from .attachments import SAFE_SOURCES, Source
from .base import HttpTerminal
from .conversation import CallEntry, Entry, ModelEntry, Part, ResultEntry, UserEntry, entries
from .dialects import ANTHROPIC
from .request import Json, ModelRequest
from .signatures import KEPT
from .tool_specs import name_for_model, offered, schema_for_model
from .usage import count

VERSION = "2026-10-21"

_MAX_TOKENS = 32_000  # the API wants a limit, and every model since Claude 4 takes this one
_TOKENS_AFTER_THINKING = 4096
_EAGER = "eager_input_streaming"  # without it, a long argument arrives all at once


def anthropic_messages(
    turn: Turn | ModelRequest, sources: Collection[Source] = SAFE_SOURCES
) -> list[Json]:
    """The request's `messages`. The instructions belong in its `system`."""
    messages: list[Json] = []
    kept = turn.memo(KEPT)
    for is_model, group in groupby(entries(turn, ANTHROPIC, sources), _is_model):
        said = list(group)
        blocks = _as_received(said, kept) or [block for entry in said for block in _blocks(entry)]
        messages.append({"role": "assistant" if is_model else "user", "content": blocks})
    return messages


def anthropic_tools(turn: Turn | ModelRequest) -> list[Json]:
    """The turn's tools, as the Messages API takes them."""
    eager = {_EAGER: True} if turn.options.get(_EAGER, True) else {}
    return [tool | eager for tool in offered(turn, ANTHROPIC, "input_schema")]


def _is_model(entry: Entry) -> bool:
    return isinstance(entry, ModelEntry)


def _blocks(entry: Entry) -> Iterator[Json]:
    if isinstance(entry, UserEntry):
        return map(_block, entry.parts)
    return _model_blocks(entry) if isinstance(entry, ModelEntry) else iter([_result_block(entry)])


def _as_received(group: list[Entry], kept: Mapping[str, str]) -> list[Json] | None:
    """An answer with its searches and citations, unless a layer has changed what it said."""
    last = group[-1]
    if not isinstance(last, ModelEntry) or not (stored := kept.get(last.signed.get("kept", ""))):
        return None
    blocks: list[Json] = orjson.loads(stored)
    said = [entry for entry in group if isinstance(entry, ModelEntry)]
    calls = [call for entry in said for call in entry.calls]
    uses = [block for block in blocks if block["type"] == "tool_use"]
    received = "".join(block["text"] for block in blocks if block["type"] == "text")
    shown = "".join(entry.text for entry in said)
    if len(uses) != len(calls) or "".join(received.split()) != "".join(shown.split()):
        return None
    for use, call in zip(uses, calls, strict=True):
        use |= _call_block(call)
    return blocks


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {
        "data": {"type": "base64", "media_type": part.media_type, "data": part.value},
        "url": {"type": "url", "url": part.value},
        "file": {"type": "file", "file_id": part.value},
    }[part.source]
    if part.is_image:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": part.name}


def _model_blocks(entry: ModelEntry) -> Iterator[Json]:
    for text, signed in entry.thoughts:
        if "signature" in signed:
            yield {"type": "thinking", "thinking": text, "signature": signed["signature"]}
        elif "data" in signed:
            yield {"type": "redacted_thinking", "data": signed["data"]}
    if entry.text:
        yield {"type": "text", "text": entry.text_with_sources}
    yield from map(_call_block, entry.calls)


def _call_block(call: CallEntry) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _result_block(entry: ResultEntry) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": entry.call.id}
    if entry.parts:
        block["content"] = list(map(_block, entry.parts))
        block["is_error"] = entry.failed
    return block


class Anthropic(HttpTerminal):
    """Claude, through Anthropic's Messages API."""

    completion = AnthropicCompletion
    default_base_url = "https://api.anthropic.com"
    base_url_variable = "ANTHROPIC_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("ANTHROPIC_API_KEY",)
    version_path = "/v1"

    def __init__(self, model: str, *, eager_input_streaming: bool = True, **arguments: Any) -> None:
        super().__init__(model, **arguments)
        if not eager_input_streaming:
            self.options[_EAGER] = False

    @property
    def setting_fields(self) -> Mapping[str, str]:
        """This version of the API has no sampling settings."""
        return {"maxOutputTokens": "max_tokens", "stopSequences": "stop_sequences"}

    def provider_headers(self, api_key: str) -> Mapping[str, str]:
        headers = {"anthropic-version": VERSION}
        if api_key:
            headers["x-api-key"] = api_key
        elif token := os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip():
            headers["authorization"] = f"Bearer {token}"
        return headers

    def amended(self, options: Json, complaint: str) -> Json | None:
        refused = _EAGER in complaint and options.get(_EAGER, True)
        return options | {_EAGER: False} if refused else None

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        body: Json = {
            "model": request.model,
            "messages": anthropic_messages(request, self.attachment_sources),
            "stream": True,
            "cache_control": {"type": "ephemeral"},
        }
        if request.tools:
            body["tools"] = anthropic_tools(request)
            if isinstance(choice := request.tool_choice, ToolSpec):
                body["tool_choice"] = {"type": "tool", "name": name_for_model(choice.name)}
            else:
                body["tool_choice"] = {"type": "any" if choice == "required" else choice}
        body = request.with_options(body)
        body.pop(_EAGER, None)  # it is a field of each tool
        if system := "\n\n".join(request.instructions).strip():
            # A marker of its own lets all threads share the cached tools and instructions.
            marker = {"cache_control": body["cache_control"]} if "cache_control" in body else {}
            body.setdefault("system", [{"type": "text", "text": system, **marker}])
        budget = count(body, "thinking", "budget_tokens") or 0
        if budget and not _may_think(body):
            del body["thinking"]
        body.setdefault("max_tokens", max(_MAX_TOKENS, budget + _TOKENS_AFTER_THINKING))
        if request.answer_as:
            schema = _closed(schema_for_model(request.answer_as, ANTHROPIC))
            shape = {"type": "json_schema", "schema": schema}
            body["output_config"] = body.get("output_config", {}) | {"format": shape}
        return "/messages", body


def _may_think(body: Json) -> bool:
    """Thinking on a budget cannot be forced to a tool, or begin halfway through a tool loop."""
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        return False
    opening = "thinking"
    for message in reversed(body["messages"]):
        kind = message["content"][0]["type"]
        if message["role"] == "assistant":
            opening = kind
        elif kind != "tool_result":
            break
    return opening in ("thinking", "redacted_thinking")


def _closed(schema: Any) -> Any:
    """A schema cut down to what structured output takes. The tool's definition has the rest."""
    if not isinstance(schema, dict):
        return schema
    closed: Json = {}
    for key, value in schema.items():
        if key in ("properties", "$defs") and isinstance(value, dict):
            closed[key] = {name: _closed(inner) for name, inner in value.items()}
        elif key in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            closed["anyOf" if key == "oneOf" else key] = list(map(_closed, value))
        elif key == "items":
            closed[key] = _closed(value)
        elif key in ("type", "enum", "const", "$ref", "required", "description", "title"):
            closed[key] = value
    # Closing an object of free form would leave only {}. Left open, it is refused, as it should be.
    free_form = not closed.get("properties") and schema.get("additionalProperties")
    is_closed = "properties" in closed and not free_form
    return closed | {"additionalProperties": False} if is_closed else closed
