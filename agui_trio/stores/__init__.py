"""Thread stores, and opening one by its address."""

from contextlib import AbstractAsyncContextManager, nullcontext
from importlib.util import find_spec

from ..errors import ConfigurationError, missing_extra
from .base import (
    LEASE_SECONDS,
    NO_EXTRAS,
    PIECE_BYTES,
    SMALL_LETTER_BYTES,
    START,
    Cursor,
    Extras,
    Lease,
    Log,
    Store,
    ThreadInfo,
    ThreadKey,
    ThreadPage,
    hour_of,
)
from .memory import MemoryStore
from .shared import open_shared_store
from .sqlite import SQLiteBackend

__all__ = [
    "DEFAULT_STORE",
    "LEASE_SECONDS",
    "NO_EXTRAS",
    "PIECE_BYTES",
    "SMALL_LETTER_BYTES",
    "START",
    "Cursor",
    "Extras",
    "Lease",
    "Log",
    "MemoryStore",
    "Store",
    "ThreadInfo",
    "ThreadKey",
    "ThreadPage",
    "hour_of",
    "open_store",
]

DEFAULT_STORE = "sqlite:agui_trio.sqlite3"
"""Where a served app keeps its threads."""


def open_store(
    address: str | Store, *, lease_seconds: float = LEASE_SECONDS
) -> AbstractAsyncContextManager[Store]:
    """Open `memory`, `sqlite:PATH`, `postgresql://...` or `redis://...`.

    A `Store` is used as it is, and left open.
    """
    if isinstance(address, Store):
        return nullcontext(address)
    if address.lower() == "memory":
        return nullcontext(MemoryStore(lease_seconds=lease_seconds))
    scheme, _, path = address.partition(":")
    if scheme.lower() == "sqlite":
        return open_shared_store(SQLiteBackend, path, lease_seconds)
    if scheme.lower() in ("postgresql", "postgres"):
        _require("psycopg", "PostgreSQL", extra="postgres")
        from .postgres import PostgresBackend

        return open_shared_store(PostgresBackend, address, lease_seconds)
    if scheme.lower() in ("redis", "rediss"):
        _require("redis", "Redis", extra="redis")
        from .redis import RedisBackend

        return open_shared_store(RedisBackend, address, lease_seconds)
    raise ConfigurationError(
        "The store must be memory, sqlite:PATH, postgresql://HOST/DATABASE or redis://HOST."
    )


def _require(package: str, store: str, *, extra: str) -> None:
    if find_spec(package) is None:
        raise missing_extra(f"The {store} store", extra)
