"""What to ask instead when a provider turns a request away.

Providers refuse a part of a request under any status and in any words, and a list of which model
takes what would soon be stale. So the request is tried without each suspect part, fewest first.
The provider's words only decide where to begin, and how soon the outcome is believed.
"""

import re
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice, pairwise
from typing import NamedTuple

from ag_ui.core import Message, TextPart, UserMessage

from ..journal.memos import Memo
from ..protocol import calls_of, new_id
from ..turn import ToolSpec, Turn
from .failures import ModelError
from .left_out import attachments_of, notice, reasons_in, tell_client, with_attachments
from .request import Json, ModelRequest
from .tool_specs import name_for_model

_ABOUT_ORDER = re.compile(r"after role|alternat", re.IGNORECASE)
_ABOUT_FORCING = re.compile(r"tool.choice|forc(e|ing)", re.IGNORECASE)
_ABOUT_SIGNATURES = re.compile(r"signature|thinking|reasoning|encrypted|bound to a", re.IGNORECASE)
_ABOUT_MEDIA = re.compile(
    r"image|audio|video|pdf|document(?!ation)|media|mime|modal|base64|download|(?<!pro)file",
    re.IGNORECASE,
)
_MAY_BLAME_A_PART = ("MODEL_REJECTED", "MODEL_NOT_FOUND", "MODEL_UNAVAILABLE")
_STATUSES_FOR_A_PART = (400, 404, 413, 415, 422, 500)
_MOST_TRIALS = 8

_REFUSED = Memo("refused", bool)
"""By the key of a part: True to leave it out from now on, False if it has been suspected once."""


class _Suspect(NamedTuple):
    keys: frozenset[str]
    """Ways to force a call, or parts of messages, to do without."""
    is_named: bool


class Attempts:
    """The requests of one model call. `unforceable` holds the models known to refuse forcing."""

    def __init__(
        self,
        turn: Turn,
        messages: Sequence[Message],
        model: str,
        options: Json,
        unforceable: MutableMapping[str, bool],
    ) -> None:
        self.options = options
        self.first_rejection: ModelError | None = None
        self._turn = turn
        self._messages = messages
        self._model = model
        self._unforceable = unforceable
        self._refused = turn.memo(_REFUSED)
        self._settled = {key for key, is_sure in self._refused.items() if is_sure}
        self._trial: frozenset[str] = frozenset()
        self._trials: Iterator[frozenset[str]] = iter(())
        self._named: set[str] = set()
        self._left_out: dict[str, list[str]] = {}
        choice = turn.tool_choice
        only = next(iter(turn.tools.values())) if len(turn.tools) == 1 else None
        self._forced = choice if isinstance(choice, ToolSpec) else only
        self._all_ways: list[str] = []
        if turn.tools and choice not in ("auto", "none"):
            self._all_ways += [] if model in unforceable else ["natively"]
            self._all_ways += ["by schema", "by asking"] if self._forced else ["by asking"]

    def request(self) -> ModelRequest:
        turn, messages = self._turn, self._messages
        if self._trial or self._settled or turn.ephemeral:
            messages = list(map(self._without_refused, messages))
        self._left_out = reasons_in(messages)
        request = ModelRequest(
            self._model,
            turn.instructions,
            messages,
            turn.tools,
            turn.tool_choice,
            self.options,
            turn.memo,
            alternating=self._is_out(self._key("order")),
        )
        tool = self._forced
        name = f"the tool {name_for_model(tool.name)}" if tool else "a tool"
        match self._ways_to_force:
            case ["by schema", *_]:
                words = f"Answer with only the JSON arguments for {name}."
                request = replace(request, tool_choice="none", answer_as=tool)
            case ["by asking"]:
                words = f"Answer only by calling {name}."
                tools = {tool.name: tool} if tool else turn.tools
                request = replace(request, tool_choice="auto", tools=tools)
            case _:
                return request
        return replace(request, messages=_ending_with(messages, words))

    def after_failure(self, error: ModelError) -> None:
        """Choose what to ask next, or raise the error that tells most."""
        if error.fumbled and self._force_another_way():
            return
        if error.code not in _MAY_BLAME_A_PART or error.status not in _STATUSES_FOR_A_PART:
            raise error
        if self.first_rejection is None:
            self.first_rejection = error
            suspects = sorted(self._suspects(error), key=lambda suspect: not suspect.is_named)
            self._named.update(*(suspect.keys for suspect in suspects if suspect.is_named))
            self._trials = _trials([suspect.keys for suspect in suspects])
        self._trial = next(self._trials, frozenset())
        if not self._trial:
            raise self.first_rejection
        kinds = ", ".join(sorted({key.partition(":")[0] for key in self._trial}))
        self._turn.log.warning("Asking again without: %s. The refusal was %r", kinds, error.detail)

    async def after_answer(self, called: bool) -> bool:
        """Whether to ask again, as some servers take a forced choice and then ignore it."""
        for key in self._trial.difference(self._all_ways):
            # A failure that passes by itself looks the same, so it takes a name or a second time.
            self._turn.keep(_REFUSED, key, key in self._named or key in self._refused)
        await tell_client(self._turn, self._left_out)
        if self._all_ways and not called:
            self._named.add(self._ways_to_force[0])
            if self._force_another_way():
                return True
            raise ModelError("The model did not call the tool that it had to.", "MODEL_NO_CALL")
        if "natively" in self._named and self._is_out("natively"):
            self._unforceable[self._model] = True
        return False

    @property
    def _ways_to_force(self) -> list[str]:
        return [way for way in self._all_ways if not self._is_out(way)]

    def _force_another_way(self) -> bool:
        if len(ways := self._ways_to_force) < 2:
            return False
        self._settled |= {ways[0], *self._trial}
        self._trial, self.first_rejection = frozenset(), None
        self._turn.log.info("Forcing the tool call %s", ways[1])
        return True

    def _suspects(self, error: ModelError) -> Iterator[_Suspect]:
        """From the one that is least missed to the one that is missed most."""
        messages, ways = self._messages, self._ways_to_force
        groups: list[tuple[re.Pattern[str], list[str]]] = []
        if _has_user_after_result(messages, may_add_words=len(ways) > 1 or ways == ["by asking"]):
            groups.append((_ABOUT_ORDER, [self._key("order")]))
        if error.status != 500:  # in an outage, try no more than what is known to cause one
            groups += ((_ABOUT_FORCING, ways[:given_up]) for given_up in range(1, len(ways)))
            signed = [] if self._turn.ephemeral else filter(_is_signed, messages)
            groups.append((_ABOUT_SIGNATURES, [self._key("signatures", m.id) for m in signed]))
        answered = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=0)
        for stretch in (messages[answered:], messages[:answered]):
            by_kind: dict[str, list[str]] = {}
            for message in stretch:
                for part in attachments_of(message):
                    by_kind.setdefault(part.type, []).append(self._key(part.type, message.id))
            groups += ((_ABOUT_MEDIA, keys) for keys in by_kind.values())
        for about, keys in groups:
            if new := frozenset(keys) - self._settled:
                too_large = about is _ABOUT_MEDIA and error.status == 413
                yield _Suspect(new, too_large or bool(about.search(error.detail)))

    def _key(self, kind: str, message_id: str = "") -> str:
        return f"{kind}:{self._model}:{message_id}"

    def _is_out(self, key: str) -> bool:
        return key in self._trial or key in self._settled

    def _without_refused(self, message: Message) -> Message:
        if _is_signed(message):
            # A suggestion has other tools than the chat that was signed.
            if not (self._turn.ephemeral or self._is_out(self._key("signatures", message.id))):
                return message
            unsigned: Json = {"encrypted_value": None}
            if calls := calls_of(message):
                unsigned = unsigned | {"tool_calls": [c.model_copy(update=unsigned) for c in calls]}
            return message.model_copy(update=unsigned)
        return with_attachments(
            message,
            lambda part: (
                notice(f"the model's provider refused the request with this {part.type} in it")
                if self._is_out(self._key(part.type, message.id))
                else part
            ),
        )


def _trials(suspects: list[frozenset[str]]) -> Iterator[frozenset[str]]:
    """Each suspect alone, then in twos and so on. The last trial is without them all."""
    sizes = range(1, len(suspects) + 1)
    groups = chain.from_iterable(combinations(suspects, size) for size in sizes)
    trials = [*islice(groups, _MOST_TRIALS - 1), suspects]
    return iter(dict.fromkeys(frozenset(chain.from_iterable(group)) for group in trials))


def _is_signed(message: Message) -> bool:
    if message.role == "assistant":
        calls = message.tool_calls
        return bool(message.encrypted_value or (calls and any(c.encrypted_value for c in calls)))
    return message.role == "reasoning" and bool(message.encrypted_value)


def _has_user_after_result(messages: Sequence[Message], may_add_words: bool) -> bool:
    """A result's media, and the words that force a call, go in user messages too."""
    roles = [message.role for message in messages] + ["user"] * may_add_words
    results = (message for message in messages if message.role == "tool")
    return ("tool", "user") in pairwise(roles) or any(map(attachments_of, results))


def _ending_with(messages: Sequence[Message], words: str) -> list[Message]:
    if not messages or (last := messages[-1]).role != "user":
        return [*messages, UserMessage(id=new_id(), content=words)]
    parts = [TextPart(text=last.content)] if isinstance(last.content, str) else last.content
    return [*messages[:-1], last.model_copy(update={"content": [*parts, TextPart(text=words)]})]
