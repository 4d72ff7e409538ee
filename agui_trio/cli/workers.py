"""Keeps several processes serving one socket. Each worker is this same command, started again."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import trio
import typer

from ..errors import ConfigurationError
from ..settings import read_variables

logger = logging.getLogger("agui_trio")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_DESCRIPTORS = "_AGUI_TRIO_WORKER"
_METRICS = "PROMETHEUS_MULTIPROC_DIR"
_SHORTEST_PAUSE_SECONDS = 1.0  # between two starts in one place
_LONGEST_PAUSE_SECONDS = 30.0
_EXIT_SECONDS = 10.0  # after the graceful time, to store what is left and exit


@dataclass(frozen=True)
class Parent:
    """What a worker holds of the process that started it."""

    listener_descriptor: int
    link: trio.socket.SocketType

    @classmethod
    def of_this_process(cls) -> Self | None:
        if not (descriptors := os.environ.pop(_DESCRIPTORS, "")):
            return None
        listener, link = map(int, descriptors.split())
        return cls(listener, trio.socket.socket(fileno=link))

    async def report_serving_and_wait_until_gone(self) -> None:
        with suppress(OSError):
            await self.link.send(b".")
            await self.link.recv(1)  # the parent sends nothing, so this returns when it has died


@contextmanager
def sharing_metrics() -> Iterator[None]:
    """A scrape reaches any one worker, so each must be able to read the numbers of all."""
    with ExitStack() as stack:
        with suppress(ConfigurationError):  # the first worker says what is wrong
            if "AGUI_METRICS" in (variables := read_variables()) and _METRICS not in variables:
                os.environ[_METRICS] = stack.enter_context(
                    TemporaryDirectory(prefix="agui-metrics-")
                )
        yield


class Workers:
    def __init__(
        self, listener: socket.socket, count: int, *, graceful_timeout: float, reload: bool
    ) -> None:
        self._listener = listener
        self._count = count
        self._graceful_timeout = graceful_timeout
        self._reload = reload
        self._impatient = trio.Event()

    async def run_until_signalled(self) -> None:
        serving = trio.CancelScope()

        async def obey_signals() -> None:
            await anext(signals)
            serving.cancel()
            self._listener.close()  # a proxy that is refused tries another machine
            await anext(signals)
            self._impatient.set()

        with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(obey_signals)
                with serving:
                    await (self._serve_each_version() if self._reload else self._serve())
                nursery.cancel_scope.cancel()
        if self._impatient.is_set():
            raise typer.Exit(1)

    async def _serve_each_version(self) -> None:
        from watchfiles import PythonFilter, awatch

        async def serve(version: trio.CancelScope) -> None:
            with version:
                try:
                    await self._serve()
                except* (typer.Exit, ConfigurationError):
                    logger.error("The server cannot start. It tries again when a file changes.")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, version := trio.CancelScope())
            async for changes in awatch(
                Path.cwd(),
                watch_filter=PythonFilter(extra_extensions=[".env"]),
                ignore_permission_denied=True,
            ):
                logger.info("Reloading, since %r changed.", min(path for _, path in changes))
                version.cancel()
                nursery.start_soon(serve, version := trio.CancelScope())

    async def _serve(self) -> None:
        """One worker goes first, so that a bad setting is reported once and ends the command."""
        has_served = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_one_running, has_served)
            await has_served.wait()
            for _ in range(self._count - 1):
                nursery.start_soon(self._keep_one_running, has_served)

    async def _keep_one_running(self, has_served: trio.Event) -> None:
        pause = _SHORTEST_PAUSE_SECONDS

        def on_serving() -> None:
            nonlocal pause
            pause = _SHORTEST_PAUSE_SECONDS
            has_served.set()

        while True:
            started_at = trio.current_time()
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            status = await self._run_worker(on_serving)
            await trio.lowlevel.checkpoint()  # Ctrl-C reaches the worker too
            ending = f"signal {-status}" if status < 0 else f"status {status}"
            if not has_served.is_set():
                if status == 1:  # it has said why
                    raise typer.Exit(1)
                raise ConfigurationError(f"The first worker ended with {ending} as it started.")
            wait = max(0, started_at + pause - trio.current_time())
            logger.warning("A worker ended with %s. Another starts in %.0f s.", ending, wait)
            await trio.sleep(wait)

    async def _run_worker(self, on_serving: Callable[[], None]) -> int:
        async def hear_report() -> None:
            await own_end.recv(1)
            on_serving()

        own_end, workers_end = trio.socket.socketpair()
        descriptors = (self._listener.fileno(), workers_end.fileno())
        with own_end, workers_end:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(hear_report)
                ended = await trio.run_process(
                    [sys.executable, *sys.orig_argv[1:]],
                    env={**os.environ, _DESCRIPTORS: " ".join(map(str, descriptors))},
                    pass_fds=descriptors,
                    stdin=None,
                    check=False,
                    deliver_cancel=self._stop_worker,
                )
                nursery.cancel_scope.cancel()
        return ended.returncode

    async def _stop_worker(self, worker: trio.Process) -> None:
        worker.terminate()
        with trio.move_on_after(self._graceful_timeout + _EXIT_SECONDS):
            await self._impatient.wait()
        logger.warning("Killing worker %d, which has not stopped.", worker.pid)
        worker.kill()
