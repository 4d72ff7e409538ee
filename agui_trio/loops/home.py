"""One thread owns a run. Code on any other reaches it from here."""

from collections.abc import Callable
from functools import partial, wraps
from threading import get_ident
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import trio

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")


class Home:
    """The trio thread that made it."""

    def __init__(self) -> None:
        self.thread = get_ident()
        self._token = trio.lowlevel.current_trio_token()

    def call(self, function: Callable[[], Value]) -> Value:
        """Run a function that does not block there, and wait for it."""
        if get_ident() == self.thread:
            return function()
        return trio.from_thread.run_sync(function, trio_token=self._token)


class Homed(Protocol):
    @property
    def _home(self) -> Home: ...


Self = TypeVar("Self", bound=Homed)


def at_home(
    method: Callable[Concatenate[Self, Arguments], Value],
) -> Callable[Concatenate[Self, Arguments], Value]:
    """Makes a synchronous method safe to call from any thread."""

    @wraps(method)
    def crossing(self: Self, /, *args: Arguments.args, **named: Arguments.kwargs) -> Value:
        if get_ident() == self._home.thread:
            return method(self, *args, **named)
        return self._home.call(partial(method, self, *args, **named))

    return crossing
