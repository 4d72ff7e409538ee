"""The terminal that an `AGUI_MODEL` value names."""

from ..errors import ConfigurationError
from .anthropic import Anthropic
from .base import HttpTerminal
from .clouds import Azure, AzureChat, Bedrock, VertexAnthropic, VertexGemini
from .gemini import Gemini
from .openai_chat import OpenAIChat
from .openai_responses import OpenAI

PROVIDERS: dict[str, type[HttpTerminal]] = {
    "anthropic": Anthropic,
    "openai": OpenAI,
    "openai-chat": OpenAIChat,
    "gemini": Gemini,
    "azure": Azure,
    "azure-chat": AzureChat,
    "bedrock": Bedrock,
    "vertex": VertexGemini,
    "vertex-anthropic": VertexAnthropic,
}
"""Each terminal class, by its prefix in `AGUI_MODEL`."""


def terminal_for(model: str) -> HttpTerminal:
    """The terminal for an `AGUI_MODEL` value."""
    provider, _, name = model.partition(":")
    if provider.lower() not in PROVIDERS or not name:
        known = ", ".join(f"{prefix}:NAME" for prefix in PROVIDERS)
        raise ConfigurationError(f"AGUI_MODEL: must be one of {known}")
    return PROVIDERS[provider.lower()](name)
