"""What a tool gets from the program and not from the model, such as a database session."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, get_args, get_origin

import anyio
import trio
from pydantic.fields import FieldInfo

from ..errors import ConfigurationError
from ..loops import call_hook, run_on_trio
from ..loops.places import is_async
from ..turn import Turn
from .parameters import hint_of, innermost, is_turn, name_of, parameters_of

Provider = Callable[..., Any]

_CLOSING_SECONDS = 30  # a commit counts

REPLACEMENTS: dict[Provider, Provider] = {}
"""Filled by `agui_trio.testing.override`."""


@dataclass(frozen=True)
class Depends:
    """In ``Annotated[Session, Depends(open_session)]``, gives a parameter what a function gives.

    If the function yields, the rest of it runs after the call. It may take the `Turn`, and
    dependencies of its own. It is called once per tool call.
    """

    dependency: Provider


def provider_of(parameter: inspect.Parameter, hint: Any) -> Provider | None:
    """FastAPI's `Depends` counts too: left to the model, its value could be forged."""
    for mark in (*_marks_in(hint), parameter.default):
        if any(kind.__name__ == "Depends" for kind in type(mark).__mro__):
            provider = mark.dependency or (get_args(hint) or [hint])[0]
            if not callable(provider):
                raise ConfigurationError(f"Depends takes a function, not {provider!r}.")
            return provider  # type: ignore[no-any-return]
    return None


def _marks_in(hint: Any) -> Iterator[Any]:
    hint = getattr(hint, "__value__", hint)  # from a `type` statement
    if get_origin(hint) is Annotated:
        yield from reversed(hint.__metadata__)
    elif type(None) in get_args(hint):
        yield from (mark for inner in get_args(hint) for mark in _marks_in(inner))


@dataclass(frozen=True)
class Needs:
    """The parameters of one function that the runtime fills."""

    turns: list[str] = field(default_factory=list)
    providers: dict[str, Provider] = field(default_factory=dict)

    def take(self, parameter: inspect.Parameter, hint: Any) -> bool:
        """Whether this parameter is one of them."""
        if provider := provider_of(parameter, hint):
            self.providers[parameter.name] = provider
        elif is_turn(hint):
            self.turns.append(parameter.name)
        return parameter.name in self.providers or parameter.name in self.turns

    def given(self, turn: Turn | None, values: Mapping[Provider, Any]) -> dict[str, Any]:
        provided = {name: values[provider] for name, provider in self.providers.items()}
        return dict.fromkeys(self.turns, turn) | provided


class Dependencies:
    """All that one tool depends on, each after what it needs itself."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._declared = _in_order(needs, {})

    async def around(self, call: Callable[..., Awaitable[Any]], turn: Turn | None) -> Any:
        """For an async tool, in its own task."""
        values: dict[Provider, Any] = {}
        with anyio.CancelScope() as closing:
            async with AsyncExitStack() as stack:
                try:
                    for provider, (function, needs) in self._steps().items():
                        bound = partial(function, **needs.given(turn, values))
                        values[provider] = await _enter(stack, bound, turn)
                    return await call(**self._needs.given(turn, values))
                finally:  # on trio, a cancelled call could not await its own clean-up
                    closing.shield = True
                    closing.deadline = anyio.current_time() + _CLOSING_SECONDS
            raise _swallowed()
        raise TimeoutError(f"A dependency took over {_CLOSING_SECONDS} s to close.")

    def around_sync(self, call: Callable[..., Any], turn: Turn | None) -> Any:
        """For a synchronous tool, in its own thread, so nothing is closed while it still runs."""
        values: dict[Provider, Any] = {}
        with ExitStack() as stack:
            for provider, (function, needs) in self._steps().items():
                bound = partial(function, **needs.given(turn, values))
                if _yields(function, inspect.isasyncgenfunction):
                    raise _needs_an_async_tool(function)
                if is_async(function):
                    values[provider] = trio.from_thread.run(call_hook, bound)
                else:
                    values[provider] = stack.enter_context(_as_manager(bound))
            result = call(**self._needs.given(turn, values))
            if inspect.iscoroutine(result) and values:
                result.close()  # it would run after its dependencies had been closed
                raise ConfigurationError("Wrap an async tool with `async def`, not with `def`.")
            return result
        raise _swallowed()

    def check_for_sync_tool(self) -> None:
        for function, _ in self._declared.values():
            if _yields(function, inspect.isasyncgenfunction):
                raise _needs_an_async_tool(function)

    def _steps(self) -> dict[Provider, tuple[Provider, Needs]]:
        return _in_order(self._needs, REPLACEMENTS) if REPLACEMENTS else self._declared


def _in_order(
    needs: Needs, replacements: Mapping[Provider, Provider]
) -> dict[Provider, tuple[Provider, Needs]]:
    steps: dict[Provider, tuple[Provider, Needs]] = {}
    for provider in needs.providers.values():
        function = replacements.get(provider, provider)
        own = _needs_of(function)
        steps |= _in_order(own, replacements) | {provider: (function, own)}
    return steps


def _needs_of(provider: Provider) -> Needs:
    needs = Needs()
    for parameter in parameters_of(provider):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint = hint_of(provider, parameter)
        # FastAPI's Header() and Cookie() are fields. Taken for defaults, they would pass silently.
        is_field = any(isinstance(m, FieldInfo) for m in (*_marks_in(hint), parameter.default))
        if not needs.take(parameter, hint) and (is_field or parameter.default is parameter.empty):
            raise ConfigurationError(
                f"Nothing can fill `{parameter.name}` in the dependency {name_of(provider)}. "
                "A dependency takes the Turn, which has the caller and the headers, or a Depends."
            )
    return needs


async def _enter(stack: AsyncExitStack, provider: partial[Any], turn: Turn | None) -> Any:
    function = provider.func
    if is_async(function):
        return await provider()
    if _yields(function, inspect.isasyncgenfunction):
        is_bare = inspect.isasyncgenfunction(_body_of(function))
        return await stack.enter_async_context(
            asynccontextmanager(provider)() if is_bare else provider()
        )

    async def in_thread(work: Callable[..., Any], *args: Any) -> Any:
        limiter = turn.run.threads if turn else None
        return await run_on_trio(partial(trio.to_thread.run_sync, work, *args, limiter=limiter))

    # Pushed first, so that what the thread opens is closed even if the call is cancelled meanwhile.
    opened = ExitStack()
    stack.push_async_exit(partial(in_thread, opened.__exit__))
    return await in_thread(lambda: opened.enter_context(_as_manager(provider)))


def _as_manager(provider: partial[Any]) -> Any:
    if inspect.isgeneratorfunction(_body_of(provider.func)):
        return contextmanager(provider)()
    is_manager = _yields(provider.func, inspect.isgeneratorfunction)
    return provider() if is_manager else nullcontext(provider())


def _body_of(function: Provider) -> Any:
    is_object = not (inspect.isroutine(function) or inspect.isclass(function))
    return type(function).__call__ if is_object else function


def _yields(function: Provider, is_kind: Callable[[Any], bool]) -> bool:
    """Also behind `contextmanager` or `asynccontextmanager`."""
    return is_kind(_body_of(innermost(function)))


def _needs_an_async_tool(provider: Provider) -> ConfigurationError:
    return ConfigurationError(
        f"The dependency {name_of(provider)} is async and yields, so its tool needs `async def`."
    )


def _swallowed() -> RuntimeError:
    return RuntimeError("A dependency swallowed its tool's exception. Raise it again.")
