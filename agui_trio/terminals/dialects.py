"""What each model API takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .attachments import Source

_IMAGES = r"image/(jpeg|png|gif|webp)"
_DOCUMENTS = r"application/(pdf|msword|rtf|vnd\.(openxmlformats|ms-|oasis).+)|text/.+"
_AUDIO = r"audio/(wav|mpeg|mp4|webm|ogg)"
_CLAUDE_MEDIA = f"{_IMAGES}|application/pdf"
_GEMINI_MEDIA = r"image/(jpeg|png|gif|webp|heic|heif)|(audio|video|text)/.+|application/pdf"


@dataclass(frozen=True, slots=True)
class Dialect:
    api: str
    provider: str
    media: Mapping[Source, str]
    """By source, a pattern of media types."""
    media_in_results: bool
    call_ids: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,64}")
    parameter_names: re.Pattern[str] = re.compile(r".*", re.DOTALL)
    bare_references: bool = False
    """Whether a schema's `$ref` must stand alone."""


CHAT = Dialect(
    api="openai-chat",
    provider="openai",
    media={
        "data": r"image/.+|audio/(wav|mpeg)|application/pdf",
        "url": r"image/.+",
        "file": r"application/pdf",
    },
    media_in_results=False,
    call_ids=re.compile(r"[!-~]{1,40}"),
)
RESPONSES = Dialect(
    api="openai",
    provider="openai",
    media={
        "data": f"{_IMAGES}|{_DOCUMENTS}|{_AUDIO}",
        "url": f"{_IMAGES}|{_DOCUMENTS}",
        "file": f"{_IMAGES}|{_DOCUMENTS}|{_AUDIO}",
    },
    media_in_results=True,
)
ANTHROPIC = Dialect(
    api="anthropic",
    provider="anthropic",
    media={"data": _CLAUDE_MEDIA, "url": _CLAUDE_MEDIA, "file": f"{_CLAUDE_MEDIA}|text/plain"},
    media_in_results=True,
    parameter_names=re.compile(r"[A-Za-z0-9_.-]{1,64}"),
)
GEMINI = Dialect(
    api="gemini",
    provider="google",
    media={"data": _GEMINI_MEDIA, "url": _GEMINI_MEDIA, "file": _GEMINI_MEDIA},
    media_in_results=False,  # only some models take some types there; all take them from the user
    bare_references=True,
)
