"""The one thread that talks to a backend for a store."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import trio

from ..limits import MIB
from .backend import PATIENCE_SECONDS, Backend, Read, Send, Write
from .base import ThreadKey
from .jobs import Job, announce
from .watchlist import Watchlist

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05
"""How soon another process's write is noticed."""

RECONNECT_SECONDS = 0.2

_BATCH_JOBS = 1000
_BATCH_BYTES = 8 * MIB
_BATCH_READS = 100

T = TypeVar("T")


class Worker:
    """Writes that arrive while it is at work form its next batch, and share a commit.

    Other jobs take turns with those batches, so that a crowd of readers never holds up a live run.
    """

    def __init__(self, backend: Backend, watchlist: Watchlist, lease_seconds: float) -> None:
        self._backend = backend
        self._watchlist = watchlist
        self._renew_seconds = lease_seconds / 6
        self._trio = trio.lowlevel.current_trio_token()
        self._arrivals: SimpleQueue[list[Job] | ThreadKey | None] = SimpleQueue()
        self.outages = 0
        # The rest belongs to the thread.
        self._writes: deque[Job] = deque()
        self._others: deque[Job] = deque()
        self._to_survey: set[ThreadKey] = set()
        self._put_off: set[ThreadKey] = set()
        self._next_poll = self._next_renewal = 0.0
        self._down_since: float | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._work, name="agui_trio.store", daemon=True)
        self._thread.start()

    def submit(self, jobs: list[Job]) -> None:
        self._arrivals.put(jobs)

    def survey_soon(self, key: ThreadKey) -> None:
        self._arrivals.put(key)

    def close(self) -> None:
        """Finish the writes that are waiting. Blocks."""
        self._arrivals.put(None)
        self._thread.join(PATIENCE_SECONDS)

    def _work(self) -> None:
        with suppress(trio.RunFinishedError):  # the database hung for longer than `close` waits
            while not self._closing or (self._writes and self._down_since is None):
                self._collect()
                self._write()
                self._serve_others()
                self._keep_watch()
        self._attempt(self._backend.close)

    def _collect(self) -> None:
        has_chores = self._watchlist or self._backend.has_leftovers
        if not (self._writes or self._others):
            patience = min(POLL_SECONDS, self._renew_seconds) if has_chores else None
            with suppress(Empty):
                self._sort(self._arrivals.get(timeout=patience))
        for _ in range(self._arrivals.qsize()):
            self._sort(self._arrivals.get())

    def _sort(self, arrival: list[Job] | ThreadKey | None) -> None:
        if isinstance(arrival, list):
            for job in arrival:
                (self._writes if isinstance(job.request, Write) else self._others).append(job)
        elif arrival is None:
            self._closing = True
        else:
            self._to_survey.add(arrival)

    def _write(self) -> None:
        batch, size = list[Job](), 0
        while self._writes and len(batch) < _BATCH_JOBS and size < _BATCH_BYTES:
            batch.append(self._writes.popleft())
            size += batch[-1].size
        if batch:
            for write in self._answer(batch, self._backend.write, self._writes):
                if write.key in self._watchlist.waiters or isinstance(write, Send):
                    self._to_survey.add(write.key)

    def _serve_others(self) -> None:
        if not self._others:
            return
        reads = takewhile(lambda job: isinstance(job.request, Read), self._others)
        if count := len(list(islice(reads, _BATCH_READS))):
            batch = [self._others.popleft() for _ in range(count)]
            self._answer(batch, self._backend.read, self._others)
        else:
            self._answer([self._others.popleft()], lambda calls: [calls[0]()], self._others)

    def _answer(
        self, jobs: list[Job], perform: Callable[[list[Any]], Sequence[Any]], queue: deque[Job]
    ) -> list[Any]:
        """Returns the requests that were answered. The rest go back to the front of the queue."""
        if not (jobs := [job for job in jobs if not job.abandoned]):
            return []
        requests = [job.request for job in jobs]
        try:
            outcomes = perform(requests)
            self._note_success()
        except ConnectionError as error:
            # No lease outlives a long outage, so then nobody gains by waiting.
            is_long = self._note_failure(error) > PATIENCE_SECONDS
            outcomes = [error] * len(jobs) * is_long
            if not is_long:
                time.sleep(RECONNECT_SECONDS)
        except Exception as error:
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=False):
            job.outcome = outcome
        self._trio.run_sync_soon(announce, jobs[: len(outcomes)])
        queue.extendleft(reversed(jobs[len(outcomes) :]))
        return requests[: len(outcomes)]

    def _keep_watch(self) -> None:
        now = time.monotonic()
        only: set[ThreadKey] | None = self._to_survey
        if now >= self._next_renewal:
            self._attempt(self._renew)
            self._next_renewal = time.monotonic() + self._renew_seconds
            only = None  # a lease expires without any write
        elif now >= self._next_poll and self._watchlist and self._down_since is None:
            self._next_poll = now + POLL_SECONDS
            news = self._attempt(lambda: self._backend.news(self._watchlist.waiters.copy()))
            only = None if news is None else self._to_survey.union(news, self._put_off)
            self._put_off.clear()
        if only is None or only:
            self._survey(only)
            self._to_survey.clear()

    def _renew(self) -> None:
        if tokens := self._watchlist.tokens():
            self._backend.renew(tokens)
        self._backend.tend()
        self._note_success()

    def _survey(self, only: Collection[ThreadKey] | None) -> None:
        survey = self._watchlist.survey(only)
        self._put_off |= survey.put_off
        awaited = {waiter.key for waiter in survey.waiters}
        if keys := list(awaited.union(hold.key for hold in survey.holds)):
            heads = self._attempt(lambda: self._backend.heads(keys, awaited))
            self._watchlist.report(survey, heads or {})

    def _attempt(self, chore: Callable[[], T]) -> T | None:
        try:
            return chore()
        except Exception as error:
            self._note_failure(error)
            return None

    def _note_failure(self, error: Exception) -> float:
        """Returns how long the outage has lasted."""
        if self._down_since is None:
            self._down_since = time.monotonic()
            logger.warning("%s is unavailable: %s", self._backend, error)
        return time.monotonic() - self._down_since

    def _note_success(self) -> None:
        if self._down_since is not None:
            self._down_since = None
            self.outages += 1
            logger.warning("%s is back.", self._backend)
