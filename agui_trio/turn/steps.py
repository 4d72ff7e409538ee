"""Named stretches of work."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ag_ui.core import StepFinishedEvent, StepStartedEvent

from ..journal.recorder import Recorder
from ..loops import Home, at_home


class Steps:
    """A name can be open only once, so parallel tools that use the same one share a step."""

    def __init__(self, recorder: Recorder, home: Home) -> None:
        self._recorder = recorder
        self._home = home
        self._inside = Counter[tuple[str, str | None]]()

    @contextmanager
    def step(self, name: str, owner: str | None) -> Iterator[None]:
        self._enter(name, owner)
        try:
            yield
        finally:
            self._leave(name, owner)

    @at_home
    def _enter(self, name: str, owner: str | None) -> None:
        if not self._inside[name, owner]:
            self._recorder.emit(StepStartedEvent(step_name=name, subagent_run_id=owner))
        self._inside[name, owner] += 1

    @at_home
    def _leave(self, name: str, owner: str | None) -> None:
        self._inside[name, owner] -= 1
        if not self._inside[name, owner] and not self._recorder.sealed:
            self._recorder.emit(StepFinishedEvent(step_name=name, subagent_run_id=owner))
