"""Threads as the store has them: read through a cache, and followed when they run elsewhere."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import trio
from ag_ui.core import RunErrorEvent
from cachetools import LRUCache

from ..errors import RequestError, StoreError
from ..journal.replay import replay
from ..journal.thread import Thread, count_runs
from ..limits import MIB
from ..protocol import encode
from ..stores import START, Cursor, Log, Store, ThreadKey
from .feed import Feed

logger = logging.getLogger("agui_trio")

ABANDONED = encode(
    RunErrorEvent(message="The server running this turn went away.", code="RUN_ABANDONED")
)
"""The ending of a run that has no terminal event in the log and no lease."""

_CACHE_BYTES = 8 * MIB
_WORTH_CACHING_BYTES = 4096


@dataclass(slots=True)
class Loaded:
    thread: Thread
    end: Cursor = START
    size: int = 0

    def advanced(self, log: Log) -> "Loaded":
        """A copy that also has `log`, which was read after `end`."""
        if len(log.entries) == log.end.length:
            thread, size = Thread(), 0
        else:
            thread, size = self.thread.copy(), self.size
        for _ in thread.load(log.entries):
            pass
        return Loaded(thread, log.end, size + sum(map(len, log.entries)))


def open_feed(thread_id: str, thread: Thread) -> Feed:
    """A feed for the run that `thread` has just begun."""
    messages, state = thread.shown.messages, thread.shown.state
    return Feed(thread.runs, partial(replay, thread_id, messages, state, before_live_run=True))


class Archive:
    def __init__(self, store: Store, nursery: trio.Nursery) -> None:
        self._store = store
        self._nursery = nursery
        # No one thread fills the cache: the longest gain most from it.
        self._cache = LRUCache[ThreadKey, Loaded](
            _CACHE_BYTES, lambda loaded: min(loaded.size, _CACHE_BYTES // 4)
        )
        self.followed: dict[tuple[ThreadKey, str, int], Feed] = {}

    def cached(self, key: ThreadKey) -> Loaded:
        """A start for reading the thread. It is shared, so advance it and leave it unchanged."""
        return self._cache.get(key) or Loaded(Thread())

    def keep(self, key: ThreadKey, loaded: Loaded) -> None:
        if loaded.size < _WORTH_CACHING_BYTES:
            self.forget(key)
        else:
            self._cache[key] = loaded

    def forget(self, key: ThreadKey) -> None:
        self._cache.pop(key, None)

    async def read(self, key: ThreadKey) -> tuple[Thread, Log]:
        earlier = self.cached(key)
        log = await self._store.read(key, earlier.end)
        loaded = earlier.advanced(log)
        self.keep(key, loaded)
        return loaded.thread, log

    async def events(self, key: ThreadKey) -> list[bytes]:
        """Every event that the thread's runs have sent."""
        log = await self._store.read(key)
        thread, events, unfinished = Thread(), [], False
        for record in thread.load(log.entries):
            if record["type"] == "input" and unfinished:
                events.append(ABANDONED)
            events += thread.sent(record)
            unfinished = thread.running
        return [*events, ABANDONED] if unfinished and not log.live_run_id else events

    async def feed(self, key: ThreadKey, epoch: str, run_number: int) -> Feed:
        """A run's feed, rebuilt from the log. A live one is followed, once for all its readers."""
        name = key, epoch, run_number
        if name not in self.followed:
            log = await self._store.read(key)
            if not 0 < run_number <= count_runs(log.entries):
                raise RequestError("This thread has no such run.", status=404, code="UNKNOWN_RUN")
        if name in self.followed:
            return self.followed[name]
        thread = Thread()
        records = thread.load(log.entries)
        next(record for record in records if thread.runs == run_number)
        feed = open_feed(key.thread_id, thread)
        _relay(thread, records, log, feed)
        if not feed.closed:
            self.followed[name] = feed
            self._nursery.start_soon(self._follow, name, thread, log)
        return feed

    async def _follow(self, name: tuple[ThreadKey, str, int], thread: Thread, log: Log) -> None:
        key, epoch, _ = name
        feed = self.followed[name]
        try:
            while not feed.closed:
                await self._store.wait(key, log)
                log = await self._store.read(key, log.end)
                if log.end.epoch != epoch or len(log.entries) == log.end.length:
                    break  # the thread was deleted, or the store lost its end
                _relay(thread, thread.load(log.entries), log, feed)
        except Exception:
            logger.exception("Could not follow thread %r", key.thread_id)
            feed.close(encode(RunErrorEvent(message=StoreError().message, code=StoreError.code)))
        finally:
            del self.followed[name]
            if not feed.closed:
                feed.close(ABANDONED)


def _relay(thread: Thread, records: Iterator[dict[str, object]], log: Log, feed: Feed) -> None:
    for record in records:
        if thread.runs != feed.run_number:
            return feed.close(ABANDONED)
        for data in thread.sent(record):
            feed.publish(data)
        if not thread.running:
            return feed.close()
    return None if log.live_run_id else feed.close(ABANDONED)
