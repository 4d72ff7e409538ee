"""The ways a run can end, and the event that each one becomes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import trio
from ag_ui.core import (
    Interrupt,
    RunAgentInput,
    RunErrorEvent,
    RunFinishedCancelledOutcome,
    RunFinishedEvent,
    RunFinishedInterruptOutcome,
    RunFinishedOutcome,
    RunFinishedSuccessOutcome,
    aggregate_token_usage,
)

from ..errors import AguiError, RunError, sole_exception
from ..limits import Limits
from ..loops import wrong_loop_advice
from ..protocol import Reply, encode
from ..protocol.unanswered import FAILED, STOPPED
from ..turn import Paused, Run

_MESSAGE_LENGTH = 2000


@dataclass(frozen=True, slots=True)
class Ending:
    """With no field set, success."""

    error: AguiError | None = None
    stopped: bool = False
    interrupts: Sequence[Interrupt] = ()
    hands_over: bool = False
    """Only this attempt ends, if the run is one that can go on elsewhere."""

    @classmethod
    def timeout(cls, limits: Limits) -> Self:
        message = f"The run passed its limit of {limits.run_seconds:g} s."
        return cls(error=RunError(message, code="RUN_TIMEOUT"))

    @classmethod
    def shutdown(cls) -> Self:
        return cls(error=RunError("The server is shutting down.", code="SHUTTING_DOWN"))

    @classmethod
    def of(cls, raised: BaseException, log: logging.LoggerAdapter[logging.Logger]) -> Self:
        """What a pipeline's exception means. A failure is logged here, and nowhere else."""
        raised = sole_exception(raised)
        if isinstance(raised, Paused):
            return cls(interrupts=raised.interrupts)
        if isinstance(raised, AguiError):
            log.warning(
                "The run failed with %s: %r", raised.code, raised.message, exc_info=raised.__cause__
            )
            return cls(error=raised)
        log.error("The run crashed. %s", wrong_loop_advice(raised), exc_info=raised)
        error = RunError("The agent failed unexpectedly.", code="INTERNAL_ERROR")
        error.__cause__ = raised
        return cls(error=error)

    @property
    def cause(self) -> str | None:
        """Why what is still open was cut off, if it was."""
        return STOPPED if self.stopped else FAILED if self.error else None

    def event(self, request: RunAgentInput, run: Run) -> RunFinishedEvent | RunErrorEvent:
        if self.error:
            message = self.error.message[:_MESSAGE_LENGTH].encode(errors="replace").decode()
            usage = aggregate_token_usage(run.usage) or None
            return RunErrorEvent(message=message, code=self.error.code, usage=usage)
        outcome: RunFinishedOutcome | None = None
        if self.interrupts:
            outcome = RunFinishedInterruptOutcome(interrupts=list(self.interrupts))
        elif request.protocol_version is None:
            pass  # clients from before AG-UI 1.0 reject the other outcomes
        elif self.stopped:
            outcome = RunFinishedCancelledOutcome()
        elif pending := run.recorder.unanswered:
            outcome = RunFinishedSuccessOutcome(pending_tool_call_ids=pending)
        return RunFinishedEvent(
            thread_id=request.thread_id,
            run_id=request.run_id,
            result=run.result,
            outcome=outcome,
            usage=aggregate_token_usage(run.usage) or None,
        )


@dataclass(slots=True)
class Outcome:
    """Once a run is over, only its handles hold this."""

    over: trio.Event = field(default_factory=trio.Event)
    error: AguiError | None = None
    is_handed_over: bool = False
    reply: Callable[[], Reply] = lambda: Reply(())


def unstored_ending(error: AguiError, *, rejoin: bool) -> bytes:
    """With `rejoin` it ends only a stream, and says that the run goes on."""
    metadata = {"rejoin": True} if rejoin else None
    return encode(RunErrorEvent(message=error.message, code=error.code, metadata=metadata))
