"""A way to reach a run. Dropping one does not end the run."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from ..errors import RunError
from ..journal.journal import Journal
from ..loops import Homed
from ..protocol import Reply
from ..stores import Log
from .ending import Ending
from .readers import Itinerary, Readers
from .request import RunRequest
from .subscription import Leg, Subscription
from .supervisor import Launched

StopRun = Callable[[], Awaitable[bool]]


class RunHandle(Homed, ABC):
    """What `Runtime.start` returns. It has the run's `thread_id` and `run_id`."""

    def __init__(self, request: RunRequest, stop: StopRun) -> None:
        self.thread_id = request.input.thread_id
        self.run_id = request.input.run_id
        self._stop = stop

    @abstractmethod
    def subscribe(self, *, backpressure: bool = False) -> Subscription:
        """The run's events from its first on. With `backpressure` the run waits for this reader."""

    @abstractmethod
    async def wait(self) -> Reply:
        """What the run came to. Raises `RunError` if it failed."""

    async def stop(self) -> bool:
        """End the run and what is queued with it, and wait until the thread is free.

        Returns whether this is what ended it.
        """
        return await self._stop()


class ActorHandle(RunHandle):
    """For a run that this process has just begun."""

    def __init__(
        self, request: RunRequest, launched: Launched, readers: Readers, stop: StopRun
    ) -> None:
        super().__init__(request, stop)
        self._inbox, self._feed, self._outcome = launched
        self._readers = readers

    def subscribe(self, *, backpressure: bool = False) -> Subscription:
        return Subscription(Leg(feed=self._readers.admit(self._feed)), backpressure=backpressure)

    def stop_nowait(self) -> bool:
        return self._inbox.signal(Ending(stopped=True))

    async def wait(self) -> Reply:
        await self._outcome.over.wait()
        reply = self._outcome.reply()
        if failure := self._outcome.error:
            raise _failed(failure.message, failure.code, reply) from failure.__cause__ or failure
        return reply


class JournalHandle(RunHandle):
    """For a request that is queued, or that came before. Its run may be on any process."""

    def __init__(self, request: RunRequest, readers: Readers, stop: StopRun) -> None:
        super().__init__(request, stop)
        self._request = request
        self._readers = readers

    def subscribe(self, *, backpressure: bool = False) -> Subscription:
        itinerary = Itinerary(self._readers, self._request.key, self._request.caller, "run")
        return Subscription(itinerary.to_run_of(self._request), backpressure=backpressure)

    async def wait(self) -> Reply:
        request, readers = self._request, self._readers

        def is_over(journal: Journal, log: Log) -> bool:
            run = journal.tree.run_for(request.digest)
            return run.ending is not None if run else request.digest not in log.letters

        journal, _ = await readers.attendant.watch(request.key, request.caller).until(is_over)
        if (run := journal.tree.run_for(request.digest)) is None:
            raise RunError("The thread was deleted.", code="THREAD_DELETED")
        if run.last_node < len(journal.tree.nodes):
            end = journal.tree.end_of(run.last_node)
            journal = await readers.supervisor.journals.as_of(request.key, end)
        if run.ending == "failed":
            raise _failed(run.message, run.code, journal.reply(run))
        return journal.reply(run)


def _failed(message: str, code: str | None, reply: Reply) -> RunError:
    error = RunError(message, code=code)
    error.reply = reply
    return error
