"""Reads streams less often while the event loop is busy.

At a model's pace, the cost of a token is waking up for it. Under load one wake-up should carry
several; on an idle server none should wait.
"""

import time

import trio

from ..loops import has_host

_TICK_SECONDS = 0.01  # streams that are due within one tick share a timer
_WINDOW_SECONDS = 0.1
_BUSY = 0.6  # share of a core above which the interval grows
_RELAXED = 0.4
_STEP_SECONDS = 0.02
_LONGEST_SECONDS = 0.1


class Pacer:
    def __init__(self) -> None:
        self._interval = 0.0
        self._ticks: dict[int, trio.Event] = {}
        self._measured_at = time.monotonic()
        # A host on asyncio writes the responses in its own thread, under the same GIL.
        self._cpu_clock = time.process_time if has_host() else time.thread_time
        self._cpu_seconds = self._cpu_clock()

    async def wait(self, last_read: float) -> bool:
        """Wait until a stream last read at that `time.monotonic` is due. False if it already is."""
        now = time.monotonic()
        if now - self._measured_at >= _WINDOW_SECONDS:
            self._adapt(now)
        if (due := last_read + self._interval) <= now:
            return False
        if (tick := int(due / _TICK_SECONDS)) in self._ticks:
            await self._ticks[tick].wait()
            return True
        self._ticks[tick] = trio.Event()
        try:
            await trio.sleep(max(0, tick * _TICK_SECONDS - now))
        finally:
            self._ticks.pop(tick).set()  # if cancelled, the others only read a little early
        return True

    def _adapt(self, now: float) -> None:
        elapsed, cpu_seconds = now - self._measured_at, self._cpu_clock()
        load = (cpu_seconds - self._cpu_seconds) / elapsed
        self._measured_at, self._cpu_seconds = now, cpu_seconds
        if load > _BUSY:
            self._interval = min(_LONGEST_SECONDS, self._interval + _STEP_SECONDS)
        elif load < _RELAXED:
            self._interval = max(0, self._interval - _STEP_SECONDS * elapsed / _WINDOW_SECONDS)
