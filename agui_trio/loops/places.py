"""Which loop a user's function runs on. It is never guessed from what the function does."""

import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, Protocol

from trio.lowlevel import in_trio_task

from ..errors import ConfigurationError, sole_exception
from .crossing import Value, Work
from .sides import run_on_asyncio, run_on_host, run_on_trio

Arguments = ParamSpec("Arguments")

logger = logging.getLogger("agui_trio")

_PACKAGE = __name__.partition(".")[0]
_PLUMBING = {_PACKAGE, "asyncio", "contextlib", "outcome", "trio"}
_COMPLAINTS = {
    "asyncio": ("no running event loop", "no current event loop", "unrecognized yield message"),
    "trio": ("must be called from async context", "'RunContext' object", "Task got bad yield"),
}
"""What code that needs each library says when it runs without it."""


class Place(Protocol):
    """A loop, as a way to await something there."""

    def __call__(self, work: Work[Value], /) -> Awaitable[Value]: ...


def on_asyncio(
    function: Callable[Arguments, Awaitable[Value]],
) -> Callable[Arguments, Coroutine[Any, Any, Value]]:
    """The same async function, which runs on asyncio whichever loop awaits it."""
    return _placed(function, run_on_asyncio)


def on_trio(
    function: Callable[Arguments, Awaitable[Value]],
) -> Callable[Arguments, Coroutine[Any, Any, Value]]:
    """The same async function, which runs on trio whichever loop awaits it."""
    return _placed(function, run_on_trio)


def _placed(
    function: Callable[Arguments, Awaitable[Value]], place: Place
) -> Callable[Arguments, Coroutine[Any, Any, Value]]:
    if not callable(function) or inspect.isasyncgenfunction(inspect.unwrap(function)):
        raise ConfigurationError(
            f"on_asyncio and on_trio take an async function that does not yield, not {function!r}. "
            "A dependency or a resource runs on the loop of the code that asks for it."
        )

    @wraps(function)
    async def placed(*args: Arguments.args, **named: Arguments.kwargs) -> Value:
        return await place(partial(function, *args, **named))

    vars(placed)["_place"] = place
    return placed


def current_place() -> Place:
    return run_on_trio if in_trio_task() else run_on_asyncio


def place_of(function: object, default: Place = run_on_host) -> Place:
    """The one that was chosen for it. The package's own functions are written for trio."""
    if chosen := getattr(function, "_place", None):
        return chosen  # type: ignore[no-any-return]
    if isinstance(function, partial):
        return place_of(function.func, default)
    return run_on_trio if _package_of(getattr(function, "__module__", "")) == _PACKAGE else default


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def run_at(place: Place, work: Work[Value]) -> Value:
    """Await a user's code there, and tell the log if it belongs on the other loop."""
    try:
        return await place(work)
    except Exception as error:
        report_wrong_loop(error)
        raise


async def call_hook(function: Callable[..., Any], *args: Any) -> Any:
    """A user's function. A plain one is called here, and an async one on its own loop."""
    if is_async(function):
        return await run_at(place_of(function), partial(function, *args))
    return await awaited(function(*args), place_of(function))


async def awaited(result: Any, place: Place) -> Any:
    """A lambda or a wrapper may return what has yet to be awaited."""
    return await run_at(place, lambda: result) if inspect.isawaitable(result) else result


def report_wrong_loop(raised: BaseException) -> None:
    if advice := wrong_loop_advice(raised):
        logger.error("%s", advice)


def wrong_loop_advice(raised: BaseException) -> str:
    """Empty unless the exception comes of running on the wrong loop."""
    error = sole_exception(raised)
    if isinstance(error, RuntimeError | TypeError | AttributeError):
        for needed, complaints in _COMPLAINTS.items():
            if any(complaint in str(error) for complaint in complaints):
                return (
                    f"{_culprit(error)} uses {needed}, but did not run on it. "
                    f"Decorate it with agui_trio.on_{needed}."
                )
    return ""


def _culprit(error: BaseException) -> str:
    """The user's function that the package called last."""
    name, was_called_by_us = "A function", True
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = _package_of(frame.f_globals.get("__name__"))
        if package not in _PLUMBING and was_called_by_us:
            name, was_called_by_us = frame.f_code.co_qualname, False
        was_called_by_us |= package == _PACKAGE
    return name


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]
