"""The conversation after a request whose list is to be taken as it stands."""

from collections.abc import Container, Mapping, Sequence
from itertools import groupby

from ag_ui.core import Message

from ..protocol import calls_of
from .branch import Branch, is_resent
from .recognise import STANDING


def as_listed(
    branch: Branch, listed: Mapping[str, Message], from_client: Container[str]
) -> list[Message]:
    """The branch up to the first listed message that it holds, and from there on the list.

    What clients leave out keeps its place: activity, reasoning, sub-agents' messages, results and
    hidden messages. It goes only with the reply that it belongs to.
    """
    held = branch.history.messages
    places = {message.id: place for place, message in enumerate(held)}
    cut = next((places[message_id] for message_id in listed if message_id in places), 0)
    messages = [m for m in held[:cut] if m.id not in listed]
    left_out = _left_out(branch, held[cut:], listed, from_client)
    messages += left_out.get("", ())
    for is_reply, group in groupby(listed.values(), lambda m: m.id in places and m.role != "user"):
        # Clients regroup a reply's steps, so those keep the thread's order.
        for message in sorted(group, key=lambda m: places[m.id]) if is_reply else group:
            messages += [message, *left_out.get(message.id, ())]
    return messages


def _left_out(
    branch: Branch, tail: Sequence[Message], listed: Container[str], from_client: Container[str]
) -> dict[str, list[Message]]:
    """Messages that stay although the list lacks them, by the id that they follow."""
    staying: dict[str, list[Message]] = {}
    calls: set[str] = set()
    anchor = ""
    in_dropped_part = False
    for message in tail:
        produced = message.id not in from_client
        if message.id in listed:
            anchor, in_dropped_part = message.id, False
        elif (message.role in STANDING and not produced) or (
            produced and message.role == "tool" and message.tool_call_id in calls
        ):
            staying.setdefault(anchor, []).append(message)
        elif produced and not (is_resent(message) and message.id in branch.shown):
            if in_dropped_part or not anchor:
                continue
            staying.setdefault(anchor, []).append(message)
        else:
            if not in_dropped_part and produced and anchor in from_client:
                staying.pop(anchor, None)  # what led up to a dropped reply goes with it
            in_dropped_part = True
            continue
        calls.update(call.id for call in calls_of(message))
    return staying
