"""OpenAI's Responses API, without state at the provider: the thread here is the only record."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

from ..turn import CallWriter, ToolSpec, Turn
from .attachments import SAFE_SOURCES, Source
from .completion import Completion, Finish
from .conversation import ModelEntry, Part, UserEntry, entries
from .dialects import RESPONSES
from .failures import failure_in_stream
from .openai_chat import OpenAITerminal
from .provider_tools import Status
from .request import Json, ModelRequest
from .tool_specs import name_for_model, offered, schema_for_model
from .usage import count

_OWN_ITEMS = ("message", "reasoning", "function_call")
_ITEM_OUTPUTS = ("output", "outputs", "result", "results", "tools", "error")
_PHASES = ("commentary", "final_answer")


def responses_input(
    turn: Turn | ModelRequest, sources: Collection[Source] = SAFE_SOURCES
) -> list[Json]:
    """The request's `input`."""
    items: list[Json] = []
    for entry in entries(turn, RESPONSES, sources):
        if isinstance(entry, UserEntry):
            items.append({"role": "user", "content": list(map(_part, entry.parts))})
        elif isinstance(entry, ModelEntry):
            items += _model_items(entry)
        else:
            plain = all(isinstance(part, str) for part in entry.parts)
            output = entry.text if plain else list(map(_part, entry.parts))
            items.append(
                {"type": "function_call_output", "call_id": entry.call.id, "output": output}
            )
    return items


def responses_tools(turn: Turn | ModelRequest) -> list[Json]:
    """The turn's tools, as the Responses API takes them."""
    # Strict mode would make every optional argument required.
    tools = offered(turn, RESPONSES, "parameters")
    return [{"type": "function", **tool, "strict": False} for tool in tools]


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    stored = {"file_id": part.value} if part.source == "file" else None
    if part.is_image:
        return {"type": "input_image", "detail": "auto", **(stored or {"image_url": part.url})}
    if part.is_audio:
        return {"type": "input_audio", **(stored or {"audio_url": part.url})}
    if part.source == "url":
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", **(stored or {"filename": part.name, "file_data": part.url})}


def _model_items(entry: ModelEntry) -> Iterator[Json]:
    for text, signed in entry.thoughts:
        # An id alone would have the provider look the item up, with the server's key.
        if "id" in signed and "encrypted_content" in signed:
            yield {
                "type": "reasoning",
                "id": signed["id"],
                "encrypted_content": signed["encrypted_content"],
                "summary": [{"type": "summary_text", "text": text}] if text else [],
            }
    if entry.text:
        message = {"type": "message", "role": "assistant", "content": entry.text_with_sources}
        phase = entry.signed.get("phase")
        yield message | {"phase": phase} if phase in _PHASES else message
    for call in entry.calls:
        yield {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments_text,
        }


class ResponsesCompletion(Completion):
    """Reads a Responses API stream into a turn: `feed` it each event, then call `end`."""

    dialect = RESPONSES
    stops: ClassVar = {
        "completed": Finish.DONE,
        "max_output_tokens": Finish.LIMIT,
        "incomplete": Finish.LIMIT,  # with no reason given
        "max_messages": Finish.LIMIT,
        "reasoning_deadline_exceeded": Finish.LIMIT,
        "content_filter": Finish.REFUSED,
    }

    def begin(self) -> None:
        super().begin()
        self._calls: dict[object, CallWriter] = {}
        self._streamed: set[object] = set()
        self._refused = self._cut_short = False

    async def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                await self.say(event["delta"])
            case "response.function_call_arguments.delta":
                key = event.get("output_index", event.get("item_id"))
                self._streamed.add(key)
                await self.write(self._calls[key], event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                await self.think(event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                await self.think("\n\n")
            case "response.refusal.delta":
                self._refused = True
                await self.turn.say(event["delta"])
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                await self._open_call(event)
            case "response.output_item.added" if event["item"]["type"] not in _OWN_ITEMS:
                await self._show_item(event, "started")
            case "response.output_text.annotation.added":
                self.cite(event["annotation"])
            case "response.output_item.done":
                await self._end_item(event)
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._end_response(kind.removeprefix("response."), event["response"])
            case kind if kind == "error" or event.get("error"):
                raise failure_in_stream(event.get("error") or event, self.model)

    def counts(self, usage: Json) -> Mapping[str, Any]:
        return {
            "input_tokens": count(usage, "input_tokens"),
            "output_tokens": count(usage, "output_tokens"),
            "total_tokens": count(usage, "total_tokens"),
            "reasoning_tokens": count(usage, "output_tokens_details", "reasoning_tokens"),
            "cached_input_tokens": count(usage, "input_tokens_details", "cached_tokens"),
            "cache_write_input_tokens": count(usage, "input_tokens_details", "cache_write_tokens"),
        }

    async def _open_call(self, event: Json) -> object:
        item = event["item"]
        key = event.get("output_index", item.get("id") or item["call_id"])
        if key not in self._calls:
            self._calls[key] = await self.call(item["name"], item["call_id"])
        return key

    async def _end_item(self, event: Json) -> None:
        match item := event["item"]:
            case {"type": "function_call"}:
                if (key := await self._open_call(event)) not in self._streamed:
                    await self.write(self._calls[key], item.get("arguments") or "")
            case {"type": "reasoning", "encrypted_content": str(content)} if content:
                await self.end_thought(id=item["id"], encrypted_content=content)
            case {"type": "message"}:
                for part in item.get("content") or ():
                    for annotation in part.get("annotations") or ():
                        self.cite(annotation)
                if item.get("status") == "incomplete":  # it stays open for its mark
                    self._cut_short = True
                elif isinstance(phase := item.get("phase"), str):
                    self.sealed["phase"] = phase
                    await self.seal_message()
            case {"type": kind} if kind not in _OWN_ITEMS:
                if item.get("call_id") or kind == "mcp_approval_request":  # ours to answer
                    await self._show_item(event, "not run")
                else:
                    failed = item.get("error") or item.get("status") in ("failed", "incomplete")
                    await self._show_item(event, "failed" if failed else "completed")

    async def _show_item(self, event: Json, status: Status) -> None:
        item = event["item"]
        name = item.get("name") or item["type"].removesuffix("_call")
        about = ("id", "type", "status", "name", "call_id", *_ITEM_OUTPUTS)
        await self.show_tool(
            item.get("id") or event.get("output_index"),
            name,
            status,
            input={key: value for key, value in item.items() if key not in about},
            output={key: item[key] for key in _ITEM_OUTPUTS if item.get(key)},
        )

    def _end_response(self, status: str, response: Json) -> None:
        self.usage = response.get("usage") or {}
        status = response.get("status") or status
        if status == "failed":
            raise failure_in_stream(response.get("error"), self.model)
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        if self._cut_short and reason == "completed":
            reason = "incomplete"
        self.reason = "content_filter" if self._refused else str(reason)
        self.last_event_seen = True


class OpenAI(OpenAITerminal):
    """OpenAI's models, through the Responses API."""

    completion = ResponsesCompletion

    @property
    def setting_fields(self) -> Mapping[str, str]:
        return {
            "temperature": "temperature",
            "maxOutputTokens": "max_output_tokens",
            "topP": "top_p",
        }

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        body: Json = {
            "model": request.model,
            "instructions": "\n\n".join(request.instructions) or None,
            "input": responses_input(request, self.attachment_sources),
            "stream": True,
            "store": False,
        }
        if request.tools:
            body["tools"] = responses_tools(request)
            if isinstance(choice := request.tool_choice, ToolSpec):
                body["tool_choice"] = {"type": "function", "name": name_for_model(choice.name)}
            elif choice != "auto":
                body["tool_choice"] = choice
        body = request.with_options(body)
        if request.answer_as:
            schema = schema_for_model(request.answer_as, RESPONSES)
            shape = {"name": "arguments", "schema": schema, "strict": False}
            body["text"] = body.get("text", {}) | {"format": {"type": "json_schema", **shape}}
        return "/responses", body
