"""The part of a store that is the same for every backend that several processes share."""

import re
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import orjson
import trio

from ..errors import InboxFullError, LeaseLostError, StoreError, ThreadBusyError
from .backend import (
    SECOND,
    Append,
    Backend,
    Claim,
    Delivery,
    Head,
    Listing,
    Part,
    Piece,
    Read,
    Release,
    Send,
    escape,
    unescape,
)
from .base import (
    NO_EXTRAS,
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
    malformed_cursor,
)
from .jobs import Job, Request, WaitingRoom
from .watchlist import Hold, Watchlist, log_of
from .worker import Worker

_LIST_CURSOR = re.compile(r"([0-9]{16}):([A-Za-z0-9 @%_.~-]*)")
_LARGEST = 2**53 - 1  # that every backend counts exactly
_PAGE_ROWS = 250
_SWEEP_PAUSE_SECONDS = 0.03  # in which other processes get their turn to write

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@asynccontextmanager
async def open_shared_store(
    connect: Callable[[str, int], Backend], address: str, lease_seconds: float
) -> AsyncIterator[Store]:
    backend = await trio.to_thread.run_sync(connect, address, _microseconds(lease_seconds))
    store = SharedStore(backend, lease_seconds)
    try:
        yield store
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(store.close)


class SharedStore(Store):
    """Turns each operation into jobs for the worker."""

    def __init__(self, backend: Backend, lease_seconds: float) -> None:
        self.lease_seconds = lease_seconds
        self._backend = backend
        self._watchlist = Watchlist()
        self._waiting_room = WaitingRoom()
        self._worker = Worker(backend, self._watchlist, lease_seconds)

    def close(self) -> None:
        self._worker.close()

    async def _run(self, request: Request, size: int = 0) -> Any:
        job = Job(request, size)
        self._worker.submit(job)
        return await self._waiting_room.result_of(job)

    async def _call(self, method: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        outcome: T = await self._run(partial(method, *arguments))
        return outcome

    async def claim(
        self, lease: Lease, *, agent_id: str, name: str | None, after: Cursor = START
    ) -> Log:
        key = _escape_key(lease.key)
        claim = Claim(key, lease.token, escape(lease.run_id), escape(agent_id), _optional(name))
        hold = self._watchlist.holds[lease] = Hold(key, lease)
        try:
            head: Head = await self._run(claim)
            is_behind = head.token == lease.token and head.length and head.end != after
            log = await self.read(lease.key, after) if is_behind else log_of(head)
        except BaseException:
            del self._watchlist.holds[lease]
            # The claim may have been stored all the same, on a thread that was unattended.
            self._worker.submit(Job(Release(key, lease.token, due_in=0)))
            raise
        if head.token != lease.token:
            del self._watchlist.holds[lease]
            raise ThreadBusyError
        hold.settled = True
        lease.end = head.end
        return log

    async def append(
        self,
        lease: Lease,
        entry: bytes,
        *,
        release: bool = False,
        sync: bool = False,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        hold = self._watchlist.holds.get(lease)
        if hold is None:
            raise LeaseLostError
        position, size = lease.end.length + 1, len(entry)
        append = Append(hold.key, lease.token, position, entry, release, sync or release)
        if extras is not NO_EXTRAS:
            append.parts = _parts(extras)
            append.taken = [escape(letter_id) for letter_id in extras.taken]
            append.counts = {escape(name): n for name, n in extras.counts.items()} or None
            size += sum(len(part.data) for part in append.parts)
        hold.settled = not release
        try:
            stored = await self._run(append, size)
        finally:
            hold.settled = True
        if release or not stored:
            self._watchlist.holds.pop(lease, None)
        if not stored:
            raise LeaseLostError
        lease.end = Cursor(lease.end.epoch, position)

    async def release(self, lease: Lease, *, due_in: float | None = None) -> None:
        self._watchlist.holds.pop(lease, None)
        delay = None if due_in is None else _microseconds(due_in)
        with suppress(StoreError):
            await self._run(Release(_escape_key(lease.key), lease.token, delay))

    async def read(self, key: ThreadKey, after: Cursor = START, *, skip: bool = True) -> Log:
        read = Read(_escape_key(key), escape(after.epoch), min(after.length, _LARGEST), skip)
        piece: Piece = await self._run(read)
        log = log_of(piece.head)
        return replace(log, entries=piece.entries, start=piece.start, checkpoint=piece.checkpoint)

    async def wait(self, key: ThreadKey, seen: Log) -> None:
        with self._watchlist.waiting(_escape_key(key), seen) as waiter:
            self._worker.survey_soon(waiter.key)
            await waiter.woken.wait()

    async def send(self, key: ThreadKey, letter_id: str, letter: bytes, *, room: int) -> bool:
        send = Send(_escape_key(key), escape(letter_id), letter, min(room, _LARGEST))
        delivery = await self._run(send, len(letter))
        if delivery == Delivery.NO_ROOM:
            raise InboxFullError
        return bool(delivery == Delivery.STORED)

    async def letters(self, key: ThreadKey, ids: Collection[str] | None = None) -> dict[str, bytes]:
        key, found = _escape_key(key), {}
        # One at a time, since each may be as large as a request.
        for name in await self._call(lambda: self._backend.heads([key], ())[key].letters):
            if ids is None or unescape(name) in ids:
                found[unescape(name)] = await self._call(self._backend.part, key, "letter", name)
        return {name: letter for name, letter in found.items() if letter is not None}

    async def unattended(self, limit: int) -> list[ThreadKey]:
        keys = await self._call(self._backend.unattended, min(limit, _LARGEST))
        return [ThreadKey(*map(unescape, key)) for key in keys]

    async def attachment(self, key: ThreadKey, digest: str) -> bytes | None:
        return await self._call(self._backend.part, _escape_key(key), "attachment", escape(digest))

    async def thread_with(self, owner: str, digest: str) -> str | None:
        thread_id = await self._call(self._backend.thread_with, escape(owner), escape(digest))
        return None if thread_id is None else unescape(thread_id)

    async def totals(
        self, owner: str, *, thread_id: str | None = None, since: float | None = None
    ) -> dict[str, int]:
        if thread_id is None:
            sums = await self._call(self._backend.owner_totals, escape(owner), hour_of(since or 0))
        else:
            key = _escape_key(ThreadKey(owner, thread_id))
            sums = await self._call(self._backend.thread_totals, key)
        return {unescape(name): total for name, total in sums.items()}

    async def list_threads(
        self,
        owner: str,
        *,
        agent_id: str | None = None,
        include_archived: bool = False,
        limit: int = 50,
        cursor: str | None = None,
        search: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadPage:
        place = _LIST_CURSOR.fullmatch(f"{_LARGEST}:" if cursor is None else cursor)
        if place is None:
            raise malformed_cursor()
        below = int(place[1]), place[2]
        count = _PAGE_ROWS if search or metadata else min(limit + 1, _PAGE_ROWS)
        found: list[tuple[Listing, ThreadInfo]] = []
        while len(found) <= limit:
            rows = []
            # Archived threads are indexed apart, so any number of them costs the rest nothing.
            for archived in {False, include_archived}:
                filters = escape(owner), _optional(agent_id), archived
                rows += await self._call(self._backend.page, *filters, below, count)
            rows = sorted(rows, reverse=True)[:count]
            found += [(row, info) for row in rows if (info := _info(row)).matches(search, metadata)]
            if len(rows) < count:
                break
            below = rows[-1][:2]
        next_cursor = "{:016}:{}".format(*found[limit - 1][0]) if len(found) > limit else None
        return ThreadPage([info for _, info in found[:limit]], next_cursor)

    async def owners(self) -> list[str]:
        owners, place = set[str](), None
        while True:
            keys, place = await self._call(self._backend.scan, place, _LARGEST)
            owners.update(key.owner for key in keys)
            if place is None:
                return [unescape(owner) for owner in owners]

    async def update(
        self,
        key: ThreadKey,
        *,
        name: str | None = None,
        archived: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadInfo | None:
        as_json = None if metadata is None else orjson.dumps(dict(metadata)).decode()
        changes = _optional(name), archived, as_json
        row = await self._call(self._backend.update, _escape_key(key), *changes)
        return _info(row) if row else None

    async def delete(self, key: ThreadKey) -> bool:
        key = _escape_key(key)
        holds = self._watchlist.settled_on(key)
        existed = await self._call(self._backend.remove, [key], None)
        for hold in holds:
            self._watchlist.tell(hold, Head())
        self._worker.survey_soon(key)
        await self._sweep()
        return bool(existed)

    async def expire(self, before: float) -> int:
        total, place, limit = 0, None, _microseconds(before)
        while True:
            keys, place = await self._call(self._backend.scan, place, limit)
            if keys:
                total += await self._call(self._backend.remove, keys, limit)
            if place is None:
                await self._sweep()
                return total

    async def _sweep(self) -> None:
        with suppress(StoreError):  # the threads are gone, and the backend finishes by itself
            while await self._call(self._backend.sweep):  # noqa: ASYNC110
                await trio.sleep(_SWEEP_PAUSE_SECONDS)


def _microseconds(seconds: float) -> int:
    return int(max(0, min(seconds * SECOND, _LARGEST // 2)))


def _escape_key(key: ThreadKey) -> ThreadKey:
    return ThreadKey(escape(key.owner), escape(key.thread_id))


def _optional(text: str | None) -> str | None:
    return None if text is None else escape(text)


def _parts(extras: Extras) -> list[Part]:
    parts = [Part("attachment", escape(name), data) for name, data in extras.attachments.items()]
    if extras.checkpoint is not None:
        parts.append(Part("checkpoint", "", extras.checkpoint))
    return parts


def _info(row: Listing) -> ThreadInfo:
    return ThreadInfo(
        unescape(row.thread_id),
        unescape(row.agent_id),
        None if row.name is None else unescape(row.name),
        bool(row.archived),
        row.created_at / SECOND,
        row.updated_at / SECOND,
        orjson.loads(row.metadata or "{}"),
    )
