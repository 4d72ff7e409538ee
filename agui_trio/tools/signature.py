"""What a tool takes: the schema for the model, and the check on what the model sends."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, Protocol, get_args, get_origin, get_type_hints

from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema

from ..errors import ConfigurationError, ToolError
from ..protocol import describe
from ..protocol.json import to_json
from ..protocol.schema import schema_fault, schema_problems
from ..turn import Turn
from .arguments import DECIMAL, Schema
from .docstrings import split_docstring

Arguments = dict[str, Any]


class Signature(Protocol):
    schema: Schema
    """What the model is told."""
    reading: Schema
    """What its JSON is read as, before `validate` gets it."""

    def validate(self, value: Arguments) -> Arguments: ...

    def bind(
        self, function: Callable[..., Any], arguments: Arguments, turn: Turn | None
    ) -> Callable[[], Any]: ...


def _invalid(problems: str) -> ToolError:
    return ToolError(f"The arguments are invalid: {problems}", code="BAD_ARGUMENTS")


def _innermost(function: Callable[..., Any]) -> Any:
    """What a partial or a decorator stands for."""
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, partial) else function


def _docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    inner = _innermost(function)
    call = type(inner).__call__
    documented = call if inspect.isfunction(call) and call.__doc__ else inner
    own = getattr(function, "__dict__", {}).get("__doc__")
    text = inspect.cleandoc(own or inspect.getdoc(documented) or "")
    return split_docstring(text, inspect.signature(inner).parameters)


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "") or getattr(_innermost(function), "__name__", "")


def describe_function(function: Callable[..., Any]) -> str:
    return _docstring(function)[0]


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _WithDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": DECIMAL}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without those that a partial has fixed, which the model must not override."""
    inner = _innermost(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigurationError(f"The tool {inner!r} must return its result, not yield it.")
    fixed = inspect.unwrap(function)
    hidden = fixed.keywords if isinstance(fixed, partial) else {}
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"{function!r} cannot be a tool: {error}.") from error
    return [parameter for name, parameter in parameters.items() if name not in hidden]


def _hint(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Evaluated one by one: the return type, say, may be imported only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Turn if parameter.name == "turn" else Any
    inner = _innermost(function)
    module = sys.modules.get(getattr(inner, "__module__", ""))
    names = {"Turn": Turn, **getattr(inner, "__globals__", vars(module) if module else {})}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, names, {}, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigurationError(
            f"The type of `{parameter.name}` in the tool {inner!r} cannot be resolved: {error}. "
            "Define or import it at the top level of the module."
        ) from error


def _is_turn(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return _is_turn(get_args(hint)[0])
    return bool(hint in (Turn, Turn | None))


def _annotated_texts(hint: Any) -> Iterator[str]:
    """The text of `Annotated[str, "text"]`, also inside a union or a list."""
    if get_origin(hint) is Annotated:
        yield from (extra for extra in hint.__metadata__ if isinstance(extra, str))
    for inner in get_args(hint):
        yield from _annotated_texts(inner)


def _inexpressible(function: Callable[..., Any], hints: Mapping[str, Any]) -> ConfigurationError:
    """Pydantic does not say which parameter it failed at."""
    culprit, cure = "a parameter", ""
    for name, hint in hints.items():
        try:
            TypeAdapter(hint).json_schema()
        except PydanticUserError as error:
            culprit, cure = f"`{name}`", " Use JSON's own types, a dataclass or a pydantic model."
            if error.code == "typed-dict-version":
                cure = " Before Python 3.12, import TypedDict from typing_extensions."
            break
    return ConfigurationError(f"JSON cannot express {culprit} in the tool {function!r}.{cure}")


class TypedSignature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._turn_names: list[str] = []
        self._positional: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        hints: dict[str, Any] = {}
        for parameter in _parameters(function):
            name = parameter.name
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ConfigurationError(f"A tool's parameters need names, unlike `{parameter}`.")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            hint = _hint(function, parameter)
            if _is_turn(hint):
                self._turn_names.append(name)
                continue
            # Numbered fields: a parameter may be called `json`, `schema` or `_id`.
            field = f"field_{len(fields)}"
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hint, Field(alias=name)], default)
            self._names[field], hints[name] = name, hint
        try:
            self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except PydanticUserError as error:
            raise _inexpressible(function, hints) from error
        del schema["title"]
        _, notes = _docstring(function)
        for name, described in schema["properties"].items():
            said = notes.get(name), *_annotated_texts(hints.get(name)), described.get("description")
            if description := "\n".join(dict.fromkeys(filter(None, said))):
                described["description"] = description
        self.schema: Schema = schema
        self.reading: Schema = self._model.model_json_schema(schema_generator=_WithDecimals)

    def validate(self, value: Arguments) -> Arguments:
        try:
            model = self._model.model_validate_json(to_json(value))
        except ValidationError as error:
            raise _invalid(describe(error)) from None
        return {name: getattr(model, field) for field, name in self._names.items()}

    def bind(
        self, function: Callable[..., Any], arguments: Arguments, turn: Turn | None
    ) -> Callable[[], Any]:
        named = arguments | dict.fromkeys(self._turn_names, turn)
        positional = [named.pop(name) for name in self._positional]
        return partial(function, *positional, **named)


def check_schema(schema: Mapping[str, Any], *, patterns: bool = True) -> None:
    """That it is a JSON Schema for an object and, with `patterns`, that `re` can read those."""
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise ConfigurationError('A tool\'s schema must have the type "object".')
    if problem := schema_fault(schema, patterns=patterns):
        raise ConfigurationError(f"A tool's schema is invalid: {problem}")


class SchemaSignature:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        check_schema(schema)
        self.schema: Schema = {"type": "object", **schema}
        self.reading: Schema = self.schema

    def validate(self, value: Arguments) -> Arguments:
        if problems := schema_problems(self.schema, value):
            raise _invalid(problems)
        return value

    def bind(
        self, function: Callable[..., Any], arguments: Arguments, turn: Turn | None
    ) -> Callable[[], Any]:
        return partial(function, arguments, turn)
