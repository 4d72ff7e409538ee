"""What a client may steer through `forwardedProps`."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from ..agent.tool_choice import invalid_prop
from ..errors import ConfigurationError
from ..protocol import describe
from ..turn import Pipeline, Turn

_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Count = Annotated[int, Field(ge=1, lt=2**31)]
_StopSequence = Annotated[str, Field(min_length=1, max_length=1000)]

_SETTINGS: dict[str, Any] = {
    "temperature": Annotated[float, Field(ge=0, le=2)],
    "maxOutputTokens": _Count,
    "topP": Annotated[float, Field(ge=0, le=1)],
    "topK": _Count,
    "stopSequences": Annotated[list[_StopSequence], Field(max_length=16)],
    "seed": Annotated[int, Field(ge=-(2**63), lt=2**63)],
    "presencePenalty": _Penalty,
    "frequencyPenalty": _Penalty,
}


class ForwardedSettings:
    """Lets clients choose the named model settings, and with `models` one of those models.

    The choices go into `turn.options`, under ``settings`` and ``model``.
    """

    def __init__(self, *settings: str, models: Collection[str] = ()) -> None:
        for name in settings:
            if not isinstance(name, str) or name not in _SETTINGS:
                raise ConfigurationError(
                    f"{name!r} is not a model setting. There are: {', '.join(_SETTINGS)}."
                )
        if isinstance(models, str):
            raise ConfigurationError("models is a list of names, not a string.")
        self._checks = {name: TypeAdapter(_SETTINGS[name]) for name in settings}
        self._models = tuple(models)

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        props = turn.forwarded_props
        allowed = [name for name in self._checks if props.get(name) is not None]
        if chosen := {name: self._checked(name, props[name]) for name in allowed}:
            turn.options["settings"] = turn.options.get("settings", {}) | chosen
        if self._models and (model := props.get("model")) is not None:
            if model not in self._models:
                raise invalid_prop("model", f"must be one of {', '.join(self._models)}")
            turn.options["model"] = model
        await call_next(turn)

    def _checked(self, name: str, value: Any) -> Any:
        try:
            return self._checks[name].validate_python(value, strict=True)
        except ValidationError as error:
            raise invalid_prop(name, describe(error).removeprefix("value: ")) from None
