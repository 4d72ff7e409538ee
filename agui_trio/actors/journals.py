"""Threads as the store has them: read in pieces, through a cache."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass

import trio
from cachetools import LRUCache

from ..errors import shutting_down
from ..journal.joining import Past
from ..journal.journal import Journal
from ..limits import MIB
from ..stores import START, Cursor, Log, Store, ThreadKey

_CACHE_BYTES = 8 * MIB
_WORTH_CACHING_BYTES = 4096


@dataclass(slots=True)
class Loaded:
    journal: Journal
    end: Cursor = START
    size: int = 0

    def copy(self) -> "Loaded":
        return Loaded(self.journal.copy(), self.end, self.size) if self.size else Loaded(Journal())

    def take(self, log: Log) -> None:
        """Apply a piece that was read after `end`."""
        if log.start != self.end.length or (self.size and log.end.epoch != self.end.epoch):
            self.journal, self.size = Journal(), 0
        for _ in self.journal.load(log.entries):
            pass
        self.end = log.reached
        self.size += sum(map(len, log.entries))


class Journals:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._waiting: set[trio.CancelScope] = set()
        self._is_closed = False
        # No one thread fills the cache: the longest gain most from it.
        self._cache = LRUCache[ThreadKey, Loaded](
            _CACHE_BYTES, lambda loaded: min(loaded.size, _CACHE_BYTES // 4)
        )

    def cached(self, key: ThreadKey) -> Loaded:
        """A start for reading the thread. It is shared, so change only a copy."""
        return self._cache.get(key) or Loaded(Journal())

    def keep(self, key: ThreadKey, loaded: Loaded) -> None:
        if loaded.size < _WORTH_CACHING_BYTES:
            self.forget(key)
        else:
            self._cache[key] = loaded

    def forget(self, key: ThreadKey) -> None:
        self._cache.pop(key, None)

    async def read(self, key: ThreadKey) -> tuple[Journal, Log]:
        """The thread as it is now. The journal is shared, so leave it unchanged."""
        loaded = self.cached(key)
        log = await self.store.read(key, loaded.end)
        if log.end != loaded.end:
            loaded = loaded.copy()
            log = await self.catch_up(key, loaded, log)
            self.keep(key, loaded)
        return loaded.journal, log

    async def catch_up(self, key: ThreadKey, loaded: Loaded, log: Log) -> Log:
        """Apply `log` and the pieces after it. Returns the last."""
        loaded.take(log)
        while log.reached != log.end:
            loaded.take(log := await self.store.read(key, log.reached))
        return log

    async def pieces(self, key: ThreadKey) -> AsyncGenerator[Log, None]:
        """The whole log. It ends early if the thread is deleted meanwhile."""
        log = await self.store.read(key, skip=False)
        epoch = log.end.epoch
        while log.end.epoch == epoch:
            yield log
            if log.reached == log.end:
                return
            log = await self.store.read(key, log.reached, skip=False)

    async def as_of(self, key: ThreadKey, point: int) -> Journal:
        """The thread as it was at that point."""
        return (await self._look_back(key, point, ()))[0]

    async def past(self, key: ThreadKey, fork: int | None, sightings: Sequence[range]) -> Past:
        past = Past()
        if fork is not None:
            past.branch = (await self.as_of(key, fork)).branch
        if sightings:
            _, past.states = await self._look_back(key, sightings[-1].stop, sightings)
        return past

    async def _look_back(
        self, key: ThreadKey, until: float, sightings: Sequence[range]
    ) -> tuple[Journal, list[object]]:
        journal, states = Journal(), list[object]()
        async with aclosing(self.pieces(key)) as pieces:
            async for log in pieces:
                for _ in journal.load(log.entries, until):
                    state, point = journal.branch.shown.state, journal.tree.length
                    is_new = not states or states[-1] is not state
                    if is_new and any(point in points for points in sightings):
                        states.append(state)
                if journal.is_at_limit:
                    break
        return journal, states

    async def wait(self, key: ThreadKey, seen: Log) -> None:
        """Until the thread may have changed. Raises `RequestError` after shutdown."""
        with self._until_closed():
            await self.store.wait(key, seen)

    async def pause(self, seconds: float) -> None:
        with self._until_closed():
            await trio.sleep(seconds)

    def close(self) -> None:
        self._is_closed = True
        for scope in self._waiting:
            scope.cancel()

    @contextmanager
    def _until_closed(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            if self._is_closed:
                scope.cancel()
            self._waiting.add(scope)
            try:
                yield
            finally:
                self._waiting.remove(scope)
        if self._is_closed:
            raise shutting_down()
