"""A terminal that plays a script, for tests that need no model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..turn import Pipeline, Turn


@dataclass(frozen=True)
class Call:
    """A tool call in a script. String arguments are sent as they are, valid or not."""

    name: str
    arguments: str | Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Think:
    """Reasoning in a script."""

    text: str


Cue = str | Call | Think | Exception | Pipeline


class Scripted:
    """A terminal that plays a script in place of a model.

    Each argument is one completion: a step, or a list of steps.

    Text is said word by word, an exception is raised, and an async function gets the turn.
    `requests` holds the turn as each completion saw it.
    """

    def __init__(self, *completions: Cue | Sequence[Cue]) -> None:
        self.requests: list[Turn] = []
        self._completions = completions

    async def __call__(self, turn: Turn) -> None:
        self.requests.append(turn.fork())
        if len(self.requests) > len(self._completions):
            raise AssertionError(f"The script has only {len(self._completions)} completions.")
        steps = self._completions[len(self.requests) - 1]
        for step in (
            steps if isinstance(steps, Sequence) and not isinstance(steps, str) else [steps]
        ):
            await _play(step, turn)


async def _play(step: Cue, turn: Turn) -> None:
    match step:
        case str():
            for word in re.split(r"(?<=\s)", step):
                await turn.say(word)
        case Call():
            await turn.call(step.name, step.arguments)
        case Think():
            await turn.think(step.text)
        case Exception():
            raise step
        case _:
            await step(turn)
