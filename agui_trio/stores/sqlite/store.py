"""The store, and the one thread that talks to SQLite for it."""

import errno
import logging
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import trio

from ...errors import ConfigurationError
from ..base import Store, ThreadKey
from ..jobs import PATIENCE_SECONDS, Head, Job, announce, take_batch
from ..shared import MICROSECONDS, SharedStore
from ..watchlist import RENEW_SECONDS
from .database import Database
from .file import OWNER_ONLY, connect

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05
"""How soon another process's write is noticed."""

_WRITES = ("claim", "append", "release")


@asynccontextmanager
async def open_sqlite_store(location: str, lease_seconds: float) -> AsyncIterator[Store]:
    if location in ("", ":memory:"):
        raise ConfigurationError("sqlite: needs a file's path. To keep no file, use memory.")
    path = Path(location)
    try:
        path = _create(path)
        database = await trio.to_thread.run_sync(lambda: Database(connect(path)))
    except (OSError, sqlite3.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ConfigurationError(f"Cannot keep threads in {path}: {reason}.") from error
    store = SQLiteStore(database)
    try:
        yield store
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(store.close)


def _create(path: Path) -> Path:
    # Only a new file is opened here: closing a descriptor drops the process's locks on its file.
    path = path.expanduser().resolve()
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, OWNER_ONLY))
    # SQLite would open it for reading, and leave read-only files beside it.
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return path


class SQLiteStore(SharedStore):
    """Jobs that arrive while the thread is at work form its next batch, and share a commit."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._trio = trio.lowlevel.current_trio_token()
        self._closing = False
        self._backlog: deque[Job] = deque()
        self._written: set[ThreadKey] = set()
        self._version = 0
        self._next_poll = self._next_renewal = 0.0
        self._thread = threading.Thread(target=self._work, name="agui_trio.sqlite", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._submit(Job("head", ThreadKey("", ""), {}, abandoned=True))  # wakes the thread
        self._thread.join(PATIENCE_SECONDS)

    async def expire(self, before: float) -> int:
        total, after = 0, 0
        while after is not None:
            count, after = await self._run(
                "expire", ThreadKey("", ""), before=int(before * MICROSECONDS), after=after
            )
            total += count
        return total

    def _submit(self, job: Job) -> None:
        self._jobs.put(job)

    def _work(self) -> None:
        while not (self._closing and self._jobs.empty()):
            has_chores = self._watchlist or self._database.holds_deleted_data
            patience = 0 if self._backlog else POLL_SECONDS if has_chores else None
            with suppress(Empty):
                self._serve(take_batch(self._jobs.get(timeout=patience), self._jobs))
            # One at a time, so that a crowd of readers never holds up the writes of live runs.
            if self._backlog:
                self._answer([self._backlog.popleft()], self._perform)
            self._do_chores()
        self._database.close()

    def _serve(self, jobs: list[Job]) -> None:
        self._answer([job for job in jobs if job.action in _WRITES], self._database.write)
        self._answer([job for job in jobs if job.action == "head"], self._heads)
        self._backlog.extend(job for job in jobs if job.action not in (*_WRITES, "head"))

    def _heads(self, jobs: Sequence[Job]) -> list[Head]:
        heads = self._database.heads([job.key for job in jobs])
        return [heads[job.key] for job in jobs]

    def _perform(self, jobs: Sequence[Job]) -> list[Any]:
        [job] = jobs
        outcome = getattr(self._database, job.action)(job)
        if job.action in ("delete", "expire"):
            self._attempt(self._scrub)
        return [outcome]

    def _answer(self, jobs: list[Job], perform: Callable[[Sequence[Job]], list[Any]]) -> None:
        if not (jobs := [job for job in jobs if not job.abandoned]):
            return
        try:
            outcomes = perform(jobs)
        except Exception as error:
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.outcome = outcome
        self._trio.run_sync_soon(announce, jobs)
        self._written.update(job.key for job in jobs if job.action in (*_WRITES, "delete"))

    def _do_chores(self) -> None:
        now = time.monotonic()
        if now >= self._next_renewal:
            self._attempt(lambda: self._database.renew(self._watchlist.renewals()))
            self._attempt(self._scrub)
            self._survey()  # a lease expires without any write
            self._next_renewal = time.monotonic() + RENEW_SECONDS
        elif now >= self._next_poll and self._watchlist:
            self._next_poll = now + POLL_SECONDS
            self._attempt(self._poll)
        if self._written:
            if self._watchlist.has_waiters:
                self._survey(self._written)
            self._written.clear()

    def _poll(self) -> None:
        version = self._database.version()
        if version != self._version:
            self._version = version
            self._survey()

    def _survey(self, only: set[ThreadKey] | None = None) -> None:
        survey = self._watchlist.survey(only)
        heads = self._attempt(lambda: self._database.heads(survey.keys))
        self._watchlist.report(survey, heads or {})

    def _scrub(self) -> None:
        if self._database.holds_deleted_data:
            self._database.scrub()

    def _attempt(self, chore: Callable[[], Any]) -> Any:
        try:
            return chore()
        except Exception as error:
            logger.warning("The SQLite store is unavailable: %s", error)
