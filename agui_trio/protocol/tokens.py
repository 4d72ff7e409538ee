"""Guessing at a number of tokens, where no provider has counted them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from ag_ui.core import Message

from .json import to_json
from .reply import text_of
from .snapshots import calls_of

BYTES_PER_TOKEN = 4

ESTIMATED = " (estimated)"
"""Follows the provider's name. Only a label survives the adding up of a run's usage."""

_MESSAGE_TOKENS = 4
_ATTACHMENT_TOKENS = 1500


class _Offered(Protocol):
    name: str
    description: str
    parameters: Mapping[str, Any]


def estimate_tokens(text: str) -> int:
    """By the bytes of UTF-8, so that other scripts count for more than English."""
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) // BYTES_PER_TOKEN


def preamble_tokens(
    instructions: Iterable[str],
    tools: Iterable[_Offered],
    estimate: Callable[[str], int] = estimate_tokens,
) -> int:
    described = [(tool.name, tool.description, tool.parameters) for tool in tools]
    return sum(map(estimate, [*instructions, to_json(described).decode()]))


def message_tokens(message: Message, estimate: Callable[[str], int] = estimate_tokens) -> int:
    size = _MESSAGE_TOKENS + estimate(text_of(message))
    for call in calls_of(message):
        size += _MESSAGE_TOKENS + estimate(call.function.name + call.function.arguments)
    if isinstance(message.content, list):
        size += _ATTACHMENT_TOKENS * sum(part.type != "text" for part in message.content)
    return size
