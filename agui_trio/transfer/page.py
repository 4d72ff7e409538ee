"""Threads as one web page that anyone can read. It has what their user was shown, and no script."""

import json
import mimetypes
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from html import escape
from typing import Any

from ag_ui.core import Message

from ..actors.usage import usage_of
from ..console import harmless
from ..journal.attachments import name_in, unpack
from ..journal.records import Rated
from ..protocol import calls_of
from .whole import WholeThread

PAGE_START = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>Conversations</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }
p, pre { white-space: pre-wrap; overflow-wrap: anywhere; margin: .25rem 0 }
h1 { border-top: 1px solid; margin-top: 3rem; padding-top: 1rem }
h3 { margin: 1rem 0 0; font-size: 1rem }
</style>"""

_SPEAKERS = {"user": "You", "tool": "Result of a tool"}


def readable_thread(thread: WholeThread) -> str:
    """HTML in ASCII, to follow `PAGE_START`."""
    return "\n".join(_thread(thread)).encode("ascii", "xmlcharrefreplace").decode()


def _thread(thread: WholeThread) -> Iterator[str]:
    info, journal = thread.info, thread.journal()
    tree = journal.tree
    yield _tag("h1", info.name or info.id)
    yield _tag(
        "p", f"Thread {info.id}, with the agent {info.agent_id}" + ", archived" * info.archived
    )
    yield _tag("p", f"Started {_moment(info.created_at)}, last used {_moment(info.updated_at)}")
    if info.metadata:
        yield _tag("pre", f"Metadata: {_json(info.metadata)}")
    for entry in usage_of(thread.totals):
        yield _tag("p", f"{entry.total_tokens:,} tokens of {entry.model or 'a model'}")
    for number in sorted(tree.tips, key=lambda number: number != tree.branch):
        is_current = number == tree.branch
        shown = (
            journal if is_current else thread.journal(tree.end_of(tree.tips[number]))
        ).branch.shown
        yield _tag("h2", "The conversation" if is_current else "Another version of it")
        for message in shown.messages:
            yield from _message(message, thread.attachments, tree.ratings.get(message.id))
        if shown.state:
            yield _tag("pre", f"Shared state: {_json(shown.state)}")


def _message(
    message: Message, attachments: Mapping[str, bytes], rated: Rated | None
) -> Iterator[str]:
    yield _tag("h3", _SPEAKERS.get(message.role, message.role.capitalize()))
    if isinstance(content := message.content, list):
        yield from (_part(part, attachments) for part in content)
    elif content:
        yield _tag("p", content) if isinstance(content, str) else _tag("pre", _json(content))
    for call in calls_of(message):
        yield _tag("pre", f"Calls the tool {call.function.name} with {call.function.arguments}")
    if rated and rated.rating is not None:
        yield _tag("p", f"Your rating: {rated.rating}")
    if rated and rated.comment:
        yield _tag("p", f"Your comment: {rated.comment}")


def _part(part: Any, attachments: Mapping[str, bytes]) -> str:
    if part.type == "text":
        return _tag("p", part.text)
    source = part.source
    if (name := name_in(part)) and name in attachments:
        data = unpack(attachments[name])[1]
    elif source.type == "data":
        data = source.value
    else:
        return _tag("p", f"Attached {part.type}: {source.value}")
    given = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    extension = mimetypes.guess_extension(source.mime_type or "") or ""
    filename = escape(harmless(str(given or part.type + extension)))
    link = escape(harmless(f"data:application/octet-stream;base64,{data}"))
    return f'<p>Attached {part.type}: <a download="{filename}" href="{link}">{filename}</a></p>'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(harmless(text))}</{name}>"


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
