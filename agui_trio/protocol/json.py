"""Reading JSON that cannot be trusted, and saying what is wrong with it."""

import json
import re
from decimal import Decimal
from typing import Any, TypeVar

import orjson
import pydantic_core
from pydantic import BaseModel, ValidationError

from ..errors import RequestError
from ..limits import MAX_NESTING

Model = TypeVar("Model", bound=BaseModel)

_HIGH, _LOW = rb"[89ab][0-9a-f]{2}", rb"[c-f][0-9a-f]{2}"
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:%b(?!\\ud%b)|(?<!\\ud%b\\ud)%b)" % (_HIGH, _LOW, _HIGH, _LOW), re.IGNORECASE
)
_MOST_PROBLEMS_NAMED = 5
_MOST_FIELDS = 1000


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


def parse_exact_json(text: bytes) -> Any:
    """As `parse_json`, but slower: integers may have any size, and other numbers are `Decimal`."""
    parse_json(text)  # the standard parser would take NaN, and nesting until it overflows
    return json.loads(_mended(text), parse_float=Decimal)


def _mended(text: bytes) -> bytes:
    # With escaped backslashes spelt another way, each backslash left starts an escape.
    return _LONE_SURROGATE.sub(rb"\\ufffd", text.replace(b"\\\\", rb"\u005c"))


def check_nesting(value: Any) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_NESTING):
        if not level:
            return
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise ValueError(f"nested more than {MAX_NESTING} levels deep")


def to_json(value: Any) -> bytes:
    """Encode models, dates, sets and the like too, or raise `ValueError`. NaN becomes null."""
    return pydantic_core.to_json(value, by_alias=True, inf_nan_mode="null", bytes_mode="base64")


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
