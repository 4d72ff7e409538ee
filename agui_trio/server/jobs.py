"""An app's own work, which goes on for as long as its runtime is open."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from ..actors import Runtime
from ..errors import unwrapped
from ..loops import call_hook

logger = logging.getLogger("agui_trio")

Job = Callable[[Runtime], Awaitable[object]]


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
