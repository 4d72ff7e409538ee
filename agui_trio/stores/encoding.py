"""Between a `Store`'s values and a `Backend`'s, whose text is escaped and whose times are whole."""

from collections.abc import Mapping
from typing import Any

import orjson

from .backend import SECOND, Listing, Part, escape, unescape
from .base import Extras, ThreadInfo, ThreadKey

LARGEST = 2**53 - 1
"""The largest number that every backend counts exactly."""


def microseconds(seconds: float) -> int:
    return round(max(0, min(seconds * SECOND, LARGEST // 2)))


def escape_key(key: ThreadKey) -> ThreadKey:
    return ThreadKey(escape(key.owner), escape(key.thread_id))


def escape_optional(text: str | None) -> str | None:
    return None if text is None else escape(text)


def escape_names(counts: Mapping[str, int]) -> dict[str, int]:
    return {escape(name): count for name, count in counts.items()}


def metadata_text(metadata: Mapping[str, Any]) -> str:
    return orjson.dumps(dict(metadata)).decode()


def parts_of(extras: Extras) -> list[Part]:
    parts = [Part("attachment", escape(name), data) for name, data in extras.attachments.items()]
    if extras.checkpoint is not None:
        parts.append(Part("checkpoint", "", extras.checkpoint))
    return parts


def info_of(row: Listing) -> ThreadInfo:
    return ThreadInfo(
        unescape(row.thread_id),
        unescape(row.agent_id),
        None if row.name is None else unescape(row.name),
        bool(row.archived),
        row.created_at / SECOND,
        row.updated_at / SECOND,
        orjson.loads(row.metadata or "{}"),
    )


def row_of(info: ThreadInfo) -> Listing:
    return Listing(
        microseconds(info.updated_at),
        escape(info.id),
        escape(info.agent_id),
        escape_optional(info.name),
        int(info.archived),
        microseconds(info.created_at),
        metadata_text(info.metadata),
    )
