"""What a runtime tells whoever measures it."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, cast

from ..journal.recorder import Recorder
from ..journal.tree import RunEntry
from ..stores import Store
from .ending import Outcome

_TIMED = ("claim", "append", "read")


class Monitor(Protocol):
    """Its methods are called in the runtime's thread, and must be quick."""

    def run_continued(self, agent_id: str) -> None: ...

    def first_token(self, agent_id: str, seconds: float) -> None:
        """Counted from the start of the attempt."""

    def attempt_ended(self, agent_id: str, ending: str, code: str) -> None:
        """`ending` is a run's, or else ``handed_over``. `code` is empty without an error."""

    def store_answered(self, operation: str, seconds: float) -> None: ...


def report_start(monitor: Monitor, recorder: Recorder) -> None:
    run, began = recorder.journal.tree.runs[-1], time.perf_counter()
    if run.attempt > 1:
        monitor.run_continued(run.start.agent)
    recorder.on_first_token = lambda: monitor.first_token(
        run.start.agent, time.perf_counter() - began
    )


def report_ending(monitor: Monitor, run: RunEntry, outcome: Outcome) -> None:
    if outcome.is_handed_over:
        monitor.attempt_ended(run.start.agent, "handed_over", "")
    elif outcome.error:  # the log may say otherwise, if it could not be stored
        monitor.attempt_ended(run.start.agent, "failed", outcome.error.code)
    else:
        monitor.attempt_ended(run.start.agent, run.ending or "finished", "")


def timed(store: Store, monitor: Monitor) -> Store:
    """The same store, which reports how long the calls that a run waits for take."""
    return cast(Store, _TimedStore(store, monitor))


class _TimedStore:
    def __init__(self, store: Store, monitor: Monitor) -> None:
        self._store = store
        vars(self).update({name: _timing(name, getattr(store, name), monitor) for name in _TIMED})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def _timing(
    operation: str, call: Callable[..., Awaitable[Any]], monitor: Monitor
) -> Callable[..., Awaitable[Any]]:
    async def timing(*arguments: Any, **named: Any) -> Any:
        began = time.perf_counter()
        try:
            return await call(*arguments, **named)
        finally:
            monitor.store_answered(operation, time.perf_counter() - began)

    return timing
