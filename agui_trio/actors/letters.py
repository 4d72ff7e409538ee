"""What can be sent to whoever holds a thread, in this process or through the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import orjson
from ag_ui.core import RunAgentInput
from pydantic import Field, TypeAdapter

from ..errors import ProtocolError, RequestError
from ..journal.joining import History
from ..journal.recorder import Recorder
from ..journal.records import LateResult, Patch, Posted, Rated, StatePatch
from ..limits import Limits
from ..protocol import PatchError, apply_patch, make_patch
from ..turn.state import checked_state


@dataclass(frozen=True, slots=True)
class Stop:
    """It holds until each of these runs, live, dead or queued, has ended."""

    runs: Sequence[str]
    type: Literal["stop"] = "stop"


@dataclass(frozen=True, slots=True)
class Queued:
    """A request that waits for its turn, without anything secret. Its digest is the letter's id."""

    input: RunAgentInput
    agent: str
    history: History
    plain_caller: bool
    steers: bool
    type: Literal["queued"] = "queued"


@dataclass(frozen=True, slots=True)
class EditState:
    delta: Patch
    type: Literal["edit"] = "edit"


Amendment = Posted | EditState | LateResult | Rated
"""What changes a thread without calling a model, during a run or between two."""

Letter = Stop | Queued | Amendment


def parse_letter(data: bytes) -> Letter:
    return _letters().validate_python(orjson.loads(data), by_name=False)


@cache
def _letters() -> TypeAdapter[Letter]:
    return TypeAdapter(Annotated[Letter, Field(discriminator="type")])


def amend(recorder: Recorder, amendment: Amendment, limits: Limits) -> None:
    """Raises `RequestError`, and changes nothing, if it does not apply."""
    history = recorder.branch.history
    match amendment:
        case EditState():
            try:
                start = {} if history.state is None else history.state
                state = checked_state(apply_patch(start, amendment.delta))
            except (PatchError, ProtocolError) as error:
                raise inapplicable(f"delta: {error}") from None
            recorder.add(StatePatch(make_patch(history.state, state)))
        case Posted():  # one that is sent again is not added again
            new = [m for m in amendment.messages if m.id not in recorder.journal.tree.origins]
            limits.check_count("messages", history.count + len(new))
            if new:
                recorder.add(Posted(new))
        case Rated() if amendment.message not in recorder.journal.tree.origins:
            raise inapplicable("messageId: this thread has no such message")
        case LateResult() if amendment.call not in recorder.journal.tree.callers:
            pass  # its thread was deleted, and this one only has the same id
        case LateResult() | Rated():
            recorder.add(amendment)


def inapplicable(message: str) -> RequestError:
    return RequestError(message, status=409, code="DOES_NOT_APPLY")
