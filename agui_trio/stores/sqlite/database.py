"""The backend: which statements each request takes."""

import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import orjson

from ..backend import (
    Acquire,
    Append,
    Backend,
    Head,
    Listing,
    PartKind,
    Piece,
    Read,
    Send,
    Write,
    is_urgent,
    pack,
)
from ..base import ThreadKey
from . import statements as sql
from .file import open_file
from .space import Space, is_out_of_space


class SQLiteBackend(Backend):
    def __init__(self, location: str, lease_length: int) -> None:
        self._db, path = open_file(location)
        self._space = Space(self._db, path)
        self._lease_length = lease_length
        self._refusals: dict[int, int] = {}
        self._syncing: bool | None = None
        self._version = 0
        self.has_leftovers = True  # the last process may have died before it had swept
        self._db.create_function("refuse", 2, self._refusals.__setitem__)
        self._db.executescript(sql.TRIGGERS)

    def __str__(self) -> str:
        return "The SQLite store"

    def close(self) -> None:
        self._db.close()

    def write(self, writes: Sequence[Write]) -> list[Any]:
        try:
            outcomes = self._write(writes)
        except sqlite3.Error as error:
            if len(writes) == 1 or not is_out_of_space(error):
                raise
            return [self._write_alone(write) for write in writes]  # a small one may still fit
        claimed = [write.key for write in writes if isinstance(write, Acquire)]
        heads = self.heads(claimed, ()) if claimed else {}
        return [
            heads[write.key] if isinstance(write, Acquire) else outcome
            for write, outcome in zip(writes, outcomes, strict=True)
        ]

    def _write_alone(self, write: Write) -> Any:
        try:
            return self.write([write])[0]
        except sqlite3.Error as error:
            return error

    def _write(self, writes: Sequence[Write]) -> list[int]:
        rows: list[object] = []
        numbers, sync = [], False
        for write in writes:
            if isinstance(write, Append):
                sync |= write.sync
                if write.parts or write.taken or write.counts:
                    rows += _extras(write)
            elif isinstance(write, Send):
                sync = True
            numbers.append(len(rows))
            rows.append(write)
        jobs, data = pack(rows)
        self._refusals.clear()
        self._space.expect(len(data))
        values = {"jobs": jobs, "data": data, "time": _now(), "span": self._lease_length}
        self._commit(sql.WRITE, values, sync=sync, urgent=all(map(is_urgent, writes)))
        return [self._refusals.get(number, 1) for number in numbers]

    def read(self, reads: Sequence[Read]) -> list[Piece]:
        read = reads[0]
        [(head, start, checkpoint, sizes, joined)] = self._query(
            sql.READ, read.key._asdict() | vars(read)
        )
        if head is None:
            return [Piece(Head())]
        positions = orjson.loads(sizes)
        spans = pairwise(accumulate((size for _, size in positions), initial=0))
        # SQL promises no order inside an aggregate.
        ordered = sorted(zip(positions, spans, strict=True))
        entries = [(joined or b"")[a:b] for _, (a, b) in ordered]
        return [Piece(_head(*orjson.loads(head)), start, checkpoint, entries)]

    def heads(
        self, keys: Sequence[ThreadKey], awaited: Collection[ThreadKey]
    ) -> dict[ThreadKey, Head]:
        found = self._query_json(sql.HEADS, [pack(keys)[0]])
        return {keys[int(index)]: _head(*head) for index, head in found.items()}

    def news(self, awaited: Collection[ThreadKey]) -> Collection[ThreadKey] | None:
        seen = self._version
        [(self._version,)] = self._query("PRAGMA data_version")  # counts others' commits
        return () if self._version == seen else None

    def renew(self, tokens: Mapping[str, ThreadKey]) -> None:
        self._commit(sql.RENEW, {"tokens": pack(list(tokens))[0], "span": self._lease_length})

    def tend(self) -> None:
        self._space.measure()
        [(stepped_back, has_stillborn, has_binned)] = self._query(sql.CHORES)
        if stepped_back:
            self._commit(sql.REWIND)
        if has_stillborn:
            self._commit(sql.DROP_STILLBORN)
        if has_binned or self.has_leftovers:
            self.sweep()

    def unattended(self, limit: int) -> list[ThreadKey]:
        return [ThreadKey(*key) for key in self._query_json(sql.UNATTENDED, [limit])]

    def part(self, key: ThreadKey, kind: PartKind, name: str) -> bytes | None:
        rows = self._query(sql.PART, key._asdict() | {"kind": kind, "name": name})
        return rows[0][0] if rows else None

    def thread_with(self, owner: str, digest: str) -> str | None:
        rows = self._query(sql.THREAD_WITH, {"owner": owner, "digest": digest})
        return rows[0][0] if rows else None

    def attachments(self, key: ThreadKey) -> list[str]:
        return list(self._query_json(sql.ATTACHMENTS, key._asdict()))

    def thread_totals(self, key: ThreadKey) -> dict[str, int]:
        return dict(self._query_json(sql.THREAD_TOTALS, key._asdict()))

    def owner_totals(self, owner: str, first_hour: int) -> dict[str, int]:
        return dict(self._query_json(sql.OWNER_TOTALS, [owner, first_hour]))

    def hourly_totals(self, owner: str) -> list[tuple[int, str, int]]:
        return list(self._query_json(sql.HOURLY_TOTALS, [owner]))

    def add_totals(self, owner: str, hour: int, counts: Mapping[str, int], nonce: str) -> None:
        self._commit(sql.ADD_TOTALS, [owner, hour, orjson.dumps(counts).decode()], urgent=False)

    def scan_totals(self, place: str | None) -> tuple[list[str], str | None]:
        owners = self._query_json(sql.SCAN_TOTALS, [place or ""])
        return owners, max(owners) if len(owners) > 1 else None

    def listing(self, key: ThreadKey) -> Listing | None:
        rows = self._query(sql.LISTING, key._asdict())
        return Listing(*orjson.loads(rows[0][0])) if rows else None

    def restore(self, key: ThreadKey, listing: Listing, totals: Mapping[str, int]) -> None:
        job = orjson.dumps(listing._asdict() | {"totals": totals}).decode()
        self._commit(sql.RESTORE, key._asdict() | {"job": job}, sync=True, urgent=False)

    def page(
        self, owner: str, agent_id: str | None, archived: bool, below: tuple[int, str], count: int
    ) -> list[Listing]:
        query = sql.PAGE.format(agent="" if agent_id is None else "AND agent_id = :agent_id")
        values = {"owner": owner, "agent_id": agent_id, "archived": archived, "count": count}
        values |= {"updated_at": below[0], "thread_id": below[1]}
        return [Listing(*row) for row in self._query_json(query, values)]

    def update(
        self, key: ThreadKey, name: str | None, archived: bool | None, metadata: str | None
    ) -> Listing | None:
        values = {"name": name, "archived": archived, "metadata": metadata, "time": _now()}
        rows = self._commit(sql.UPDATE, key._asdict() | values, sync=True, urgent=False)
        return Listing(*orjson.loads(rows[0][0])) if rows else None

    def scan(self, place: int | None, before: int) -> tuple[list[ThreadKey], int | None]:
        [(last, keys)] = self._query(sql.SCAN, {"after": place or 0, "before": before})
        return [ThreadKey(*key) for key in orjson.loads(keys)], last

    def remove(self, keys: Sequence[ThreadKey], before: int | None) -> int:
        rows = self._commit(sql.REMOVE, {"keys": pack(keys)[0], "before": before}, sync=True)
        self.has_leftovers |= bool(rows)
        return sum(had_entries for (had_entries,) in rows)

    def sweep(self) -> bool:
        if self._query(sql.HAS_BINNED)[0][0]:
            self.has_leftovers = True
            for statement in sql.SWEEPS:
                self._erase(statement)
            if self._query(sql.HAS_BINNED)[0][0]:
                return True
        if self.has_leftovers:
            self.has_leftovers = not self._space.empty_log()
        return False

    def _erase(self, statement: str) -> None:
        try:
            self._commit(statement)
        except sqlite3.Error as error:
            if not is_out_of_space(error):
                raise
            with self._space.without_overwriting():
                self._commit(statement)

    def _commit(
        self, statement: str, values: Any = (), *, sync: bool = False, urgent: bool = True
    ) -> list[Any]:
        """With `sync`, this commit and all before it survive a power loss.

        What is `urgent` may use the room that a full store keeps back.
        """
        if sync != self._syncing:
            self._query(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        try:
            return self._query(statement, values)
        except sqlite3.Error as error:
            if not is_out_of_space(error):
                raise
        with self._space.last_resort(urgent=urgent):
            return self._query(statement, values)

    def _query(self, query: str, values: Any = ()) -> list[Any]:
        return self._db.execute(query, values).fetchall()

    def _query_json(self, query: str, values: Any) -> Any:
        return orjson.loads(self._query(query, values)[0][0])


def _extras(append: Append) -> Iterator[dict[str, Any]]:
    fence = {"key": append.key, "token": append.token, "position": append.position}
    for part in append.parts:
        yield fence | vars(part) | {"action": "keep"}
    if append.taken:
        yield fence | {"action": "take", "taken": append.taken}
    if append.counts:
        yield fence | {"action": "count", "counts": append.counts}


def _head(epoch: str, length: int, letters: list[Any], *lease: Any) -> Head:
    return Head(epoch, length, [name for _, name in sorted(letters)], *lease)


def _now() -> int:
    return time.time_ns() // 1000
