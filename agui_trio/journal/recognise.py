"""Tells what is new in a request from what its client is sending back, perhaps regrouped."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

from ag_ui.core import Message, ToolMessage

from ..protocol import Transcript, text_of
from .attachments import is_large
from .branch import Branch, is_resent
from .replay import is_stand_in
from .tree import Tree, wording

STANDING = ("system", "developer")
"""Roles whose messages stand for the request as a whole, and are no part of an exchange."""


@dataclass(slots=True)
class Recognised:
    items: dict[str, Message | None] = field(default_factory=dict)
    """By id, in the request's order: a new or edited message, or `None` for one of the thread's."""
    replaced: list[str] = field(default_factory=list)
    """Earlier system and developer messages. A request's own replace them."""
    edited: Message | None = None
    """The first user message that has content which it never had."""
    discarded: bool = False
    """It holds a result that does not count, or a large attachment, and needs correcting."""

    @property
    def new(self) -> list[Message]:
        return [message for message in self.items.values() if message is not None]

    @property
    def known(self) -> list[str]:
        return [message_id for message_id, message in self.items.items() if message is None]

    @property
    def has_news(self) -> bool:
        return any(message is not None and is_resent(message) for message in self.items.values())


def recognise(tree: Tree, branch: Branch, requested: Sequence[Message]) -> Recognised:
    """A client's copy of what the server said stands for the original, and is never stored."""
    found = Recognised()
    items, origins, held = found.items, tree.origins, branch.history.known
    standing: dict[tuple[str, object], Message] = {}
    replies = _Replies(branch.shown)
    asked = ""  # the user message that the request has reached, if the thread knows it
    for message in requested:
        role, message_id = message.role, message.id
        is_known = message_id in origins
        if role == "user":
            asked = message_id if is_known else ""
            is_same = message_id in held and held[message_id].content == message.content
            if is_known and not is_same and _is_edit(tree, branch, message):
                found.edited = found.edited or message
                is_known = False
            items[message_id] = None if is_known else message
            if type(message.content) is list:  # so that it sends only a link from now on
                found.discarded |= any(map(is_large, message.content)) and not is_same
        elif message.role == "assistant":
            calls = message.tool_calls
            callers = [tree.callers[c.id] for c in calls if c.id in tree.callers] if calls else ()
            if is_known:
                items[message_id] = None
            if callers:
                items.update(dict.fromkeys(callers))
            elif is_known:
                continue
            elif calls:
                items[message_id] = message
            elif asked and (original := replies.repeated_by(message, asked)):
                items[original] = None
            elif message.content:
                items[message_id] = message
        elif message.role == "tool":
            _recognise_result(tree, branch, message, found)
        elif role in STANDING and (not is_known or message_id in tree.from_client):
            if standing.setdefault((role, message.content), message) is message:
                items[message_id] = message
        elif is_known:
            items[message_id] = None
        elif not (asked and role == "reasoning"):  # no client has reasoning of its own to add
            items[message_id] = message
    for earlier in branch.history.messages if standing else ():
        if earlier.role in STANDING and earlier.id in tree.from_client:
            if same := standing.pop((earlier.role, earlier.content), None):
                del items[same.id]
            elif earlier.id not in items:
                found.replaced.append(earlier.id)
    return found


def _is_edit(tree: Tree, branch: Branch, message: Message) -> bool:
    if message.id not in tree.from_client or is_stand_in(message):
        return False
    copies = (view.message(message.id) for view in branch.views())
    had = {*tree.wordings.get(message.id, ()), *(wording(copy) for copy in copies if copy)}
    return bool(had) and wording(message) not in had


class _Replies:
    """What the assistant said to each of the user's messages."""

    def __init__(self, shown: Transcript) -> None:
        self._shown = shown

    def repeated_by(self, message: Message, asked: str) -> str | None:
        """The reply of which this message, under another id, has the text or its start."""
        if not (text := text_of(message).strip()):
            return None
        replies = self._by_question.get(asked, ())
        place = bisect_left(replies, text, key=itemgetter(0))
        is_found = place < len(replies) and replies[place][0].startswith(text)
        return replies[place][1] if is_found else None

    @cached_property
    def _by_question(self) -> dict[str, list[tuple[str, str]]]:
        """Texts and ids, sorted by text."""
        replies, asked = defaultdict[str, list[tuple[str, str]]](list), ""
        for message in self._shown.messages:
            if message.role == "user":
                asked = message.id
            elif message.role == "assistant":
                replies[asked].append((text_of(message).strip(), message.id))
        return {asked: sorted(said, key=itemgetter(0)) for asked, said in replies.items()}


def _recognise_result(tree: Tree, branch: Branch, sent: ToolMessage, found: Recognised) -> None:
    """A call has one result. Only the server answers its own calls."""
    call_id = sent.tool_call_id
    if original := branch.shown.result(call_id) or branch.history.result(call_id):
        found.items[original.id] = None
        found.discarded |= sent.id != original.id and sent.content != original.content
    elif sent.id in tree.origins and not branch.history.has_call(call_id):
        found.items[sent.id] = None
    elif call_id in tree.guarded_calls or sent.id in branch.history:
        found.discarded = True
    elif branch.history.has_call(call_id) or call_id not in tree.callers:
        found.items[sent.id] = sent
