"""What a client is shown of the tools that a provider runs itself, and of what they let it cite."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

TOOL_ACTIVITY = "provider-tool"
CITATIONS_ACTIVITY = "citations"

Status = Literal["started", "completed", "failed", "not run"]
Citation = Mapping[str, str]

_LONGEST_TEXT = 2000
_MOST_ITEMS = 50
_DEEPEST = 8
_CITATION_FIELDS = {
    "url": ("url", "uri"),
    "title": ("title", "document_title", "filename"),
    "quote": ("cited_text", "content", "snippet", "text"),
}


def abridged(value: Any, depth: int = _DEEPEST) -> Any:
    """A tool's input or output without what only the provider can read, and without whole pages."""
    if isinstance(value, str):
        text = value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}…"
        return text.encode(errors="replace").decode()
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, list):
        return [abridged(item, depth - 1) for item in value[:_MOST_ITEMS]]
    if isinstance(value, dict):
        return {k: abridged(v, depth - 1) for k, v in value.items() if "encrypted" not in k}
    return value


def citation_in(reported: Mapping[str, Any]) -> Citation:
    """Whichever of `url`, `title` and `quote` a provider gave, under any API's names for them."""
    citation = {}
    for field, names in _CITATION_FIELDS.items():
        if text := next((v for n in names if isinstance(v := reported.get(n), str) and v), None):
            citation[field] = abridged(text)
    if not citation.get("url", "").lower().startswith(("http://", "https://")):
        citation.pop("url", None)  # a page will make a link of it
    return citation


def listed(citations: Iterable[Citation]) -> str:
    """The sources as text, for the model to know later what it cited."""
    names = (" ".join(f"{c.get('title', '')} {c.get('url', '')}".split()) for c in citations)
    lines = "".join(f"\n- {name}" for name in dict.fromkeys(names) if name)
    return lines and f"\n\nSources:{lines}"
