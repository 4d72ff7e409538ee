"""What the clouds share: settings from their variables, and credentials from their libraries."""

import os
import re
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TypeVar

import trio

from ...errors import ConfigurationError, missing_extra
from ..failures import ModelError

Found = TypeVar("Found")


def variable(*names: str) -> str:
    """The first of these that is set."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def checked_region(region: str, name: str) -> str:
    """It becomes part of a host's name, to which credentials go."""
    if not re.fullmatch(r"[a-z0-9-]+", region := region.lower()):
        raise ConfigurationError(f"Set {name} to the name of a region.")
    return region


def library(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra("This model", extra) from error


async def from_library(cloud: str, get: Callable[[], Found]) -> Found:
    """In a thread, as the libraries block while they read files and fetch tokens."""
    try:
        return await trio.to_thread.run_sync(get, abandon_on_cancel=True)
    except Exception as error:
        message = f"No credentials for {cloud} could be had. The log says why."
        raise ModelError(message, "MODEL_KEY_MISSING") from error
