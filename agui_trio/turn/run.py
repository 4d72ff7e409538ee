"""The run behind a turn. The runtime's own layers use it; other pipeline code has no need to."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

import trio
from ag_ui.core import TokenUsage

from ..journal.recorder import Recorder
from ..journal.records import LateResult, Progress
from ..loops import Home
from ..loops.places import Place

Value = TypeVar("Value")


class Run(Protocol):
    """What the runtime's own layers need of the run behind a turn."""

    recorder: Recorder
    home: Home
    result: Any

    @property
    def usage(self) -> list[TokenUsage]: ...

    async def owner_usage(self, *, since: float) -> list[TokenUsage]:
        """What the run's user has used since that Unix time's hour, this run included."""

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]: ...

    @property
    def threads(self) -> trio.CapacityLimiter:
        """For synchronous tools."""

    async def pace(self) -> None:
        """Call after each output."""

    async def commit(self, *, sync: bool = False) -> None:
        """Wait until all that has been recorded is stored, and with `sync` on the disk."""

    async def commit_call(self, call_id: str, *, approved: bool) -> None:
        """Wait until it is stored that this call starts."""

    def take_unfinished(self, owner: str | None) -> tuple[Mapping[str, Progress], bool]:
        """The calls that an agent left without a result, and whether it had made its last step.

        Each agent gets them once: a layer that tries again must not run them again.
        """

    def take_steering(self) -> None:
        """Let the messages that are to steer this run join the thread."""

    def report_late(self, late: LateResult) -> None:
        """Record what came of a call that was given up on, even if the run is over by now."""

    async def resource(
        self, opener: Callable[[], AbstractAsyncContextManager[Value]], place: Place
    ) -> Value: ...
