"""When a run actor next has something to do."""

import math

import trio

from .inbox import Delivery, Inbox

_FLUSH_SECONDS = 0.2


class Alarm:
    """The actor sleeps until output is due to be stored, or until it must give the run up."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._flush_at = self._give_up_at = math.inf
        self._sleep: trio.CancelScope | None = None

    @property
    def is_time_to_give_up(self) -> bool:
        return trio.current_time() >= self._give_up_at

    @property
    def is_time_to_flush(self) -> bool:
        return trio.current_time() >= self._flush_at

    def flush_soon(self) -> None:
        # All runs share the same ticks, so that the store can group their writes.
        tick = (trio.current_time() // _FLUSH_SECONDS + 1) * _FLUSH_SECONDS
        self._flush_at = min(self._flush_at, tick)
        self._reset()

    def flush_now(self) -> None:
        self._flush_at = -math.inf
        if self._sleep:
            self._sleep = None
            self._inbox.wake()  # cheaper than a cancellation

    def flushed(self) -> None:
        self._flush_at = math.inf

    def give_up_in(self, seconds: float) -> None:
        self._give_up_at = trio.current_time() + seconds
        self._reset()

    async def sleep(self) -> Delivery | None:
        """Until something is due, or the inbox has something."""
        try:
            with trio.CancelScope(deadline=min(self._flush_at, self._give_up_at)) as self._sleep:
                return await self._inbox.receive()
        finally:
            self._sleep = None
        return None

    def _reset(self) -> None:
        if self._sleep and (due := min(self._flush_at, self._give_up_at)) != self._sleep.deadline:
            self._sleep.deadline = due
