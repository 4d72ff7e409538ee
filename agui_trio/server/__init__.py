"""Quart-Trio routes over run handles. Each operation is written once, for every transport."""

from .access import Identify, api_keys
from .app import App, create_app
from .operation import Transcriber
from .transcribe import OpenAITranscriber

__all__ = ["App", "Identify", "OpenAITranscriber", "Transcriber", "api_keys", "create_app"]
