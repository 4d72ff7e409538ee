"""The run behind a turn."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from ag_ui.core import TokenUsage

from ..journal.recorder import Recorder

Value = TypeVar("Value")


class Run(Protocol):
    """What a turn needs from the actor that runs it."""

    recorder: Recorder
    usage: list[TokenUsage]
    result: Any

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]: ...

    async def pace(self) -> None: ...

    async def resource(self, opener: Callable[[], AbstractAsyncContextManager[Value]]) -> Value: ...
