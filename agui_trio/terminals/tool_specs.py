"""Any tool, under a name and a schema that the provider takes.

Only the model sees these. Calls get the tool's own name back, and are checked against its own
schema, so what has to be left out here is told to the model in words.
"""

import hashlib
import re
from collections.abc import Callable
from threading import Lock

import orjson
from cachetools import LRUCache, cached

from ..turn import ToolSpec, Turn
from .dialects import Dialect
from .plain_schema import plain_schema
from .request import Json, ModelRequest, encoded

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NAME_FAULTS = re.compile(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])")
_CACHED_BYTES = 2 * 2**20


def offered(turn: Turn | ModelRequest, dialect: Dialect, schema_field: str) -> list[Json]:
    tools = [(tool.name, tool.description, dict(tool.parameters)) for tool in turn.tools.values()]
    specs: list[Json] = orjson.loads(_offer(encoded([schema_field, tools]), dialect))
    return specs


def name_for_model(name: str) -> str:
    """A changed name ends in a digest, so it is the same in every request and no other tool's."""
    if _NAME.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{_NAME_FAULTS.sub('_', name)[:55]}_{digest}"


def schema_for_model(tool: ToolSpec, dialect: Dialect) -> Json:
    schema: Json = orjson.loads(_plain(encoded(dict(tool.parameters)), dialect))
    return schema


def _remembered(rewrite: Callable[[bytes, Dialect], bytes]) -> Callable[[bytes, Dialect], bytes]:
    return cached(
        LRUCache(_CACHED_BYTES, getsizeof=len),
        key=lambda json, dialect: (hashlib.sha256(json).digest(), dialect.api),
        lock=Lock(),
    )(rewrite)


@_remembered
def _offer(json: bytes, dialect: Dialect) -> bytes:
    field, tools = orjson.loads(json)
    return orjson.dumps(
        [
            {
                "name": name_for_model(name),
                "description": description,
                field: orjson.Fragment(_plain(encoded(schema), dialect)),
            }
            for name, description, schema in tools
        ]
    )


@_remembered
def _plain(schema: bytes, dialect: Dialect) -> bytes:
    return orjson.dumps(plain_schema(orjson.loads(schema), dialect))
