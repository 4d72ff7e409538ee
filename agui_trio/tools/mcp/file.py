"""The `mcpServers` JSON file that desktop clients and editors share."""

import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ...errors import ConfigurationError
from ...protocol import describe
from .servers import HttpServer, Server, StdioServer

logger = logging.getLogger("agui_trio")

_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]*?)(?::-([^{}]*))?\}")
_TYPES = (None, "stdio", "http", "streamablehttp")


class _ServerSettings(BaseModel, extra="allow", coerce_numbers_to_str=True):
    type: str | None = None
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False


def read_servers(path: Path, variables: Mapping[str, str]) -> dict[str, Server]:
    """No message quotes a value from the file: any of them may be a key."""
    try:
        document = _settings(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        hint = "JSON has no comments, trailing commas or ``` fences"
        problem = f"is not valid JSON: {error}. {hint}" if error.doc.strip() else "is empty"
        raise ConfigurationError(f"{path} {problem}.") from None
    except ValueError as error:
        raise ConfigurationError(f"{path}: {error}.") from None
    entries = document.get("mcpservers", document.get("servers"))
    if not isinstance(entries, dict):
        raise ConfigurationError(f'{path} needs an "mcpServers" object, with the servers by name.')

    servers = {}
    for name, settings in entries.items():
        try:
            entry = _ServerSettings.model_validate(_settings(settings))
            if not entry.disabled:
                servers[name] = _server(entry, path.absolute().parent, variables)
        except ValidationError as error:
            raise ConfigurationError(f"{path}, server {name!r}: {describe(error)}") from None
        except (ValueError, ConfigurationError) as error:
            raise ConfigurationError(f"{path}, server {name!r}: {error}") from None
        if entry.model_extra:
            logger.warning("%s, server %r: ignoring %s", path, name, ", ".join(entry.model_extra))
    return servers


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is there twice")
    return found


def _settings(value: object) -> dict[str, Any]:
    """In any letter case, with null as good as absent."""
    if not isinstance(value, dict):
        raise ValueError("it must be a JSON object")
    return _without_repeats([(k.lower(), v) for k, v in value.items() if v is not None])


def _server(entry: _ServerSettings, folder: Path, variables: Mapping[str, str]) -> Server:
    def value_of(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        value = variables.get(name) if default is None else variables.get(name) or default
        if value is None:
            raise ValueError(f"the environment variable {name} is not set.")
        return value

    def expanded(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    if (entry.type and re.sub(r"[-_ ]", "", entry.type.lower())) not in _TYPES:
        raise ValueError(f"the type {entry.type!r} is not supported. Use stdio or http.")
    if bool(entry.command) == bool(entry.url):
        raise ValueError("it needs either `command` or `url`.")
    if entry.url:
        headers = {name: expanded(value).strip() for name, value in entry.headers.items()}
        return HttpServer(expanded(entry.url).strip(), headers)
    return StdioServer(
        os.path.expanduser(expanded(entry.command).strip()),
        [expanded(argument) for argument in entry.args],
        {name: expanded(value) for name, value in entry.env.items()},
        folder / os.path.expanduser(expanded(entry.cwd)) if entry.cwd else None,
    )
