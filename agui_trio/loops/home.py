"""One trio thread owns a runtime or a client. Code on any other thread reaches it from here."""

import inspect
from collections.abc import Callable
from contextvars import copy_context
from functools import partial, wraps
from queue import SimpleQueue
from threading import get_ident
from typing import Any, Self, TypeVar, cast

import outcome
import trio
from trio.lowlevel import RunVar, in_trio_task

from .crossing import Value, Work, to_trio
from .sides import run_on_asyncio, run_on_trio
from .visit import Visit

Method = TypeVar("Method", bound=Callable[..., Any])


class Home:
    """The trio run that made it. Once that is over, what it owned is anyone's to read."""

    def __init__(self) -> None:
        self.thread = get_ident()
        self._token = trio.lowlevel.current_trio_token()

    @staticmethod
    def current() -> "Home":
        if (home := _current.get()) is None:
            _current.set(home := Home())
        return home

    def call(self, function: Callable[[], Value]) -> Value:
        """Run a function that does not block there, and wait for it."""
        if get_ident() == self.thread:
            return function()
        Visit.caught_up()
        answer, context = SimpleQueue[outcome.Outcome[Value]](), copy_context()
        try:
            self._token.run_sync_soon(lambda: answer.put(outcome.capture(context.run, function)))
        except trio.RunFinishedError:
            return function()
        return answer.get().unwrap()

    async def run(self, work: Work[Value]) -> Value:
        """Await a function there, from asyncio or from any trio run."""
        if get_ident() == self.thread:
            return await work()
        if in_trio_task():
            return await run_on_asyncio(partial(self.run, work))
        try:
            return await to_trio(self._token, work)
        except trio.RunFinishedError:
            return await run_on_trio(partial(self._run_adopted, work))

    def post(self, write: Callable[[Any], object], text: str | bytes) -> bool:
        """From asyncio, have `write(text)` called there. On False, use `run` this time.

        What it raises is raised by a later call, or in place of the asyncio function's result.
        """
        visit = Visit.current()
        return visit is not None and visit.token is self._token and visit.post(write, text)

    async def _run_adopted(self, work: Work[Value]) -> Value:
        """With its own trio run over, another stands in."""
        self.thread = get_ident()
        return await work()


_current: RunVar[Home | None] = RunVar("home", default=None)


def at_home(method: Method) -> Method:
    """Makes a method safe to call from any thread or loop. Its object has a `_home`."""

    def calling(self: Any, /, *args: Any, **named: Any) -> Any:
        if get_ident() == self._home.thread:
            return method(self, *args, **named)
        return self._home.call(partial(method, self, *args, **named))

    async def awaiting(self: Any, /, *args: Any, **named: Any) -> Any:
        if get_ident() == self._home.thread:
            return await method(self, *args, **named)
        return await self._home.run(partial(method, self, *args, **named))

    return cast(Method, wraps(method)(awaiting if inspect.iscoroutinefunction(method) else calling))


class Homed:
    """It is made on trio, and every public method of a subclass is `at_home`."""

    _home: Home

    def __new__(cls, *args: Any, **named: Any) -> Self:
        made = super().__new__(cls)
        made._home = Home.current()
        return made

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and (name == "__aexit__" or not name.startswith("_")):
                setattr(cls, name, at_home(member))
