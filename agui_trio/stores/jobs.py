"""A request on its way to the worker, and waiting for its outcome."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import trio

from ..errors import StoreError
from .backend import PATIENCE_SECONDS, Read, Write

Request = Write | Read | Callable[[], Any]

_GATHER_SECONDS = 0.005
_NO_ANSWER = TimeoutError("The backend did not answer.")


@dataclass(eq=False, slots=True)
class Job:
    request: Request
    size: int = 0
    abandoned: bool = False
    """Nobody waits for it any more, so the backend need not start it."""
    outcome: Any = _NO_ANSWER
    """The result, or the exception that prevented one."""
    done: trio.Event = field(default_factory=trio.Event)


def announce(jobs: Iterable[Job]) -> None:
    """Wake the callers of these jobs. Runs in the trio thread."""
    for job in jobs:
        job.done.set()


class Gatherer(trio.abc.Instrument):
    """Holds jobs back while the event loop has other work, so that more share a trip and a commit.

    On an idle loop none waits.
    """

    def __init__(self, submit: Callable[[list[Job]], None]) -> None:
        self._submit = submit
        self._jobs: list[Job] = []
        self._due = 0.0

    def add(self, job: Job) -> None:
        if not self._jobs:
            self._due = time.monotonic() + _GATHER_SECONDS
        self._jobs.append(job)

    def before_io_wait(self, timeout: float) -> None:
        if self._jobs and (timeout or time.monotonic() >= self._due):
            self.let_go()

    def let_go(self) -> None:
        jobs, self._jobs = self._jobs, []
        self._submit(jobs)


class WaitingRoom:
    """One timer serves all callers: a cancel scope each would be a fifth of a write's cost."""

    def __init__(self) -> None:
        self._deadlines: dict[Job, float] = {}
        self._has_timer = False

    async def result_of(self, job: Job) -> Any:
        self._deadlines[job] = trio.current_time() + PATIENCE_SECONDS
        if not self._has_timer:
            self._has_timer = True
            trio.lowlevel.spawn_system_task(self._wake_the_overdue)
        try:
            await job.done.wait()
        finally:
            del self._deadlines[job]
            job.abandoned = True
        if isinstance(job.outcome, Exception):
            raise StoreError from job.outcome
        return job.outcome

    async def _wake_the_overdue(self) -> None:
        while self._deadlines:
            await trio.sleep_until(next(iter(self._deadlines.values())))
            now = trio.current_time()
            announce(job for job, deadline in self._deadlines.items() if deadline <= now)
        self._has_timer = False
