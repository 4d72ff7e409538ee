"""The layer that gives a turn generative UI."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ag_ui_a2ui_toolkit import A2UI_SCHEMA_CONTEXT_DESCRIPTION, DEFAULT_GENERATION_GUIDELINES

from ..errors import ConfigurationError, RunError
from ..turn import Pipeline, Profile, Turn
from .actions import clicks_for, remember_actions
from .canvas import Canvas
from .catalog import Catalog, announced_catalog, is_about_a2ui, read_catalog
from .ready_made import draw_results
from .render import RenderTool


class A2UI:
    """Lets the model and server tools draw surfaces, and tells the model of clicks on them.

    `catalog` is a mapping, a file or a URL. Without it, or while the URL cannot be loaded, the
    frontend's own is used. A surface gets `max_attempts` tries. With `render_tool` off, only
    server tools draw.
    """

    once_per_run = True

    def __init__(
        self,
        catalog: Mapping[str, Any] | Path | str | None = None,
        *,
        max_attempts: int = 3,
        render_tool: bool = True,
    ) -> None:
        if max_attempts < 1:
            raise ConfigurationError("A2UI's max_attempts must be at least 1.")
        self._max_attempts = max_attempts
        self._render_tool = render_tool
        self._catalog: Catalog | None = None
        self.profile = Profile()
        if isinstance(catalog, str) and catalog.lower().startswith(("http://", "https://")):
            from .download import downloader  # httpx takes 100 ms to import

            self.profile = Profile(resources=(downloader(catalog),))
        elif catalog is not None:
            self._catalog = read_catalog(catalog)

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        # CopilotKit's Node runtime sets this when it is in the path and draws the surfaces itself.
        if turn.forwarded_props.get("injectA2UITool"):
            return await call_next(turn)
        turn.context = [entry for entry in turn.context if not is_about_a2ui(entry)]
        if turn.ephemeral:
            return await call_next(turn)

        if turn.depth == 0:
            remember_actions(turn)
        configured = self._catalog
        for opener in self.profile.resources:
            configured = await (await turn.resource(opener)).catalog()
        canvas = Canvas(configured or _announced(turn), self._max_attempts)
        turn.tool_middleware.insert(0, partial(draw_results, canvas.catalog))
        if self._render_tool:
            tool = RenderTool(canvas)
            turn.tools[tool.name] = tool
            _describe(turn, configured)
        try:
            return await call_next(turn)
        finally:
            await canvas.close()

    async def when_announced(self, turn: Turn, call_next: Pipeline) -> None:
        """The same layer, for only the requests of a frontend that can draw."""
        announced = turn.depth == 0 and (
            turn.forwarded_props.get("a2uiCatalogAvailable")
            or clicks_for(turn)
            or any(entry.description == A2UI_SCHEMA_CONTEXT_DESCRIPTION for entry in turn.context)
        )
        await (self(turn, call_next) if announced else call_next(turn))


def _announced(turn: Turn) -> Catalog:
    try:
        return announced_catalog(turn.input.context or ())
    except ValueError as error:
        message = f"The frontend's A2UI catalog cannot be used: {error}"
        raise RunError(message, code="INVALID_REQUEST") from None


def _describe(turn: Turn, configured: Catalog | None) -> None:
    """Our catalog is an instruction. The frontend's, with its guides, stays data."""
    sent = [] if configured else list(filter(is_about_a2ui, turn.input.context or ()))
    turn.context += sent
    if not any(entry.description.startswith("A2UI generation guidelines") for entry in sent):
        turn.instructions.append(f"When you use render_a2ui:\n{DEFAULT_GENERATION_GUIDELINES}")
    if configured:
        turn.instructions.append(f"The components that you can use:\n{configured.text}")
