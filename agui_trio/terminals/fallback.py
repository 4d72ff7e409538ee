"""A terminal that tries others in turn."""

from ag_ui.core import Message

from ..turn import Pipeline, Turn
from ..turn.contract import Profile, profile_of, require_async, resources_of
from .failures import ModelError


class Fallback:
    """A terminal that tries others in turn.

    Each model call goes to the first terminal, and to the next if that fails before any output.

    A failure after output stands: a second answer would follow half of the first.
    """

    def __init__(self, first: Pipeline, second: Pipeline, *more: Pipeline) -> None:
        self.terminals = (first, second, *more)
        for terminal in self.terminals:
            require_async("terminal", terminal)
        self.profile = Profile(
            resources=resources_of(self.terminals),
            acts_alone=any(profile_of(terminal).acts_alone for terminal in self.terminals),
        )

    async def __call__(self, turn: Turn) -> None:
        *earlier, last = self.terminals
        history, writes = _unposted(turn), _state_writes(turn)
        for number, terminal in enumerate(earlier, 1):
            turn.terminal = terminal
            try:
                return await terminal(turn)
            except Exception as error:
                before, history = history, _unposted(turn)
                if isinstance(error, ModelError) and error.fumbled:  # its reasoning led nowhere
                    spoke = _without_reasoning(history) != _without_reasoning(before)
                else:
                    spoke = history != before
                if spoke or _state_writes(turn) != writes:
                    raise
                turn.log.warning("Terminal %d failed. Trying the next", number, exc_info=True)
        turn.terminal = last
        return await last(turn)


def _without_reasoning(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message.role != "reasoning"]


def _unposted(turn: Turn) -> list[Message]:
    posted = turn.run.recorder.journal.tree.posted
    return [message for message in turn.history if message.id not in posted]


def _state_writes(turn: Turn) -> int:
    """In a sub-agent a change of state says nothing: its siblings write there too."""
    return 0 if turn.depth else turn.run.recorder.state_writes
