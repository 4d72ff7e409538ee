"""Changes to the shared state, as events that keep it within what can be sent again."""

from typing import Any

import orjson
from ag_ui.core import ActivityDeltaEvent, Event, StateDeltaEvent, StateSnapshotEvent

from ..errors import ProtocolError
from ..limits import MAX_STATE_BYTES
from ..protocol import PatchError, Transcript, apply_patch, make_patch
from ..protocol.events import encode_checked, label
from ..protocol.json import check_nesting, to_json


def checked_state(state: Any) -> Any:
    """The state as JSON, or a `ProtocolError` if it could not be sent."""
    try:
        data = to_json(state)
        new = orjson.loads(data)
    except ValueError as error:
        raise ProtocolError("The state holds a value that JSON cannot carry.") from error
    _check_size(data)
    _check_depth("The state", new)
    return new


def change_of_state(old: Any, state: Any, subagent_run_id: str | None) -> Event | None:
    """The event that takes clients from `old` to `state`, if they differ."""
    new = checked_state(state)
    patch: list[Any] = make_patch(old, new)
    if patch and patch[0]["path"] == "":
        return StateSnapshotEvent(snapshot=new, subagent_run_id=subagent_run_id)
    return StateDeltaEvent(delta=patch, subagent_run_id=subagent_run_id) if patch else None


def check_outcome(event: StateDeltaEvent | ActivityDeltaEvent, transcript: Transcript) -> None:
    """Deltas that are each small can add up to a value that no replay could carry."""
    sent = orjson.loads(encode_checked(event)[0])
    try:
        if isinstance(event, StateDeltaEvent):
            state = apply_patch(transcript.state, sent["delta"])
            _check_depth("The state", state)
            _check_size(orjson.dumps(state))
        elif (message := transcript.message(event.message_id)) and message.role == "activity":
            _check_depth("The activity", apply_patch(message.content, sent["patch"]))
    except PatchError as error:
        raise ProtocolError(f"{label(event)} is invalid: {error}.") from error


def _check_size(state: bytes) -> None:
    if len(state) > MAX_STATE_BYTES:
        raise ProtocolError("The state is over the 10 MiB that clients accept.")


def _check_depth(subject: str, value: Any) -> None:
    try:
        check_nesting([[[value]]])  # as deep as a replay or a request holds it
    except ValueError as error:
        raise ProtocolError(f"{subject} would be {error} in an event.") from None
