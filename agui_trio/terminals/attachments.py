"""Which attachments may go to a provider, and in what form."""

import base64
import mimetypes
import re
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from ag_ui.core import AudioPart, DocumentPart, ImagePart, VideoPart

Attachment = ImagePart | AudioPart | VideoPart | DocumentPart
Source = Literal["data", "url", "file"]
"""Inline bytes; a web address for the provider to fetch; or what it opens with the server's key."""

INLINE: tuple[Source, ...] = ("data",)
SAFE_SOURCES: tuple[Source, ...] = ("data", "url")

_DATA_URL = re.compile(r"data:([^,]{0,200});base64,", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[a-z0-9.+-]{1,40}/[a-z0-9.+-]{1,80}")
_CHARSET = re.compile(r';\s*charset="?([\w-]{1,40})', re.IGNORECASE)
_TEXT = re.compile(
    r"text/.+|application/(.+\+|x-)?"
    r"(json|jsonl|ndjson|xml|yaml|toml|csv|sql|sh|tex|javascript|typescript|python|httpd-php)"
)
_UNKNOWN = "application/octet-stream"
# Browsers go by a file's ending: on Windows a .csv is Excel's, and a .ts is video anywhere.
_PERHAPS_TEXT = (_UNKNOWN, "application/vnd.ms-excel", "video/mp2t", "video/vnd.dlna.mpeg-tts")
# The first that reads as text wins. By its own ranking the library takes a short Western text for
# Chinese, and one UTF-8 file in ten for Windows-1252.
_RANK_OF_ENCODINGS = {"utf_8": 0, "utf_16": 1, "cp1252": 2}
_USUAL_ENCODINGS = "UTF-8, Windows-1252, or UTF-16 with a byte order mark"
_TYPES_BY_BASE64_START = {
    "JVBERi0": "application/pdf",
    "iVBORw0KGg": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
}
_ALIASES = {
    "image/jpg": "image/jpeg",
    "audio/mp3": "audio/mpeg",
    "audio/wave": "audio/wav",
    "audio/x-wav": "audio/wav",
    "audio/x-m4a": "audio/mp4",
}
_USUAL_TYPES = {
    "image": "image/jpeg",
    "audio": "audio/mpeg",
    "video": "video/mp4",
    "document": "application/pdf",
}


class Unsupported(Exception):
    """Its message ends the sentence "An attachment was left out: ..."."""


class Media(NamedTuple):
    source: Source
    media_type: str
    value: str
    name: str
    charset: str | None

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def is_audio(self) -> bool:
        return self.media_type.startswith("audio/")

    @property
    def url(self) -> str:
        inline = self.source == "data"
        return f"data:{self.media_type};base64,{self.value}" if inline else self.value


def admit(
    part: Attachment, provider: str, takes: Mapping[Source, str], sources: Collection[Source]
) -> Media | str:
    """The part as media, or a text file as its text. `takes` has a pattern of types per source."""
    media = _media(part)
    if media.source not in sources:
        kind = {"data": "inline data", "url": "links", "file": "file ids or private addresses"}
        raise Unsupported(f"this server does not take {kind[media.source]}")
    if part.source.type == "file" and part.source.provider not in (None, provider):
        raise Unsupported("the file is stored with another provider")
    if not media.value:
        raise Unsupported("it is empty")
    is_text = _TEXT.fullmatch(media.media_type)
    if media.source == "data" and (is_text or media.media_type in _PERHAPS_TEXT):
        if (text := _text(media)) is not None:
            return f"The attached file {media.name!r}:\n{text}"
        if is_text:
            raise Unsupported(f"it is not text in {media.charset or _USUAL_ENCODINGS}")
    if not re.fullmatch(takes[media.source], media.media_type):
        how = {"data": "", "url": " as a link", "file": " as a stored file"}[media.source]
        raise Unsupported(f"the model does not take {media.media_type}{how}")
    return media


def _media(part: Attachment) -> Media:
    source: Source = part.source.type
    value, declared = part.source.value, part.source.mime_type
    if source != "file" and (prefix := _DATA_URL.match(value)):
        source, value, declared = "data", value[prefix.end() :], prefix[1] or declared
    elif source == "url":
        source, path = _locate(value)
        declared = declared or mimetypes.guess_type(path)[0]
    media_type = (declared or "").partition(";")[0].strip().lower()
    if source == "data" and media_type in ("", _UNKNOWN):
        known = (kind for start, kind in _TYPES_BY_BASE64_START.items() if value.startswith(start))
        media_type = next(known, _UNKNOWN if part.type == "document" else "")
    media_type = media_type or _USUAL_TYPES[part.type]
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise Unsupported("its media type is malformed")
    media_type = _ALIASES.get(media_type, media_type)
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    if not name or not isinstance(name, str):
        name = f"{part.type}{mimetypes.guess_extension(media_type) or ''}"
    charset = _CHARSET.search(declared or "")
    return Media(source, media_type, value, name[:200], charset[1] if charset else None)


def _locate(address: str) -> tuple[Source, str]:
    try:
        url = urlsplit(address)
    except ValueError:
        raise Unsupported("its address is malformed") from None
    host = (url.hostname or "").rstrip(".")
    # Google names stored files by https addresses, which it opens with the caller's key.
    public = re.fullmatch(r"[a-z0-9.:_-]+", host) and not host.endswith(".googleapis.com")
    on_the_web = url.scheme in ("http", "https") and "\\" not in url.netloc
    return "url" if public and on_the_web else "file", url.path


def _text(media: Media) -> str | None:
    from charset_normalizer import from_bytes  # 3 MB that few servers need

    try:
        data = base64.b64decode(media.value)
    except ValueError:
        raise Unsupported("it is not base64") from None
    encodings = [media.charset] if media.charset else list(_RANK_OF_ENCODINGS)
    matches = from_bytes(data, threshold=1, cp_isolation=encodings, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _RANK_OF_ENCODINGS.get(match.encoding, 0), default=None)
    return None if match is None else str(match)
