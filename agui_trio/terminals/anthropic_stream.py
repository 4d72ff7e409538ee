"""Reading Anthropic's Messages API."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

from ..turn import ToolSpec, Turn
from .completion import Completion, Finish
from .dialects import ANTHROPIC
from .failures import failure_in_stream
from .provider_tools import Status
from .request import Json
from .usage import count, total

_TEXT_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


async def _unheard(text: str) -> None:
    """The input of a tool that the provider runs itself is shown when it is whole."""


@dataclass(slots=True)
class _Block:
    """Kept whole, as the provider's own tools and a paused turn need it sent back."""

    start: Json
    write: Callable[[str], Awaitable[None]] = _unheard
    pieces: list[str] = field(default_factory=list)

    def whole(self) -> Json:
        kind, text = self.start["type"], "".join(self.pieces)
        if kind in ("text", "thinking"):
            return self.start | {kind: text}
        with suppress(ValueError, RecursionError):
            return self.start | {"input": json.loads(text)}
        return self.start


class AnthropicCompletion(Completion):
    """Reads a Messages API stream into a turn: `feed` it each event, then call `end`."""

    dialect = ANTHROPIC
    stops: ClassVar = {
        "end_turn": Finish.DONE,
        "stop_sequence": Finish.DONE,
        "tool_use": Finish.DONE,
        "max_tokens": Finish.LIMIT,
        "model_context_window_exceeded": Finish.LIMIT,
        "refusal": Finish.REFUSED,
        "pause_turn": Finish.PAUSED,
    }

    def __init__(self, turn: Turn, model: str, answer_as: ToolSpec | None = None) -> None:
        super().__init__(turn, model, answer_as)
        self._before_pause: list[Json] = []
        self._is_needed_back = False

    def begin(self) -> None:
        super().begin()
        self._blocks: dict[int, _Block] = {}

    async def feed(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                block, delta = self._blocks[event["index"]], event["delta"]
                if name := _TEXT_FIELDS.get(delta["type"]):
                    block.pieces.append(text := delta[name])
                    await (self.say if name == "text" else block.write)(text)
                elif delta["type"] == "signature_delta":
                    block.start["signature"] = delta["signature"]
                elif delta["type"] == "citations_delta":
                    earlier = block.start.get("citations") or ()
                    block.start["citations"] = [*earlier, delta["citation"]]
            case "content_block_start":
                self._blocks[event["index"]] = await self._open(event["content_block"])
            case "content_block_stop":
                await self._close(self._blocks[event["index"]])
            case "message_start":
                self.usage = dict(event["message"].get("usage") or {})
            case "message_delta":
                self.reason = str(event["delta"].get("stop_reason") or self.reason)
                latest = event.get("usage") or {}  # cumulative, but it may leave some counts out
                self.usage |= {name: n for name, n in latest.items() if n is not None}
            case "message_stop":
                self.last_event_seen = True
            case kind if kind == "error" or event.get("error"):
                raise failure_in_stream(event.get("error"), self.model)

    async def end(self) -> None:
        if self._is_needed_back and self.stop is Finish.DONE:
            self.keep([*self._before_pause, *self._received()])
        await super().end()

    def counts(self, usage: Json) -> Mapping[str, int | None]:
        read, written = "cache_read_input_tokens", "cache_creation_input_tokens"
        return {
            "input_tokens": total(usage, "input_tokens", read, written),
            "output_tokens": count(usage, "output_tokens"),
            "reasoning_tokens": count(usage, "output_tokens_details", "thinking_tokens"),
            "cached_input_tokens": count(usage, read),
            "cache_write_input_tokens": count(usage, written),
        }

    def continued(self, body: Json) -> Json:
        if body["messages"][-1]["role"] != "assistant":
            body["messages"].append({"role": "assistant", "content": []})
        self._before_pause += self._received()
        body["messages"][-1]["content"] = self._before_pause
        return body

    def _received(self) -> list[Json]:
        """The API sends blocks of blank text between cited ones, but does not take them."""
        blocks: list[Json] = []
        for block in map(_Block.whole, self._blocks.values()):
            if block["type"] != "text" or block["text"].strip():
                blocks.append(block)
            elif blocks and blocks[-1]["type"] == "text":
                blocks[-1]["text"] += block["text"]
        return blocks

    async def _open(self, start: Json) -> _Block:
        block, kind = _Block(start), start["type"]
        if kind == "tool_use":
            block.write = partial(self.write, await self.call(start["name"], start["id"]))
        elif kind in ("text", "thinking"):
            block.write = self.say if kind == "text" else self.think
            block.pieces.append(text := start.get(kind) or "")
            await block.write(text)
        return block

    async def _close(self, block: _Block) -> None:
        match block.start:
            case {"type": "thinking", "signature": str(signature)} if signature:
                await self.end_thought(signature=signature)
            case {"type": "thinking"}:
                await self.turn.end_thought()
            case {"type": "redacted_thinking", "data": data}:
                await self.end_thought(data=data)
            case {"type": "tool_use", "input": arguments}:
                if not any(block.pieces):
                    await block.write(json.dumps(arguments))
            case {"type": "text", "citations": [_, *_] as citations}:
                self._is_needed_back = True
                for citation in citations:
                    self.cite(citation)
            case {"type": "server_tool_use" | "mcp_tool_use", "id": key, "name": name}:
                self._is_needed_back = True
                await self.show_tool(key, name, "started", input=block.whole().get("input"))
            case {"type": str(kind), "tool_use_id": key}:
                self._is_needed_back = True
                output = block.start.get("content")
                is_error = isinstance(output, dict) and "error_code" in output
                status: Status = (
                    "failed" if is_error or block.start.get("is_error") else "completed"
                )
                await self.show_tool(key, kind.removesuffix("_tool_result"), status, output=output)
