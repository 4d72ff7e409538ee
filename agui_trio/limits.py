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
    json_values: PositiveInt = 2_000_000
    messages: PositiveInt = 50_000
    runs: PositiveInt = 1000
    runs_per_user: PositiveInt = 50
    readers_per_run: PositiveInt = 1000
    attachment_bytes: PositiveInt = 18 * MIB
    queued: PositiveInt = 20
    run_bytes: PositiveInt = 128 * MIB
    run_seconds: PositiveFloat = 3600
    keep_alive_seconds: PositiveFloat = 15
    stall_seconds: PositiveFloat = 30
    lease_seconds: Annotated[float, Field(ge=0.5, le=600)] = 6

    def check_count(self, field: str, count: int) -> None:
        """The limit on messages also bounds a request's other lists."""
        if count > self.messages:
            raise RequestError(
                f"{field}: more than the limit of {self.messages}", status=413, code="TOO_LARGE"
            )


DEFAULT_LIMITS = Limits()
