"""The backend: which statement each request takes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import orjson
import psycopg

from ...errors import ConfigurationError
from ..backend import Backend, Head, Listing, PartKind, Piece, Read, Write, pack
from ..base import PIECE_BYTES, ThreadKey
from .server import Server

_KEYED = "key = {schema}.key_of(%s::jsonb)"

_WITH_MAIL = """
SELECT owner_id, thread_id FROM {schema}.states WHERE mail > 0
"""

_UNATTENDED = """
SELECT owner_id, thread_id FROM {schema}.states
WHERE due_at <= (SELECT {schema}.microseconds()) AND length > 0 ORDER BY due_at LIMIT %s
"""

_PART = f"""
SELECT data FROM {{schema}}.threads JOIN {{schema}}.parts ON thread = id
WHERE {_KEYED} AND kind = %s AND digest = {{schema}}.digest_of(%s)
"""

_THREAD_WITH = """
SELECT thread_id FROM {schema}.threads JOIN {schema}.parts ON thread = id
WHERE kind = 'attachment' AND digest = {schema}.digest_of(%s) AND owner_id = %s LIMIT 1
"""

_ATTACHMENTS = f"""
SELECT parts.name FROM {{schema}}.threads JOIN {{schema}}.parts ON thread = id
WHERE {_KEYED} AND kind = 'attachment'
"""

_LISTING = f"""
SELECT {{schema}}.listing(threads) FROM {{schema}}.threads WHERE {_KEYED} AND length > 0
"""

_THREAD_TOTALS = f"""
SELECT sums.name, total FROM {{schema}}.threads JOIN {{schema}}.thread_totals sums ON thread = id
WHERE {_KEYED}
"""

_OWNER_TOTALS = """
SELECT name, sum(total)::bigint FROM {schema}.owner_totals
WHERE shelf = {schema}.digest_of(%s) AND hour >= %s GROUP BY name
"""

_HOURLY_TOTALS = """
SELECT hour, name, total FROM {schema}.owner_totals WHERE shelf = {schema}.digest_of(%s)
"""

_SCAN_TOTALS = """
SELECT DISTINCT ON (shelf) shelf, owner_id FROM {schema}.owner_totals
WHERE shelf > %s ORDER BY shelf LIMIT 250
"""

_SCAN = """
SELECT id, owner_id, thread_id FROM {schema}.threads
WHERE id > %s AND updated_at < %s AND key IS NOT NULL AND length > 0 ORDER BY id LIMIT 250
"""


def _json(values: object) -> str:
    return pack(values)[0]


class PostgresBackend(Backend):
    def __init__(self, address: str, lease_length: int) -> None:
        self._server = Server(address)
        self._lease_length = lease_length
        try:
            self.tend()
        except (ConnectionError, psycopg.Error) as error:
            self.close()
            raise ConfigurationError(f"Cannot use {self}: {str(error).splitlines()[0]}") from None

    def __str__(self) -> str:
        return str(self._server)

    def close(self) -> None:
        self._server.close()

    def write(self, writes: Sequence[Write]) -> list[Any]:
        query = "SELECT {schema}.write(%s::jsonb, %b, %s)"
        try:
            outcomes = self._server.value(query, *pack(writes), self._lease_length)
        except psycopg.Error as error:  # the batch is undone, and only one may be at fault
            if len(writes) == 1:
                return [error]
            middle = len(writes) // 2
            return self.write(writes[:middle]) + self.write(writes[middle:])
        return [Head(*outcome) if isinstance(outcome, list) else outcome for outcome in outcomes]

    def read(self, reads: Sequence[Read]) -> list[Piece]:
        pieces = []
        entries: list[bytes] = []
        query = "SELECT * FROM {schema}.read(%s::jsonb, %s)"
        for opening, value in self._server.rows(query, _json(reads), PIECE_BYTES):
            if opening:
                pieces.append(Piece(Head(*opening[0]), opening[1], value, entries := []))
            else:
                entries.append(value)
        return pieces

    def heads(
        self, keys: Sequence[ThreadKey], awaited: Collection[ThreadKey]
    ) -> dict[ThreadKey, Head]:
        heads = self._server.value("SELECT {schema}.heads(%s::jsonb)", _json(keys))
        return {key: Head(*head) for key, head in zip(keys, heads, strict=True)}

    def news(self, awaited: Collection[ThreadKey]) -> list[ThreadKey]:
        # Notifications would not pass through PgBouncer, and they make commits take turns.
        return [*awaited, *map(ThreadKey._make, self._server.rows(_WITH_MAIL))]

    def renew(self, tokens: Mapping[str, ThreadKey]) -> None:
        query = "SELECT {schema}.renew(%s::jsonb, %s::jsonb, %s)"
        as_object = orjson.dumps(dict.fromkeys(tokens)).decode()  # which is quick to search
        self._server.rows(query, _json([*tokens.values()]), as_object, self._lease_length)

    def tend(self) -> None:
        self.has_leftovers = self._server.value("SELECT {schema}.tend(%s)", PIECE_BYTES)

    def unattended(self, limit: int) -> list[ThreadKey]:
        return [ThreadKey(*row) for row in self._server.rows(_UNATTENDED, limit)]

    def part(self, key: ThreadKey, kind: PartKind, name: str) -> bytes | None:
        rows = self._server.rows(_PART, _json(key), kind, name)
        return rows[0][0] if rows else None

    def thread_with(self, owner: str, digest: str) -> str | None:
        rows = self._server.rows(_THREAD_WITH, digest, owner)
        return rows[0][0] if rows else None

    def attachments(self, key: ThreadKey) -> list[str]:
        return [name for (name,) in self._server.rows(_ATTACHMENTS, _json(key))]

    def thread_totals(self, key: ThreadKey) -> dict[str, int]:
        return dict(self._server.rows(_THREAD_TOTALS, _json(key)))

    def owner_totals(self, owner: str, first_hour: int) -> dict[str, int]:
        return dict(self._server.rows(_OWNER_TOTALS, owner, first_hour))

    def hourly_totals(self, owner: str) -> list[tuple[int, str, int]]:
        return self._server.rows(_HOURLY_TOTALS, owner)

    def add_totals(self, owner: str, hour: int, counts: Mapping[str, int], nonce: str) -> None:
        query = "SELECT {schema}.add_totals(%s, %s, %s::jsonb, %s)"
        self._server.rows(query, owner, hour, _json(counts), nonce)

    def scan_totals(self, place: bytes | None) -> tuple[list[str], bytes | None]:
        rows = self._server.rows(_SCAN_TOTALS, place or b"")
        return [owner for _, owner in rows], rows[-1][0] if rows else None

    def listing(self, key: ThreadKey) -> Listing | None:
        rows = self._server.rows(_LISTING, _json(key))
        return Listing(*rows[0][0]) if rows else None

    def restore(self, key: ThreadKey, listing: Listing, totals: Mapping[str, int]) -> None:
        query = "SELECT {schema}.restore(%s::jsonb, %s::jsonb, %s::jsonb)"
        self._server.rows(query, _json(key), _json(listing._asdict()), _json(totals))

    def page(
        self, owner: str, agent_id: str | None, archived: bool, below: tuple[int, str], count: int
    ) -> list[Listing]:
        query = "SELECT {schema}.page(%s, %s, %s, %s, %s, %s)"
        rows = self._server.value(query, owner, agent_id, int(archived), *below, count)
        return [Listing(*row) for row in rows]

    def update(
        self, key: ThreadKey, name: str | None, archived: bool | None, metadata: str | None
    ) -> Listing | None:
        query = "SELECT {schema}.amend(%s::jsonb, %s, %s::boolean::integer, %s)"
        row = self._server.value(query, _json(key), name, archived, metadata)
        return Listing(*row) if row else None

    def scan(self, place: int | None, before: int) -> tuple[list[ThreadKey], int | None]:
        rows = self._server.rows(_SCAN, place or 0, before)
        return [ThreadKey(*row[1:]) for row in rows], rows[-1][0] if rows else None

    def remove(self, keys: Sequence[ThreadKey], before: int | None) -> int:
        self.has_leftovers = True
        return int(self._server.value("SELECT {schema}.remove(%s::jsonb, %s)", _json(keys), before))

    def sweep(self) -> bool:
        self.has_leftovers = bool(self._server.value("SELECT {schema}.sweep(%s)", PIECE_BYTES))
        return self.has_leftovers
