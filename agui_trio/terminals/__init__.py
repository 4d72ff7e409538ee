"""Terminals over model APIs, and their parts for terminals of your own."""

from .anthropic import Anthropic, anthropic_messages, anthropic_tools
from .anthropic_stream import AnthropicCompletion
from .base import HttpTerminal
from .chat_stream import ChatCompletion
from .clouds import Azure, AzureChat, Bedrock, VertexAnthropic, VertexGemini
from .failures import ModelError
from .fallback import Fallback
from .gemini import Gemini, gemini_contents, gemini_tools
from .gemini_stream import GeminiCompletion
from .openai_chat import OpenAIChat, chat_messages, chat_tools
from .openai_responses import OpenAI, ResponsesCompletion, responses_input, responses_tools
from .providers import PROVIDERS, terminal_for

__all__ = [
    "PROVIDERS",
    "Anthropic",
    "AnthropicCompletion",
    "Azure",
    "AzureChat",
    "Bedrock",
    "ChatCompletion",
    "Fallback",
    "Gemini",
    "GeminiCompletion",
    "HttpTerminal",
    "ModelError",
    "OpenAI",
    "OpenAIChat",
    "ResponsesCompletion",
    "VertexAnthropic",
    "VertexGemini",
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
