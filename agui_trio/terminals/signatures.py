"""The envelope around a provider's opaque values, so that only that provider gets them back.

An envelope passes through clients, so it holds only strings, and each terminal picks the ones it
knows. What a provider's own tools add is large and may name files, so that stays on the server.
"""

import json

import orjson

from ..journal.memos import Memo

KEPT = Memo("provider-blocks", str)
"""What a provider's own tools added to an answer, as a JSON list, by the envelope's `kept`."""


def seal(api: str, **fields: str) -> str:
    return f"{api}:{json.dumps(fields, separators=(',', ':'))}"


def unseal(api: str, envelope: str | None) -> dict[str, str]:
    """Empty if the envelope is missing, damaged or another API's."""
    if not envelope or not envelope.startswith(f"{api}:{{"):
        return {}
    try:
        fields = orjson.loads(envelope[len(api) + 1 :])
    except orjson.JSONDecodeError:
        return {}
    return {name: value for name, value in fields.items() if value and isinstance(value, str)}


def sources_in(envelope: str | None) -> str:
    """What the message cited. Unlike the rest, any API may read that."""
    if not envelope or '"sources"' not in envelope:
        return ""
    return unseal(envelope.partition(":")[0], envelope).get("sources", "")
