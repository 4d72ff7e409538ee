"""Two histories, one rule: how a request's messages join the stored ones."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from ag_ui.core import Message

from ..protocol.transcript import Transcript, calls_of
from .replay import shrunk


@dataclass(frozen=True, slots=True)
class Reconciled:
    messages: list[Message]
    discarded: bool
    """The request held a tool result that does not count, so its sender needs correcting."""


def reconcile(
    stored: Transcript,
    requested: Sequence[Message],
    *,
    from_client: Container[str],
    shown: Transcript,
    guarded_calls: Container[str] = (),
) -> Reconciled:
    """The conversation after a request.

    Stored history stays up to the first requested message that it holds. From there on the
    request's list is the conversation; if there is no such message, the list is appended.

    Of a message that did not come `from_client`, the server's copy wins. Those that clients leave
    out keep their place: activity, reasoning, subagents' messages, results, and any not `shown`.
    Only the server can answer `guarded_calls`, or a call that it has answered.
    """
    current, by_id = stored.messages, stored.known
    places = {message.id: place for place, message in enumerate(current)}
    cut = next((places[message.id] for message in requested if message.id in places), len(current))
    answered = {m.tool_call_id for m in current if m.role == "tool" and m.id not in from_client}

    chosen: dict[str, Message] = {}
    discarded = False
    for message in requested:
        known = by_id.get(message.id)
        if known is not None and (message.id not in from_client or _unchanged(known, message)):
            chosen[message.id] = known
        elif message.role == "tool" and (
            message.tool_call_id in answered or message.tool_call_id in guarded_calls
        ):
            discarded = True
        else:
            chosen[message.id] = message

    head = [message for message in current[:cut] if message.id not in chosen]
    left_out = _left_out(current[cut:], chosen, from_client, shown)
    for message_id, message in chosen.items():
        head.append(message)
        if message_id in left_out:
            head += left_out[message_id]
    return Reconciled(head, discarded)


def _unchanged(known: Message, requested: Message) -> bool:
    return vars(known) == vars(requested) or vars(shrunk(known)) == vars(requested)


def _left_out(
    tail: Sequence[Message],
    chosen: Container[str],
    from_client: Container[str],
    shown: Transcript,
) -> dict[str, list[Message]]:
    """Stored messages that stay although the request lacks them, by the id that they follow."""
    staying: dict[str, list[Message]] = {}
    calls: set[str] = set()
    anchor = ""
    in_dropped_part = False
    for message in tail:
        produced = message.id not in from_client
        if message.id in chosen:
            anchor, in_dropped_part = message.id, False
        elif produced and message.role == "tool" and message.tool_call_id in calls:
            staying.setdefault(anchor, []).append(message)
        elif produced and _is_optional(message, shown):
            if in_dropped_part:
                continue
            staying.setdefault(anchor, []).append(message)
        else:
            if not in_dropped_part and produced and anchor in from_client:
                staying.pop(anchor, None)  # what led up to a dropped reply goes with it
            in_dropped_part = True
            continue
        calls.update(call.id for call in calls_of(message))
    return staying


def _is_optional(message: Message, shown: Transcript) -> bool:
    return (
        message.role in ("activity", "reasoning")
        or message.subagent_run_id is not None
        or message.id not in shown
    )
