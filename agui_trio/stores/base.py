"""What the runtime needs from a thread store.

A store keeps, for each thread, an append-only log of opaque entries, an inbox of opaque letters,
attachments, and a few facts for listing. One holder at a time has a thread's lease, and only the
holder may append. Anyone may send a letter. Several processes on one store then behave as one.
"""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from ..errors import RequestError
from ..limits import MIB

LEASE_SECONDS = 6.0
"""How long a lease outlives its process, unless the store is opened with another length."""

PIECE_BYTES = 4 * MIB
"""A read stops after the entry with which it reaches this size."""

SMALL_LETTER_BYTES = 16 * 1024
"""A store that is full still takes a letter of this size if it can, so that runs can be stopped."""


class ThreadKey(NamedTuple):
    """Names a thread.

    Each owner has their own space of thread ids. Without identity the owner is ``""``.
    """

    owner: str
    thread_id: str


class Cursor(NamedTuple):
    """A place in a log. The epoch tells a thread from a deleted one that had the same id."""

    epoch: str
    length: int


START = Cursor("", 0)
"""The cursor of a reader that has read nothing."""


@dataclass(frozen=True, slots=True)
class Log:
    """A piece of a thread's log, with the thread's end, lease and inbox at the same moment."""

    end: Cursor = START
    entries: Sequence[bytes] = ()
    live_run_id: str | None = None
    """The `run_id` of the unexpired lease, if there is one. It may be empty."""
    letters: tuple[str, ...] = ()
    """The ids in the inbox, oldest first."""
    start: int = 0
    """How many entries come before `entries`."""
    checkpoint: bytes | None = None
    """What those earlier entries add up to, if the read skipped them."""

    @property
    def reached(self) -> Cursor:
        """Where to read on. It is `end` once there is nothing more."""
        return Cursor(self.end.epoch, self.start + len(self.entries))

    def differs_from(self, seen: "Log") -> bool:
        """Whether `Store.wait` has something to return for."""
        here = self.end, self.live_run_id, self.letters
        return here != (seen.end, seen.live_run_id, seen.letters)


@dataclass(frozen=True, slots=True)
class Extras:
    """What is stored in the same step as an entry: all of it, or none."""

    taken: Collection[str] = ()
    """The ids of letters that leave the inbox. An unknown one is ignored."""
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    """By digest. One that the thread has already is kept as it is."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """Added to the thread's and its owner's `Store.totals`, by name."""
    checkpoint: bytes | None = None
    """What the log adds up to with this entry. It replaces the thread's earlier checkpoint."""


NO_EXTRAS = Extras()
"""For an entry that is stored with nothing beside it."""


@dataclass(frozen=True, slots=True)
class ThreadInfo:
    """What a list says of one thread.

    Times are Unix seconds. `updated_at` is the last claim, rename or (un)archiving.
    """

    id: str
    agent_id: str
    name: str | None
    archived: bool
    created_at: float
    updated_at: float
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def matches(self, search: str | None, metadata: Mapping[str, Any] | None) -> bool:
        """Whether it passes these two filters of `Store.list_threads`."""
        return (search or "").casefold() in (self.name or "").casefold() and all(
            name in self.metadata and _as_json(self.metadata[name]) == _as_json(value)
            for name, value in (metadata or {}).items()
        )


def _as_json(value: Any) -> bytes:
    """For comparing. To Python, `True` equals 1."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


@dataclass(frozen=True, slots=True)
class ThreadPage:
    """One page of a user's threads. `next_cursor` leads to the next, if there is one."""

    threads: Sequence[ThreadInfo]
    next_cursor: str | None


@dataclass(eq=False, slots=True)
class Lease:
    """The right to write to a thread. Its holder makes it; `Store.claim` makes it valid."""

    key: ThreadKey
    run_id: str
    on_mail: Callable[[], object] = lambda: None
    """Called by the store, in the trio thread, soon after any process has sent a letter.

    Letters that `claim` reported need no call. Several letters may share one.
    """
    on_lost: Callable[[], object] = lambda: None
    """Called by the store, in the trio thread, on finding the lease expired or deleted."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    end: Cursor = START
    """Where the log ends. The store moves it on `claim` and `append`."""


def hour_of(unix_time: float) -> int:
    """The period that an owner's totals are kept by."""
    return int(unix_time // 3600)


def malformed_cursor() -> RequestError:
    return RequestError("cursor: not one that this server gave out")


class Store(ABC):
    """A thread log that several processes may share.

    No method but `wait` waits without bound. When the backend is down or full, each gives up
    within a few seconds with `StoreError`, and works again once the backend is back.

    A thread with entries is **unattended** when it has no live lease, and one of these holds:

    - its lease expired;
    - it was released with `due_in`, that long ago;
    - it has letters, and `lease_seconds` have passed since it was last released or, while it was
      free, since the first of them was sent. The delay lets a letter's sender deal with it first.

    A release with `due_in` overrides the last rule. Any claim starts the reckoning anew.
    """

    lease_seconds: float = LEASE_SECONDS

    @property
    def outages(self) -> int:
        """How often the backend has come back. It may have lost its latest writes each time.

        The runtime reads a cached thread again when this has changed.
        """
        return 0

    @abstractmethod
    async def claim(
        self, lease: Lease, *, agent_id: str, name: str | None, after: Cursor = START
    ) -> Log:
        """Take the thread, or raise `ThreadBusyError`, and `read` it in the same step.

        The store renews the lease until it is released or this process dies. `agent_id` and
        `name` describe the thread if it is new. A thread exists once it has an entry. Only a
        lease with a `run_id` that is not empty counts as an update of the thread.
        """

    @abstractmethod
    async def append(
        self,
        lease: Lease,
        entry: bytes,
        *,
        release: bool = False,
        sync: bool = False,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        """Store one entry, exactly once, and with `release` free the thread in the same step.

        With `release` or `sync`, the entry and all before it survive a power loss.

        Raises `LeaseLostError` if the lease has expired, even if nobody has taken it over.
        After any other `StoreError` the entry may be stored or not. If it is, `lease.end` is out
        of date and the next append raises `LeaseLostError`.
        """

    @abstractmethod
    async def release(self, lease: Lease, *, due_in: float | None = None) -> None:
        """Give a lease up. With `due_in`, the thread is unattended after that many seconds.

        Never raises: a lease that the backend cannot drop is left to expire. Giving up a lease
        that has expired changes nothing, so its thread stays unattended.
        """

    @abstractmethod
    async def read(self, key: ThreadKey, after: Cursor = START, *, skip: bool = True) -> Log:
        """A piece of the log past `after`: from its start if that is from another epoch or too far.

        With `skip`, a checkpoint that lies past that place comes instead of the entries up to it.
        An unknown thread has an empty log. An expired lease is no live run.
        """

    @abstractmethod
    async def wait(self, key: ThreadKey, seen: Log) -> None:
        """Return once the log's end, live run or letters may differ from `seen`, by expiry too.

        It waits for an unknown thread as for any other.
        """

    @abstractmethod
    async def send(self, key: ThreadKey, letter_id: str, letter: bytes, *, room: int) -> bool:
        """Add a letter to the inbox, durably, unless one with that id is there.

        Returns false if the thread has neither an entry nor a live lease. Raises `InboxFullError`
        if `room` other letters are waiting.
        """

    @abstractmethod
    async def letters(self, key: ThreadKey, ids: Collection[str] | None = None) -> dict[str, bytes]:
        """The inbox by id, oldest first: all of it, or those of `ids` that are there."""

    @abstractmethod
    async def unattended(self, limit: int) -> list[ThreadKey]:
        """Up to `limit` such threads. The cost does not depend on the number of idle threads."""

    @abstractmethod
    async def attachment(self, key: ThreadKey, digest: str) -> bytes | None:
        """One that was stored with an entry of this thread."""

    @abstractmethod
    async def thread_with(self, owner: str, digest: str) -> str | None:
        """The id of one of the owner's threads that has this attachment."""

    @abstractmethod
    async def attachments(self, key: ThreadKey) -> list[str]:
        """The digests of all that the thread has, in any order."""

    @abstractmethod
    async def totals(
        self, owner: str, *, thread_id: str | None = None, since: float | None = None
    ) -> dict[str, int]:
        """The sums of `Extras.counts`: one thread's, or else the owner's, deleted threads included.

        The owner's are kept by the hour, and with `since` begin with that Unix time's hour.
        """

    @abstractmethod
    async def hourly_totals(self, owner: str) -> dict[int, dict[str, int]]:
        """The owner's totals, by `hour_of`."""

    @abstractmethod
    async def add_totals(self, owner: str, hour: int, counts: Mapping[str, int]) -> None:
        """Add, exactly once, to the owner's totals and to no thread's."""

    @abstractmethod
    async def info(self, key: ThreadKey) -> ThreadInfo | None:
        """What the list says of one thread. Returns `None` for an unknown thread."""

    @abstractmethod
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
        """An owner's threads, last updated first. A malformed cursor raises `RequestError`.

        A thread's name must contain `search`, in any letter case, and its metadata must have each
        of `metadata`'s keys with an equal value.
        """

    @abstractmethod
    async def owners(self) -> list[str]:
        """Everyone who has a thread or totals."""

    @abstractmethod
    async def update(
        self,
        key: ThreadKey,
        *,
        name: str | None = None,
        archived: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadInfo | None:
        """Replace what is given. Returns `None` for an unknown thread."""

    @abstractmethod
    async def restore(self, key: ThreadKey, info: ThreadInfo, totals: Mapping[str, int]) -> None:
        """Give a copied thread its original's name, archiving, metadata, times and totals.

        The owner's totals stay as they are. An unknown thread stays unknown.
        """

    @abstractmethod
    async def delete(self, key: ThreadKey) -> bool:
        """Remove a thread with its lease, letters and attachments. Returns whether it existed."""

    @abstractmethod
    async def expire(self, before: float) -> int:
        """Delete every idle thread last updated before that Unix time. Returns how many."""
