"""What `SharedStore` asks of a database. All text here is escaped, and times are microseconds."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

import orjson

from ..errors import ConfigurationError
from .base import SMALL_LETTER_BYTES, Cursor, ThreadKey

FORMAT_VERSION = 2

PATIENCE_SECONDS = 5.0
"""How long a caller waits for the backend."""

REPLY_SECONDS = PATIENCE_SECONDS - 1
"""How long the backend waits for its database."""

SECOND = 1_000_000

PartKind = Literal["attachment", "checkpoint", "letter"]

_IS_PLAIN = re.compile(r"[A-Za-z0-9 @_.~-]*").fullmatch  # several times as fast as quoting


def escape(text: str) -> str:
    """Percent-encode text, so that it is safe inside a Redis key and in a database's JSON."""
    return text if _IS_PLAIN(text) else quote(text, safe=" @", errors="surrogatepass")


def unescape(text: str) -> str:
    return unquote(text, errors="surrogatepass")


def check_format(found: int, place: object) -> None:
    if found > FORMAT_VERSION:
        raise ConfigurationError(
            f"{place} has store format {found}, and this version of agui-trio reads "
            f"format {FORMAT_VERSION}. Upgrade agui-trio."
        )


def new_nonce() -> str:
    """Tells a write that is repeated after a lost reply from another like it."""
    return os.urandom(8).hex()


@dataclass
class Acquire:
    """Its outcome is the thread's `Head`, whoever has the lease."""

    key: ThreadKey
    token: str
    run_id: str
    agent_id: str
    name: str | None
    action: str = "claim"


@dataclass
class Part:
    """Something that a thread keeps beside its log. The checkpoint's name is empty."""

    kind: PartKind
    name: str
    data: bytes


@dataclass
class Append:
    """Its outcome is whether the entry is stored."""

    key: ThreadKey
    token: str
    position: int
    data: bytes
    release: bool
    sync: bool
    parts: Sequence[Part] = ()
    taken: Sequence[str] = ()
    counts: Mapping[str, int] | None = None
    nonce: str = field(default_factory=new_nonce)
    action: str = "append"


@dataclass
class Release:
    """It does nothing to a lease that has expired, whose thread must stay unattended."""

    key: ThreadKey
    token: str
    due_in: int | None
    action: str = "release"


@dataclass
class Send:
    """Its outcome is a `Receipt`."""

    key: ThreadKey
    name: str
    data: bytes
    room: int
    nonce: str = field(default_factory=new_nonce)
    action: str = "send"


class Receipt(IntEnum):
    NO_THREAD = 0
    STORED = 1
    NO_ROOM = 2


Write = Acquire | Append | Release | Send


def is_urgent(write: Write) -> bool:
    """Whether it is needed to stop a run or to free a thread, so a full store takes it."""
    if isinstance(write, Send):
        return len(write.data) <= SMALL_LETTER_BYTES
    return isinstance(write, Release) or (isinstance(write, Acquire) and not write.run_id)


@dataclass
class Read:
    key: ThreadKey
    epoch: str
    length: int
    skip: bool
    action: str = "read"


class Head(NamedTuple):
    """A thread's end, inbox and unexpired lease. Without such a lease, the token is empty."""

    epoch: str = ""
    length: int = 0
    letters: Sequence[str] = ()
    token: str = ""
    run_id: str = ""
    mail: int = 0
    """How many letters were sent during this lease."""

    @property
    def end(self) -> Cursor:
        return Cursor(self.epoch, self.length)


class Piece(NamedTuple):
    head: Head
    start: int = 0
    checkpoint: bytes | None = None
    entries: Sequence[bytes] = ()


class Listing(NamedTuple):
    """A thread's facts. They sort in the order of the list."""

    updated_at: int
    thread_id: str
    agent_id: str
    name: str | None
    archived: int
    created_at: int
    metadata: str | None


def pack(requests: object) -> tuple[str, bytes]:
    """A batch as two values: JSON, and the bytes that it refers to by `[start from 1, size]`."""
    chunks: list[bytes] = []
    start = 1

    def encode(value: Any) -> Any:
        nonlocal start
        if not isinstance(value, bytes):
            return tuple(value)
        chunks.append(value)
        start += len(value)
        return start - len(value), len(value)

    return orjson.dumps(requests, default=encode).decode(), b"".join(chunks)


class Backend(ABC):
    """A database, used by one thread. Every call is brief, since the next may renew a lease.

    A call that raises `ConnectionError` is made again, so it must be safe to repeat. In a list of
    outcomes, an exception fails that request alone. `str()` of a backend is safe to show.
    """

    has_leftovers = False
    """Whether `tend` has work to do although the store is not in use."""

    @abstractmethod
    def write(self, writes: Sequence[Write]) -> Sequence[Any]:
        """An outcome for each."""

    @abstractmethod
    def read(self, reads: Sequence[Read]) -> Sequence[Piece | Exception]:
        """The first one's piece, and those of the next ones while they are small."""

    @abstractmethod
    def heads(
        self, keys: Sequence[ThreadKey], awaited: Collection[ThreadKey]
    ) -> Mapping[ThreadKey, Head]:
        """From now on, `news` must tell of the next change to those that are awaited."""

    @abstractmethod
    def news(self, awaited: Collection[ThreadKey]) -> Collection[ThreadKey] | None:
        """The awaited threads that may have changed, and any with new mail. `None` stands for all.

        It only hastens things: every head that matters is also read at each renewal.
        """

    @abstractmethod
    def renew(self, tokens: Mapping[str, ThreadKey]) -> None:
        """Prolong the leases that have not expired."""

    @abstractmethod
    def tend(self) -> None:
        """Do some housekeeping, as often as leases are renewed.

        When the clock has stepped back, leases and due times must be moved back with it.
        """

    @abstractmethod
    def unattended(self, limit: int) -> list[ThreadKey]: ...

    @abstractmethod
    def part(self, key: ThreadKey, kind: PartKind, name: str) -> bytes | None: ...

    @abstractmethod
    def thread_with(self, owner: str, digest: str) -> str | None: ...

    @abstractmethod
    def attachments(self, key: ThreadKey) -> list[str]: ...

    @abstractmethod
    def thread_totals(self, key: ThreadKey) -> Mapping[str, int]: ...

    @abstractmethod
    def owner_totals(self, owner: str, first_hour: int) -> Mapping[str, int]: ...

    @abstractmethod
    def hourly_totals(self, owner: str) -> Sequence[tuple[int, str, int]]:
        """Each is an hour, a name and a total."""

    @abstractmethod
    def add_totals(self, owner: str, hour: int, counts: Mapping[str, int], nonce: str) -> None: ...

    @abstractmethod
    def scan_totals(self, place: Any) -> tuple[list[str], Any]:
        """`scan`, for owners who have totals."""

    @abstractmethod
    def listing(self, key: ThreadKey) -> Listing | None: ...

    @abstractmethod
    def restore(self, key: ThreadKey, listing: Listing, totals: Mapping[str, int]) -> None: ...

    @abstractmethod
    def page(
        self, owner: str, agent_id: str | None, archived: bool, below: tuple[int, str], count: int
    ) -> list[Listing]:
        """The last `count` threads that sort below that place, of the archived ones or the rest."""

    @abstractmethod
    def update(
        self, key: ThreadKey, name: str | None, archived: bool | None, metadata: str | None
    ) -> Listing | None: ...

    @abstractmethod
    def scan(self, place: Any, before: int) -> tuple[list[ThreadKey], Any]:
        """Some threads with entries, and the place to go on from, which is `None` at both ends.

        It may leave out those that were updated since `before`.
        """

    @abstractmethod
    def remove(self, keys: Sequence[ThreadKey], before: int | None) -> int:
        """Delete threads: with `before`, only idle ones older than that. Counts those with entries.

        Their data may be left to `sweep`.
        """

    def sweep(self) -> bool:
        """Erase some of what `remove` left. Returns whether there is more."""
        return False

    @abstractmethod
    def close(self) -> None: ...
