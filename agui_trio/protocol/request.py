"""A run request, from the JSON that real clients send."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson
from ag_ui.core import Message, RunAgentInput

from ..errors import RequestError
from ..limits import DEFAULT_LIMITS, MAX_STATE_BYTES, Limits
from .json import validated

MAX_ID_LENGTH = 256
LEFT_OUT = "leftOut"
"""In the metadata of a text part that stands for an attachment, why that was left out."""

_ATTACHMENTS = ("image", "audio", "video", "document")
_SOURCES = ("data", "url", "file")


def parse_run_input(
    body: Any, limits: Limits = DEFAULT_LIMITS, valid: Sequence[Message] = ()
) -> RunAgentInput:
    """Raises `RequestError`, naming the field. `valid` is what its first messages parse to."""
    for field in ("messages", "tools", "context", "resume"):
        limits.check_count(field, len(_list_in(body, field)))
    messages = [message for message in _list_in(body, "messages") if type(message) is dict]
    for field in ("toolCalls", "tool_calls"):  # the official models take either
        limits.check_count(f"messages' {field}", sum(map(len, _lists_in(messages, field))))
    contents = _lists_in(messages, "content")
    limits.check_count("messages' content parts", sum(map(len, contents)))
    for parts in contents:
        parts[:] = (_known_part(_modern_part(part)) for part in parts)
    request = _validated(body, valid)
    check_id("threadId", request.thread_id)
    check_id("runId", request.run_id)
    for index, tool in enumerate(request.tools or ()):
        if not isinstance(tool.parameters, dict | None):
            raise RequestError(f"tools.{index}.parameters: must be a JSON Schema object")
    if len(orjson.dumps(request.state)) > MAX_STATE_BYTES:
        raise RequestError("state: over the limit of 10 MiB", status=413, code="TOO_LARGE")
    return request


def _validated(body: Any, valid: Sequence[Message]) -> RunAgentInput:
    if valid:
        with suppress(RequestError):  # it would name the wrong message
            request = validated(RunAgentInput, body | {"messages": body["messages"][len(valid) :]})
            request.messages[:0] = valid
            return request
    return validated(RunAgentInput, body)


def check_id(field: str, value: str) -> str:
    if not 0 < len(value) <= MAX_ID_LENGTH:
        raise RequestError(f"{field}: must have 1 to {MAX_ID_LENGTH} characters")
    return value


def left_out_notice(reason: object) -> str:
    return f"[An attachment was left out: {reason}.]"


def _list_in(parent: Any, field: str) -> list[Any]:
    value = parent.get(field) if type(parent) is dict else None
    return value if type(value) is list else []


def _lists_in(parents: list[dict[str, Any]], field: str) -> list[list[Any]]:
    return [value for parent in parents if type(value := parent.get(field)) is list]


def _modern_part(part: Any) -> Any:
    """Clients from before AG-UI 1.0 send every attachment as a `binary` part."""
    if not isinstance(part, dict) or part.get("type") != "binary":
        return part
    kind = str(part.get("mimeType")).partition("/")[0].lower()
    field = next((name for name in ("data", "url") if part.get(name)), "id")
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {
            "type": "file" if field == "id" else field,
            "value": part.get(field),
            "mimeType": part.get("mimeType"),
        },
        "metadata": {"filename": part["filename"]} if part.get("filename") else None,
    }


def _known_part(part: Any) -> Any:
    """A newer client may send kinds that we do not know. A broken known kind is still an error."""
    match part:
        case {"type": str(kind)} if kind != "text" and kind not in _ATTACHMENTS:
            reason = f"this server does not know parts of the kind {kind[:40]!r}"
        case {"type": kind, "source": {"type": str(source)}} if (
            kind != "text" and source not in _SOURCES
        ):
            reason = f"this server does not know sources of the kind {source[:40]!r}"
        case {"source": {"type": "data"} as data} if not (
            data.get("mimeType") or data.get("mime_type")
        ):
            return part | {"source": data | {"mimeType": ""}}  # the browser did not know either
        case _:
            return part
    return {"type": "text", "text": left_out_notice(reason), "metadata": {LEFT_OUT: reason}}
