"""What a row of the tables is, and the bench on which it is measured."""

import asyncio
import json
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE
from typing import Any, Literal

import psutil

from .load import BenchmarkError
from .model import Model
from .script import Script
from .servers import COMMANDS, CORES, MOUNTED, NODE, OURS, Server, environment, open_server, pinned

Work = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Target:
    """A bound on one case's median: on its own, or compared with the best of some others."""

    case: Any
    relation: Literal[">=", "<="]
    bound: float | None
    against: Sequence[Any] = ()
    by: Literal["ratio", "difference"] = "ratio"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    measure: Callable[["Bench", Any], Awaitable[float]]
    cases: Sequence[Any]
    """Servers, sizes or variants: `measure` takes each in turn."""
    targets: Sequence[Target] = ()
    more_is_better: bool = False
    effort: int = 1
    """Multiplies the repeats, where the target lies close to the noise."""


@dataclass
class Bench:
    model: Model
    stack: AsyncExitStack
    seconds: float = 1
    """How long a measurement of throughput lasts, at least."""
    profiles: Path | None = None
    label: str = ""
    """The row and case being measured."""
    warnings: set[str] = field(default_factory=set)
    kept: dict[Any, Any] = field(default_factory=dict)

    async def once(self, key: Any, make: Callable[[], Awaitable[Any]]) -> Any:
        """Prepare something that later measurements share."""
        if key not in self.kept:
            self.kept[key] = await make()
        return self.kept[key]

    @asynccontextmanager
    async def fresh(self, name: str = OURS, **settings: str) -> AsyncIterator[Server]:
        """A new server that has answered one run."""
        if name in (OURS, MOUNTED) and "AGUI_AGENT" not in settings:
            settings["AGUI_MODEL"] = "openai-chat:mock"
        async with open_server(COMMANDS[name], environment(self.model) | settings) as server:
            try:
                await server.load.run(Script(10))
            except BenchmarkError as error:
                raise BenchmarkError(f"{error}\n{server.log}") from None
            yield server

    async def warm(self, name: str = OURS, **settings: str) -> Server:
        """A server that stays up, and has worked enough for a JIT to have compiled it."""

        async def start() -> Server:
            server = await self.stack.enter_async_context(self.fresh(name, **settings))
            seconds = self.seconds * (9 if name == NODE else 0.5)
            await repeat(lambda: server.load.run(Script(10)), seconds, 8)
            await repeat(lambda: server.load.run(Script(500)), seconds / 3, 2)
            return server

        server = await self.once((name, *settings.items()), start)
        await server.settle()
        return server

    async def job(self, *command: str, cores: Sequence[int] = CORES[:1]) -> dict[str, Any]:
        """Run a program that measures itself, and read the JSON that it prints."""
        child = await asyncio.create_subprocess_exec(
            *pinned(command, cores), env=environment(self.model), stdout=PIPE, stderr=PIPE
        )
        try:
            output, errors = await child.communicate()
        finally:
            if child.returncode is None:
                child.kill()
        if child.returncode:
            raise BenchmarkError(errors.decode())
        return json.loads(output)

    async def cpu_each(
        self, work: Work, *servers: Server, at_once: int = 1, longer: int = 1
    ) -> float:
        """The servers' CPU seconds for one piece of work, done over and over."""
        async with self.watching(*servers):
            before = sum(server.cpu() for server in servers)
            done = await repeat(work, self.seconds * longer, at_once)
            return (sum(server.cpu() for server in servers) - before) / done

    @asynccontextmanager
    async def watching(self, *servers: Server) -> AsyncIterator[None]:
        """Surrounds measured work: warns if something held it back, and profiles on request."""

        def others_cpu() -> float:
            core = psutil.cpu_times(percpu=True)[CORES[0]]
            return sum(core) - core.idle - core.iowait - sum(each.cpu() for each in servers)

        async with AsyncExitStack() as stack:
            if self.profiles and "agui_trio.app:app" in servers[0].process.cmdline():
                await stack.enter_async_context(_profiling(servers[0], self.profiles / self.label))
            self.model.paced_writes = self.model.late_writes = 0
            began, ours, others = time.monotonic(), time.process_time(), others_cpu()
            yield
            elapsed = time.monotonic() - began
            if others_cpu() - others > 0.05 + 0.1 * elapsed:
                self.warnings.add(f"{self.label}: other programs used the server's core")
            if time.process_time() - ours > 0.9 * elapsed:
                self.warnings.add(f"{self.label}: the mock and the load filled their core")
            if self.model.late_writes > 0.01 * self.model.paced_writes:
                self.warnings.add(f"{self.label}: the mock fell behind its pace")


async def repeat(work: Work, seconds: float, at_once: int) -> int:
    """Keep some pieces of work going for a time. Returns how many were done."""
    deadline = time.monotonic() + seconds

    async def worker() -> int:
        done = 0
        while not done or time.monotonic() < deadline:
            await work()
            done += 1
        return done

    return sum(await asyncio.gather(*(worker() for _ in range(at_once))))


@asynccontextmanager
async def _profiling(server: Server, name: Path) -> AsyncIterator[None]:
    """Sample the worker with py-spy into folded stacks, which speedscope and inferno open."""
    worker = max(server.tree(), key=lambda process: process.cpu_times().user)
    spy = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("py-spy"),
        *("record", "--nonblocking", "--rate=500", "--format=raw", f"--pid={worker.pid}"),
        f"--output={name}.folded",
        stdout=PIPE,
    )
    await spy.stdout.readline()  # its first line says that it is sampling
    try:
        yield
    finally:
        spy.send_signal(signal.SIGINT)
        await spy.communicate()
