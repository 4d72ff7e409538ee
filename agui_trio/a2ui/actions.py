"""A click on a surface. The browser sends it once, beside the messages and not among them."""

import hashlib
from typing import Any

from ag_ui.core import UserMessage
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from ..errors import RunError
from ..journal.joining import USER_ACTION
from ..protocol import describe
from ..turn import Turn


class Action(BaseModel):
    """What the user did on a surface. It comes from the browser, so check it like any input."""

    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True, frozen=True)

    name: str
    surface_id: str
    source_component_id: str | None = None
    context: dict[str, Any] | None = None
    timestamp: str | None = None


def remember_action(turn: Turn) -> None:
    """Add the request's action to the model's history, as something that the user said."""
    match turn.forwarded_props.get(USER_ACTION):
        case {"userAction": sent}:
            try:
                action = Action.model_validate(sent)
            except ValidationError as error:
                message = f"The A2UI action is malformed: {describe(error)}"
                raise RunError(message, code="INVALID_REQUEST") from None
        case _:
            return
    # The follow-up run of a frontend tool carries the same action, with the same timestamp.
    identity = action.model_dump_json() if action.timestamp else turn.run_id
    message_id = f"a2ui-action-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    if all(message.id != message_id for message in turn.history):
        words = f"[Action on a surface] {action.model_dump_json(exclude={'timestamp'})}"
        metadata = {USER_ACTION: action.model_dump()}
        turn.remember(UserMessage(id=message_id, content=words, metadata=metadata))


def last_action(turn: Turn) -> Action | None:
    """The click that the agent is answering, or `None` if the user has written since."""
    last = next((m for m in reversed(turn.history) if m.role == "user"), None)
    try:
        return Action.model_validate((last.metadata or {}).get(USER_ACTION)) if last else None
    except ValidationError:
        return None
