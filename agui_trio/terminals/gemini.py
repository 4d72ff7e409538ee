"""Google's Gemini API."""

import base64
from collections.abc import Collection, Iterator, Mapping
from typing import ClassVar

import orjson

from ..turn import ToolSpec, Turn
from .attachments import SAFE_SOURCES, Source
from .base import HttpTerminal
from .conversation import ModelEntry, Part, ResultEntry, UserEntry, entries
from .dialects import GEMINI
from .gemini_stream import GeminiCompletion
from .request import Json, ModelRequest, segment
from .signatures import KEPT
from .tool_specs import name_for_model, offered, schema_for_model

# Google's stand-in, for a call that came from elsewhere or lost its signature.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()
_SETTINGS = (
    "temperature",
    "maxOutputTokens",
    "topP",
    "topK",
    "stopSequences",
    "seed",
    "presencePenalty",
    "frequencyPenalty",
)


def gemini_contents(
    turn: Turn | ModelRequest, sources: Collection[Source] = SAFE_SOURCES
) -> list[Json]:
    """The request's `contents`. The instructions belong in its `systemInstruction`."""
    contents: list[Json] = []
    previous, kept = None, turn.memo(KEPT)
    for entry in entries(turn, GEMINI, sources):
        if isinstance(entry, UserEntry):
            role, parts = "user", list(map(_part, entry.parts))
        elif isinstance(entry, ModelEntry):
            role, parts = "model", list(_model_parts(entry, kept))
        else:
            role, parts = "user", [_result_part(entry)]
        if type(entry) is previous:  # a batch's results come together, and with nothing else
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": role, "parts": parts})
        previous = type(entry)
    return contents


def gemini_tools(turn: Turn | ModelRequest) -> list[Json]:
    """The turn's tools, as Gemini takes them."""
    declarations = offered(turn, GEMINI, "parametersJsonSchema")
    return [{"functionDeclarations": declarations}] if declarations else []


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"text": part}
    if part.source == "data":
        return {"inlineData": {"mimeType": part.media_type, "data": part.value}}
    return {"fileData": {"mimeType": part.media_type, "fileUri": part.value}}


def _model_parts(entry: ModelEntry, kept: Mapping[str, str]) -> Iterator[Json]:
    for text, signed in entry.thoughts:
        if "signature" in signed:
            yield {"text": text, "thought": True, "thoughtSignature": signed["signature"]}
    yield from orjson.loads(kept.get(entry.signed.get("kept", ""), "[]"))
    if entry.text or "signature" in entry.signed:
        yield _signed({"text": entry.text}, entry.signed.get("signature"))
    if entry.sources:
        yield {"text": entry.sources}
    for index, call in enumerate(entry.calls):
        part = {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}
        yield _signed(part, call.signed.get("signature", None if index else _NO_SIGNATURE))


def _signed(part: Json, signature: str | None) -> Json:
    return part | {"thoughtSignature": signature} if signature else part


def _result_part(entry: ResultEntry) -> Json:
    response = {"error" if entry.failed else "output": entry.text}
    return {
        "functionResponse": {"id": entry.call.id, "name": entry.call.name, "response": response}
    }


class Gemini(HttpTerminal):
    """Gemini, through Google's own API."""

    completion = GeminiCompletion
    default_base_url = "https://generativelanguage.googleapis.com"
    base_url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    version_path = "/v1"

    @property
    def setting_fields(self) -> Mapping[str, str]:
        return {name: f"generationConfig.{name}" for name in _SETTINGS}

    def provider_headers(self, api_key: str) -> Mapping[str, str]:
        return {"x-goog-api-key": api_key} if api_key else {}

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        body: Json = {"contents": gemini_contents(request, self.attachment_sources)}
        if request.instructions:
            body["systemInstruction"] = {"parts": [{"text": "\n\n".join(request.instructions)}]}
        if request.tools:
            body["tools"] = gemini_tools(request)
            if isinstance(choice := request.tool_choice, ToolSpec):
                names = [name_for_model(choice.name)]
                calling: Json = {"mode": "ANY", "allowedFunctionNames": names}
            else:
                calling = {"mode": "ANY" if choice == "required" else choice.upper()}
            body["toolConfig"] = {"functionCallingConfig": calling}
        body = request.with_options(body)
        if request.answer_as:
            body["generationConfig"] = body.get("generationConfig", {}) | {
                "responseMimeType": "application/json",
                "responseJsonSchema": schema_for_model(request.answer_as, GEMINI),
            }
        return f"{self.model_path(request.model)}:streamGenerateContent?alt=sse", body

    def model_path(self, model: str) -> str:
        return f"/models/{segment(model.removeprefix('models/'))}"
