"""All that a store keeps of a thread, but for its checkpoint, which the runtime makes again."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

import trio

from ..errors import ThreadBusyError
from ..journal.journal import Journal
from ..stores import Extras, Lease, Log, Store, ThreadInfo, ThreadKey

_RETRY_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class WholeThread:
    owner: str
    info: ThreadInfo
    entries: Sequence[bytes]
    attachments: Mapping[str, bytes]
    letters: Mapping[str, bytes]
    totals: Mapping[str, int]
    is_held: bool = False
    """Some process was writing to it."""

    @property
    def key(self) -> ThreadKey:
        return ThreadKey(self.owner, self.info.id)

    def journal(self, until: float = math.inf) -> Journal:
        journal = Journal()
        for _ in journal.load(self.entries, until):
            pass
        return journal


class Arrival(Enum):
    """What came of writing a thread to a store."""

    WRITTEN = "written"
    THERE_ALREADY = "there already"
    BUSY = "in use by a running server"
    DIFFERENT = "the store has a different thread with this id"

    @property
    def is_failure(self) -> bool:
        return self in (Arrival.BUSY, Arrival.DIFFERENT)


async def read_thread(store: Store, key: ThreadKey) -> WholeThread | None:
    """As it was at one moment. `None` for an unknown thread."""
    entries, log = await _entries(store, key)
    info = await store.info(key)
    if info is None or not entries:
        return None
    attachments = {
        name: data
        for name in await store.attachments(key)
        if (data := await store.attachment(key, name)) is not None
    }
    letters = await store.letters(key) if log.letters else {}
    totals = await store.totals(key.owner, thread_id=key.thread_id)
    after = await store.read(key, log.end)
    is_held = log.live_run_id is not None or after.differs_from(log)
    return WholeThread(key.owner, info, entries, attachments, letters, totals, is_held)


async def write_thread(store: Store, thread: WholeThread, *, may_extend: bool) -> Arrival:
    """Add the thread. With `may_extend`, also complete one that is the beginning of it.

    Without it, a failure leaves no such beginning behind. Either way this can be done again.
    """
    lease = Lease(thread.key, "")
    due_in: float | None = None
    is_unusable = False
    try:
        if not await _claim(store, lease, thread.info):
            return Arrival.BUSY
        there, log = await _entries(store, thread.key) if lease.end.length else ([], Log())
        shared = min(len(there), len(thread.entries))
        is_related = there[:shared] == list(thread.entries[:shared])
        if there and not (is_related and may_extend and len(there) <= len(thread.entries)):
            due_in = 0  # the claim has cancelled any reminder that the thread had
            is_whole = is_related and shared == len(thread.entries)
            return Arrival.THERE_ALREADY if is_whole else Arrival.DIFFERENT
        is_unusable = not may_extend
        await _append_rest(store, lease, thread, gone=set(log.letters) - thread.letters.keys())
        for letter_id, letter in thread.letters.items():
            await store.send(thread.key, letter_id, letter, room=2 * len(thread.letters))
        await store.restore(thread.key, thread.info, thread.totals)
        is_unusable = False
        due_in = 0 if _needs_attention(thread) else None
        return Arrival.WRITTEN if shared < len(thread.entries) else Arrival.THERE_ALREADY
    finally:
        with trio.CancelScope(shield=True):
            if is_unusable:
                await store.delete(thread.key)
            await store.release(lease, due_in=due_in)


async def _entries(store: Store, key: ThreadKey) -> tuple[list[bytes], Log]:
    log = await store.read(key, skip=False)
    entries = list(log.entries)
    while log.reached != log.end:
        log = await store.read(key, log.reached, skip=False)
        entries[log.start :] = log.entries
    return entries, log


async def _claim(store: Store, lease: Lease, info: ThreadInfo) -> bool:
    """It waits out the lease of a copy that was killed."""
    deadline = trio.current_time() + store.lease_seconds + 1
    while trio.current_time() < deadline:
        with suppress(ThreadBusyError):
            await store.claim(lease, agent_id=info.agent_id, name=info.name)
            return True
        await trio.sleep(_RETRY_SECONDS)
    return False


async def _append_rest(store: Store, lease: Lease, thread: WholeThread, gone: set[str]) -> None:
    rest = thread.entries[lease.end.length :]
    kept = await store.attachments(thread.key) if lease.end.length else ()
    missing = list(thread.attachments.keys() - kept)
    for place, entry in enumerate(rest):
        # Shared out, since all of them could be too much for one write.
        attachments = {name: thread.attachments[name] for name in missing[place :: len(rest)]}
        await store.append(lease, entry, extras=Extras(taken=gone, attachments=attachments))


def _needs_attention(thread: WholeThread) -> bool:
    try:
        return thread.journal().unfinished is not None
    except Exception:  # it is copied as it is, and no server could go on with it
        return False
