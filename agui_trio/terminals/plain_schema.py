"""Any JSON Schema, of any draft, in the plain part of draft 2020-12 that providers agree on."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import orjson
from jsonpointer import JsonPointerException, resolve_pointer

from .dialects import Dialect
from .request import Json

_TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")
_CHOICES = ("anyOf", "oneOf")
_BRANCHES = ("allOf", *_CHOICES)
_TUPLE = ("items", "prefixItems", "additionalItems")
_ONE_SCHEMA = ("additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_NOT_AT_ROOT = (*_CHOICES, "enum", "const", "not", "if", "then", "else")
_TOLD_IN_WORDS = (
    *("dependencies", "dependentRequired", "dependentSchemas", "patternProperties"),
    *("unevaluatedItems", "unevaluatedProperties", "contentSchema"),
)
_DEEPEST_BRANCH = 16
_LONGEST_TELLING = 8000


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_pattern(value: Any) -> bool:
    """Only parsed: compiling ten bytes from a client can take milliseconds."""
    unreadable = suppress(re.error, ValueError, OverflowError, RecursionError)
    with warnings.catch_warnings(action="ignore"), unreadable:
        return isinstance(value, str) and bool(re._parser.parse(value))  # type: ignore[attr-defined]
    return False


def _each(names: str, check: Callable[[Any], bool]) -> dict[str, Callable[[Any], bool]]:
    return dict.fromkeys(names.split(), check)


_VALID_IF = {
    **_each("title description format contentEncoding contentMediaType", lambda v: type(v) is str),
    **_each("uniqueItems deprecated readOnly writeOnly", lambda v: type(v) is bool),
    **_each("minimum maximum exclusiveMinimum exclusiveMaximum", _is_number),
    **_each(
        "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains",
        lambda v: type(v) is int and v >= 0,
    ),
    **_each("enum examples", lambda v: type(v) is list and len(v) > 0),
    "multipleOf": lambda v: _is_number(v) and v > 0,
    "pattern": _is_pattern,
}


def plain_schema(original: Json, dialect: Dialect) -> Json:
    """An object at the root, with references only into its `$defs`."""
    rewriter = _Rewriter(original, dialect.bare_references)
    root = rewriter.flattened(original)
    properties, fits = root["properties"], dialect.parameter_names.fullmatch
    if odd := {name: properties.pop(name) for name in list(properties) if not fits(name)}:
        required = root.get("required", ())
        rules = {"properties": odd, "required": [name for name in required if name in odd]}
        _tell(root, "It also takes these properties", rules)
        root["required"] = [name for name in required if name not in odd]
        root["additionalProperties"] = True
    return root | ({"$defs": defs} if (defs := rewriter.definitions()) else {})


class _Rewriter:
    def __init__(self, original: Json, bare_references: bool) -> None:
        self._original = original
        self._bare_references = bare_references
        self._names: dict[
            int, str
        ] = {}  # by the target's identity, as a pointer has many spellings
        self._targets: dict[str, Any] = {}
        self._unwritten: list[str] = []
        self._flattened = {id(original)}

    def definitions(self) -> Json:
        written = {}
        while self._unwritten:
            name = self._unwritten.pop()
            written[name] = self.rewritten(self._targets[name])
        return written

    def rewritten(self, schema: Any) -> Json:
        if not isinstance(schema, dict):
            return {"not": {}} if schema is False else {}
        plain: Json = {}
        untold: Json = {}
        for key, value in schema.items():
            if key in _VALID_IF:
                if _VALID_IF[key](value):
                    plain[key] = value
                elif value is not None:
                    untold[key] = value
            elif key in _TOLD_IN_WORDS:
                untold[key] = value
            elif (kept := self._keyword(key, value)) is not None or key in ("const", "default"):
                plain[key] = kept
        kinds = plain.get("type", ())
        if "array" in kinds or any(key in schema for key in _TUPLE):
            self._add_items(schema, plain)
        if "patternProperties" in untold:
            plain["additionalProperties"] = True
        if "object" in kinds and "properties" not in plain:  # some servers close it otherwise
            plain.setdefault("additionalProperties", True)
            plain["properties"] = {}
        if "properties" in plain:
            for name in plain.get("required", ()):
                plain["properties"].setdefault(name, {})
        _tell(plain, "It must also match", untold)
        if self._bare_references and "$ref" in plain and len(plain) > 1:
            reference = {"$ref": plain.pop("$ref")}
            plain.setdefault("anyOf", [reference])
        return plain

    def flattened(self, schema: Any, depth: int = 0) -> Json:
        """One object that has the properties of all the schema's branches."""
        schema = schema if isinstance(schema, dict) and depth < _DEEPEST_BRANCH else {}
        own = {key: v for key, v in schema.items() if key not in (*_NOT_AT_ROOT, "allOf", "$ref")}
        flat = self.rewritten({"properties": {}} | own | {"type": "object"})
        parts = list(_listed(schema.get("allOf")))
        if (target := self._target(schema.get("$ref"))) and id(target) not in self._flattened:
            self._flattened.add(id(target))
            parts.append(target)
        branches = [self.flattened(part, depth + 1) for part in parts]
        _merge(flat, branches, (name for b in branches for name in b.get("required", ())))
        _tell(flat, "\n".join(b["description"] for b in branches if "description" in b), None)
        for key in _CHOICES:
            if branches := [self.flattened(b, depth + 1) for b in _listed(schema.get(key))]:
                needed = set.intersection(*(set(b.get("required", ())) for b in branches))
                _merge(flat, branches, sorted(needed))
                how_many = "exactly one" if key == "oneOf" else "at least one"
                _tell(flat, f"It must match {how_many} of these", list(map(_outline, branches)))
        rules = {key: schema[key] for key in _NOT_AT_ROOT if key in schema and key not in _CHOICES}
        _tell(flat, "It must also match", rules)
        return flat

    def _keyword(self, key: str, value: Any) -> Any:
        """The value to send, or None to leave the keyword out."""
        if key == "type":
            names = [str(name).lower() for name in (value if type(value) is list else [value])]
            if not names or not set(names) <= set(_TYPES):
                return None
            return list(dict.fromkeys(names)) if type(value) is list else names[0]
        if key == "properties":
            fields = value.items() if isinstance(value, dict) else ()
            return {name: self.rewritten(inner) for name, inner in fields if inner is not False}
        if key == "required":
            names = [name for name in _listed(value) if isinstance(name, str)]
            return list(dict.fromkeys(names)) if type(value) is list else None
        if key in _BRANCHES:
            return list(map(self.rewritten, _listed(value))) or None
        if key in _ONE_SCHEMA:
            return value if value is None or type(value) is bool else self.rewritten(value)
        if key == "$ref":
            return self._reference(value)
        return None if key.startswith("$") or key in (*_TUPLE, "definitions", "id") else value

    def _add_items(self, schema: Json, plain: Json) -> None:
        """A tuple becomes a list of any of its members, with their order in words."""
        members, rest = schema.get("prefixItems"), schema.get("items")
        if isinstance(rest, list):
            members, rest = rest, schema.get("additionalItems")
        if not (members := list(map(self.rewritten, _listed(members)))):
            plain["items"] = {} if rest is False else self.rewritten(rest)
            return
        if rest is False:
            plain["maxItems"] = min(len(members), plain.get("maxItems", len(members)))
        has_rest = plain.get("maxItems", len(members) + 1) > len(members)
        plain["items"] = _any_of([*members, self.rewritten(rest)] if has_rest else members)
        if any(member != plain["items"] for member in members):
            _tell(plain, "Its items begin with these, in this order", list(map(_gist, members)))

    def _reference(self, reference: Any) -> str | None:
        """What a reference points at may have moved, so each target becomes a definition."""
        if (target := self._target(reference)) is None:
            return None
        if id(target) not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            while name in self._targets or not name:
                name = f"{name}_{len(self._targets)}"
            self._names[id(target)], self._targets[name] = name, target
            self._unwritten.append(name)
        return f"#/$defs/{self._names[id(target)]}"

    def _target(self, reference: Any) -> Any:
        with suppress(JsonPointerException, TypeError, ValueError):
            if isinstance(reference, str) and reference.startswith("#"):
                return resolve_pointer(self._original, unquote(reference[1:]))
        return None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _any_of(options: list[Json]) -> Json:
    distinct = list({orjson.dumps(option): option for option in options}.values())
    return {} if {} in distinct else {"anyOf": distinct} if distinct[1:] else distinct[0]


def _merge(flat: Json, branches: list[Json], required: Iterable[str]) -> None:
    options: dict[str, list[Json]] = {}
    for branch in branches:
        for name, schema in branch["properties"].items():
            options.setdefault(name, []).extend([schema] if schema else [])
    for name, schemas in options.items():
        flat["properties"][name] = flat["properties"].get(name) or _any_of(schemas or [{}])
    if names := list(dict.fromkeys([*flat.get("required", ()), *required])):
        flat["required"] = names


def _outline(branch: Json) -> Json:
    """What tells a branch from the others. Its properties are described at the root."""
    properties = {
        name: {key: schema[key] for key in ("const", "enum") if key in schema}
        for name, schema in branch["properties"].items()
    }
    told = {key: branch[key] for key in ("description", "required") if key in branch}
    return told | {"properties": properties}


def _gist(member: Json) -> Json:
    """Without what is nested in it, which would otherwise be told again at every level."""
    return {k: v for k, v in member.items() if k in ("type", "title", "$ref", "const", "enum")}


def _tell(schema: Json, words: str, rules: Any) -> None:
    """Add to the description: `words` alone if `rules` is None, and nothing if they are empty."""
    if rules:
        words = f"{words}: {orjson.dumps(rules).decode()}"
    if words and (rules or rules is None):
        schema["description"] = (
            f"{schema.get('description', '')}\n{words[:_LONGEST_TELLING]}".lstrip()
        )
