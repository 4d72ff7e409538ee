"""Server tools: typed functions, or a JSON Schema and a handler."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from ..errors import ConfigurationError, ToolError
from ..loops import call_hook, run_on_trio
from ..loops.places import is_async, place_of, run_at
from ..loops.worker import OnLate, call_in_thread
from ..turn import ToolSpec, Turn
from .approval import approval_question
from .arguments import Schema, read_json
from .parameters import name_of
from .signature import (
    Arguments,
    SchemaSignature,
    Signature,
    TypedSignature,
    describe_function,
)

Approval = bool | Callable[[Arguments], bool | Awaitable[bool]]
Question = Callable[[Arguments], str | Awaitable[str]]


class Tool(ToolSpec):
    """A function that the model may call. Its hints and docstring give the schema.

    A parameter of type `Turn` gets the turn. A synchronous function runs in a thread. With
    `approval`, true or a test on the validated arguments, each call first waits for the user,
    for `approval_expires_in` seconds if that is given. `question` words what the user is asked,
    from those arguments. `timeout` bounds one call. A `repeatable` tool does no harm if it runs
    twice, so it starts again if its process dies during a call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        approval: Approval = False,
        question: Question | None = None,
        approval_expires_in: float | None = None,
        timeout: float | None = 60,
        repeatable: bool = False,
        signature: Signature | None = None,
    ) -> None:
        if inspect.isclass(function) and issubclass(function, Tool | Toolset):
            raise ConfigurationError(f"The tool is a class. Write {function.__name__}(...).")
        if not callable(function):
            raise ConfigurationError(
                f"A tool must be a function, a Tool or a Toolset, not a {type(function).__name__}."
            )
        name = name or name_of(function)
        if not name.strip() or name == "<lambda>" or not name.isprintable():
            raise ConfigurationError(f"{name!r} cannot be a tool's name. Pass name=...")
        if question is not None and not (approval and callable(question)):
            raise ConfigurationError(
                f"The `question` of {name} must be a function of the arguments, beside `approval`."
            )
        self.function = function
        self._signature = signature or TypedSignature(function)
        self.approval = approval
        self.question = question
        self.approval_expires_in = approval_expires_in
        self.timeout = timeout
        self.repeatable = repeatable
        if description is None:
            description = describe_function(function)
        super().__init__(name, description, self._signature.schema)

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        handler: Callable[[Arguments, Turn], Any],
        **options: Any,
    ) -> Self:
        """A tool whose `handler` gets the arguments, checked against `parameters`, and the turn."""
        signature = SchemaSignature(parameters)
        return cls(handler, name=name, description=description, signature=signature, **options)

    def parse(self, arguments: str) -> Arguments:
        """The model's JSON as validated arguments. Raises `ToolError`, for the model to read."""
        return self._signature.validate(parse_arguments(arguments, self._signature.reading))

    async def needs_approval(self, arguments: Arguments) -> bool:
        test = self.approval
        return bool(await call_hook(test, arguments) if callable(test) else test)

    async def approval_question(self, arguments: Arguments) -> str:
        if self.question is None:
            return approval_question(self.name)
        text = await call_hook(self.question, arguments)
        if not (isinstance(text, str) and text.strip()):
            raise ConfigurationError(f"The `question` of {self.name} must return its text.")
        return text

    async def run(
        self, arguments: Arguments, turn: Turn | None = None, on_late: OnLate | None = None
    ) -> Any:
        """Call the function with what `parse` gave. A client's local tool has no turn."""
        call = self._signature.bind(self.function, arguments, turn)
        place = place_of(self.function)
        if is_async(self.function):
            return await run_at(place, call)
        limiter = turn.run.threads if turn else None
        return await run_on_trio(
            partial(call_in_thread, call, limiter=limiter, on_late=on_late, place=place)
        )


def parse_arguments(text: str, schema: Schema | None = None) -> Arguments:
    """Raises `ToolError` unless they are a JSON object. None at all count as ``{}``."""
    try:
        value = read_json(text, schema or {}) if text.strip() else {}
    except ValueError as error:
        problem = f"The arguments are not valid JSON: {error}"
        raise ToolError(problem, code="BAD_ARGUMENTS") from None
    if not isinstance(value, dict):
        raise ToolError("The arguments must be a JSON object.", code="BAD_ARGUMENTS")
    return value


class Toolset(ABC):
    """Tools that are only known when a run starts."""

    @abstractmethod
    async def tools(self, turn: Turn) -> Iterable[Tool]:
        """Called once per run, but not for a suggestion. It may add to `turn.instructions` too."""


def by_name(tools: Iterable[Tool | Callable[..., Any]]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for entry in tools:
        tool = entry if isinstance(entry, Tool) else Tool(entry)
        if named.setdefault(tool.name, tool) is not tool:
            raise ConfigurationError(f"Two tools are called {tool.name!r}.")
    return named


@dataclass(frozen=True, slots=True)
class Invocation:
    """One validated and, if need be, approved call."""

    tool: Tool
    arguments: Arguments
    turn: Turn


ToolHandler = Callable[[Invocation], Awaitable[Any]]
"""The `call_next` of tool middleware."""
ToolMiddleware = Callable[[Invocation, ToolHandler], Awaitable[Any]]
"""A layer around one call of a server tool. It returns the call's result."""
