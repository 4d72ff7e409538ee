"""The fields that a Chat Completions server adds to a message or a call, and wants back.

Servers name them as they like, so every field that the API does not define is one.
"""

import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import orjson

from ..protocol import parse_json
from .request import Json

_OF_A_MESSAGE = ("role", "content", "name", "refusal", "annotations", "audio", "tool_calls")
_OF_A_CALL = ("index", "id", "type", "function", "function_call", "tool_call_id")
_FOR_THE_READER = ("channel", "token_id", "executed_tools", "images")  # of no use to the model
NOT_EXTRAS = frozenset((*_OF_A_MESSAGE, *_OF_A_CALL, *_FOR_THE_READER))

_PROSE = re.compile(r"text|summary|thinking|reasoning(_\w+)?")
_IDENTITY = ("type", "index", "id", "format")
_FILE_REFERENCE = re.compile(rb'"(file_?(id|uri|url|data)|image_?url)":', re.IGNORECASE)


def packed(pieces: Sequence[Json]) -> str:
    """The extras in a stream's pieces as one JSON object, or nothing if there are none."""
    names = dict.fromkeys(name for piece in pieces for name in piece if name not in NOT_EXTRAS)
    extras = {name: _joined(name, [piece.get(name) for piece in pieces]) for name in names}
    extras = {name: value for name, value in extras.items() if value is not None}
    return json.dumps(extras, separators=(",", ":")) if extras else ""


def unpacked(text: str | None) -> Json:
    """A client has had this, so it may set none of the API's fields, and name no file to open."""
    try:
        extras = parse_json(text.encode()) if text else None
    except ValueError:
        return {}
    return {
        name: value
        for name, value in (extras.items() if isinstance(extras, dict) else ())
        if name not in NOT_EXTRAS and not _FILE_REFERENCE.search(orjson.dumps({name: value}))
    }


def _joined(name: str, pieces: list[Any]) -> Any:
    """A value as the server would have sent it without streaming."""
    pieces = [piece for piece in pieces if piece is not None]
    kinds = set(map(type, pieces))
    if kinds == {str}:  # a label is repeated in each piece, while prose goes on
        return "".join(pieces if _PROSE.fullmatch(name) else dict.fromkeys(pieces))
    if kinds == {dict}:
        keys = dict.fromkeys(chain.from_iterable(pieces))
        return {key: _joined(key, [piece.get(key) for piece in pieces]) for key in keys}
    if kinds == {list}:
        blocks: list[list[Any]] = []
        for piece in pieces:
            for position, item in enumerate(piece):
                if blocks and position == 0 and _continues(blocks[-1], item):
                    blocks[-1].append(item)
                else:
                    blocks.append([item])
        return [_joined("", block) for block in blocks]
    return pieces[-1] if pieces else None


def _continues(block: list[Any], item: Any) -> bool:
    """A block of reasoning comes in fragments, and its signature, which covers them all, last."""
    first, last = block[0], block[-1]
    if not (isinstance(first, dict) and isinstance(item, dict)):
        return False
    if last.get("signature") or not any(map(_PROSE.fullmatch, first)):
        return False
    return all(first.get(k) is None or item.get(k) in (None, first[k]) for k in _IDENTITY)
