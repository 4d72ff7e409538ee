"""An app's own work, around its runtime and for as long as that is open. It runs on the host."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import trio

from ..actors import Runtime
from ..errors import unwrapped
from ..loops import call_hook
from ..loops.places import is_async, place_of, run_at

logger = logging.getLogger("agui_trio")

Job = Callable[[Runtime], Awaitable[object]]
Hook = TypeVar("Hook", bound=Callable[..., Any])


@asynccontextmanager
async def with_jobs(
    opener: Callable[[], AbstractAsyncContextManager[Runtime]], jobs: Sequence[Job]
) -> AsyncIterator[Runtime]:
    with unwrapped():
        async with opener() as runtime, trio.open_nursery() as nursery:
            for job in jobs:
                nursery.start_soon(_logging_failure, job, runtime)
            yield runtime
            nursery.cancel_scope.cancel()


async def _logging_failure(job: Job, runtime: Runtime) -> None:
    try:
        await call_hook(job, runtime)
    except Exception:
        logger.exception("The job %r failed, and is not started again", job)


def on_host(hook: Callable[[], Any]) -> Callable[[], Any]:
    """What a hook opens is for the tools, so it runs where they do. A plain one gets a thread."""
    return partial(call_hook, hook) if is_async(hook) else hook


async def halves_on_host(hook: Callable[[], AsyncGenerator[None]]) -> AsyncGenerator[None]:
    manager, place = asynccontextmanager(hook)(), place_of(hook)
    await run_at(place, manager.__aenter__)
    yield
    await run_at(place, partial(manager.__aexit__, None, None, None))
