"""Puts model calls and tool calls on their run's timeline."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from ag_ui.core import TokenUsage

from ..journal.records import Timed
from ..turn import Paused, Turn


@contextmanager
def timed(turn: Turn, call_id: str | None = None) -> Iterator[Timed]:
    """Times a tool's call, or with no `call_id` a model call."""
    record, began = Timed(time.time(), 0, turn.subagent_run_id, call_id), time.monotonic()
    try:
        yield record
    except Exception:
        record.ending = "failed"
        raise
    except BaseException as raised:
        record.ending = "paused" if isinstance(raised, Paused) else "stopped"
        raise
    finally:
        record.seconds = round(time.monotonic() - began, 4)
        if not turn.run.recorder.sealed:
            with suppress(TypeError):  # usage that JSON cannot carry fails the run at its end
                turn.run.recorder.add(record)


@contextmanager
def timed_model_call(turn: Turn) -> Iterator[None]:
    shared = turn.usage
    turn.usage = usage = _Usage(shared)
    try:
        with timed(turn) as record:
            record.usage = usage.own
            yield
    finally:
        turn.usage = shared


class _Usage(list[TokenUsage]):
    """The run's usage, which parallel sub-agents share, and one call's `own` part of it."""

    def __init__(self, shared: list[TokenUsage]) -> None:
        super().__init__(shared)
        self._shared = shared
        self.own: list[TokenUsage] = []

    def append(self, entry: TokenUsage) -> None:
        super().append(entry)
        self._shared.append(entry)
        self.own.append(entry)

    def extend(self, entries: Iterable[TokenUsage]) -> None:
        for entry in entries:
            self.append(entry)

    def __iadd__(self, entries: Iterable[TokenUsage]) -> Self:  # type: ignore[override, misc]
        self.extend(entries)
        return self
