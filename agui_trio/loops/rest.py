"""Heavy work that cannot be interrupted should at least not follow other such work at once."""

import time

import trio

_HEAVY_SECONDS = 0.02
_REST_SECONDS = 0.005


async def rest_if_heavy(began: float) -> None:
    """`began` is from `time.perf_counter`. Another stream needs several rounds of the scheduler."""
    if time.perf_counter() - began > _HEAVY_SECONDS:
        await trio.sleep(_REST_SECONDS)
