"""A model's JSON as the values that a tool's schema asks for. Checking them comes afterwards."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jsonpointer import JsonPointerException, resolve_pointer

from ..protocol.json import parse_exact_json

Schema = Mapping[str, Any]

DECIMAL = "decimal"
"""A type beside JSON Schema's own, for a number that must not pass through a float."""

_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_CONTAINERS: dict[type, str] = {list: "array", dict: "object"}


def read_json(text: str, schema: Schema) -> Any:
    """Raises `ValueError`. Integers stay exact, and a list or object sent as text is decoded."""
    return _fitted(parse_exact_json(text.encode()), [schema], schema)


def _fitted(value: Any, schemas: Iterable[Any], root: Schema) -> Any:
    if not isinstance(value, str | Decimal | list | dict):
        return value
    options = _options(schemas, root)
    types = {name for option in options for name in _types(option)}
    if isinstance(value, Decimal):
        return _number(value, types)
    if isinstance(value, str) and types and "string" not in types:
        with suppress(ValueError):
            decoded = parse_exact_json(value.encode())
            value = decoded if _CONTAINERS.get(type(decoded)) in types else value
    if isinstance(value, list):
        return [_fitted(v, (_item(o, n) for o in options), root) for n, v in enumerate(value)]
    if isinstance(value, dict):
        return {k: _fitted(v, (_field(o, k) for o in options), root) for k, v in value.items()}
    return value


def _number(value: Decimal, types: set[str]) -> int | float | str:
    """One that was written with a point or an exponent."""
    if "number" not in types:
        if DECIMAL in types and "string" not in types:
            return str(value)
        if "integer" in types and value == value.to_integral_value():
            return int(value)
    return float(value)


def _options(schemas: Iterable[Any], root: Schema) -> list[Schema]:
    """These schemas, and all that they refer to or combine."""
    found: dict[int, Schema] = {}
    pending = list(schemas)
    while pending:
        if isinstance(schema := pending.pop(), Mapping) and id(schema) not in found:
            found[id(schema)] = schema
            pending += [option for word in _COMBINATIONS for option in schema.get(word, ())]
            if (reference := schema.get("$ref", "")).startswith("#"):
                with suppress(JsonPointerException):
                    pending.append(resolve_pointer(root, reference[1:]))
    return list(found.values())


def _types(schema: Schema) -> list[str]:
    """A schema that says nothing of the type takes a string or a number as it comes."""
    is_open = not any(word in schema for word in ("$ref", *_COMBINATIONS))
    types = schema.get("type", ["string", "number"] if is_open else [])
    return [types] if isinstance(types, str) else list(types)


def _item(schema: Schema, index: int) -> Any:
    leading = schema.get("prefixItems", schema.get("items"))  # older drafts list them in `items`
    is_listed = isinstance(leading, list) and index < len(leading)
    return leading[index] if is_listed else schema.get("items")


def _field(schema: Schema, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))
