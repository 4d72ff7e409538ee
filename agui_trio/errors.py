"""The package's exceptions. Their messages are written to be shown to a user or a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class AguiError(Exception):
    """A failure with a stable `code`. Raise one in a pipeline to end the run with that message."""

    code = "ERROR"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class RunError(AguiError):
    """A run ended with `RUN_ERROR`, or was refused with one. `reply` is what had arrived."""

    code = "RUN_FAILED"
    reply: Any = None


class ThreadBusyError(RunError):
    code = "THREAD_ALREADY_RUNNING"

    def __init__(self) -> None:
        super().__init__("This thread already has a live run. Wait for it, or stop it.")


class InboxFullError(RunError):
    code = "QUEUE_FULL"

    def __init__(self) -> None:
        super().__init__("Too many messages are waiting for this thread's run. Wait, or stop it.")


class ToolError(AguiError):
    """Raised by a tool to tell the model what went wrong. The run goes on."""

    code = "TOOL_FAILED"


class ProtocolError(AguiError):
    """Our side tried to send something that AG-UI forbids."""

    code = "INVALID_EVENT"


class PeerProtocolError(AguiError):
    """The other side sent something that AG-UI forbids."""

    code = "INVALID_STREAM"


class RequestError(AguiError):
    """A request refused before any run began. `status` is its HTTP status."""

    code = "INVALID_REQUEST"

    def __init__(
        self,
        message: str,
        *,
        status: int = 400,
        code: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self.status = status
        self.retry_after = retry_after


def shutting_down() -> RequestError:
    message = "The server is shutting down."
    return RequestError(message, status=503, code="SHUTTING_DOWN", retry_after=1)


class StoreError(AguiError):
    """The store is down or full. Details belong in `__cause__`, which only the log sees."""

    code = "STORE_UNAVAILABLE"

    def __init__(self, message: str = "The thread store is unavailable.") -> None:
        super().__init__(message)


class LeaseLostError(StoreError):
    code = "LEASE_LOST"

    def __init__(self) -> None:
        super().__init__("The run lost its hold on the thread.")


class ConfigurationError(AguiError):
    """The program was set up wrongly. Stops start-up with this one line."""

    code = "MISCONFIGURED"


def missing_extra(feature: str, extra: str) -> ConfigurationError:
    return ConfigurationError(
        f"{feature} needs the extra `{extra}`. In a clone of agui_trio: pip install '.[{extra}]'"
    )


def sole_exception(error: BaseException) -> BaseException:
    """The exception inside groups that hold only that one, as nurseries raise them."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@contextmanager
def unwrapped() -> Iterator[None]:
    """Around a nursery: lets callers catch the exception that they expect, not a group of one."""
    try:
        yield
    except BaseExceptionGroup as group:
        error = sole_exception(group)
        raise error from error.__cause__
