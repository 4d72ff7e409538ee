"""Waiting for something to be true of a thread."""

import math
from collections.abc import Awaitable, Callable

import trio

from ..journal.journal import Journal
from ..stores import Cursor, Log, ThreadKey
from .journals import Journals

_RETRY_SECONDS = 0.25


class StillWaiting(Exception):
    """The watch's deadline has passed. It can be asked again."""


class Watch:
    """Whenever the thread needs someone and is free, it calls `attend(adopt)` itself."""

    def __init__(
        self, journals: Journals, key: ThreadKey, attend: Callable[[bool], Awaitable[bool]]
    ) -> None:
        self.deadline = math.inf
        """It ends only a wait, never the reading of a long log."""
        self._journals = journals
        self._key = key
        self._attend = attend
        self._held: Journal | None = None  # a large one is cached only while it is held
        self._stuck_at: Cursor | None = None
        self._stuck_since = math.inf

    async def until(self, condition: Callable[[Journal, Log], object]) -> tuple[Journal, Log]:
        while True:
            journal, log = await self._journals.read(self._key)
            self._held = journal
            if condition(journal, log):
                return journal, log
            is_needed = log.live_run_id is None and (journal.unfinished or log.letters)
            if is_needed and await self._attend(self._is_stuck(log)):
                continue
            with trio.move_on_at(self.deadline):
                if is_needed:
                    await self._journals.pause(_RETRY_SECONDS)
                else:
                    await self._journals.wait(self._key, log)
                continue
            raise StillWaiting

    def _is_stuck(self, log: Log) -> bool:
        """Whether the thread has waited a lease's length for the sender of its next request."""
        if self._stuck_at != log.end:
            self._stuck_at, self._stuck_since = log.end, trio.current_time()
        return trio.current_time() - self._stuck_since >= self._journals.store.lease_seconds
