"""What one request asks of a model, before it is put in a provider's words."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any
from urllib.parse import quote

import orjson
from ag_ui.core import Message

from ..journal.memos import Memo
from ..protocol.json import to_json
from ..turn import ToolChoice, ToolSpec
from .failures import ModelError

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ModelRequest:
    model: str
    instructions: Sequence[str]
    messages: Sequence[Message]
    tools: Mapping[str, ToolSpec]
    tool_choice: ToolChoice
    options: Json
    memo: Callable[[Memo[str]], Mapping[str, str]]
    answer_as: ToolSpec | None = None
    """Ask for structured output in the shape of this tool's arguments."""
    alternating: bool = False
    """Let the model speak between a tool's result and a user message."""

    def with_options(self, body: Json) -> Json:
        """The body with the options laid over it. An option of `None` removes its field."""
        return {k: value for k, value in merged(body, self.options).items() if value is not None}


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """Objects merge at every depth, and `tools` add up. Any other value replaces."""
    result = dict(under)
    for key, value in over.items():
        old = result.get(key)
        if isinstance(old, Mapping) and isinstance(value, Mapping):
            value = merged(old, value)
        elif key == "tools" and isinstance(old, list) and isinstance(value, list):
            value = old + value
        result[key] = value
    return result


def translated(settings: Mapping[str, Any], fields: Mapping[str, str]) -> tuple[Json, list[str]]:
    """Neutral settings as a provider's (dotted) fields, and the names that it has no field for."""
    options: Json = {}
    for name, value in settings.items():
        if name in fields:
            path = reversed(fields[name].split("."))
            options = merged(options, reduce(lambda inner, key: {key: inner}, path, value))
    return options, [name for name in settings if name not in fields]


def encoded(body: object) -> bytes:
    with suppress(orjson.JSONEncodeError):
        return orjson.dumps(body)
    try:
        return to_json(body)  # slower, but it takes integers of any length
    except ValueError as error:
        message = "The instructions, tools or options hold a value that JSON cannot carry."
        raise ModelError(message) from error


def segment(name: str) -> str:
    """A name as one step of a URL's path. A client may have chosen it."""
    return quote(name, safe=":@") if name.strip(".") else name.replace(".", "%2E")
