"""Reading Google's Gemini API."""

import json
from collections.abc import Mapping
from typing import ClassVar

from ..turn import CallWriter
from .completion import Completion, Finish
from .dialects import GEMINI
from .failures import failure_in_stream
from .partial_arguments import PartialArguments
from .provider_tools import Status
from .request import Json
from .usage import count, total

_FILTERS = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
    "ESCALATION",
    "PUP_LIMITED_DISABLED",
    "MODEL_ARMOR",
)
_TOOL_PARTS = frozenset(("executableCode", "codeExecutionResult", "toolCall", "toolResponse"))


class GeminiCompletion(Completion):
    """Reads a Gemini stream into a turn: `feed` it each chunk, then call `end`."""

    dialect = GEMINI
    stops: ClassVar = {
        "STOP": Finish.DONE,
        "FUNCTION_CALL": Finish.DONE,  # not Google's own, but servers that imitate it send this
        "MAX_TOKENS": Finish.LIMIT,
        "CONTINUATION": Finish.PAUSED,
        "MALFORMED_FUNCTION_CALL": Finish.FUMBLED,
        **dict.fromkeys(_FILTERS, Finish.REFUSED),
    }
    _call: CallWriter | None = None
    _arguments: PartialArguments | None = None
    """Set while the call's arguments are still coming."""
    _tool_parts: tuple[Json, ...] = ()
    _scripts = 0

    def begin(self) -> None:
        super().begin()
        self._continuation: str | None = None

    async def feed(self, event: Json) -> None:
        self.usage = event.get("usageMetadata") or self.usage
        if not (candidates := event.get("candidates")):
            if error := event.get("error"):
                raise failure_in_stream(error, self.model)
            if blocked := (event.get("promptFeedback") or {}).get("blockReason"):
                self.reason = blocked if blocked in _FILTERS else "SAFETY"
            return
        candidate = candidates[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            if len(part) == 1 and (text := part.get("text")):
                await self.say(text)
            else:
                await self._add(part)
        if "groundingMetadata" in candidate or "urlContextMetadata" in candidate:
            await self._ground(candidate)
        self._continuation = candidate.get("continuationToken") or self._continuation
        if reason := candidate.get("finishReason"):
            stuck = reason == "CONTINUATION" and not self._continuation
            self.reason = "MAX_TOKENS" if stuck else str(reason)

    async def seal_message(self) -> None:
        if self.in_message and self._tool_parts:
            self.keep(list(self._tool_parts))
            self._tool_parts = ()
        await super().seal_message()

    def counts(self, usage: Json) -> Mapping[str, int | None]:
        return {
            "input_tokens": total(usage, "promptTokenCount", "toolUsePromptTokenCount"),
            "output_tokens": total(usage, "candidatesTokenCount", "thoughtsTokenCount"),
            "total_tokens": count(usage, "totalTokenCount"),
            "reasoning_tokens": count(usage, "thoughtsTokenCount"),
            "cached_input_tokens": count(usage, "cachedContentTokenCount"),
        }

    def continued(self, body: Json) -> Json:
        return body | {"continuationToken": self._continuation}

    async def _add(self, part: Json) -> None:
        text, signature = part.get("text") or "", part.get("thoughtSignature")
        if (call := part.get("functionCall")) is not None:
            await self._add_to_call(call)
            if signature and self._call:
                self._call.sign(self.seal(signature=signature))
        elif not _TOOL_PARTS.isdisjoint(part):
            await self._show_part(part)
            self._tool_parts += (part,)
        elif "inlineData" in part:
            await self.say("[The model sent media, which a chat message cannot carry.]")
        elif part.get("thought") or not (text or self.in_message):
            await self.think(text)
            if signature:
                await self.end_thought(signature=signature)
        else:
            self.sealed |= {"signature": signature} if signature else {}
            await self.say(text)

    async def _add_to_call(self, piece: Json) -> None:
        if name := piece.get("name"):
            await self._end_arguments()
            self._call = await self.call(name, piece.get("id"))
            if whole := piece.get("args"):
                await self.write(self._call, json.dumps(whole, ensure_ascii=False))
            else:
                self._arguments = PartialArguments()
        for argument in piece.get("partialArgs") or ():
            if not (self._call and self._arguments):
                raise ValueError("arguments came for no call")
            await self.write(self._call, self._arguments.add(argument))
        if not piece.get("willContinue"):
            await self._end_arguments()

    async def _end_arguments(self) -> None:
        arguments, self._arguments = self._arguments, None
        if self._call and arguments:
            await self.write(self._call, arguments.end())

    async def _show_part(self, part: Json) -> None:
        match part:
            case {"executableCode": code}:
                self._scripts += 1
                await self.show_tool(self._scripts, "code_execution", "started", input=code)
            case {"codeExecutionResult": result}:
                status: Status = "completed" if result.get("outcome") == "OUTCOME_OK" else "failed"
                await self.show_tool(self._scripts, "code_execution", status, output=result)
            case {"toolCall": call}:
                name = call.get("toolType", "tool").lower()
                await self.show_tool(call.get("id"), name, "started", input=call.get("args"))
            case {"toolResponse": result}:
                name, output = result.get("toolType", "tool").lower(), result.get("response")
                await self.show_tool(result.get("id"), name, "completed", output=output)

    async def _ground(self, candidate: Json) -> None:
        """Gemini tells of these searches and pages only beside the text that it made of them."""
        grounding = candidate.get("groundingMetadata") or {}
        if queries := grounding.get("webSearchQueries"):
            await self.report_tool(
                "search", "google_search", "completed", input={"queries": queries}
            )
        if pages := (candidate.get("urlContextMetadata") or {}).get("urlMetadata"):
            await self.report_tool("pages", "url_context", "completed", output=pages)
        for chunk in grounding.get("groundingChunks") or ():
            for source in chunk.values():
                self.cite(source)
