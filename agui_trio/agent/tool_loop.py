"""The loop of model calls and tool calls. Layers listed after it run once per model call."""

from collections.abc import Sequence
from dataclasses import dataclass

from ag_ui.core import Message

from ..errors import RunError
from ..journal.records import Progress, Step
from ..protocol import calls_of
from ..protocol.transcript import shared_start
from ..tools import Tool
from ..tools.results import MAX_RESULT_CHARACTERS
from ..tools.widgets import is_suggestion
from ..turn import Pipeline, Turn
from .output import OUTPUT_TOOL, Answering, OutputTool
from .timing import timed_model_call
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
        if is_suggestion(turn):
            turn.tools = {name: t for name, t in turn.tools.items() if not isinstance(t, Tool)}
        if turn.tool_choice == "auto":
            turn.tool_choice = requested_tool_choice(turn)
        if turn.ephemeral:
            return await call_next(turn.fork())

        history = turn.history
        steps, news = _steps_since_user_spoke(history), _News(turn, history)
        # An answered pause, a crash and a handover all go on from here.
        calls, is_last = turn.run.take_unfinished(turn.subagent_run_id)
        output = turn.tools.get(OUTPUT_TOOL)
        answering = Answering(output, turn) if isinstance(output, OutputTool) else None
        step = turn
        while True:
            if calls:
                await ToolBatch(step, self.max_result_characters).run(calls)
            if not (is_last or turn.depth):
                turn.run.take_steering()
            turn.messages += (joined := news.from_others())
            if any(map(news.is_the_users, joined)):
                steps = 0
            if answering.is_over(is_last) if answering else is_last:
                return None
            if steps >= self.max_steps + bool(answering and self.final_answer):
                break
            step = turn.fork()
            if answering:
                answering.prepare(step, insist=is_last or steps >= self.max_steps)
            said = await news.from_model(step, call_next)
            turn.messages += said
            calls, is_last = _take_step(step, said)
            steps += 1
            turn.tool_choice = "auto"  # a forced choice would otherwise repeat for ever

        if self.final_answer and not answering:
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
        self._last = history
        self._earlier: set[str] = set()  # ids that have left the start that stayed the same
        self._tree = turn.run.recorder.journal.tree
        self._seen = self._tree.length

    async def from_model(self, step: Turn, call_next: Pipeline) -> list[Message]:
        """Make one model call, and return the messages that it added."""
        with timed_model_call(step):
            await call_next(step)
        await step.end_message()
        return self._take()

    def from_others(self) -> list[Message]:
        """Results, and what was remembered or posted. A tool's words would pass for the model's."""
        return [m for m in self._take() if m.role not in ("assistant", "reasoning")]

    def is_the_users(self, message: Message) -> bool:
        """What a layer remembers in the user's role is not."""
        return message.role == "user" and message.id in self._tree.posted

    def _take(self) -> list[Message]:
        if self._seen == self._tree.length:
            return []
        self._seen = self._tree.length
        last, self._last = self._last, self._turn.history
        same = shared_start(last, self._last)
        self._earlier.update(message.id for message in last[same:])
        return [message for message in self._last[same:] if message.id not in self._earlier]


def _take_step(turn: Turn, said: Sequence[Message]) -> tuple[dict[str, Progress], bool]:
    """Record a completion as whole. Returns the server's calls, and whether the loop ends there."""
    recorder, owner = turn.run.recorder, turn.subagent_run_id
    calls = recorder.branch.history.unanswered(said)
    # An unknown name is ours to answer, with an error.
    ours = [call.id for call in calls if not _is_frontend(turn, call.function.name)]
    is_last = not ours or len(ours) < len(calls)
    recorder.keep(Step(owner, ours, is_last))
    return dict.fromkeys(ours, Progress(owner)), is_last


def _is_frontend(turn: Turn, name: str) -> bool:
    return name in turn.tools and not isinstance(turn.tools[name], Tool)


def _steps_since_user_spoke(messages: Sequence[Message]) -> int:
    steps = 0
    for message in reversed(messages):
        if message.role == "user":
            break
        steps += bool(calls_of(message))
    return steps
