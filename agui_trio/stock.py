"""The app that the settings alone describe: its agent comes from them too."""

import inspect
import logging
import os
import pkgutil
import sys
from concurrent.futures import ThreadPoolExecutor

import trio

from .actors import Agents
from .actors.runtime import named_agents
from .agent import Agent
from .demo import demo_agent
from .errors import ConfigurationError
from .server import App, create_app
from .settings import Settings, export_env_file
from .stores import open_store
from .terminals import PROVIDERS, terminal_for

logger = logging.getLogger("agui_trio")


def build_app(settings: Settings) -> App:
    export_env_file()  # terminals and the agent's own module read the environment
    agents = _agents(settings)
    if isinstance(agents, App):
        return agents
    with ThreadPoolExecutor(1) as elsewhere:  # this thread may be running a loop
        elsewhere.submit(trio.run, _check_store, settings.store).result()
    app = create_app(agents, store=settings.store, playground=settings.playground is not False)
    if agents is demo_agent:
        logger.warning(
            "Serving the scripted demo agent. For a real model set AGUI_MODEL=PROVIDER:NAME, "
            "where PROVIDER is one of %s.",
            ", ".join(PROVIDERS),
        )
    return app


async def _check_store(address: str) -> None:
    """Found only when serving begins, a refusal would be buried in hypercorn's traceback."""
    try:
        async with open_store(address):
            pass
    except ConfigurationError as error:
        raise ConfigurationError(f"AGUI_STORE: {error.message}") from error


def _agents(settings: Settings) -> Agents | App:
    if settings.agent:
        try:
            return _named_agent(settings.agent, settings)
        except (ImportError, AttributeError, ValueError, ConfigurationError) as error:
            raise ConfigurationError(f"AGUI_AGENT: cannot be loaded: {error}") from error
    if settings.model:
        return Agent(terminal_for(settings.model), instructions=settings.instructions)
    return demo_agent


def _named_agent(name: str, settings: Settings) -> Agents | App:
    if "://" in name:
        from .agent.remote import RemoteAgent  # the client's imports are of no use otherwise

        return RemoteAgent(
            name, headers=settings.agent_headers, forward_headers=settings.forward_headers
        )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    found = pkgutil.resolve_name(name)
    if isinstance(found, App):
        return found
    if callable(found) and {"receive", "send"} <= inspect.signature(found).parameters.keys():
        raise ConfigurationError(f"it is another framework's app. Serve it with `uvicorn {name}`.")
    return named_agents(found)
