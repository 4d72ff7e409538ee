"""Calling code that blocks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import outcome
import trio

from .places import Place, awaited, place_of

OnLate = Callable[[outcome.Outcome[Any]], None]
"""Told in the trio thread what came of a function after its caller had left. It must not raise."""


async def call_in_thread(
    function: Callable[[], Any],
    *,
    limiter: trio.CapacityLimiter | None = None,
    on_late: OnLate | None = None,
    place: Place | None = None,
) -> Any:
    """The thread is abandoned on cancel: it cannot be stopped, and Stop must not wait for it.

    If the function returns an awaitable, that is awaited at `place`, or else on the function's own.
    """
    token = trio.lowlevel.current_trio_token()
    done: outcome.Outcome[Any] | None = None
    has_left = False

    def report_if_late() -> None:
        nonlocal on_late
        if has_left and done and on_late:
            report, on_late = on_late, None
            report(done)

    def work() -> None:
        nonlocal done
        done = outcome.capture(function)
        if has_left:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(report_if_late)

    try:
        await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
    except trio.Cancelled:
        has_left = True
        report_if_late()
        raise
    assert done is not None
    return await awaited(done.unwrap(), place or place_of(function))
