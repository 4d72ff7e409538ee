"""Terminals over model APIs, and their parts for terminals of your own."""

from .anthropic import Anthropic, AnthropicCompletion, anthropic_messages, anthropic_tools
from .base import HttpTerminal
from .failures import ModelError
from .fallback import Fallback
from .gemini import Gemini, GeminiCompletion, gemini_contents, gemini_tools
from .openai_chat import ChatCompletion, OpenAIChat, chat_messages, chat_tools
from .openai_responses import OpenAI, ResponsesCompletion, responses_input, responses_tools
from .providers import PROVIDERS, terminal_for

__all__ = [
    "PROVIDERS",
    "Anthropic",
    "AnthropicCompletion",
    "ChatCompletion",
    "Fallback",
    "Gemini",
    "GeminiCompletion",
    "HttpTerminal",
    "ModelError",
    "OpenAI",
    "OpenAIChat",
    "ResponsesCompletion",
    "anthropic_messages",
    "anthropic_tools",
    "chat_messages",
    "chat_tools",
    "gemini_contents",
    "gemini_tools",
    "responses_input",
    "responses_tools",
    "terminal_for",
]
