"""What a run came to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic

from ag_ui.core import Interrupt, Message, TokenUsage
from typing_extensions import TypeVar

Output = TypeVar("Output", default=Any, covariant=True)


def text_of(message: Message) -> str:
    """A message's text, without its attachments."""
    return text_in(message.content)


def text_in(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(part.text for part in content if part.type == "text")
    return content if isinstance(content, str) else ""


def last_text(messages: Sequence[Message], role: str) -> str:
    """The text of the last message in that role that has any."""
    texts = (text_of(message) for message in reversed(messages) if message.role == role)
    return next(filter(None, texts), "")


@dataclass(frozen=True, slots=True)
class Reply(Generic[Output]):
    """What a run came to, as `Agent.run`, a `RunHandle` and the client give it."""

    messages: Sequence[Message]
    """The messages that the run added."""
    state: Any = None
    """The shared state at the run's end."""
    interrupts: Sequence[Interrupt] = ()
    """What must be answered before the thread goes on."""
    usage: Sequence[TokenUsage] = ()
    """The tokens used, by provider and model."""
    stopped: bool = False
    """Whether a stop ended the run."""
    result: Output | None = None
    """`RUN_FINISHED.result`. From `Agent.run` it has the type of the agent's `output`."""

    @property
    def text(self) -> str:
        """The agent's last words."""
        return last_text([m for m in self.messages if m.subagent_run_id is None], "assistant")
