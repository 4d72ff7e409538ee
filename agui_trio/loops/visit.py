"""What code on asyncio has written to trio without waiting: a round trip costs fifty tokens."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from threading import get_ident
from typing import Any

import trio

_MOST_WRITES = 256
_MOST_CHARACTERS = 32 * 1024

_Write = tuple[Callable[[Any], object], Any]


class Visit:
    """One function's stay on asyncio. Its writes reach trio in order, ahead of its later calls."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.token = trio.lowlevel.current_trio_token()
        self._loop = loop
        self._thread: int | None = None
        self._unsent: list[_Write] = []
        self._writes = self._characters = 0
        self._failure: BaseException | None = None

    @staticmethod
    def current() -> "Visit | None":
        """There is none in a thread that it started, or in a task that has outlived it."""
        visit = _current.get()
        return visit if visit and visit._thread == get_ident() else None

    @staticmethod
    def caught_up() -> "Visit | None":
        """The current one, with all its writes on their way."""
        if visit := Visit.current():
            visit._send()
        return visit

    def begin(self) -> None:
        self._thread = get_ident()
        _current.set(self)

    def end(self, then: Callable[[], object]) -> None:
        self._thread = None
        self._send()
        with suppress(trio.RunFinishedError):
            self.token.run_sync_soon(then)

    def post(self, write: Callable[[Any], object], text: str | bytes) -> bool:
        """False if it is time for a round trip, which lets trio hold a fast writer back."""
        self._writes += 1
        self._characters += len(text)
        if self._failure or self._writes > _MOST_WRITES or self._characters > _MOST_CHARACTERS:
            self._writes = self._characters = 0
            return False
        if not self._unsent:
            self._loop.call_soon(self._send)
        self._unsent.append((write, text))
        return True

    def raise_failure(self) -> None:
        """Raise, once, what a write raised after its caller had gone on."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _send(self) -> None:
        if self._unsent:
            writes, self._unsent = self._unsent, []
            with suppress(trio.RunFinishedError):
                self.token.run_sync_soon(self._apply, writes)

    def _apply(self, writes: list[_Write]) -> None:
        try:
            for write, text in () if self._failure else writes:
                write(text)
        except BaseException as error:  # to raise here would end the whole trio run
            self._failure = error


_current: ContextVar[Visit | None] = ContextVar("visit", default=None)
