"""What an agent and its parts tell the runtime about themselves."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal

from ag_ui.core import AgentCapabilities

from ..errors import ConfigurationError

Opener = Callable[[], AbstractAsyncContextManager[Any]]


@dataclass(frozen=True, slots=True)
class Profile:
    """What the runtime needs to know of an agent, besides how to call it.

    A pipeline, terminal, tool or layer may have one, as its attribute `profile`.

    `functools.wraps(agent)` hands an agent's profile on to a function that wraps it.
    """

    description: str = ""
    """Shown in `/info`."""
    resources: tuple[Opener, ...] = ()
    """What a runtime opens ahead of the first run. See `Turn.resource`."""
    a2ui: Literal["on", "auto", "off"] = "off"
    """Whether it draws surfaces always, for a frontend that announces a catalog, or never."""
    continuable: bool = False
    """Whether it goes on from its stored steps when it is run again, as an `Agent` does."""
    acts_alone: bool = False
    """As a terminal it runs tools by itself, so a completion that was cut off is not made again."""
    capabilities: tuple[AgentCapabilities, ...] = ()
    """Shown in `/info`, over what the server gives any agent. A later one wins, field by field."""


_PLAIN = Profile()


def profile_of(part: object) -> Profile:
    profile = getattr(part, "profile", None)
    return profile if isinstance(profile, Profile) else _PLAIN


def resources_of(parts: Iterable[object]) -> tuple[Opener, ...]:
    return tuple(opener for part in parts for opener in profile_of(part).resources)


def require_async(role: str, function: object) -> None:
    """Catch the usual slips when something is defined, not in the middle of a run."""
    if inspect.isclass(function):
        raise ConfigurationError(f"The {role} is a class. Write {function.__name__}(...).")
    if not callable(function):
        raise ConfigurationError(f"The {role} must be an async function, not {function!r}.")
    name = getattr(function, "__name__", "")
    if inspect.isasyncgenfunction(function):
        raise ConfigurationError(
            f"The {role} {name} yields. Send text with `await turn.say(text)`, or give a function "
            "that yields events to RelayAgent."
        )
    is_def = inspect.isfunction(function) and name != "<lambda>"
    if is_def and not inspect.iscoroutinefunction(function):
        raise ConfigurationError(f"The {role} {name} needs `async def`.")
