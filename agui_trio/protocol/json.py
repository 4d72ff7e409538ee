"""Reading JSON that cannot be trusted, and saying what is wrong with it."""

import gc
import json
import re
from decimal import Decimal
from typing import Any, TypeVar

import orjson
import pydantic_core
from pydantic import BaseModel, ValidationError

from ..errors import RequestError
from ..limits import MAX_NESTING, Limits

Model = TypeVar("Model", bound=BaseModel)

_HIGH, _LOW = rb"[89ab][0-9a-f]{2}", rb"[c-f][0-9a-f]{2}"
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:%b(?!\\ud%b)|(?<!\\ud%b\\ud)%b)" % (_HIGH, _LOW, _HIGH, _LOW), re.IGNORECASE
)
_MOST_PROBLEMS_NAMED = 5
_MOST_FIELDS = 1000
_COUNTED_BYTES = 64 * 1024
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))


def parse_json(text: bytes) -> Any:
    """Parse, or raise `ValueError`. Half an emoji, as JavaScript cuts one, becomes U+FFFD."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg:
            raise
        value = orjson.loads(_mended(text))
    check_nesting(value)
    return value


def parse_request(text: bytes, subject: str, limits: Limits) -> Any:
    """Raises `RequestError`. Values are counted first: parsed, `[],` takes 25 times its size."""
    if len(text) > limits.json_values and _has_more_values(text, limits.json_values):
        message = f"The {subject} is over the limit of {limits.json_values} JSON values."
        raise RequestError(message, status=413, code="TOO_LARGE")
    try:
        return parse_json(text)
    except ValueError as error:
        raise RequestError(f"The {subject} is not acceptable JSON: {error}") from None


def _has_more_values(text: bytes, most: int) -> bool:
    """Counts the commas and opening brackets outside strings, in pieces that take little memory."""
    values = quotes = 0
    escape = b""
    for start in range(0, len(text), _COUNTED_BYTES):
        piece = escape + text[start : start + _COUNTED_BYTES]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escape = b"\\" if piece.endswith(b"\\") else b""
        if quotes % 2 and b'"' not in piece:
            continue  # inside a long string, such as an attachment
        stretches = piece.translate(None, _NOT_STRUCTURE).split(b'"')
        values += sum(map(len, stretches[quotes % 2 :: 2]))
        quotes += len(stretches) - 1
        if values > most or quotes > 4 * (most + 1):  # a key and a value are two strings
            return True
    return False


def parse_exact_json(text: bytes) -> Any:
    """As `parse_json`, but slower: integers may have any size, and other numbers are `Decimal`."""
    parse_json(text)  # the standard parser would take NaN, and nesting until it overflows
    return json.loads(_mended(text), parse_float=Decimal)


def _mended(text: bytes) -> bytes:
    # With escaped backslashes spelt another way, each backslash left starts an escape.
    return _LONE_SURROGATE.sub(rb"\\ufffd", text.replace(b"\\\\", rb"\u005c"))


def check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING):
        if not (level := gc.get_referents(*level)):  # what those containers hold, found in C
            return
    if any(type(item) in (dict, list) for item in level):
        raise ValueError(f"nested more than {MAX_NESTING} levels deep")


def to_json(value: Any) -> bytes:
    """Encode models, dates, sets and the like too, or raise `ValueError`. NaN becomes null."""
    return pydantic_core.to_json(value, by_alias=True, inf_nan_mode="null", bytes_mode="base64")


def as_json(field: str, value: Any) -> Any:
    """A program's value as a request would carry it, or a `RequestError`."""
    try:
        return parse_json(to_json(value))
    except ValueError as error:
        raise RequestError(f"{field}: not JSON: {error}") from error


def copy_json(value: Any) -> Any:
    return orjson.loads(orjson.dumps(value))


def describe(error: ValidationError) -> str:
    """The first few fields at fault, without their values."""
    problems = error.errors(include_url=False, include_input=False, include_context=False)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}"[:300]
        for problem in problems[:_MOST_PROBLEMS_NAMED]
    )


def check_width(field: str, value: Any) -> None:
    """Pydantic collects every fault before it reports one, at a kilobyte each."""
    if isinstance(value, dict) and len(value) > _MOST_FIELDS:
        raise RequestError(f"{field}: more than {_MOST_FIELDS} fields")


def validated(model: type[Model], value: Any) -> Model:
    """A request's JSON as a model, or a `RequestError` naming the field."""
    check_width("body", value)
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise RequestError(describe(error)) from None
