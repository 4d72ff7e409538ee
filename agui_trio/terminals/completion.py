"""Reading a model's events into a turn: the part that is the same for every API."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from typing import Any, ClassVar

from ag_ui.core import TokenUsage

from ..protocol import new_id
from ..protocol.json import to_json
from ..protocol.tokens import ESTIMATED
from ..turn import CallWriter, ToolSpec, Turn
from .dialects import Dialect
from .failures import ModelError, bad_response, cut_off, empty, refusal
from .provider_tools import (
    CITATIONS_ACTIVITY,
    TOOL_ACTIVITY,
    Citation,
    Status,
    abridged,
    citation_in,
    listed,
)
from .request import Json
from .signatures import KEPT, seal
from .tool_specs import name_for_model
from .usage import balanced, estimated

CUT_MARK = "[Cut off at the model's token limit.]"


class Finish(Enum):
    DONE = auto()
    LIMIT = auto()
    REFUSED = auto()
    FAILED = auto()
    FUMBLED = auto()
    PAUSED = auto()


class Completion(ABC):
    """Call `feed` with each event of a streamed response, and then `end`.

    With `answer_as`, the model's text is structured output, and becomes a call of that tool.
    """

    dialect: ClassVar[Dialect]
    stops: ClassVar[Mapping[str, Finish]]
    unknown_stop: ClassVar[Finish] = Finish.FAILED

    def __init__(self, turn: Turn, model: str, answer_as: ToolSpec | None = None) -> None:
        self.turn = turn
        self.model = model
        self.provider = self.dialect.provider
        self.called = False
        self.has_output = False
        """Whether a client has been shown anything, if only reasoning."""
        self.in_message = False
        self.sealed: dict[str, str] = {}
        """Goes in the envelope of the assistant's message, when that ends."""
        self._answer_as = answer_as
        self._has_words = False
        self._say: Callable[[str], Awaitable[None]] = self._first_words
        self._blank = ""
        self._citations: dict[tuple[str, ...], Citation] = {}
        self._tools: dict[object, tuple[str, Json]] = {}
        self.begin()

    def begin(self) -> None:
        """Get ready for a response: the first, or the rest of a paused one."""
        self.reason = ""
        """The provider's stop reason. Until there is one, the completion is not whole."""
        self.last_event_seen = False
        self.usage: Json = {}
        self._characters = 0

    @abstractmethod
    async def feed(self, event: Json) -> None: ...

    async def feed_whole(self, response: Json) -> None:
        """Take the body of a server that did not stream."""
        await self.feed(response)

    @abstractmethod
    def counts(self, usage: Json) -> Mapping[str, int | None]:
        """The provider's usage, under the names of `TokenUsage`."""

    def continued(self, body: Json) -> Json:
        """The body that asks for the rest, after `Finish.PAUSED`."""
        raise NotImplementedError

    @property
    def stop(self) -> Finish:
        return self.stops.get(self.reason, self.unknown_stop)

    @property
    def has_acted(self) -> bool:
        """Whether it has called a tool, ours or the provider's. Asking again might repeat that."""
        return self.called or bool(self._tools)

    async def end(self) -> None:
        """Report the usage and act on the stop reason. After an error here, no call runs."""
        self.report_usage()
        if not self.reason:
            raise cut_off()
        if self.stop is Finish.REFUSED:
            raise refusal(self.reason)
        if self.stop in (Finish.FAILED, Finish.FUMBLED):
            message = "The model could not finish. The log says why."
            raise ModelError(message, detail=self.reason, fumbled=self.stop is Finish.FUMBLED)
        if self.stop is not Finish.DONE:
            if self.called:
                raise ModelError("The model ran out of tokens in a tool call.", "MODEL_TRUNCATED")
            await self.turn.say(f"\n\n{CUT_MARK}")
        elif not (self._has_words or self.has_acted or self._follows_results()):
            raise empty()
        await self.seal_message()

    def report_usage(self, *, stopped: bool = False) -> None:
        """Add this response to the run's usage, once. One that was cut short is billed too."""
        usage, self.usage = self.usage, {}
        characters, self._characters = self._characters, 0
        counts, provider = balanced(self.counts(usage)) if usage else {}, self.provider
        is_whole = self.reason or self.last_event_seen
        if not (is_whole and usage) and (stopped or (characters and not is_whole)):
            counts, provider = estimated(counts, self.turn, characters), provider + ESTIMATED
        if counts:
            entry = {"provider": provider, "model": self.model, **counts}
            self.turn.usage.append(TokenUsage.model_validate(entry))

    # For the readers of each API

    def say(self, text: str) -> Awaitable[None]:
        self._characters += len(text)
        return self._say(text)

    def write(self, call: CallWriter, fragment: str) -> Awaitable[None]:
        self._characters += len(fragment)
        return call.write(fragment)

    def think(self, text: str) -> Awaitable[None]:
        self._characters += len(text)
        if text:
            self.has_output = True
        return self._think_again(text) if self.in_message and text else self.turn.think(text)

    async def end_thought(self, **fields: str) -> None:
        """Close the reasoning, with what the provider needs to take it back."""
        if self.in_message:
            await self._think_again("")
        await self.turn.end_thought(self.seal(**fields))

    async def call(self, name: str, call_id: str | None) -> CallWriter:
        self.called = self.has_output = self.in_message = True
        if name not in self.turn.tools:
            name = next((own for own in self.turn.tools if name_for_model(own) == name), name)
        return await self.turn.call(name, call_id=call_id)

    async def show_tool(self, key: object, name: str, status: Status, **details: Any) -> None:
        """Show one of the provider's own tools, between the text before it and the text after."""
        if key not in self._tools:
            await self._break_text()
        await self.report_tool(key, name, status, **details)

    async def report_tool(self, key: object, name: str, status: Status, **details: Any) -> None:
        """Show such a tool without a break in the text, or add to what `key` has shown."""
        self.has_output = True
        message_id, content = self._tools.setdefault(key, (new_id(), {"name": abridged(name)}))
        content |= {"status": status} | {k: abridged(v) for k, v in details.items() if v}
        await self.turn.activity(TOOL_ACTIVITY, content, message_id=message_id)

    def cite(self, reported: Mapping[str, Any]) -> None:
        if citation := citation_in(reported):
            self._citations[tuple(citation.values())] = citation

    def keep(self, blocks: list[Json]) -> None:
        """Store what the provider wants back with the assistant's message."""
        try:
            stored = to_json(blocks).decode()
        except ValueError as error:
            raise bad_response(error) from error
        self.turn.keep(KEPT, self.sealed.setdefault("kept", new_id()), stored)

    async def seal_message(self) -> None:
        """Attach what goes with the message so far. Without any, it stays open for more text."""
        citations, self._citations = list(self._citations.values()), {}
        if self.in_message:
            sealed, self.sealed = self.sealed, {}
            sealed |= {"sources": sources} if (sources := listed(citations)) else {}
            if sealed:
                await self.turn.end_message(self.seal(**sealed))
        self.in_message, self._say, self._blank = False, self._first_words, ""
        if citations:
            await self.turn.activity(CITATIONS_ACTIVITY, {"citations": citations})

    def seal(self, **fields: str) -> str:
        return seal(self.dialect.api, **fields)

    async def _first_words(self, text: str) -> None:
        """White space waits for words, as alone it is no answer."""
        self._blank += text
        if not text.strip():
            return
        text, self._blank, self._say = self._blank, "", self.turn.say
        self._has_words = self.has_output = self.in_message = True
        # A server that ignores the schema answers in prose, which is no call.
        if self._answer_as and not self.called and text.lstrip().startswith("{"):
            text, self._say = text.lstrip(), (await self.call(self._answer_as.name, None)).write
        await self._say(text)

    async def _break_text(self) -> None:
        """A message with calls must stay the last, so there the break is an empty line."""
        if self.called:
            self._say, self._blank = self._first_words, "\n\n" * self._has_words
        else:
            await self.seal_message()
            await self.turn.end_message()

    async def _think_again(self, text: str) -> None:
        """Reasoning ends the message before it, but leaves its calls open for late fragments."""
        if not self.called:
            await self.seal_message()
        self.in_message, self._say = False, self._first_words
        await self.turn.think(text)

    def _follows_results(self) -> bool:
        """A tool may have said or shown all that there is to say."""
        roles = (m.role for m in reversed(self.turn.history) if m.role in ("user", "tool"))
        return next(roles, None) == "tool"
