"""A click on a surface. The browser sends it once, beside the messages and not among them."""

import hashlib
from typing import Any

from ag_ui.core import UserMessage
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from ..errors import RunError
from ..journal.joining import USER_ACTION
from ..journal.records import RunStart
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


def clicks_for(turn: Turn) -> list[RunStart]:
    """The runs whose click may be this one's to answer: itself, and those that a pause held up."""
    tree = turn.run.recorder.journal.tree
    runs = [run := tree.runs[-1]]
    while turn.answers and (earlier := tree.run_leading_to(tree.node(run.first_node).parent)):
        if earlier.ending != "paused":
            break
        runs.append(run := earlier)
    return [run.start for run in reversed(runs) if run.start.action is not None]


def remember_actions(turn: Turn) -> None:
    """Add each click to the model's history, once, as something that the user said."""
    for start in clicks_for(turn):
        match start.action:
            case {"userAction": sent}:
                try:
                    _remember(turn, Action.model_validate(sent), start.id)
                except ValidationError as error:
                    if start.id == turn.run_id:
                        message = f"The A2UI action is malformed: {describe(error)}"
                        raise RunError(message, code="INVALID_REQUEST") from None


def _remember(turn: Turn, action: Action, run_id: str) -> None:
    # The follow-up run of a frontend tool carries the same action, with the same timestamp.
    identity = action.model_dump_json() if action.timestamp else run_id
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
