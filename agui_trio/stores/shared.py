"""The part of a store that is the same for every backend that several processes share."""

import re
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import trio

from ..errors import InboxFullError, LeaseLostError, StoreError, ThreadBusyError
from .backend import (
    Acquire,
    Append,
    Backend,
    Head,
    Listing,
    Piece,
    Read,
    Receipt,
    Release,
    Send,
    escape,
    new_nonce,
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
from .encoding import (
    LARGEST,
    escape_key,
    escape_names,
    escape_optional,
    info_of,
    metadata_text,
    microseconds,
    parts_of,
    row_of,
)
from .jobs import Gatherer, Job, Request, WaitingRoom
from .watchlist import Hold, Watchlist, log_of
from .worker import Worker

_LIST_CURSOR = re.compile(r"([0-9]{16}):([A-Za-z0-9 @%_.~-]*)")
_PAGE_ROWS = 250
_SWEEP_PAUSE_SECONDS = 0.03  # in which other processes get their turn to write

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@asynccontextmanager
async def open_shared_store(
    connect: Callable[[str, int], Backend], address: str, lease_seconds: float
) -> AsyncIterator[Store]:
    backend = await trio.to_thread.run_sync(connect, address, microseconds(lease_seconds))
    store = SharedStore(backend, lease_seconds)
    try:
        yield store
    finally:
        await store.close()


class SharedStore(Store):
    """Turns each operation into jobs for the worker."""

    def __init__(self, backend: Backend, lease_seconds: float) -> None:
        self.lease_seconds = lease_seconds
        self._backend = backend
        self._watchlist = Watchlist()
        self._waiting_room = WaitingRoom()
        self._worker = Worker(backend, self._watchlist, lease_seconds)
        self._gatherer = Gatherer(self._worker.submit)
        trio.lowlevel.add_instrument(self._gatherer)

    @property
    def outages(self) -> int:
        return self._worker.outages

    async def close(self) -> None:
        trio.lowlevel.remove_instrument(self._gatherer)
        self._gatherer.let_go()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._worker.close)

    async def _run(self, request: Request, size: int = 0) -> Any:
        job = Job(request, size)
        self._gatherer.add(job)
        return await self._waiting_room.result_of(job)

    async def _call(self, method: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        outcome: T = await self._run(partial(method, *arguments))
        return outcome

    async def claim(
        self, lease: Lease, *, agent_id: str, name: str | None, after: Cursor = START
    ) -> Log:
        key = escape_key(lease.key)
        claim = Acquire(
            key, lease.token, escape(lease.run_id), escape(agent_id), escape_optional(name)
        )
        hold = self._watchlist.holds[lease] = Hold(key, lease)
        try:
            head: Head = await self._run(claim)
            is_behind = head.token == lease.token and head.length and head.end != after
            log = await self.read(lease.key, after) if is_behind else log_of(head)
        except BaseException:
            del self._watchlist.holds[lease]
            # The claim may have been stored all the same, on a thread that was unattended.
            self._gatherer.add(Job(Release(key, lease.token, due_in=0)))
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
            append.parts = parts_of(extras)
            append.taken = [escape(letter_id) for letter_id in extras.taken]
            append.counts = escape_names(extras.counts) or None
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
        delay = None if due_in is None else microseconds(due_in)
        with suppress(StoreError):
            await self._run(Release(escape_key(lease.key), lease.token, delay))

    async def read(self, key: ThreadKey, after: Cursor = START, *, skip: bool = True) -> Log:
        read = Read(escape_key(key), escape(after.epoch), min(after.length, LARGEST), skip)
        piece: Piece = await self._run(read)
        log = log_of(piece.head)
        return replace(log, entries=piece.entries, start=piece.start, checkpoint=piece.checkpoint)

    async def wait(self, key: ThreadKey, seen: Log) -> None:
        with self._watchlist.waiting(escape_key(key), seen) as waiter:
            self._worker.survey_soon(waiter.key)
            await waiter.woken.wait()

    async def send(self, key: ThreadKey, letter_id: str, letter: bytes, *, room: int) -> bool:
        send = Send(escape_key(key), escape(letter_id), letter, min(room, LARGEST))
        receipt = await self._run(send, len(letter))
        if receipt == Receipt.NO_ROOM:
            raise InboxFullError
        return bool(receipt == Receipt.STORED)

    async def letters(self, key: ThreadKey, ids: Collection[str] | None = None) -> dict[str, bytes]:
        key, found = escape_key(key), {}
        # One at a time, since each may be as large as a request.
        for name in await self._call(lambda: self._backend.heads([key], ())[key].letters):
            if ids is None or unescape(name) in ids:
                found[unescape(name)] = await self._call(self._backend.part, key, "letter", name)
        return {name: letter for name, letter in found.items() if letter is not None}

    async def unattended(self, limit: int) -> list[ThreadKey]:
        keys = await self._call(self._backend.unattended, min(limit, LARGEST))
        return [ThreadKey(*map(unescape, key)) for key in keys]

    async def attachment(self, key: ThreadKey, digest: str) -> bytes | None:
        return await self._call(self._backend.part, escape_key(key), "attachment", escape(digest))

    async def attachments(self, key: ThreadKey) -> list[str]:
        return list(map(unescape, await self._call(self._backend.attachments, escape_key(key))))

    async def thread_with(self, owner: str, digest: str) -> str | None:
        thread_id = await self._call(self._backend.thread_with, escape(owner), escape(digest))
        return None if thread_id is None else unescape(thread_id)

    async def totals(
        self, owner: str, *, thread_id: str | None = None, since: float | None = None
    ) -> dict[str, int]:
        if thread_id is None:
            sums = await self._call(self._backend.owner_totals, escape(owner), hour_of(since or 0))
        else:
            key = escape_key(ThreadKey(owner, thread_id))
            sums = await self._call(self._backend.thread_totals, key)
        return {unescape(name): total for name, total in sums.items()}

    async def hourly_totals(self, owner: str) -> dict[int, dict[str, int]]:
        hours: dict[int, dict[str, int]] = {}
        for hour, name, total in await self._call(self._backend.hourly_totals, escape(owner)):
            hours.setdefault(hour, {})[unescape(name)] = total
        return hours

    async def add_totals(self, owner: str, hour: int, counts: Mapping[str, int]) -> None:
        escaped = escape_names(counts)
        await self._call(self._backend.add_totals, escape(owner), hour, escaped, new_nonce())

    async def info(self, key: ThreadKey) -> ThreadInfo | None:
        row = await self._call(self._backend.listing, escape_key(key))
        return info_of(row) if row else None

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
        place = _LIST_CURSOR.fullmatch(f"{LARGEST}:" if cursor is None else cursor)
        if place is None:
            raise malformed_cursor()
        below = int(place[1]), place[2]
        count = _PAGE_ROWS if search or metadata else min(limit + 1, _PAGE_ROWS)
        found: list[tuple[Listing, ThreadInfo]] = []
        while len(found) <= limit:
            rows = []
            # Archived threads are indexed apart, so any number of them costs the rest nothing.
            for archived in {False, include_archived}:
                filters = escape(owner), escape_optional(agent_id), archived
                rows += await self._call(self._backend.page, *filters, below, count)
            rows = sorted(rows, reverse=True)[:count]
            found += [
                (row, info) for row in rows if (info := info_of(row)).matches(search, metadata)
            ]
            if len(rows) < count:
                break
            below = rows[-1][:2]
        next_cursor = "{:016}:{}".format(*found[limit - 1][0]) if len(found) > limit else None
        return ThreadPage([info for _, info in found[:limit]], next_cursor)

    async def owners(self) -> list[str]:
        owners = {key.owner async for keys in self._scan_threads(LARGEST) for key in keys}
        async for counted in self._scan(self._backend.scan_totals):
            owners.update(counted)
        return list(map(unescape, owners))

    async def update(
        self,
        key: ThreadKey,
        *,
        name: str | None = None,
        archived: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadInfo | None:
        changes = (
            escape_optional(name),
            archived,
            None if metadata is None else metadata_text(metadata),
        )
        row = await self._call(self._backend.update, escape_key(key), *changes)
        return info_of(row) if row else None

    async def restore(self, key: ThreadKey, info: ThreadInfo, totals: Mapping[str, int]) -> None:
        await self._call(self._backend.restore, escape_key(key), row_of(info), escape_names(totals))

    async def delete(self, key: ThreadKey) -> bool:
        key = escape_key(key)
        holds = self._watchlist.settled_on(key)
        existed = await self._call(self._backend.remove, [key], None)
        for hold in holds:
            self._watchlist.tell(hold, Head())
        self._worker.survey_soon(key)
        await self._sweep()
        return bool(existed)

    async def expire(self, before: float) -> int:
        total, limit = 0, microseconds(before)
        async for keys in self._scan_threads(limit):
            total += await self._call(self._backend.remove, keys, limit)
        await self._sweep()
        return total

    def _scan_threads(self, before: int) -> AsyncIterator[list[ThreadKey]]:
        return self._scan(lambda place: self._backend.scan(place, before))

    async def _scan(self, step: Callable[[Any], tuple[list[T], Any]]) -> AsyncIterator[list[T]]:
        place = None
        while True:
            found, place = await self._call(step, place)
            if found:
                yield found
            if place is None:
                return

    async def _sweep(self) -> None:
        with suppress(StoreError):  # the threads are gone, and the backend finishes by itself
            while await self._call(self._backend.sweep):  # noqa: ASYNC110
                await trio.sleep(_SWEEP_PAUSE_SECONDS)
