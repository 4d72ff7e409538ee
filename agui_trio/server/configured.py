"""What the settings give an app that was not given it in code, and the line that says so."""

import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from ..actors import Runtime
from ..settings import Settings, read_variables
from ..stores import Store
from .access import Identify, api_keys
from .operation import Transcriber
from .transcribe import OpenAITranscriber

logger = logging.getLogger("agui_trio")


def identify_from(settings: Settings) -> Identify | None:
    return api_keys(settings.api_keys) if settings.api_keys else None


def transcriber_from(settings: Settings) -> Transcriber | None:
    if not settings.transcription_model:
        return None
    variables = read_variables()
    key, base_url = variables.get("OPENAI_API_KEY"), variables.get("OPENAI_BASE_URL")
    return OpenAITranscriber(settings.transcription_model, api_key=key, base_url=base_url)


@asynccontextmanager
async def announced(
    opener: Callable[[], AbstractAsyncContextManager[Runtime]], line: str
) -> AsyncIterator[Runtime]:
    """Logs the line once the runtime is open, as an app may be made and never served."""
    async with opener() as runtime:
        if logger.hasHandlers():
            logger.info(line)
        else:  # Python would drop it, and most small programs set up no logging
            print(f"agui_trio: {line}", file=sys.stderr)
        yield runtime


def summary(store: str | Store | None, identify: Identify | None, settings: Settings) -> str:
    """`store` is `None` for a runtime that is already open."""
    if users := len(set(settings.api_keys.values())):
        callers = f"{users} user{'s' * (users > 1)} with a key in AGUI_API_KEYS"
    elif identify:
        callers = "whoever the identify hook admits"
    else:
        callers = "anyone who can reach the port, as AGUI_API_KEYS is not set"
    return f"Store: {_described(store)}. Who may call: {callers}."


def _described(store: str | Store | None) -> str:
    """Without the password that an address may hold."""
    if not isinstance(store, str):
        return "that of the given runtime" if store is None else type(store).__name__
    scheme, _, rest = store.partition(":")
    if scheme.lower() == "sqlite":
        return f"{scheme}:{os.path.abspath(os.path.expanduser(rest))}"
    host = re.search(r"//(?:[^?]*@)?([\w.:,\[\]-]*(/[\w-]+)?)(\?|/?$)", rest)
    return f"{scheme}://{host[1]}" if host else scheme
