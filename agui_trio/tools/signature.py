"""What a tool takes: the schema for the model, and the check on what the model sends."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Protocol, get_args, get_origin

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
from ..loops.places import is_async
from ..protocol import describe
from ..protocol.json import to_json
from ..protocol.schema import schema_fault, schema_problems
from ..turn import Turn
from .arguments import DECIMAL, Schema
from .dependencies import Dependencies, Needs
from .docstrings import split_docstring
from .parameters import hint_of, innermost, name_of, parameters_of

Arguments = dict[str, Any]

logger = logging.getLogger("agui_trio")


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


def _docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    inner = innermost(function)
    call = type(inner).__call__
    documented = call if inspect.isfunction(call) and call.__doc__ else inner
    own = getattr(function, "__dict__", {}).get("__doc__")
    text = inspect.cleandoc(own or inspect.getdoc(documented) or "")
    return split_docstring(text, inspect.signature(inner).parameters)


def describe_function(function: Callable[..., Any]) -> str:
    return _docstring(function)[0]


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _WithDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": DECIMAL}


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
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            inner = innermost(function)
            raise ConfigurationError(f"The tool {inner!r} must return its result, not yield it.")
        self._needs = Needs()
        self._positional: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        hints: dict[str, Any] = {}
        for parameter in parameters_of(function):
            name = parameter.name
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ConfigurationError(f"A tool's parameters need names, unlike `{parameter}`.")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            hint = hint_of(function, parameter)
            if self._needs.take(parameter, hint):
                continue
            if parameter.annotation is parameter.empty:
                logger.warning(
                    "`%s` in the tool %s has no type, so the model must guess, and may send "
                    "anything. Add a hint, such as `%s: str`.",
                    *(name, name_of(function), name),
                )
            # Numbered fields: a parameter may be called `json`, `schema` or `_id`.
            field = f"field_{len(fields)}"
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hint, Field(alias=name)], default)
            self._names[field], hints[name] = name, hint
        self._dependencies = Dependencies(self._needs)
        if not is_async(function):
            self._dependencies.check_for_sync_tool()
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
        def call(**given: Any) -> Any:
            named = arguments | given
            positional = [named.pop(name) for name in self._positional]
            return function(*positional, **named)

        if not self._needs.providers:
            return partial(call, **self._needs.given(turn, {}))
        around = self._dependencies.around if is_async(function) else self._dependencies.around_sync
        return partial(around, call, turn)


class ValueSignature:
    """One value of any type. If it has fields they are the arguments, and else it is `result`."""

    def __init__(self, value_type: Any) -> None:
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(value_type)
            self._is_flat = "properties" in self.adapter.json_schema()
            box = create_model("Result", result=(value_type, ...))
        except PydanticUserError as error:
            raise ConfigurationError(f"JSON cannot express the output {value_type!r}.") from error
        self._arguments: TypeAdapter[Any] = self.adapter if self._is_flat else TypeAdapter(box)
        self.schema: Schema = self._arguments.json_schema(schema_generator=_WithoutTitles)
        self.reading: Schema = self._arguments.json_schema(schema_generator=_WithDecimals)

    def validate(self, value: Arguments) -> Arguments:
        try:
            parsed = self._arguments.validate_json(to_json(value))
        except ValidationError as error:
            raise _invalid(describe(error)) from None
        return {"result": parsed if self._is_flat else parsed.result}

    def bind(
        self, function: Callable[..., Any], arguments: Arguments, turn: Turn | None
    ) -> Callable[[], Any]:
        return partial(function, turn)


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
