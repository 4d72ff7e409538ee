"""Keeps what the model sees within a token budget. The stored thread stays whole.

Each compaction frees a good part of the budget and is kept with the thread. So the prompt's prefix
then stays the same for many turns, which prompt caches need.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from ag_ui.core import Message, UserMessage
from pydantic import BaseModel

from ..agent.model_view import conversation
from ..agent.page_context import marked_as_data, with_page_context
from ..errors import ConfigurationError, RunError
from ..journal.memos import Memo
from ..protocol import text_of
from ..protocol.json import to_json
from ..protocol.tokens import estimate_tokens, message_tokens, preamble_tokens
from ..tools.results import cut
from ..turn import Pipeline, Turn
from ..turn.contract import require_async
from .summary import summarise

CLEARED = "[This result was removed to save space. Repeat the call only if it changes nothing.]"
_ERROR_CHARACTERS = 300

_SMALLEST_BUDGET = 500
_SMALLEST_ROOM = _SMALLEST_BUDGET // 2


class _Plan(BaseModel):
    """How a conversation was last shortened."""

    summary: str = ""
    covered: int = 0
    """The summary stands for this many messages, whose fingerprint is `digest`."""
    digest: str = ""
    kept_id: str | None = None
    """A covered request that the model is still working on, and so gets word for word."""
    cleared_before_id: str | None = None

    def for_conversation(self, messages: Sequence[Message]) -> Self:
        """This plan, or a blank one if an edit or a regenerate reached into what it covers."""
        if self.covered and (
            self.covered >= len(messages) or self.digest != _digest(messages[: self.covered])
        ):
            return type(self)()
        return self

    def applied(self, messages: Sequence[Message]) -> list[Message]:
        rest = messages[self.covered :]
        old = next((i for i, m in enumerate(rest) if m.id == self.cleared_before_id), 0)
        view = [*map(_cleared, rest[:old]), *rest[old:]]
        if not self.covered:
            return view
        data = marked_as_data({"summary of the conversation so far": self.summary})
        kept = [message for message in messages[: self.covered] if message.id == self.kept_id]
        return [UserMessage(id=f"summary-{self.digest}", content=data), *kept, *view]


_PLANS = Memo("compaction", _Plan)


class Compaction:
    """Keeps what the model is sent within a budget of tokens.

    Past `max_tokens`, old tool results go first. If that is too little, a summary follows.

    The budget counts instructions, tools, page context and messages, so leave room for the reply.
    `summariser` is a terminal, by default the agent's own. `estimate` gives a text's tokens.
    """

    def __init__(
        self,
        max_tokens: int,
        *,
        summariser: Pipeline | None = None,
        estimate: Callable[[str], int] = estimate_tokens,
    ) -> None:
        if max_tokens < _SMALLEST_BUDGET:
            raise ConfigurationError(f"Compaction needs at least {_SMALLEST_BUDGET} max_tokens.")
        if summariser is not None:
            require_async("summariser", summariser)
        self._max_tokens = max_tokens
        self._summariser = summariser
        self._estimate = estimate

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        turn.model_middleware.insert(0, partial(self._compact, turn))
        await call_next(turn)

    async def _compact(self, owner: Turn, turn: Turn, call_next: Pipeline) -> None:
        if (turn.run_id, turn.depth) != (owner.run_id, owner.depth):
            return await call_next(turn)  # the summariser, or a sub-agent with its own model
        whole = turn.messages
        try:
            return await self._until_it_fits(turn, conversation(whole), call_next)
        finally:
            turn.messages = whole

    async def _until_it_fits(
        self, turn: Turn, messages: list[Message], call_next: Pipeline
    ) -> None:
        """The model's window may be smaller than the budget, or the estimate too low."""
        budget, overflow = self._max_tokens, None
        while True:
            try:
                view = await self._within_budget(turn, messages, budget)
                if overflow and self._size(turn, view) >= self._size(turn, turn.messages):
                    break
                turn.messages = view
                return await call_next(turn)
            except RunError as error:
                if error.code != "MODEL_CONTEXT_FULL" or turn.has_spoken:
                    raise
                overflow, fixed = error, self._fixed_size(turn)
                room = (min(budget, self._size(turn, turn.messages)) - fixed) // 2
                if room < _SMALLEST_ROOM:
                    break
                budget = fixed + room
                turn.log.warning("The model's context is full. Compacting to %d tokens", budget)
        raise overflow

    async def _within_budget(
        self, turn: Turn, messages: list[Message], budget: int
    ) -> list[Message]:
        key = turn.subagent_run_id or ""
        plan = turn.memo(_PLANS).get(key, _Plan()).for_conversation(messages)
        view = plan.applied(messages)
        if self._size(turn, view) <= budget:
            return view

        room = budget - self._fixed_size(turn)
        if room < _SMALLEST_ROOM:
            raise RunError(
                f"The instructions, tools, context and state take {budget - room} of "
                f"the {budget} tokens, which leaves no room for the conversation.",
                code="CONTEXT_TOO_LARGE",
            )
        recent = self._start_of_recent(with_page_context(turn, view), messages, room // 3)
        plan = plan.model_copy(update={"cleared_before_id": messages[recent].id})
        frees_enough = self._size(turn, plan.applied(messages)) <= budget - room // 4
        if not frees_enough and recent > plan.covered:
            plan = await self._summarised(turn, messages, plan, recent, budget, room)
        turn.keep(_PLANS, key, plan)
        return self._trimmed(turn, plan.applied(messages), budget)

    def _start_of_recent(
        self, shown: Sequence[Message], messages: Sequence[Message], tokens: int
    ) -> int:
        """Where the last `tokens` of the conversation begin, or else its last exchange."""
        # No cut comes between a call and its result, or reasoning and what it led to.
        cuts = {
            message.id: index
            for index, message in enumerate(messages)
            if message.role != "tool" and (index == 0 or messages[index - 1].role != "reasoning")
        }
        start = max(cuts.values())
        for message in reversed(shown):
            tokens -= self._message_size(message)
            if tokens < 0:
                break
            start = cuts.get(message.id, start)
        return start

    async def _summarised(
        self,
        turn: Turn,
        messages: Sequence[Message],
        plan: _Plan,
        recent: int,
        budget: int,
        room: int,
    ) -> _Plan:
        terminal = self._summariser or turn.terminal
        assert terminal is not None  # only an agent applies model middleware
        if turn.ephemeral:  # it keeps nothing, so each suggestion would summarise everything anew
            summary = "Left out."
        else:
            summary = await summarise(
                turn,
                terminal,
                plan.summary,
                messages[plan.covered : recent],
                estimate=self._estimate,
                input_tokens=budget // 2,
                output_tokens=room // 6,
            )
        request = next((m for m in reversed(messages[: recent + 1]) if m.role == "user"), None)
        return _Plan(
            summary=summary,
            covered=recent,
            digest=_digest(messages[:recent]),
            kept_id=request.id if request and self._message_size(request) <= room // 6 else None,
        )

    def _trimmed(self, turn: Turn, view: list[Message], budget: int) -> list[Message]:
        """The last resort, when the newest results alone are too long."""
        longest = max((len(text_of(m)) for m in view if m.role == "tool"), default=0)
        trimmed = view
        while self._size(turn, trimmed) > budget:
            if longest <= len(CLEARED):
                turn.log.warning("The last message is too long for %d tokens", budget)
                return view
            longest = longest * 3 // 4
            trimmed = [_shortened(message, longest) for message in view]
        return trimmed

    def _size(self, turn: Turn, view: Sequence[Message]) -> int:
        shown = with_page_context(turn, view)
        return self._preamble_size(turn) + sum(map(self._message_size, shown))

    def _fixed_size(self, turn: Turn) -> int:
        """What no compaction can shorten."""
        context = [(entry.description, entry.value) for entry in turn.context]
        page = marked_as_data({"context": context, "shared state": turn.state})
        return self._preamble_size(turn) + self._estimate(page)

    def _preamble_size(self, turn: Turn) -> int:
        return preamble_tokens(turn.instructions, turn.tools.values(), self._estimate)

    def _message_size(self, message: Message) -> int:
        return message_tokens(message, self._estimate)


def _cleared(message: Message) -> Message:
    if message.role != "tool" or (
        isinstance(message.content, str) and len(message.content) <= len(CLEARED)
    ):
        return message
    if message.error:  # or it would pass for a success
        return _shortened(message, _ERROR_CHARACTERS)
    return message.model_copy(update={"content": CLEARED})


def _shortened(message: Message, characters: int) -> Message:
    if message.role != "tool" or len(text := text_of(message)) <= characters:
        return message
    return message.model_copy(update={"content": cut(text, characters)})


def _digest(messages: Sequence[Message]) -> str:
    """Without attachments, since an old one may give way to a notice."""
    content = to_json([(m.id, m.content if isinstance(m.content, str) else None) for m in messages])
    return hashlib.sha256(content).hexdigest()[:32]
