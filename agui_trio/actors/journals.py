"""Threads as the store has them: read in pieces, from a checkpoint, through a cache."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary, WeakValueDictionary

import trio
from cachetools import LRUCache

from ..errors import shutting_down
from ..journal.branch import is_resent
from ..journal.checkpoint import checkpoint_of, journal_from
from ..journal.joining import Past
from ..journal.journal import Journal
from ..limits import MIB
from ..protocol import calls_of, text_of
from ..stores import START, Cursor, Log, Store, ThreadKey

_CACHE_BYTES = 8 * MIB
_WORTH_CACHING_BYTES = range(4096, 32 * MIB)
_SLICE_BYTES = 128 * 1024  # of a log, applied without letting another task run
CHECKPOINT_BYTES = 256 * 1024
"""A log that has grown by less since its last checkpoint is read faster than one is written."""


@dataclass(slots=True)
class Loaded:
    journal: Journal = field(default_factory=Journal)
    end: Cursor = START
    checkpoint_size: int = 0
    checkpoint_text: int = 0
    """The size of its branch's messages."""
    grown: int = 0
    """The bytes of the entries after the checkpoint."""
    outages: int = 0
    """The store's, when this was read."""
    before_question: "Loaded | None" = None
    """The thread before its last user message, where a regenerate or an edit mostly goes."""

    @property
    def size(self) -> int:
        return self.checkpoint_size + self.grown

    def copy(self) -> "Loaded":
        if not self.size:
            return Loaded()
        return replace(self, journal=self.journal.copy(), before_question=None)

    def next_checkpoint(self) -> bytes | None:
        """One is due when the log has outgrown the last, or the thread has left a large branch."""
        tree = self.journal.tree
        if self.size <= CHECKPOINT_BYTES or len(tree.nodes) < 2 or self.journal.unfinished:
            return None
        has_moved = tree.branch != tree.nodes[-2].branch
        has_shrunk = has_moved and _text_size(self.journal) < self.checkpoint_text / 2
        if not has_shrunk and self.grown <= max(CHECKPOINT_BYTES, self.checkpoint_size):
            return None
        checkpoint = checkpoint_of(self.journal)
        self.checkpoint_size, self.checkpoint_text = len(checkpoint), _text_size(self.journal)
        self.grown = 0
        return checkpoint

    def follow(self, earlier: "Loaded") -> None:
        """Keep that version of the thread, or the one that it kept, if it is early enough."""
        latest = reversed(self.journal.branch.history.messages)
        question = next((m.id for m in latest if m.role == "user" and is_resent(m)), "")
        asked_at = self.journal.tree.origins.get(question, 0)
        for version in filter(None, (earlier, earlier.before_question)):
            if version.journal.tree.length < asked_at:
                self.before_question = replace(version, before_question=None)
                return


def _text_size(journal: Journal) -> int:
    messages = journal.branch.history.messages
    calls = (call.function.arguments for message in messages for call in calls_of(message))
    return sum(map(len, map(text_of, messages))) + sum(map(len, calls))


class Journals:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._waiting: set[trio.CancelScope] = set()
        self._is_closed = False
        self._readers = WeakValueDictionary[ThreadKey, trio.Lock]()
        # No one thread fills the cache: the longest gain most from it.
        self._cache = LRUCache[ThreadKey, Loaded](
            _CACHE_BYTES, lambda loaded: min(loaded.size, _CACHE_BYTES // 4)
        )
        # One that is too large for that is shared for as long as somebody holds its journal.
        self._large = WeakValueDictionary[ThreadKey, Journal]()
        self._facts = WeakKeyDictionary[Journal, Loaded]()

    def cached(self, key: ThreadKey) -> Loaded:
        """A start for reading the thread. It is shared, so change only a copy."""
        if journal := self._large.get(key):
            return replace(self._facts[journal], journal=journal)
        return self._cache.get(key) or Loaded()

    def keep(self, key: ThreadKey, loaded: Loaded) -> None:
        earlier = self._cache.get(key)
        self.forget(key)
        if loaded.size in _WORTH_CACHING_BYTES:
            if earlier:
                loaded.follow(earlier)
            self._cache[key] = loaded
        elif loaded.size > _WORTH_CACHING_BYTES.start:
            self._large[key] = loaded.journal
            self._facts[loaded.journal] = replace(loaded, journal=Journal())

    def forget(self, key: ThreadKey) -> None:
        self._cache.pop(key, None)
        self._large.pop(key, None)

    async def read(self, key: ThreadKey) -> tuple[Journal, Log]:
        """The thread as it is now. The journal is shared, so leave it unchanged."""
        # One at a time, so that a crowd of readers loads a thread once.
        async with self._readers.setdefault(key, trio.Lock()):
            loaded = self.cached(key)
            log = await self.store.read(key, loaded.end)
            if log.end != loaded.end or self._is_doubtful(loaded):
                loaded, log = await self.caught_up(key, loaded, log)
                self.keep(key, loaded)
        return loaded.journal, replace(log, entries=(), checkpoint=None)

    async def caught_up(self, key: ThreadKey, earlier: Loaded, log: Log) -> tuple[Loaded, Log]:
        """A copy of `earlier` with `log`, which was read after it, and all that follows that."""
        outages = self.store.outages
        if self._is_doubtful(earlier):
            earlier, log = Loaded(), await self.store.read(key)
        is_sequel = (log.end.epoch, log.start) == earlier.end
        loaded = earlier.copy() if is_sequel else Loaded()
        if log.checkpoint:
            loaded, log = await self._begin(key, log, lambda _: True)
        if log.entries:
            async with aclosing(self.slices(key, log)) as slices:
                async for log in slices:
                    for _ in loaded.journal.load(log.entries):
                        pass
                    loaded.grown += sum(map(len, log.entries))
            if log.reached != log.end:  # it was deleted meanwhile
                return await self.caught_up(key, Loaded(), await self.store.read(key))
        loaded.end, loaded.outages = log.end, outages
        return loaded, log

    def _is_doubtful(self, loaded: Loaded) -> bool:
        """A failover may have lost the log's end, and other entries may have taken its place."""
        return loaded.outages != self.store.outages and loaded.end != START

    async def from_start(
        self, key: ThreadKey, is_early_enough: Callable[[Journal], bool]
    ) -> tuple[Journal, Log]:
        """A journal of one's own, from as late in the log as will do, and the next piece."""
        recent = self.cached(key).before_question
        if recent and is_early_enough(recent.journal) and not self._is_doubtful(recent):
            log = await self.store.read(key, recent.end, skip=False)
            if (log.end.epoch, log.start) == recent.end:
                return recent.journal.copy(), log
        loaded, log = await self._begin(key, await self.store.read(key), is_early_enough)
        return loaded.journal, log

    async def _begin(
        self, key: ThreadKey, log: Log, is_early_enough: Callable[[Journal], bool]
    ) -> tuple[Loaded, Log]:
        if log.checkpoint is None:
            return Loaded(), log
        journal = journal_from(log.checkpoint)
        if journal is None or not is_early_enough(journal):
            return Loaded(), await self.store.read(key, skip=False)
        return Loaded(journal, START, len(log.checkpoint), _text_size(journal)), log

    async def slices(self, key: ThreadKey, log: Log) -> AsyncGenerator[Log, None]:
        """`log` and the rest, a little at a time. It ends early if the thread is deleted."""
        while True:
            start, size = 0, 0
            for end, entry in enumerate(log.entries[:-1], 1):
                if (size := size + len(entry)) >= _SLICE_BYTES:
                    yield replace(log, start=log.start + start, entries=log.entries[start:end])
                    await trio.lowlevel.checkpoint()
                    start, size = end, 0
            yield replace(log, start=log.start + start, entries=log.entries[start:])
            if (reached := log.reached) == log.end:
                return
            log = await self.store.read(key, reached, skip=False)
            if (log.end.epoch, log.start) != reached:
                return

    async def as_of(self, key: ThreadKey, point: int) -> Journal:
        """The thread as it was at that point."""
        return (await self._look_back(key, [range(point, point)]))[0]

    async def past(self, key: ThreadKey, fork: int | None, sightings: Sequence[range]) -> Past:
        past = Past()
        if fork is not None:
            past.branch = (await self.as_of(key, fork)).branch
        if sightings:
            _, past.states = await self._look_back(key, sightings)
        return past

    async def _look_back(
        self, key: ThreadKey, sightings: Sequence[range]
    ) -> tuple[Journal, list[object]]:
        """The thread at the end of those points, and the states that it had in them."""
        journal, log = await self.from_start(key, lambda at: at.tree.length <= sightings[0].start)
        states = list[object]()

        def look() -> None:
            state, point = journal.branch.shown.state, journal.tree.length
            if not (states and states[-1] is state) and any(point in one for one in sightings):
                states.append(state)

        look()
        async with aclosing(self.slices(key, log)) as slices:
            async for piece in slices:
                for _ in journal.load(piece.entries, sightings[-1].stop):
                    look()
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
