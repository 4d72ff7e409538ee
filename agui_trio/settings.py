"""The stock app's settings, from the environment or `.env`, and the app that they describe."""

import difflib
import logging
import os
import pkgutil
import sys
from datetime import timedelta
from io import StringIO
from pathlib import Path
from typing import Annotated, Any

import trio
from dotenv import load_dotenv
from dotenv.parser import parse_stream
from pydantic import BeforeValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from .actors import Agents
from .actors.runtime import named_agents
from .agent import Agent
from .demo import demo_agent
from .errors import ConfigurationError
from .limits import DEFAULT_LIMITS, Limits
from .server import App, OpenAITranscriber, api_keys, create_app
from .stores import DEFAULT_STORE, open_store
from .terminals import PROVIDERS, terminal_for

logger = logging.getLogger("agui_trio")


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="AGUI_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        str_strip_whitespace=True,
    )

    model: str | None = None
    instructions: str = ""
    agent: str | None = None
    agent_headers: dict[str, str] = {}
    forward_headers: CommaList = []
    transcription_model: str | None = None
    store: str = DEFAULT_STORE
    retention_days: Annotated[float, Field(gt=0, le=100_000)] | None = None
    api_keys: CommaList = []
    allowed_hosts: CommaList = []
    cors_origins: CommaList = []
    prefix: str = ""
    playground: bool = True
    limits: Limits = DEFAULT_LIMITS

    @field_validator("api_keys")
    @classmethod
    def _pairs(cls, entries: list[str]) -> list[str]:
        pairs = [entry.partition(":")[::2] for entry in entries]
        if not all(user.strip() and key.strip() for user, key in pairs):
            raise ValueError("write it as user:key,user:key")
        if len({key.strip() for _, key in pairs}) < len(pairs):
            raise ValueError("a key appears twice")
        return entries

    @classmethod
    def load(cls, **overrides: Any) -> "Settings":
        """`.env` goes into the environment first, where the vendors' variables are read too."""
        _load_env_file(Path(".env"))
        _refuse_misspelt({f"AGUI_{field.upper()}" for field in cls.model_fields})
        try:
            return cls(**overrides)
        except ValidationError as error:
            problem = error.errors()[0]
            name = "__".join(map(str, problem["loc"])).upper()
            raise ConfigurationError(f"AGUI_{name}: {problem['msg']}") from None
        except SettingsError as error:  # its message quotes the field's name first
            name = str(error).split('"')[1].upper()
            raise ConfigurationError(f"AGUI_{name}: must be a JSON object") from None


def _load_env_file(path: Path) -> None:
    """python-dotenv skips a line that it cannot read, and that one may hold AGUI_API_KEYS."""
    try:
        text = path.read_text("utf-8-sig") if path.is_file() else ""
        for binding in parse_stream(StringIO(text)):
            if binding.error:
                skipped = binding.original.string.removesuffix(binding.original.string.lstrip())
                line = binding.original.line + skipped.count("\n")
                raise ConfigurationError(
                    f".env: write line {line} as NAME=value, closing any quote"
                )
        load_dotenv(stream=StringIO(text))
    except UnicodeEncodeError:
        raise ConfigurationError(".env: its text needs a UTF-8 locale. Set PYTHONUTF8=1") from None
    except ValueError:
        raise ConfigurationError(".env: save it as UTF-8 text") from None


def _refuse_misspelt(known: set[str]) -> None:
    """A typo in AGUI_API_KEYS must not leave the server open."""
    given = {name.upper().partition("__")[0] for name in os.environ}
    for name in given - known:
        for meant in difflib.get_close_matches(name, known - given, n=1, cutoff=0.9):
            raise ConfigurationError(f"{name}: there is no such setting. Did you mean {meant}?")


def build_app(settings: Settings) -> App:
    pairs = (entry.partition(":") for entry in settings.api_keys)
    users_by_key = {key.strip(): user.strip() for user, _, key in pairs}
    days, listener = settings.retention_days, settings.transcription_model
    agents = _agents(settings)
    trio.run(_check_store, settings.store)
    app = create_app(
        agents,
        store=settings.store,
        limits=settings.limits,
        retention=None if days is None else timedelta(days=days),
        identify=api_keys(users_by_key) if users_by_key else None,
        allowed_hosts=settings.allowed_hosts,
        cors_origins=settings.cors_origins,
        prefix=settings.prefix,
        playground=settings.playground,
        transcriber=OpenAITranscriber(listener) if listener else None,
    )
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


def _agents(settings: Settings) -> Agents:
    if settings.agent:
        try:
            return _named_agent(settings.agent, settings)
        except (ImportError, AttributeError, ValueError, ConfigurationError) as error:
            raise ConfigurationError(f"AGUI_AGENT: cannot be loaded: {error}") from error
    if settings.model:
        return Agent(terminal_for(settings.model), instructions=settings.instructions)
    return demo_agent


def _named_agent(name: str, settings: Settings) -> Agents:
    if "://" in name:
        from .agent.remote import RemoteAgent  # the client's imports are of no use otherwise

        return RemoteAgent(
            name, headers=settings.agent_headers, forward_headers=settings.forward_headers
        )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    return named_agents(pkgutil.resolve_name(name))
