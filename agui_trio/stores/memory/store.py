"""The store, and what it forgets when it is full."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from itertools import count, islice
from typing import Any

import trio

from ...errors import InboxFullError, LeaseLostError, StoreError, ThreadBusyError
from ...limits import MIB
from ..base import (
    LEASE_SECONDS,
    NO_EXTRAS,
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
    malformed_cursor,
)
from .thread import KeptThread

_BYTES_PER_THREAD = 1024  # bookkeeping, so that many tiny threads count too


class MemoryStore(Store):
    """Threads in this process's memory.

    Nothing survives the process. Past `max_bytes`, the longest idle threads are forgotten.
    """

    def __init__(self, max_bytes: int = 256 * MIB, *, lease_seconds: float = LEASE_SECONDS) -> None:
        self.lease_seconds = lease_seconds
        self._max_bytes = max_bytes
        self._size = 0
        self._ranks = count(1)
        # Both are in order of last update. A plain dict is slow to find its first after evictions.
        self._threads = OrderedDict[ThreadKey, KeptThread]()
        self._by_owner: defaultdict[str, dict[str, KeptThread]] = defaultdict(dict)
        self._due: dict[ThreadKey, float] = {}
        self._waiters: defaultdict[ThreadKey, set[trio.Event]] = defaultdict(set)
        self._hourly_totals: dict[str, dict[int, Counter[str]]] = {}

    async def claim(
        self, lease: Lease, *, agent_id: str, name: str | None, after: Cursor = START
    ) -> Log:
        now = time.time()
        info = ThreadInfo(lease.key.thread_id, agent_id, name, False, now, now)
        thread = self._threads.get(lease.key)
        if thread is None:
            thread = KeptThread(info)
            self._resize(thread, _BYTES_PER_THREAD)
        elif thread.lease:
            raise ThreadBusyError
        elif not thread.entries:
            thread.info = info
        thread.lease = lease
        self._due.pop(lease.key, None)
        if lease.run_id or not thread.entries:
            self._touch(lease.key, thread)
        self._notify(lease.key)
        log = thread.log(after)
        lease.end = log.end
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
        thread = self._threads.get(lease.key)
        if thread is None or thread.lease is not lease:
            raise LeaseLostError
        growth = len(entry) + (0 if extras is NO_EXTRAS else thread.growth(extras))
        if not self._make_room(growth, thread):
            raise StoreError("The thread store is full.")
        self._resize(thread, growth)
        thread.add(entry, extras)
        if extras.counts:
            thread.totals.update(extras.counts)
            await self.add_totals(lease.key.owner, hour_of(time.time()), extras.counts)
        lease.end = Cursor(thread.epoch, len(thread.entries))
        if release:
            self._free(lease.key, thread, None)
        self._notify(lease.key)

    async def release(self, lease: Lease, *, due_in: float | None = None) -> None:
        thread = self._threads.get(lease.key)
        if thread is not None and thread.lease is lease:
            self._free(lease.key, thread, due_in)
            self._notify(lease.key)

    async def read(self, key: ThreadKey, after: Cursor = START, *, skip: bool = True) -> Log:
        thread = self._threads.get(key)
        return thread.log(after, skip=skip) if thread else Log()

    async def wait(self, key: ThreadKey, seen: Log) -> None:
        if (await self.read(key, seen.end)).differs_from(seen):
            await trio.lowlevel.checkpoint()
            return
        waiters, woken = self._waiters[key], trio.Event()
        waiters.add(woken)
        try:
            await woken.wait()
        finally:
            waiters.remove(woken)
            if not waiters:
                del self._waiters[key]

    async def send(self, key: ThreadKey, letter_id: str, letter: bytes, *, room: int) -> bool:
        thread = self._threads.get(key)
        if thread is None or not (thread.entries or thread.lease):
            return False
        if letter_id in thread.letters:
            return True
        if len(thread.letters) >= room:
            raise InboxFullError
        if not self._make_room(len(letter), thread) and len(letter) > SMALL_LETTER_BYTES:
            raise StoreError("The thread store is full.")
        self._resize(thread, len(letter))
        thread.letters[letter_id] = letter
        self._notify(key)
        if thread.lease:
            thread.lease.on_mail()
        else:
            self._due.setdefault(key, trio.current_time() + self.lease_seconds)
        return True

    async def letters(self, key: ThreadKey, ids: Collection[str] | None = None) -> dict[str, bytes]:
        inbox = self._threads[key].letters if key in self._threads else {}
        return {name: letter for name, letter in inbox.items() if ids is None or name in ids}

    async def unattended(self, limit: int) -> list[ThreadKey]:
        now = trio.current_time()
        return list(islice((key for key, due in self._due.items() if due <= now), limit))

    async def attachment(self, key: ThreadKey, digest: str) -> bytes | None:
        return self._threads[key].attachments.get(digest) if key in self._threads else None

    async def thread_with(self, owner: str, digest: str) -> str | None:
        owned = reversed(self._by_owner.get(owner, {}).items())
        return next((name for name, thread in owned if digest in thread.attachments), None)

    async def attachments(self, key: ThreadKey) -> list[str]:
        return list(self._threads[key].attachments) if key in self._threads else []

    async def totals(
        self, owner: str, *, thread_id: str | None = None, since: float | None = None
    ) -> dict[str, int]:
        if thread_id is not None:
            thread = self._threads.get(ThreadKey(owner, thread_id))
            return dict(thread.totals) if thread else {}
        totals = Counter[str]()
        for hour, counts in self._hourly_totals.get(owner, {}).items():
            if hour >= hour_of(since or 0):
                totals.update(counts)
        return dict(totals)

    async def hourly_totals(self, owner: str) -> dict[int, dict[str, int]]:
        return {hour: dict(counts) for hour, counts in self._hourly_totals.get(owner, {}).items()}

    async def add_totals(self, owner: str, hour: int, counts: Mapping[str, int]) -> None:
        if counts:
            self._hourly_totals.setdefault(owner, {}).setdefault(hour, Counter()).update(counts)

    async def info(self, key: ThreadKey) -> ThreadInfo | None:
        thread = self._threads.get(key)
        return thread.info if thread and thread.entries else None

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
        try:
            below = float("inf") if cursor is None else int(cursor)
        except ValueError:
            raise malformed_cursor() from None
        page: list[KeptThread] = []
        for thread in reversed(self._by_owner.get(owner, {}).values()):
            if (
                thread.rank < below
                and thread.entries
                and agent_id in (None, thread.info.agent_id)
                and (include_archived or not thread.info.archived)
                and thread.info.matches(search, metadata)
            ):
                if len(page) == limit:
                    return ThreadPage([listed.info for listed in page], str(page[-1].rank))
                page.append(thread)
        return ThreadPage([listed.info for listed in page], None)

    async def owners(self) -> list[str]:
        with_threads = {key.owner for key, thread in self._threads.items() if thread.entries}
        return list(with_threads.union(self._hourly_totals))

    async def update(
        self,
        key: ThreadKey,
        *,
        name: str | None = None,
        archived: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadInfo | None:
        thread = self._threads.get(key)
        if thread is None or not thread.entries:
            return None
        given: dict[str, Any] = {"name": name, "archived": archived, "metadata": deepcopy(metadata)}
        thread.info = replace(thread.info, **{k: v for k, v in given.items() if v is not None})
        self._touch(key, thread)
        return thread.info

    async def restore(self, key: ThreadKey, info: ThreadInfo, totals: Mapping[str, int]) -> None:
        if (thread := self._threads.get(key)) and thread.entries:
            thread.info = replace(deepcopy(info), id=key.thread_id, agent_id=thread.info.agent_id)
            thread.totals = Counter(totals)
            owned = sorted(self._by_owner[key.owner].values(), key=lambda t: t.info.updated_at)
            for listed, rank in zip(owned, sorted(t.rank for t in owned), strict=True):
                listed.rank = rank
            self._by_owner[key.owner] = {listed.info.id: listed for listed in owned}

    async def delete(self, key: ThreadKey) -> bool:
        if key not in self._threads:
            return False
        thread = self._remove(key)
        if thread.lease:
            thread.lease.on_lost()
        return bool(thread.entries)

    async def expire(self, before: float) -> int:
        old = [
            key
            for key, thread in self._threads.items()
            if thread.info.updated_at < before and not thread.lease
        ]
        for key in old:
            self._remove(key)
        return len(old)

    def _free(self, key: ThreadKey, thread: KeptThread, due_in: float | None) -> None:
        thread.lease = None
        if due_in is None and thread.letters:
            due_in = self.lease_seconds
        if not (thread.entries or thread.letters):
            self._remove(key)
        elif thread.entries and due_in is not None:
            self._due[key] = trio.current_time() + due_in

    def _notify(self, key: ThreadKey) -> None:
        for woken in self._waiters.get(key, ()):
            woken.set()

    def _touch(self, key: ThreadKey, thread: KeptThread) -> None:
        thread.info = replace(thread.info, updated_at=time.time())
        thread.rank = next(self._ranks)
        owned = self._by_owner[key.owner]
        self._threads.pop(key, None)
        owned.pop(key.thread_id, None)
        self._threads[key] = owned[key.thread_id] = thread

    def _resize(self, thread: KeptThread, growth: int) -> None:
        thread.size += growth
        self._size += growth

    def _remove(self, key: ThreadKey) -> KeptThread:
        thread = self._threads.pop(key)
        self._size -= thread.size
        self._due.pop(key, None)
        del self._by_owner[key.owner][key.thread_id]
        if not self._by_owner[key.owner]:
            del self._by_owner[key.owner]
        self._notify(key)
        return thread

    def _make_room(self, needed: int, growing: KeptThread) -> bool:
        """Forget idle threads, if that makes enough room. One with work left to do is not idle."""
        excess = self._size + needed - self._max_bytes
        doomed = []
        for key, thread in self._threads.items():
            if excess <= 0:
                break
            if not (thread.lease or key in self._due or thread is growing):
                doomed.append(key)
                excess -= thread.size
        if excess > 0:
            return False
        for key in doomed:
            self._remove(key)
        return True
