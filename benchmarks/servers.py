"""Starting the programs under test, pinned to one core, and reading what they use."""

import asyncio
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import psutil

from .load import BenchmarkError, Load
from .model import Model

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "benchmarks" / "peers"
CORES = sorted(os.sched_getaffinity(0))

OURS, MOUNTED, NODE = "agui-trio", "mounted", "copilotkit"
_HYPERCORN = [sys.executable, "-m", "hypercorn", "agui_trio.app:app", "--worker-class", "trio"]
_UVICORN = [sys.executable, "-m", "uvicorn", "--loop=uvloop", "--http=httptools", "--no-access-log"]
COMMANDS = {
    OURS: [*_HYPERCORN, "--bind", "127.0.0.1:PORT"],
    MOUNTED: [*_UVICORN, "benchmarks.mounted:app", "--port", "PORT"],
    NODE: ["node", str(PEERS / "copilotkit.mjs"), "PORT"],
    "pydantic-ai": [*_UVICORN, "benchmarks.peers.adapter:app", "--port", "PORT"],
    "fastapi": [*_UVICORN, "benchmarks.peers.baseline:app", "--port", "PORT"],
    "langgraph": [*_UVICORN, "benchmarks.peers.checkpointed:app", "--port", "PORT"],
}
LIBRARY = [sys.executable, "-m", "benchmarks.library"]
REDIS = ["redis-server", "--bind", "127.0.0.1", "--port", "PORT", "--appendonly", "yes"]


def install_node_peers() -> None:
    if not (PEERS / "node_modules").is_dir():
        if not shutil.which("npm"):
            sys.exit("These rows need Node 20 or later, and npm is not installed.")
        install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(install, cwd=PEERS, check=True)


def environment(model: Model) -> dict[str, str]:
    """Nothing is inherited, so no real key, address or proxy can reach a program under test."""
    return {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT),
        "NODE_ENV": "production",
        "COPILOTKIT_TELEMETRY_DISABLED": "true",
        "LANGSMITH_TRACING": "false",
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": "mock",
    }


def pinned(command: Sequence[str], cores: Sequence[int] = CORES[:1]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def prepare_process() -> None:
    """Allow many sockets, and make SIGTERM unwind as Ctrl-C does, so that no server outlives us."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@dataclass
class Server:
    process: psutil.Process
    folder: Path
    log_file: Path
    load: Load

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.load.port}"

    @property
    def log(self) -> str:
        return self.log_file.read_text()

    def tree(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu(self) -> float:
        """Seconds used by all its processes and threads, finer than the 10 ms of /proc."""
        # This is how Linux numbers the clock that clock_getcpuclockid(3) returns.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self.tree())

    def memory(self) -> int:
        """Resident bytes of all its processes, with shared pages split among their users."""
        return sum(process.memory_full_info().pss for process in self.tree())

    def sockets(self) -> list[tuple[int, int]]:
        """The local and remote port of each TCP connection that it holds."""
        held = [each for process in self.tree() for each in process.net_connections("tcp")]
        return [(each.laddr.port, each.raddr.port) for each in held if each.raddr]

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    async def settle(self) -> None:
        """Wait for work left from earlier requests to end."""
        for _ in range(100):
            before = self.cpu()
            await asyncio.sleep(0.05)
            if self.cpu() - before < 0.005:
                return


@asynccontextmanager
async def open_server(
    command: Sequence[str], env: Mapping[str, str], cores: Sequence[int] = CORES[:1]
) -> AsyncIterator[Server]:
    """Run a command, in an empty folder, with a free port for `PORT`, and wait for it to listen."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [word.replace("PORT", str(port)) for word in command]
    with TemporaryDirectory() as folder, NamedTemporaryFile(dir=folder) as log:
        child = await asyncio.create_subprocess_exec(
            *pinned(words, cores),
            env=env,
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        server = Server(psutil.Process(child.pid), Path(folder), Path(log.name), Load(port))
        try:
            while not _listens(port):
                if child.returncode is not None:
                    raise BenchmarkError(f"{' '.join(words)} did not start:\n{server.log}")
                await asyncio.sleep(0.01)
            yield server
        finally:
            server.load.close()
            server.kill()
            await child.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
