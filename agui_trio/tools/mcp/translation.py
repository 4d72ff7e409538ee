"""A server's names, schemas and results, in the forms that model providers accept."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import mcp.types
from ag_ui.core import DataSource, ImagePart, TextPart

from ...errors import ToolError
from ...protocol.json import to_json
from ..arguments import read_json
from ..signature import Arguments, SchemaSignature

_LONGEST_NAME = 64
_PLAIN_SERVER = re.compile(r"[A-Za-z][A-Za-z0-9-]*(_[A-Za-z0-9-]+)*")
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_LARGEST_IMAGE_BYTES = 5_000_000  # in base64
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def tool_name(server: str, tool: str) -> str:
    """`server__tool`. If that needs mending, or could be another pair's, a hash sets it apart."""
    name = f"{server}__{tool}"
    if _PLAIN_SERVER.fullmatch(server) and not _ILLEGAL.search(tool) and len(name) <= _LONGEST_NAME:
        return name
    suffix = "_" + hashlib.sha256(repr((server, tool)).encode()).hexdigest()[:8]
    name = _ILLEGAL.sub("_", f"{server[:20]}__{tool}")
    return (name if name[0].isalpha() else f"_{name}")[: _LONGEST_NAME - len(suffix)] + suffix


class ServerSignature(SchemaSignature):
    """The server checks the arguments: its patterns need be neither Python's nor quick."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.schema = self.reading = {"properties": {}, **schema}

    def validate(self, value: Arguments) -> Arguments:
        return value


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Servers tend to quote the key that they refuse."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return text


def content_of(
    result: mcp.types.CallToolResult, secrets: Iterable[str]
) -> str | list[TextPart | ImagePart]:
    """The text, and then any images. Raises `ToolError` if the tool failed."""
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if result.structured_content is not None and not _repeats(texts, result.structured_content):
        texts.append(to_json(result.structured_content).decode())
    text = redacted("\n".join(texts), secrets)
    if result.is_error:
        raise ToolError(text or "The tool failed.")
    if images := [part for part in parts if isinstance(part, ImagePart)]:
        return [TextPart(text=text), *images] if text else [*images]
    return text or "[No content.]"


def _repeats(texts: list[str], structured: Any) -> bool:
    """Servers are asked to send it as text too. FastMCP wraps what is no object in `result`."""
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        same = [structured, structured["result"]]
    else:
        same = [structured]
    values = list(map(_value_of, texts))
    return bool(texts) and any(said in same for said in (*texts, *values, texts, values))


def _value_of(text: str) -> Any:
    try:
        return read_json(text, {})
    except ValueError:
        return text


def _part(block: mcp.types.ContentBlock) -> str | ImagePart:
    match block:
        case mcp.types.TextContent():
            return block.text
        case mcp.types.ResourceLink():
            return f"{block.name}: {block.uri}"
        case mcp.types.EmbeddedResource(resource=mcp.types.TextResourceContents() as resource):
            return resource.text
        case mcp.types.EmbeddedResource(resource=mcp.types.BlobResourceContents() as resource):
            return _binary(resource.mime_type, resource.blob)
        case _:
            assert not isinstance(block, mcp.types.EmbeddedResource)
            return _binary(block.mime_type, block.data)


def _binary(mime_type: str | None, data: str) -> str | ImagePart:
    """A part that a provider refuses would fail every later turn of the thread."""
    if mime_type is None or mime_type not in _IMAGE_TYPES:
        return f"[Content of type {mime_type or 'unknown'} was left out.]"
    if len(data) > _LARGEST_IMAGE_BYTES:
        return "[An image was left out, as it is too large.]"
    return ImagePart(source=DataSource(value=data, mime_type=mime_type))
