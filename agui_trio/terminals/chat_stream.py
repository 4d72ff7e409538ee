"""Reading Chat Completions, in the many ways that servers stream it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..turn import CallWriter
from .chat_extras import NOT_EXTRAS, packed
from .completion import Completion, Finish
from .dialects import CHAT
from .failures import bad_response, failure_in_stream
from .provider_tools import Status
from .request import Json
from .think_tags import ThinkTags
from .usage import count

REASONING_FIELDS = ("reasoning_content", "reasoning")

_READ_HERE = NOT_EXTRAS.union(REASONING_FIELDS)


@dataclass(slots=True)
class _OpenCall:
    id: str | None
    name: str | None = None
    writer: CallWriter | None = None
    arguments: list[str] = field(default_factory=list)
    extras: list[Json] = field(default_factory=list)
    named_again: bool = False
    """The name has come once more since the last arguments."""

    @property
    def is_whole(self) -> bool:
        try:
            json.loads("".join(self.arguments) or "{}")
        except (ValueError, RecursionError):
            return False
        return True


class ChatCompletion(Completion):
    """Reads a Chat Completions stream into a turn: `feed` it each chunk, then call `end`."""

    dialect = CHAT
    stops: ClassVar = {
        **dict.fromkeys(
            ("length", "model_length", "max_tokens", "max_output_tokens"), Finish.LIMIT
        ),
        "model_context_window_exceeded": Finish.LIMIT,
        "content_filter": Finish.REFUSED,
        "malformed_function_call": Finish.FUMBLED,
        **dict.fromkeys(("error", "abort", "insufficient_system_resource"), Finish.FAILED),
    }
    unknown_stop = Finish.DONE  # compatible servers have many words for a natural end

    def begin(self) -> None:
        super().begin()
        self._calls: list[_OpenCall] = []
        self._by_index: dict[object, _OpenCall] = {}
        self._by_id: dict[tuple[object, str], _OpenCall] = {}
        self._tags = ThinkTags()
        self._thinking_in = ""
        """The field of the open reasoning, in which it will go back."""
        self._reasoning_fields: dict[str, bool] = {}
        """Those that the server has sent, and whether any text came in them."""
        self._extras: list[Json] = []
        self._flowing_in: str | None = None
        """The field whose next piece, if it comes alone, can go straight to the client."""
        self._refused = False

    async def feed(self, event: Json) -> None:
        if error := event.get("error"):
            raise failure_in_stream(error, self.model)
        self.usage = event.get("usage") or self.usage
        if not (choices := event.get("choices")):
            if event.get("object") == "error":
                raise failure_in_stream(event, self.model)
            return self._read_totals(event)
        choice = choices[0]
        delta = choice.get("delta") or {}
        only = ""
        for name, value in delta.items():
            if value and name != "role":
                only = "several" if only else name
        if only == self._flowing_in and type(text := delta[only]) is str:
            await (self.say(text) if only == "content" else self.think(text))
        elif only == "tool_calls" and self._calls:
            for piece in delta[only]:
                await self._add_to_call(piece)
        else:
            await self._add(delta)
        if choice.get("finish_reason"):
            self._read_ending(choice)
            self._read_totals(event)
        return None

    async def feed_whole(self, response: Json) -> None:
        for choice in response.get("choices") or ():
            choice["delta"] = choice["message"]
            choice["finish_reason"] = choice.get("finish_reason") or "stop"
            for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
                call["index"] = index
        await self.feed(response)

    async def end(self) -> None:
        await self._add_sorted(*self._tags.rest())
        if self._refused:
            self.reason = "content_filter"
        elif self.last_event_seen:
            self.reason = self.reason or "stop"
        if nameless := [call for call in self._calls if call.writer is None]:
            if self.reason and self.stop is Finish.DONE:
                raise bad_response(f"A tool call has no name: {nameless[0]}")
            self.called = True
        self._seal_extras()
        await super().end()

    def counts(self, usage: Json) -> Mapping[str, int | None]:
        read = count(usage, "prompt_tokens")
        audio = count(usage, "prompt_tokens_details", "audio_tokens") or 0
        return {
            "input_tokens": read + audio if read and audio > read else read,  # Mistral's is apart
            "output_tokens": count(usage, "completion_tokens"),
            "total_tokens": count(usage, "total_tokens"),
            "reasoning_tokens": count(usage, "completion_tokens_details", "reasoning_tokens"),
            "cached_input_tokens": count(usage, "prompt_tokens_details", "cached_tokens"),
            "cache_write_input_tokens": count(usage, "prompt_tokens_details", "cache_write_tokens"),
        }

    def _read_ending(self, choice: Json) -> None:
        """A gateway may call it `tool_calls` or `stop` where the model's own reason says more."""
        reasons = self.reason, choice["finish_reason"], choice.get("native_finish_reason")
        words = [str(reason).lower() for reason in reasons]
        self.reason = next((word for word in words if word in self.stops), words[1])

    def _read_totals(self, event: Json) -> None:
        self.usage = self.usage or (event.get("x_groq") or {}).get("usage") or {}
        for source in event.get("search_results") or event.get("citations") or ():
            self.cite(source if isinstance(source, dict) else {"url": source})

    async def _add(self, delta: Json) -> None:
        thought = field_name = ""
        for name in REASONING_FIELDS:
            if (text := delta.get(name)) is not None:
                self._reasoning_fields.setdefault(name, False)
                if text and not thought:
                    thought, field_name, self._reasoning_fields[name] = text, name, True
        if not delta.keys() <= _READ_HERE:
            self._extras.append({k: v for k, v in delta.items() if k not in _READ_HERE})
            thought = thought or _text_in(delta.get("reasoning_details"))
        if thought:
            await self._add_thought(thought, field_name)
        if content := delta.get("content"):
            await self._add_content(content)
        if text := delta.get("refusal"):
            self._refused = True
            await self.turn.say(text)
        for piece in delta.get("tool_calls") or ():
            await self._add_to_call(piece)
        for note in delta.get("annotations") or ():
            self.cite(note.get("url_citation") or {})
        for tool in delta.get("executed_tools") or ():
            await self._show_executed(tool)

    async def _add_content(self, content: str | list[Json]) -> None:
        if isinstance(content, str):
            await self._add_sorted(
                *("", content) if self._tags.is_over else self._tags.split(content)
            )
            return
        for chunk in content:
            if chunk["type"] == "thinking":
                await self._add_thought(_text_in(chunk["thinking"]), "content")
            elif chunk["type"] == "text":
                await self._add_content(chunk["text"])

    async def _add_sorted(self, thought: str, text: str) -> None:
        if thought:
            await self._add_thought(thought, "")
        if text:
            if self._thinking_in:
                await self._end_thought()
            self._flowing_in = "content" if self._tags.is_over else None
            await self.say(text)

    async def _add_thought(self, thought: str, field_name: str) -> None:
        self._thinking_in = field_name or self._thinking_in
        self._flowing_in = field_name if field_name in REASONING_FIELDS else None
        await self.think(thought)

    async def _end_thought(self) -> None:
        name, self._thinking_in, self._flowing_in = self._thinking_in, "", None
        await self.end_thought(field=name)

    async def _show_executed(self, tool: Json) -> None:
        if self._thinking_in:
            await self._end_thought()
        output = tool.get("output")
        status: Status = "started" if output is None else "completed"
        name = tool.get("name") or tool["type"]
        details = {"input": tool.get("arguments"), "output": output}
        await self.show_tool(tool.get("index"), name, status, **details)

    async def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._by_index.get(index := piece.get("index"))
        if call is None or name or call.named_again or piece.get("id"):
            call, arguments = self._call_for(index, piece.get("id"), name, arguments)
        if not piece.keys() <= NOT_EXTRAS:
            call.extras.append(piece)
        call.arguments.append(arguments)
        if call.writer is None:
            if not call.name:
                return
            if self._thinking_in:
                await self._end_thought()
            call.writer, arguments = await self.call(call.name, call.id), "".join(call.arguments)
        await self.write(call.writer, arguments)

    def _call_for(
        self, index: object, call_id: str | None, name: str | None, arguments: str
    ) -> tuple[_OpenCall, str]:
        """The call that a piece belongs to, and the arguments that it adds.

        Servers leave out the index, repeat it, or repeat the id and name in every piece.
        """
        known = self._by_id.get((index, call_id)) if call_id else None
        call = known or self._by_index.get(index)
        if call is None or call.writer is None:
            is_new = call is None
        elif call_id and not known and (name or not arguments):
            is_new = True
        else:
            begins = arguments.lstrip().startswith("{") and any(call.arguments)
            is_new = (begins and bool(name or call.named_again)) or (name or call.name) != call.name
            is_new = is_new and call.is_whole
            name = name or (call.name if is_new else None)
            if is_new and known and (name, arguments) == (call.name, "".join(call.arguments)):
                return call, ""  # the same call, summed up at its end
        if call is None or is_new:
            self._calls.append(call := _OpenCall(call_id))
        call.named_again = bool(call.name and (name or call.named_again) and not arguments)
        call.id, call.name = call.id or call_id, call.name or name
        if call_id:
            self._by_id[index, call_id] = call
        self._by_index[index] = call
        return call, arguments

    def _seal_extras(self) -> None:
        """A message's go with its first call, as reasoning may have closed the message by now."""
        empty = {name: "" for name, has_text in self._reasoning_fields.items() if not has_text}
        of_message = packed([*self._extras, empty])
        for call in self._calls:
            fields = {"extras": packed(call.extras), "message_extras": of_message}
            if isinstance(call.id, str) and not CHAT.call_ids.fullmatch(call.id):
                fields["id"] = call.id  # LiteLLM packs a signature into it
            if call.writer and (fields := {name: v for name, v in fields.items() if v}):
                call.writer.sign(self.seal(**fields))
            of_message = ""
        if of_message:
            self.sealed["message_extras"] = of_message


def _text_in(blocks: Any) -> str:
    """The readable part of a list of reasoning blocks."""
    if not isinstance(blocks, list):
        return blocks if isinstance(blocks, str) else ""
    return "".join(block.get("text") or block.get("summary") or "" for block in blocks)
