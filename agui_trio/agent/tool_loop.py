"""The loop of model calls and tool calls. Layers listed after it run once per model call."""

from collections.abc import Sequence
from dataclasses import dataclass

from ag_ui.core import Message

from ..errors import RunError
from ..protocol import calls_of
from ..tools import Tool
from ..tools.results import MAX_RESULT_CHARACTERS
from ..turn import Pipeline, Turn
from .tool_batch import ToolBatch
from .tool_choice import requested_tool_choice


@dataclass(frozen=True)
class ToolLoop:
    """Calls the model until it stops calling tools, or calls one that the client must answer.

    `max_steps` bounds the rounds of tool calls since the user last spoke, across runs. Reaching it
    is an error, or with `final_answer` the cue for one last completion without tools.
    """

    max_steps: int = 25
    final_answer: bool = False
    max_result_characters: int = MAX_RESULT_CHARACTERS

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        if turn.ephemeral:
            turn.tools = {name: t for name, t in turn.tools.items() if not isinstance(t, Tool)}
        if turn.tool_choice == "auto":
            turn.tool_choice = requested_tool_choice(turn)
        if turn.ephemeral:
            return await call_next(turn.fork())

        history = turn.history
        steps, news = _steps_since_user_spoke(history), _News(turn, history)
        if turn.answers:
            await ToolBatch(turn, self.max_result_characters).resume()
            turn.messages += news.from_tools()
        while steps < self.max_steps:
            step = turn.fork()
            said = await news.from_model(step, call_next)
            answered = {message.tool_call_id for message in said if message.role == "tool"}
            calls = [c for message in said for c in calls_of(message) if c.id not in answered]
            # An unknown name is ours to answer, with an error.
            ours = [c for c in calls if not _is_frontend(step, c.function.name)]
            turn.messages += said
            if ours:
                await ToolBatch(step, self.max_result_characters).run(ours)
                turn.messages += news.from_tools()
            if not ours or len(ours) < len(calls):
                return None
            steps += 1
            turn.tool_choice = "auto"  # a forced choice would otherwise repeat for ever

        if self.final_answer:
            step = turn.fork()
            step.tool_choice = "none"
            if not any(map(calls_of, await news.from_model(step, call_next))):
                return None
        raise RunError(
            f"The agent called tools {self.max_steps} times in a row without finishing.",
            code="STEP_LIMIT",
        )


class _News:
    """Hands out each message that joins the agent's history, once."""

    def __init__(self, turn: Turn, history: Sequence[Message]) -> None:
        self._turn = turn
        self._known = {message.id for message in history}

    async def from_model(self, step: Turn, call_next: Pipeline) -> list[Message]:
        """Make one model call, and return the messages that it added."""
        await call_next(step)
        await step.end_message()
        return self._take()

    def from_tools(self) -> list[Message]:
        """Results, and what tools `remember`. What they say would pass for the model's answer."""
        return [m for m in self._take() if m.role not in ("assistant", "reasoning")]

    def _take(self) -> list[Message]:
        new = [message for message in self._turn.history if message.id not in self._known]
        self._known.update(message.id for message in new)
        return new


def _is_frontend(turn: Turn, name: str) -> bool:
    return name in turn.tools and not isinstance(turn.tools[name], Tool)


def _steps_since_user_spoke(messages: Sequence[Message]) -> int:
    steps = 0
    for message in reversed(messages):
        if message.role == "user":
            break
        steps += bool(calls_of(message))
    return steps
