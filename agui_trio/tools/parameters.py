"""A function's parameters and their hints, behind partials and decorators."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from ..errors import ConfigurationError
from ..turn import Turn


def innermost(function: Callable[..., Any]) -> Any:
    """What a partial or a decorator stands for."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "") or getattr(innermost(function), "__name__", "")


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without those that a partial has fixed, which the model must not override."""
    fixed = inspect.unwrap(function)
    hidden = fixed.keywords if isinstance(fixed, partial) else {}
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"{function!r} cannot be a tool: {error}.") from error
    return [parameter for name, parameter in parameters.items() if name not in hidden]


def hint_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Evaluated one by one: the return type, say, may be imported only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Turn if parameter.name == "turn" else Any
    inner = innermost(function)
    module = sys.modules.get(getattr(inner, "__module__", ""))
    names = {"Turn": Turn, **getattr(inner, "__globals__", vars(module) if module else {})}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        hint = get_type_hints(holder, names, {}, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigurationError(
            f"The type of `{parameter.name}` in the tool {inner!r} cannot be resolved: {error}. "
            "Define or import it at the top level of the module."
        ) from error
    return hint


def is_turn(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return is_turn(get_args(hint)[0])
    return bool(hint in (Turn, Turn | None))
