"""The leases and waiters of one process.

The worker's thread renews and surveys them, so a busy event loop never costs a run its lease.
That thread only takes copies; every change is made in the trio thread.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from .backend import Head, unescape
from .base import Lease, Log, ThreadKey


def log_of(head: Head) -> Log:
    """What a reader who has all the entries gets."""
    run_id = unescape(head.run_id) if head.token else None
    return Log(head.end, [], run_id, tuple(map(unescape, head.letters)), head.length)


@dataclass(eq=False, slots=True)
class Waiter:
    key: ThreadKey
    seen: Log
    woken: trio.Event = field(default_factory=trio.Event)

    def is_behind(self, head: Head) -> bool:
        return log_of(head).differs_from(self.seen)


@dataclass(eq=False, slots=True)
class Hold:
    key: ThreadKey
    lease: Lease
    settled: bool = False
    """False while the claim or the release is under way, when a missing lease is not a lost one."""
    mail: int = 0


@dataclass(frozen=True, slots=True)
class Survey:
    """Who wants news. Taken before the heads are read, so that none is older than its reader."""

    holds: list[Hold]
    waiters: list[Waiter]
    put_off: set[ThreadKey]
    """Threads whose lease is not settled yet."""


class Watchlist:
    """Keys are escaped."""

    def __init__(self) -> None:
        self.holds: dict[Lease, Hold] = {}
        self.waiters: dict[ThreadKey, frozenset[Waiter]] = {}
        self._trio = trio.lowlevel.current_trio_token()

    def __bool__(self) -> bool:
        return bool(self.holds or self.waiters)

    @contextmanager
    def waiting(self, key: ThreadKey, seen: Log) -> Iterator[Waiter]:
        waiter = Waiter(key, seen)
        self.waiters[key] = self.waiters.get(key, frozenset()) | {waiter}
        try:
            yield waiter
        finally:
            self.waiters[key] -= {waiter}
            if not self.waiters[key]:
                del self.waiters[key]

    def tokens(self) -> dict[str, ThreadKey]:
        return {lease.token: hold.key for lease, hold in self.holds.copy().items()}

    def survey(self, only: Collection[ThreadKey] | None) -> Survey:
        holds, put_off = [], set()
        for hold in self.holds.copy().values():
            if only is None or hold.key in only:
                if hold.settled:
                    holds.append(hold)
                else:
                    put_off.add(hold.key)
        keys = self.waiters.copy() if only is None else only
        waiters = [waiter for key in keys for waiter in self.waiters.get(key, ())]
        return Survey(holds, waiters, put_off)

    def report(self, survey: Survey, heads: Mapping[ThreadKey, Head]) -> None:
        """Pass on what a survey found. A key is missing if the backend failed to answer for it."""
        # Woken by a failure, a waiter reads, and so learns of it.
        woken = [w for w in survey.waiters if w.key not in heads or w.is_behind(heads[w.key])]
        news = [
            (hold, head)
            for hold in survey.holds
            if (head := heads.get(hold.key)) is not None
            and (head.token != hold.lease.token or head.mail > hold.mail)
        ]
        if woken or news:
            self._trio.run_sync_soon(self._deliver, woken, news)

    def _deliver(self, woken: list[Waiter], news: list[tuple[Hold, Head]]) -> None:
        for waiter in woken:
            waiter.woken.set()
        for hold, head in news:
            self.tell(hold, head)

    def tell(self, hold: Hold, head: Head) -> None:
        """Call a lease's `on_lost` or `on_mail`, if the head gives cause."""
        if not hold.settled or hold.lease not in self.holds:
            return
        if head.token != hold.lease.token:
            del self.holds[hold.lease]
            hold.lease.on_lost()
        elif head.mail > hold.mail:
            hold.mail = head.mail
            hold.lease.on_mail()

    def settled_on(self, key: ThreadKey) -> list[Hold]:
        return [hold for hold in self.holds.values() if hold.settled and hold.key == key]
