"""The store, and the thread that talks to Redis for it.

That thread has a trio loop of its own, so leases are renewed however busy the caller's loop is.
"""

import logging
import secrets
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from queue import SimpleQueue
from typing import Any

import trio

from ...errors import ConfigurationError, StoreError
from ..base import Store, ThreadKey
from ..jobs import PATIENCE_SECONDS, Head, Job, announce, take_batch
from ..shared import MICROSECONDS, SharedStore
from ..watchlist import RENEW_SECONDS
from .server import Client, Server

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 0.2


@asynccontextmanager
async def open_redis_store(address: str, lease_seconds: float) -> AsyncIterator[Store]:
    store = RedisStore(Server(address))
    try:
        await trio.to_thread.run_sync(store.start)
        yield store
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(store.close)


class RedisStore(SharedStore):
    """Jobs that arrive during a round trip form the next batch, and share a script call."""

    def __init__(self, server: Server) -> None:
        super().__init__()
        self._server = server
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._caller = trio.lowlevel.current_trio_token()
        self._started: Future[None] = Future()
        self._thread = threading.Thread(
            target=trio.run, args=[self._work], name="agui_trio.redis", daemon=True
        )
        self._is_asleep = False
        # The rest belongs to that thread.
        self._worker: trio.lowlevel.TrioToken
        self._lifetime = trio.CancelScope()
        self._has_jobs = trio.Event()
        self._has_changes = trio.Event()
        self._changed: set[ThreadKey] = set()
        self._unanswered: list[Job] = []
        self._down_since: float | None = None

    def start(self) -> None:
        self._thread.start()
        self._started.result()

    def close(self) -> None:
        if self._thread.is_alive():
            with suppress(trio.RunFinishedError):
                self._worker.run_sync_soon(self._lifetime.cancel)
            self._thread.join(PATIENCE_SECONDS)

    async def expire(self, before: float) -> int:
        try:
            owners = await self._server.owners()
        except Exception as error:
            raise StoreError from _first_cause(error)
        return sum([await self._expire(owner, int(before * MICROSECONDS)) for owner in owners])

    async def _expire(self, owner: str, before: int) -> int:
        total, time, thread_id = 0, before, ""
        while rows := await self._run(
            "page", ThreadKey(owner, thread_id), updated_at=time, count=100, archived=1
        ):
            rows = sorted(rows, reverse=True)[:100]
            time, thread_id = rows[-1][:2]
            jobs = [Job("expire", ThreadKey(owner, row[1]), {"before": before}) for row in rows]
            for job in jobs:
                self._submit(job)
            total += sum([bool(await job.result()) for job in jobs])
        return total

    def _submit(self, job: Job) -> None:
        if job.action == "append":
            job.arguments["nonce"] = secrets.token_hex(8)  # tells a repeat from another append
        self._jobs.put(job)
        if self._is_asleep:
            self._is_asleep = False
            with suppress(trio.RunFinishedError):
                self._worker.run_sync_soon(lambda: self._has_jobs.set())

    async def _work(self) -> None:
        self._worker = trio.lowlevel.current_trio_token()
        with self._lifetime:
            while True:
                try:
                    await self._serve_until_failure()
                except* Exception as errors:
                    if not self._lifetime.cancel_called:  # coredis may fail to unsubscribe
                        self._on_failure(_first_cause(errors))
                await trio.sleep(RECONNECT_SECONDS)

    async def _serve_until_failure(self) -> None:
        async with (
            self._server.connect() as client,
            client.pubsub(channels=[self._server.channel], retry_policy=None) as subscription,
            trio.open_nursery() as nursery,
        ):
            if not self._started.done():
                self._started.set_result(None)
            elif self._down_since is not None:
                logger.warning("%s is back.", self._server)
            self._down_since = None
            nursery.start_soon(self._run_jobs, client)
            nursery.start_soon(self._keep_watch, client)
            while True:
                if message := await subscription.get_message(ignore_subscribe_messages=True):
                    self._on_change(message)

    def _on_failure(self, error: BaseException) -> None:
        reason = " ".join(str(error).split()) or "no answer"
        if not self._started.done():
            if not isinstance(error, ConfigurationError):
                error = ConfigurationError(f"Cannot use {self._server}: {reason}")
            self._started.set_exception(error)
            self._lifetime.cancel()
        elif self._down_since is None:
            self._down_since = trio.current_time()
            logger.warning("%s is unavailable: %s", self._server, reason)
        elif trio.current_time() - self._down_since > PATIENCE_SECONDS:
            self._refuse_all(error)

    def _refuse_all(self, error: BaseException) -> None:
        """No lease has outlived the outage, so nobody gains by waiting."""
        jobs, self._unanswered = self._unanswered, []
        jobs += [self._jobs.get_nowait() for _ in range(self._jobs.qsize())]
        for job in jobs:
            job.outcome = error
        self._caller.run_sync_soon(announce, jobs)
        self._watchlist.report(self._watchlist.survey(), {})

    async def _run_jobs(self, client: Client) -> None:
        while True:
            batch = self._unanswered or await self._next_batch()
            batch = [job for job in batch if not job.abandoned]
            finished: list[Job] = []
            try:
                await self._server.run(client, batch, finished)
            finally:
                answered = set(finished)
                self._unanswered = [job for job in batch if job not in answered]
                self._caller.run_sync_soon(announce, finished)

    async def _next_batch(self) -> list[Job]:
        while True:
            self._has_jobs = trio.Event()
            self._is_asleep = True  # before looking, or a job could slip in unannounced
            if not self._jobs.empty():
                self._is_asleep = False
                return take_batch(self._jobs.get_nowait(), self._jobs)
            await self._has_jobs.wait()

    def _on_change(self, message: Any) -> None:
        owner, _, thread_id = message["data"].decode(errors="replace").partition(":")
        self._changed.add(ThreadKey(owner, thread_id))
        self._has_changes.set()

    async def _keep_watch(self, client: Client) -> None:
        """Messages only hasten news: expiry has none, and any may be lost."""
        while True:
            await self._survey(client, None)
            deadline = trio.current_time() + RENEW_SECONDS
            while trio.current_time() < deadline:
                with trio.move_on_at(deadline):
                    await self._has_changes.wait()
                changed, self._changed, self._has_changes = self._changed, set(), trio.Event()
                await self._survey(client, changed)

    async def _survey(self, client: Client, only: set[ThreadKey] | None) -> None:
        """Read the heads that someone cares about. A full survey also renews every lease."""
        survey = self._watchlist.survey(only)
        renewed = self._watchlist.renewals() if only is None else []
        jobs = [Job("head", hold.key, {"survey": 1, "token": hold.lease.token}) for hold in renewed]
        jobs += [Job("head", key, {"survey": 1}) for key in {*survey.keys} - {j.key for j in jobs}]
        await self._server.run(client, jobs, [])
        heads = {job.key: job.outcome for job in jobs if isinstance(job.outcome, Head)}
        self._watchlist.report(survey, heads)


def _first_cause(error: BaseException) -> BaseException:
    """Beneath coredis's "Unable to establish a connection" lies the reason why."""
    if isinstance(error, BaseExceptionGroup):
        return _first_cause(error.exceptions[0])
    if error.__cause__ and isinstance(cause := _first_cause(error.__cause__), OSError):
        return cause
    return error
