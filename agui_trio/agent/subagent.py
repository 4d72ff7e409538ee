"""An agent as another agent's tool."""

from typing import Any

from ag_ui.core import (
    SubagentErrorEvent,
    SubagentFinishedEvent,
    SubagentFinishedSuspendedOutcome,
    SubagentStartedEvent,
    UserMessage,
)

from ..errors import AguiError, ToolError, sole_exception
from ..protocol import last_text, new_id
from ..tools import Tool
from ..turn import Paused, Pipeline, Turn
from ..turn.contract import profile_of, require_async

_NO_RESULT = "Error: the sub-agent ended before this call had a result."


class SubAgent(Tool):
    """Runs `agent` on a task, with a history of its own. Its last words are the call's result.

    A call that would nest sub-agents deeper than `max_depth` is a tool error. The other options
    are those of `Tool`, but there is no time limit unless `timeout` gives one.
    """

    def __init__(
        self,
        agent: Pipeline,
        name: str,
        description: str,
        *,
        max_depth: int = 3,
        timeout: float | None = None,
        **options: Any,
    ) -> None:
        require_async("agent", agent)
        super().__init__(
            self._delegate, name=name, description=description, timeout=timeout, **options
        )
        self.profile = profile_of(agent)
        self._agent = agent
        self._max_depth = max_depth

    async def _delegate(self, task: str, turn: Turn) -> str:
        """Hand over a task.

        Args:
            task: What to do, with all that is needed: the agent cannot see this conversation.
        """
        if not task.strip():
            raise ToolError("The task is empty.", code="BAD_ARGUMENTS")
        if turn.depth >= self._max_depth:
            message = f"Sub-agents may nest only {self._max_depth} deep. Do the task yourself."
            raise ToolError(message, code="SUBAGENT_DEPTH")

        # A paused call runs again from its start, and must then find the same child.
        pause_key = f"paused_subagent:{turn.call_id}:{self.name}"
        if paused_id := turn.notes.get(pause_key):
            turn.note(pause_key, None)
        child_id = paused_id or new_id()
        child = turn.child(child_id)
        if not child.messages:
            child.remember(UserMessage(id=new_id(), content=task))
        await turn.emit(
            SubagentStartedEvent(
                subagent_run_id=child_id,
                name=self.name,
                parent_subagent_run_id=turn.subagent_run_id,
                parent_tool_call_id=turn.call_id,
            )
        )
        try:
            await self._agent(child)
            await child.end_message()
        except BaseException as raised:
            cause = sole_exception(raised)
            if isinstance(cause, Paused):
                turn.note(pause_key, child_id)
                waiting = SubagentFinishedSuspendedOutcome(
                    interrupt_ids=[interrupt.id for interrupt in cause.interrupts]
                )
                await _end(child, SubagentFinishedEvent(subagent_run_id=child_id, outcome=waiting))
                raise
            error = self._failure(cause, turn)
            failed = SubagentErrorEvent(
                subagent_run_id=child_id, message=error.message, code=error.code
            )
            await _end(child, failed, _NO_RESULT)
            if isinstance(cause, Exception):
                raise error from cause
            raise
        await _end(child, SubagentFinishedEvent(subagent_run_id=child_id), _NO_RESULT)
        return last_text(child.history, "assistant") or f"{self.name} finished without an answer."

    def _failure(self, cause: BaseException, turn: Turn) -> ToolError:
        """What the client and the parent's model may know. The rest goes to the log."""
        if not isinstance(cause, Exception):
            return ToolError(f"The sub-agent {self.name} was stopped.", code="CANCELLED")
        if isinstance(cause, AguiError):
            error = ToolError(f"The sub-agent {self.name} failed: {cause.message}", code=cause.code)
            turn.log.warning("%r", error.message, exc_info=cause.__cause__)
            return error
        turn.log.error("The sub-agent %r crashed", self.name, exc_info=cause)
        return ToolError(f"The sub-agent {self.name} failed unexpectedly.", code="INTERNAL_ERROR")


async def _end(
    child: Turn, ending: SubagentFinishedEvent | SubagentErrorEvent, result: str | None = None
) -> None:
    """Works under cancellation too: a turn records its output before it waits for anything."""
    try:
        await child.abandon(result)
    finally:
        await child.emit(ending)
