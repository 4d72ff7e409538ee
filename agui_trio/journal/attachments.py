"""Large attachments are kept once, beside the log. A message holds only a reference to one."""

import hashlib
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ag_ui.core import ContentPart, DataSource, Message, TextPart, UrlSource
from pydantic import BaseModel

from .records import Attached

LARGE_CHARACTERS = 64 * 1024
REFERENCE = "agui-attachment:"
"""Followed by a name: the data's digest, then a secret. A server turns it into a link."""

STAND_IN = "too large to show again.]"
"""Ends whatever stands in for content that is left out."""

DIGEST_LENGTH = 32
_NAMED = re.compile(rf"(?:^{REFERENCE}|/attachments/[\w-]+/)([0-9a-f]{{64}})$")

Holder = TypeVar("Holder", bound=BaseModel)
"""A message or an event that has `content`."""


def name_in(part: Any) -> str | None:
    """The name of the attachment that a part refers or links to."""
    is_url = part.type != "text" and part.source.type == "url"
    return name_of(part.source.value) if is_url else None


def name_of(link: str) -> str | None:
    named = _NAMED.search(link[-2000:])
    return named[1] if named else None


def digest_of(part: Any) -> str:
    """The same for an attachment's data and for any link to it."""
    name = name_in(part) or hashlib.sha256(part.source.value.encode()).hexdigest()
    return name[:DIGEST_LENGTH]


def is_large(part: Any) -> bool:
    is_data = part.type != "text" and part.source.type == "data"
    return is_data and len(part.source.value) > LARGE_CHARACTERS


def parts_of(holder: Any) -> Sequence[ContentPart]:
    return holder.content if type(holder.content) is list else ()


def pack(source: DataSource) -> bytes:
    return b"%b\n%b" % ("".join(source.mime_type.split()).encode(), source.value.encode())


def unpack(stored: bytes) -> tuple[str, str]:
    """The media type and the base64 text."""
    media_type, _, value = stored.partition(b"\n")
    return media_type.decode(), value.decode()


class Attachments:
    """Those that one holder of a thread has at hand. `known` is the thread's, by digest."""

    def __init__(self, known: Mapping[str, Attached]) -> None:
        self.unstored: dict[str, bytes] = {}
        self.unrecorded: dict[str, Attached] = {}
        self.at_hand: dict[str, str] = {}
        """The data of each, by name."""
        self._known = known

    def referring(self, holder: Holder) -> Holder:
        """With references in place of large data, and of links to this thread's attachments."""
        parts = list(map(self.reference, parts_of(holder)))
        return holder.model_copy(update={"content": parts}) if parts else holder

    def reference(self, part: Any) -> Any:
        if not (is_large(part) or name_in(part)):
            return part
        digest, source = digest_of(part), part.source
        kept = self._known.get(digest) or self.unrecorded.get(digest)
        if is_large(part):
            if kept is None:
                name = digest + secrets.token_hex(16)
                kept = self.unrecorded[digest] = Attached(name, len(source.value))
                self.unstored[name] = pack(source)
            self.at_hand[kept.name] = source.value
        if kept is None:
            return part
        link = UrlSource(value=REFERENCE + kept.name, mime_type=source.mime_type)
        return part.model_copy(update={"source": link})

    def wanted(self, messages: Sequence[Message], characters: int) -> Iterator[str]:
        """The names of the newest attachments, up to that size, and all of the last message's."""
        is_newest = True
        for message in reversed(messages) if self._known else ():
            names = [name for part in parts_of(message) if (name := _referred_to(part))]
            for name in reversed(names):
                if kept := self._known.get(name[:DIGEST_LENGTH]):
                    if (characters := characters - kept.size) < 0 and not is_newest:
                        return
                    yield name
            is_newest &= message.role != "user"

    def restored(self, messages: list[Message]) -> list[Message]:
        """With the data that is at hand, and a notice for the rest."""
        if not self._known:
            return messages
        return [
            message.model_copy(update={"content": list(map(self._restored, parts))})
            if (parts := parts_of(message)) and any(map(_referred_to, parts))
            else message
            for message in messages
        ]

    def _restored(self, part: Any) -> Any:
        if (name := _referred_to(part)) is None:
            return part
        if name not in self.at_hand:
            words = f"[An earlier {part.type} is left out: together the attachments are {STAND_IN}"
            return TextPart(text=words)
        media_type = part.source.mime_type or "application/octet-stream"
        source = DataSource(value=self.at_hand[name], mime_type=media_type)
        return part.model_copy(update={"source": source})


def _referred_to(part: Any) -> str | None:
    is_reference = part.type != "text" and part.source.value.startswith(REFERENCE)
    return name_in(part) if is_reference else None
