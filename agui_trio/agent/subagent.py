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
from ..journal.memos import CHILDREN
from ..loops.places import report_wrong_loop
from ..protocol import last_text, new_id
from ..tools import Tool
from ..turn import Paused, Pipeline, Turn, run_pipeline
from ..turn.contract import Profile, profile_of, require_async
from .output import SUBAGENT_OUTPUTS

_ENDED = "the sub-agent ended"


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
        options.setdefault("repeatable", profile_of(agent).continuable)
        super().__init__(
            self._delegate, name=name, description=description, timeout=timeout, **options
        )
        self.profile = Profile(resources=profile_of(agent).resources)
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

        child_id = self._child_id(turn)
        child = turn.fork_for_subagent(child_id)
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
            await run_pipeline(self._agent, child)
            await child.end_message()
        except BaseException as raised:
            cause = sole_exception(raised)
            if isinstance(cause, Paused):
                waiting = SubagentFinishedSuspendedOutcome(
                    interrupt_ids=[interrupt.id for interrupt in cause.interrupts]
                )
                _end(turn, SubagentFinishedEvent(subagent_run_id=child_id, outcome=waiting), None)
                raise
            error = self._failure(cause, turn)
            failed = SubagentErrorEvent(
                subagent_run_id=child_id, message=error.message, code=error.code
            )
            _end(turn, failed, _ENDED)
            if isinstance(cause, Exception):
                raise error from cause
            raise
        _end(turn, SubagentFinishedEvent(subagent_run_id=child_id), _ENDED)
        answer = turn.memo(SUBAGENT_OUTPUTS).get(child_id) or last_text(child.history, "assistant")
        return answer or f"{self.name} finished without an answer."

    def _child_id(self, turn: Turn) -> str:
        """A call that starts again finds its child. One that is retried at once gets a new one."""
        children = turn.memo(CHILDREN).get(turn.call_id or "", {})
        child_id = children.get(self.name)
        if child_id is None or child_id in turn.run.recorder.order.subagents:
            child_id = new_id()
            turn.keep(CHILDREN, turn.call_id or "", children | {self.name: child_id})
        return child_id

    def _failure(self, cause: BaseException, turn: Turn) -> ToolError:
        """What the client and the parent's model may know. The rest goes to the log."""
        if not isinstance(cause, Exception):
            return ToolError(f"The sub-agent {self.name} was stopped.", code="CANCELLED")
        report_wrong_loop(cause)
        if isinstance(cause, AguiError):
            error = ToolError(f"The sub-agent {self.name} failed: {cause.message}", code=cause.code)
            turn.log.warning("%r", error.message, exc_info=cause.__cause__)
            return error
        turn.log.error("The sub-agent %r crashed", self.name, exc_info=cause)
        return ToolError(f"The sub-agent {self.name} failed unexpectedly.", code="INTERNAL_ERROR")


def _end(turn: Turn, ending: SubagentFinishedEvent | SubagentErrorEvent, cause: str | None) -> None:
    """Not through the turn, so that it works under cancellation too."""
    turn.run.recorder.close_open(cause, ending.subagent_run_id)
    turn.run.recorder.emit(ending)
