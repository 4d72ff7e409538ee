"""OpenAI's Chat Completions API, as llama.cpp, vLLM, Ollama and most gateways serve it."""

import os
from collections.abc import Collection, Mapping

from ..turn import ToolSpec, Turn
from .attachments import SAFE_SOURCES, Source
from .base import HttpTerminal
from .chat_extras import unpacked
from .chat_stream import REASONING_FIELDS, ChatCompletion
from .conversation import CallEntry, ModelEntry, Part, UserEntry, entries
from .dialects import CHAT
from .request import Json, ModelRequest
from .tool_specs import name_for_model, offered, schema_for_model

_HEADER_VARIABLES = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


def chat_messages(
    turn: Turn | ModelRequest, sources: Collection[Source] = SAFE_SOURCES
) -> list[Json]:
    """The request's `messages`, with the instructions first."""
    system = "\n\n".join(turn.instructions)
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for entry in entries(turn, CHAT, sources):
        if isinstance(entry, UserEntry):
            messages.append({"role": "user", "content": _content(entry.parts)})
        elif isinstance(entry, ModelEntry):
            messages.append(_assistant(entry))
        else:
            messages.append({"role": "tool", "tool_call_id": entry.call.id, "content": entry.text})
    return messages


def chat_tools(turn: Turn | ModelRequest) -> list[Json]:
    """The turn's tools, as Chat Completions takes them."""
    return [{"type": "function", "function": tool} for tool in offered(turn, CHAT, "parameters")]


def _content(parts: list[Part]) -> str | list[Json]:
    """A string where possible, as some servers take nothing else."""
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    texts = [part for part in parts if isinstance(part, str)]
    return "\n\n".join(texts) if len(texts) == len(parts) else list(map(_part, parts))


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.is_image:
        return {"type": "image_url", "image_url": {"url": part.url}}
    if part.is_audio:
        encoding = "wav" if part.media_type == "audio/wav" else "mp3"
        return {"type": "input_audio", "input_audio": {"data": part.value, "format": encoding}}
    if part.source == "file":
        return {"type": "file", "file": {"file_id": part.value}}
    return {"type": "file", "file": {"filename": part.name, "file_data": part.url}}


def _assistant(entry: ModelEntry) -> Json:
    extras = (entry.calls[0].signed if entry.calls else entry.signed).get("message_extras")
    message: Json = {"role": "assistant", "content": entry.text_with_sources}
    if extras:
        message = unpacked(extras) | message
    chunks: list[Json] = []
    for text, signed in entry.thoughts:  # servers that send reasoning need it back between calls
        if (name := signed.get("field")) in REASONING_FIELDS:
            message[name] = f"{message.get(name, '')}{text}"
        elif name == "content":
            chunks.append({"type": "thinking", "thinking": [_part(text)]})
    if chunks:
        message["content"] = [*chunks, _part(entry.text_with_sources)] if entry.text else chunks
    if entry.calls:
        message["tool_calls"] = list(map(_call, entry.calls))
    return message


def _call(call: CallEntry) -> Json:
    extras = unpacked(call.signed.get("extras"))
    if signature := call.signed.get("thought_signature"):  # as threads of version 0.1 hold it
        extras["extra_content"] = {"google": {"thought_signature": signature}}
    function = {"name": call.name, "arguments": call.arguments_text}
    return extras | {"id": call.id, "type": "function", "function": function}


class OpenAITerminal(HttpTerminal):
    """What OpenAI's two APIs share."""

    default_base_url = "https://api.openai.com/v1"
    base_url_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)

    def provider_headers(self, api_key: str) -> Mapping[str, str]:
        headers = {name: os.environ.get(v, "").strip() for name, v in _HEADER_VARIABLES.items()}
        headers["authorization"] = api_key and f"Bearer {api_key}"
        return {name: value for name, value in headers.items() if value}


class OpenAIChat(OpenAITerminal):
    """Any server with the Chat Completions API: OpenAI, llama.cpp, vLLM, Ollama, a gateway."""

    completion = ChatCompletion

    @property
    def setting_fields(self) -> Mapping[str, str]:
        fields = {
            "temperature": "temperature",
            "maxOutputTokens": "max_completion_tokens",
            "topP": "top_p",
            "stopSequences": "stop",
            "seed": "seed",
            "presencePenalty": "presence_penalty",
            "frequencyPenalty": "frequency_penalty",
        }
        # Some compatible servers ignore the newer name for the limit, without a word.
        compatible = {"maxOutputTokens": "max_tokens", "topK": "top_k"}
        return fields if self.is_hosted else fields | compatible

    def amended(self, options: Json, complaint: str) -> Json | None:
        if options.get("max_tokens") and "max_completion_tokens" in complaint:
            return options | {"max_tokens": None, "max_completion_tokens": options["max_tokens"]}
        if "stream_options" in complaint and "stream_options" not in options:
            return options | {"stream_options": None}
        return None

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        body: Json = {
            "model": request.model,
            "messages": chat_messages(request, self.attachment_sources),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = chat_tools(request)
            if isinstance(choice := request.tool_choice, ToolSpec):
                function = {"name": name_for_model(choice.name)}
                body["tool_choice"] = {"type": "function", "function": function}
            elif choice != "auto":
                body["tool_choice"] = choice
        body = request.with_options(body)
        if request.answer_as:
            shape = {"name": "arguments", "schema": schema_for_model(request.answer_as, CHAT)}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        return "/chat/completions", body
