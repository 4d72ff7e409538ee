"""What a tool returned or raised, as the content of a tool message."""

import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import outcome
import trio
from ag_ui.core import AudioPart, ContentPart, DocumentPart, ImagePart, TextPart, VideoPart

from ..errors import ToolError, sole_exception
from ..protocol.json import to_json
from ..protocol.unanswered import MAY_HAVE_TAKEN_EFFECT
from .function import Tool

MAX_RESULT_CHARACTERS = 100_000

_Part = TextPart | ImagePart | AudioPart | VideoPart | DocumentPart


class Result(NamedTuple):
    content: str | list[ContentPart]
    error_code: str | None = None


async def result_of(
    name: str,
    call: Callable[[], Awaitable[Any]],
    log: logging.Logger | logging.LoggerAdapter[logging.Logger],
    max_characters: int = MAX_RESULT_CHARACTERS,
) -> Result:
    try:
        ended: outcome.Outcome[Any] = outcome.Value(await call())
    except Exception as raised:
        ended = outcome.Error(raised)
    return result_from(name, ended, log, max_characters)


def result_from(
    name: str,
    ended: outcome.Outcome[Any],
    log: logging.Logger | logging.LoggerAdapter[logging.Logger],
    max_characters: int,
) -> Result:
    """A failure is a result too. Only a `ToolError`'s own words reach the model."""
    try:
        return Result(_content(name, ended.unwrap(), max_characters))
    except Exception as raised:
        error = sole_exception(raised)
        if not isinstance(error, ToolError):
            log.exception("The tool %r failed", name)
            error = ToolError(f"The tool {name} failed.")
        return Result(cut(f"Error: {error.message}", max_characters), error.code)


async def within_time_limit(tool: Tool, call: Callable[[], Awaitable[Any]]) -> Any:
    with trio.move_on_after(math.inf if tool.timeout is None else tool.timeout):
        return await call()
    message = f"The tool {tool.name} took over {tool.timeout:g} s. {MAY_HAVE_TAKEN_EFFECT}"
    raise ToolError(message, code="TOOL_TIMEOUT")


def _content(name: str, value: Any, max_characters: int) -> str | list[ContentPart]:
    def text_of(item: Any) -> str:
        try:
            return item if isinstance(item, str) else to_json(item).decode()
        except ValueError as error:
            raise ToolError(f"The tool {name} returned a value that JSON cannot carry.") from error

    items = value if isinstance(value, list | tuple) else [value]
    if not any(isinstance(item, _Part) for item in items):
        return cut(text_of(value), max_characters)
    said = (item for item in items if item is not None and item != "")  # providers refuse ""
    parts = [item if isinstance(item, _Part) else TextPart(text=text_of(item)) for item in said]
    # The texts share the limit, each by its length.
    total = max(max_characters, sum(len(part.text) for part in parts if part.type == "text"))
    return [
        part.model_copy(update={"text": cut(part.text, len(part.text) * max_characters // total)})
        if part.type == "text"
        else part
        for part in parts
    ]


def cut(text: str, max_characters: int) -> str:
    excerpt = Excerpt(max_characters)
    excerpt.add(text)
    return str(excerpt)


class Excerpt:
    """The one place where long output is cut. Both ends are kept: errors tend to come last."""

    def __init__(self, max_characters: int) -> None:
        self._head_size = max_characters * 3 // 4
        self._tail_size = max_characters - self._head_size
        self._head = self._tail = ""
        self._length = 0

    def add(self, text: str) -> None:
        room = self._head_size - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[max(room, len(text) - self._tail_size) :]
        self._tail = tail[max(0, len(tail) - self._tail_size) :]
        self._length += len(text)

    def __str__(self) -> str:
        excess = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{excess} characters cut]\n" if excess else ""
        return f"{self._head}{gap}{self._tail}".encode(errors="replace").decode()
