"""Feeds that are rebuilt from the log, and followed there while their run lives elsewhere."""

import logging
import sys
from contextlib import aclosing
from itertools import count

from ag_ui.core import RunErrorEvent

from ..errors import AguiError, RequestError, StoreError
from ..journal.journal import ABANDONED_CODE, ABANDONED_MESSAGE, Journal
from ..journal.records import Abandoned, Opening, Record
from ..journal.tree import RunEntry
from ..protocol import encode
from ..stores import Log, ThreadKey
from .ending import unstored_ending
from .feed import Feed
from .supervisor import Supervisor

logger = logging.getLogger("agui_trio")

ABANDONED = encode(RunErrorEvent(message=ABANDONED_MESSAGE, code=ABANDONED_CODE))
"""The ending of a run that died and cannot go on."""

CONTINUED = encode(
    RunErrorEvent(message="The run was cut off, and goes on from here.", code="RUN_CONTINUED")
)
"""Between two attempts. No other event is valid whatever its reader has open."""

DELETED = encode(RunErrorEvent(message="The thread was deleted.", code="THREAD_DELETED"))


class Feeds:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._journals = supervisor.journals
        self._followed: dict[tuple[ThreadKey, str, int], Feed] = {}

    async def of(self, key: ThreadKey, epoch: str, node: int) -> Feed:
        """That node's feed. A live one is followed once, for all its readers."""
        name = key, epoch, node
        if (actor := self._supervisor.live.get(key)) and actor.feed.node == node:
            return actor.feed
        if name in self._followed:
            return self._followed[name]
        journal, log = await self._journals.from_start(key, lambda at: len(at.tree.nodes) < node)
        feeder = _Feeder(key.thread_id, node, journal)
        async with aclosing(self._journals.slices(key, log)) as slices:
            async for log in slices:
                if feeder.take(log).closed:
                    break
        if not feeder.has_begun:
            raise RequestError("This thread has no such run.", status=404, code="UNKNOWN_RUN")
        if not feeder.feed.closed and self._followed.setdefault(name, feeder.feed) is feeder.feed:
            self._supervisor.nursery.start_soon(self._follow, name, feeder, log)
        return self._followed.get(name, feeder.feed)

    async def _follow(self, name: tuple[ThreadKey, str, int], feeder: "_Feeder", log: Log) -> None:
        key, epoch, _ = name
        try:
            while not feeder.feed.closed:
                if log.reached == log.end:
                    await self._journals.wait(key, log)
                reached = log.reached
                log = await self._journals.store.read(key, reached, skip=False)
                if log.end.epoch != epoch or log.start != reached.length:
                    return feeder.feed.close(DELETED)
                feeder.take(log)
        except Exception as error:
            feeder.feed.close(cut_by(error))
        finally:
            del self._followed[name]
            if not feeder.feed.closed:
                feeder.feed.close(cut_off=True)
        return None

    async def events(
        self, key: ThreadKey, run: RunEntry | None, after: int, size: float
    ) -> tuple[list[bytes], int | None]:
        """What the thread's runs, or one of them, sent after so many records, up to about a size.

        Also returns where to go on from, if there is more.
        """
        journal, events, was_unfinished = Journal(), list[bytes](), False
        nodes = range(run.first_node, run.last_node + 1) if run else range(sys.maxsize)
        counted, node = count(1), 0
        log = await self._journals.store.read(key, skip=False)
        async with aclosing(self._journals.slices(key, log)) as slices:
            async for log in slices:
                for record, number in zip(journal.load(log.entries), counted, strict=False):
                    if was_unfinished and number > after and node in nodes:
                        if size <= 0:
                            return events, number - 1
                        sent = _seam(record) or journal.sent(record)
                        size -= sum(map(len, sent))
                        events += sent
                    was_unfinished, node = journal.unfinished is not None, len(journal.tree.nodes)
                if node >= nodes.stop:
                    return events, None
        last = journal.unfinished
        is_dead = last and not last.start.continuable and log.live_run_id is None
        return [*events, ABANDONED] if is_dead else events, None


def _seam(record: Record) -> list[bytes]:
    """What ends an attempt that has no ending, if this record shows that it is over."""
    if isinstance(record, Opening) and record.attempt:
        return [CONTINUED]
    return [ABANDONED] if isinstance(record, Opening | Abandoned) else []


def cut_by(error: Exception) -> bytes:
    """The end of a stream that this process cannot go on reading."""
    if not isinstance(error, RequestError):
        logger.error("Could not follow a thread", exc_info=error)
    return unstored_ending(error if isinstance(error, AguiError) else StoreError(), rejoin=True)


class _Feeder:
    """Turns the log into one node's feed."""

    def __init__(self, thread_id: str, node: int, journal: Journal) -> None:
        self.feed = Feed(node)
        self.has_begun = False
        self._thread_id = thread_id
        self._journal = journal

    def take(self, log: Log) -> Feed:
        feed, journal = self.feed, self._journal
        feed.has_queue = bool(log.letters) or log.reached != log.end
        records = journal.load(log.entries)
        for record in records:
            if len(journal.tree.nodes) > feed.node or journal.tree.nodes[-1].run is None:
                if self.has_begun:
                    feed.close(cut_off=True)
                    return feed
            elif len(journal.tree.nodes) == feed.node:
                if not self.has_begun:
                    self.has_begun = True
                    feed.replay_from(self._thread_id, journal.branch)
                for data in journal.sent(record):
                    feed.publish(data)
                if journal.unfinished is None:
                    feed.has_queue |= next(records, None) is not None
                    feed.close(*[ABANDONED] if isinstance(record, Abandoned) else ())
                    return feed
        if log.reached == log.end and log.live_run_id is None:
            feed.close(cut_off=True)
        return feed
