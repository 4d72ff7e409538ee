"""Things that outlive a run: connection pools, tool servers, caches."""

import contextvars
import inspect
import logging
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import trio

from ..errors import AguiError, ConfigurationError, sole_exception
from ..loops import run_on_trio
from ..loops.places import Place, run_at
from ..turn.contract import Opener

Value = TypeVar("Value")

logger = logging.getLogger("agui_trio")

_CLEAN_UP_SECONDS = 3
_MOST_OF_A_KIND = 1000

_Name = tuple[Hashable, ...]
"""What opens a resource, and then the values that it is given."""


@dataclass(eq=False, slots=True)
class _Held:
    opener: Opener
    place: Place
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ready: trio.Event = field(default_factory=trio.Event)
    closed: trio.Event = field(default_factory=trio.Event)
    value: Any = None
    error: BaseException | None = None


class Resources:
    """Each is entered and left by one task. One that fails is opened again when next needed."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._held: dict[_Name, _Held] = {}
        self._closing = trio.Event()

    def open_soon(self, opener: Opener, place: Place) -> _Held:
        name = _name_of(opener)
        if name not in self._held:
            self._check_is_not_per_run(name)
            self._held[name] = _Held(opener, place)
            # An empty context, or it would keep the first user's request alive.
            contextvars.Context().run(self._nursery.start_soon, self._hold, name)
        return self._held[name]

    async def get(
        self, opener: Callable[[], AbstractAsyncContextManager[Value]], place: Place
    ) -> Value:
        held = self.open_soon(opener, place)
        if not held.ready.is_set():
            await held.ready.wait()
        if isinstance(held.error, AguiError):
            raise AguiError(held.error.message, code=held.error.code)
        if held.error is not None:
            raise AguiError("Something that the agent needs is unavailable.", code="UNAVAILABLE")
        value: Value = held.value
        return value

    async def close(self) -> None:
        """Leave each as a ``with`` block ends, so that its clean-up runs, and may wait."""
        self._closing.set()
        everything = list(self._held.values())
        for held in everything:
            held.scope.deadline = trio.current_time() + _CLEAN_UP_SECONDS * held.ready.is_set()
        for held in everything:
            await held.closed.wait()

    async def _hold(self, name: _Name) -> None:
        held = self._held[name]

        async def lend() -> None:
            held.ready.set()
            await self._closing.wait()

        async def keep_open() -> None:
            async with held.opener() as held.value:
                await run_on_trio(lend)

        try:
            with held.scope:
                await run_at(held.place, keep_open)
            if held.scope.cancelled_caught and held.ready.is_set():
                logger.warning("The resource %r took too long to close", held.opener)
        except Exception as error:
            logger.exception("The resource %r failed", held.opener)
            held.error = sole_exception(error)
        finally:
            del self._held[name]
            held.ready.set()
            held.closed.set()

    def _check_is_not_per_run(self, name: _Name) -> None:
        if sum(other[0] == name[0] for other in self._held) >= _MOST_OF_A_KIND:
            raise ConfigurationError(
                f"turn.resource has opened {_MOST_OF_A_KIND} resources from one function, whose "
                "values differ from run to run. Open such things in the run, with `async with`."
            )


def _name_of(value: Any) -> _Name:
    """A lambda or a partial is made anew in each run. It is known by its code and its values."""
    if isinstance(value, partial):
        parts = [*value.args, *value.keywords.values()]
        return (_name_of(value.func), tuple(value.keywords), *map(_name_of_value, parts))
    if inspect.isfunction(value):
        if inspect.isfunction(inner := getattr(value, "__wrapped__", None)):
            return _name_of(inner)  # the wrappers of all context managers have the same code
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [*cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return (value.__code__, id(value.__globals__), *map(_name_of_value, parts))
    return (_name_of_value(value),)


def _name_of_value(value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return id(value)  # the opener that is held keeps it alive
    return id(type(value)), value
