"""The small values that a turn carries."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ag_ui.core import Interrupt

ArgumentsWatcher = Callable[[str], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Identity:
    """Who is calling, as the server established it. `id` owns the threads."""

    id: str
    claims: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ValueError("An identity's id must be a string that is not empty.")


class Paused(BaseException):
    """Ends the run with interrupts. Like `trio.Cancelled`, it passes ``except Exception``."""

    def __init__(self, interrupts: Sequence[Interrupt]) -> None:
        super().__init__()
        self.interrupts = interrupts
