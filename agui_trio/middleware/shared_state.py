"""Lets the model edit the state that it shares with the page."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import orjson
from ag_ui.core import StateSnapshotEvent
from pydantic import BaseModel, ValidationError

from ..errors import ProtocolError, RunError, ToolError
from ..protocol import PatchError, apply_patch, calls_of, describe
from ..protocol.json import to_json
from ..tools import Tool
from ..tools.signature import Arguments
from ..turn import Pipeline, Turn

_SNAPSHOT_PARAMETERS = {
    "type": "object",
    "properties": {"snapshot": {"type": "object", "description": "The whole new state."}},
    "required": ["snapshot"],
}
_OPERATION = {
    "type": "object",
    "properties": {
        "op": {"type": "string", "enum": ["add", "replace", "remove"]},
        "path": {"type": "string", "description": "A JSON Pointer. /list/- is the end of a list."},
        "value": {"description": "The new value, for add and replace."},
    },
    "required": ["op", "path"],
}
_DELTA_PARAMETERS = {
    "type": "object",
    "properties": {"delta": {"type": "array", "items": _OPERATION}},
    "required": ["delta"],
}


@dataclass(frozen=True, slots=True)
class Prediction:
    """While the model writes a call to `tool`, the page shows its argument under `state_key`."""

    state_key: str
    tool: str
    tool_argument: str | None = None


class SharedState:
    """Gives the model CopilotKit's two state tools, unless `editable` is false.

    With a pydantic `model`, what the page sends and what those tools write must fit it.
    """

    once_per_run = True

    def __init__(
        self,
        model: type[BaseModel] | None = None,
        *,
        editable: bool = True,
        predict: Iterable[Prediction] = (),
    ) -> None:
        self._model = model
        self._predictions = tuple(predict)
        self._tools = {tool.name: tool for tool in self._state_tools()} if editable else {}

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        if self._model is not None:
            await turn.update_state(self._accepted)
        turn.tools |= self._tools
        if self._predictions and not turn.ephemeral:
            await self._predicting(turn, call_next)
        else:
            await call_next(turn)

    def _state_tools(self) -> list[Tool]:
        whole = "Replace the whole state that you share with the application."
        if self._model is not None:
            schema = orjson.dumps(self._model.model_json_schema()).decode()
            whole += f" The state must always fit this JSON Schema: {schema}"
        part = "Change part of the state that you share with the application, by a JSON Patch."
        return [
            Tool.from_schema(
                "AGUISendStateSnapshot", whole, _SNAPSHOT_PARAMETERS, self._replace, repeatable=True
            ),
            Tool.from_schema("AGUISendStateDelta", part, _DELTA_PARAMETERS, self._patch),
        ]

    async def _replace(self, arguments: Arguments, turn: Turn) -> dict[str, bool]:
        whole = {"op": "replace", "path": "", "value": arguments["snapshot"]}
        return await self._patch({"delta": [whole]}, turn)

    async def _patch(self, arguments: Arguments, turn: Turn) -> dict[str, bool]:
        def change(state: Any) -> Any:
            if not isinstance(state := apply_patch(state, arguments["delta"]), dict):
                raise PatchError("the state must be an object")
            return self._validated(state)

        try:
            await turn.update_state(change)
        except (PatchError, ProtocolError, ValidationError) as error:
            problem = describe(error) if isinstance(error, ValidationError) else error
            raise ToolError(f"Nothing was changed: {problem}", code="INVALID_STATE") from None
        return {"success": True}  # the model is shown the new state anyway

    def _accepted(self, state: Any) -> Any:
        try:
            return self._validated(state)
        except ValidationError as error:
            if state == {}:  # what a page starts with, whatever the model requires
                return state
            raise RunError(f"state: {describe(error)}", code="INVALID_STATE") from None

    def _validated(self, state: Any) -> Any:
        if self._model is None:
            return state
        valid = self._model.model_validate_json(to_json(state))
        return _keeping_extras(valid.model_dump(mode="json", by_alias=True, round_trip=True), state)

    async def _predicting(self, turn: Turn, call_next: Pipeline) -> None:
        rules = [{k: v for k, v in asdict(rule).items() if v} for rule in self._predictions]
        await turn.custom("PredictState", rules)
        earlier = {message.id for message in turn.history}
        try:
            await call_next(turn)
        finally:
            # However the run ends, the page must not keep a guess, and send it back as an edit.
            new = (message for message in turn.history if message.id not in earlier)
            called = {call.function.name for message in new for call in calls_of(message)}
            if any(rule.tool in called for rule in self._predictions):
                turn.run.recorder.emit(StateSnapshotEvent(snapshot=turn.state or {}))


def _keeping_extras(valid: Any, given: Any) -> Any:
    """`valid`, plus the keys of `given` that the model ignores. They may be the page's own."""
    if type(valid) is dict and type(given) is dict:
        return given | {key: _keeping_extras(item, given.get(key)) for key, item in valid.items()}
    if type(valid) is list and type(given) is list and len(valid) == len(given):
        return list(map(_keeping_extras, valid, given))
    return valid
