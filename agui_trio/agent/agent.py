"""An agent: a terminal, with the layers that make it a whole turn."""

import copy
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial, wraps
from types import UnionType
from typing import Any, Generic

import trio
from ag_ui.core import AgentCapabilities
from typing_extensions import TypeVar

from ..a2ui import A2UI
from ..actors import Prompt, open_runtime
from ..errors import ConfigurationError, ToolError, sole_exception
from ..loops import call_hook, run_on_trio
from ..protocol import Reply
from ..tools import Invocation, Tool, ToolHandler, ToolMiddleware, Toolset
from ..tools.function import by_name
from ..tools.widgets import is_suggestion
from ..turn import Identity, Middleware, Pipeline, Turn, run_pipeline
from ..turn.contract import Profile, profile_of, require_async, resources_of
from .capabilities import capabilities_of
from .model_view import model_view
from .output import OutputTool, accepted_call
from .subagent import SubAgent
from .tool_loop import ToolLoop
from .widget_requests import answer_widget

Instructions = str | Callable[[Turn], str | Awaitable[str]]
Output = TypeVar("Output", default=Any)


class Agent(Generic[Output]):
    """A model with instructions, tools and middleware.

    Immutable, and shared by all its runs. Whatever belongs to one request is on the `Turn`.

    `middleware` is listed outermost first. Layers before `ToolLoop` run once per run, layers
    after it once per model call. If it is not listed, it comes last. Unless `a2ui` is off, A2UI
    comes on for a frontend that announces a catalog. `capabilities` go into `/info`.

    With `output`, a type, the agent ends by giving a value of it as the run's result. The model may
    correct itself `output_retries` times.
    """

    def __init__(
        self,
        terminal: Pipeline,
        *,
        instructions: Instructions = "",
        tools: Iterable[Tool | Toolset | Callable[..., Any]] = (),
        middleware: Iterable[Middleware] = (),
        tool_middleware: Iterable[ToolMiddleware] = (),
        description: str = "",
        a2ui: bool = True,
        output: type[Output] | UnionType | None = None,
        output_retries: int = 2,
        capabilities: AgentCapabilities | None = None,
    ) -> None:
        entries, layers = list(tools), list(middleware)
        self._output = None if output is None else OutputTool(output, output_retries)
        entries += filter(None, [self._output])
        is_listed = any(isinstance(layer, A2UI) for layer in layers)
        if a2ui and not is_listed:
            layers.insert(0, A2UI().when_announced)  # outermost, so that every layer sees a click
        self._instructions = instructions
        self._toolsets = [entry for entry in entries if isinstance(entry, Toolset)]
        self._tools = by_name(entry for entry in entries if not isinstance(entry, Toolset))
        self._tool_middleware = tuple(tool_middleware)
        require_async("terminal", terminal)
        for part in (*layers, *self._tool_middleware):
            require_async("middleware", part)

        if not any(isinstance(layer, ToolLoop) for layer in layers):
            layers.append(ToolLoop())
        loop = next(layer for layer in layers if isinstance(layer, ToolLoop))
        for layer in layers[layers.index(loop) :]:
            if getattr(layer, "once_per_run", False):
                raise ConfigurationError(f"List {type(layer).__name__} before ToolLoop.")

        acts_alone = profile_of(terminal).acts_alone
        known = None if acts_alone else capabilities_of(self._tools.values(), loop)
        self.profile = Profile(
            description,
            resources_of([terminal, *entries, *layers]),
            a2ui="on" if is_listed else "auto" if a2ui else "off",
            continuable=not acts_alone,
            acts_alone=acts_alone,
            capabilities=tuple(filter(None, [known, capabilities])),
        )
        self._terminal = terminal
        self._pipeline: Pipeline = partial(run_pipeline, terminal)
        for layer in reversed([*layers, answer_widget, model_view]):
            self._pipeline = _around(layer, self._pipeline)

    async def __call__(self, turn: Turn) -> None:
        """Only the conversation carries over to whatever gets the turn next."""
        await run_on_trio(partial(self._take, turn))

    async def _take(self, turn: Turn) -> None:
        own = copy.copy(turn)
        try:
            await self._equip(own)
            await self._pipeline(own)
        finally:
            turn.messages = own.messages

    async def _equip(self, turn: Turn) -> None:
        given = self._instructions
        if text := await call_hook(given, turn) if callable(given) else given:
            turn.instructions.append(text)
        tools = self._tools
        for toolset in () if is_suggestion(turn) else self._toolsets:
            tools = by_name([*tools.values(), *await call_hook(toolset.tools, turn)])
        turn.tools |= tools  # over any of the client's that have the same name
        turn.tool_middleware += self._tool_middleware
        turn.terminal = self._terminal

    def as_tool(self, name: str, description: str = "", **options: Any) -> Tool:
        """This agent as a tool that takes a `task`. The options are those of `SubAgent`."""
        return SubAgent(self, name, description or self.profile.description, **options)

    async def run(
        self,
        prompt: Prompt,
        *,
        state: Any = None,
        user: Identity | str | None = None,
        raise_crashes: bool = False,
    ) -> Reply[Output]:
        """One run on a new thread, in a runtime of its own. Raises `RunError` if it fails.

        For tests, `raise_crashes` raises a tool's exception here, in place of telling the model.
        """
        crashes: list[Exception] = []
        async with open_runtime(_until_crash(self, crashes) if raise_crashes else self) as runtime:
            run = await runtime.start(prompt, state=state, user=user)
            reply = await run.wait()
        if crashes:
            raise crashes[0]
        own = [message for message in reply.messages if message.subagent_run_id is None]
        if self._output and (call := accepted_call(own)):
            return replace(reply, result=self._output.value_of(call))
        return reply


def _until_crash(agent: Pipeline, crashes: list[Exception]) -> Pipeline:
    scope = trio.CancelScope()

    async def catch(invocation: Invocation, call_next: ToolHandler) -> Any:
        try:
            return await call_next(invocation)
        except Exception as error:
            if not isinstance(sole_exception(error), ToolError):
                crashes.append(error)
                scope.cancel()
            raise

    @wraps(agent)
    async def watched(turn: Turn) -> None:
        turn.tool_middleware.append(catch)
        with scope:
            await agent(turn)

    return watched


def _around(layer: Middleware, call_next: Pipeline) -> Pipeline:
    return lambda turn: layer(turn, call_next)
