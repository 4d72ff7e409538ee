"""Every bound on what a caller or a run may use."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from .errors import RequestError

MIB = 1 << 20

MAX_NESTING = 100
"""Levels of JSON in a request or an event. Deeper values would overflow the serialiser."""

MAX_EVENT_BYTES = 10 * MIB - 1024
"""The official client gives up on a frame of 10 MiB."""

MAX_STATE_BYTES = MAX_EVENT_BYTES - 1024


class Limits(BaseModel):
    """Adjustable limits. The defaults lie well above real use."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    body_bytes: PositiveInt = 64 * MIB
    """The size of a request."""
    json_values: PositiveInt = 2_000_000
    """The number of JSON values in a request."""
    messages: PositiveInt = 50_000
    """Messages in a request or a thread."""
    runs: PositiveInt = 1000
    """Live runs in one process."""
    runs_per_user: PositiveInt = 50
    """One user's live runs in one process."""
    readers_per_run: PositiveInt = 1000
    """Readers of one run in one process."""
    attachment_bytes: PositiveInt = 18 * MIB
    """Attachments in one model call, as base64."""
    queued: PositiveInt = 20
    """Requests that wait for one thread's live run."""
    run_bytes: PositiveInt = 128 * MIB
    """The size of one run's events."""
    run_seconds: PositiveFloat = 3600
    """The length of one run."""
    keep_alive_seconds: PositiveFloat = 15
    """The longest silence on a stream."""
    stall_seconds: PositiveFloat = 30
    """How long a reader may stall before it is disconnected."""
    lease_seconds: Annotated[float, Field(ge=0.5, le=600)] = 6
    """How long a process may show no sign of life before its runs go on in another."""

    def check_count(self, field: str, count: int) -> None:
        """The limit on messages also bounds a request's other lists."""
        if count > self.messages:
            raise RequestError(
                f"{field}: more than the limit of {self.messages}", status=413, code="TOO_LARGE"
            )


DEFAULT_LIMITS = Limits()
