"""Servers in processes of their own."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

from .needs import ROOT

_INHERITED_PREFIXES = ("AGUI_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def clean_environment(**extra):
    """The developer's own keys and settings never reach a test's server."""
    kept = {k: v for k, v in os.environ.items() if not k.upper().startswith(_INHERITED_PREFIXES)}
    return {**kept, "PYTHONPATH": str(ROOT), "COPILOTKIT_TELEMETRY_DISABLED": "true", **extra}


class Server:
    """A command that listens on `port`, in its own process group."""

    def __init__(self, command, port, *, env=None, cwd=None):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=clean_environment(**(env or {})),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def log(self):
        size = os.fstat(self._output.fileno()).st_size
        return os.pread(self._output.fileno(), size, 0).decode(errors="replace")

    def wait_until_ready(self, seconds=90):
        """Until it answers HTTP at all: a socket may listen before its worker has started."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 5) as probe:
                probe.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
                if probe.recv(1):
                    return self
            time.sleep(0.05)
        raise AssertionError(f"The server did not start:\n{self.log}")

    def signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal_group(signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._output.close()


@contextmanager
def hypercorn(app="agui_trio.app:app", *arguments, cwd, port=None, **env):
    """The stock command, ready to answer. Keyword arguments become its environment."""
    port = port or free_port()
    command = [sys.executable, "-m", "hypercorn", app, "--worker-class", "trio"]
    with Server([*command, "--bind", f"127.0.0.1:{port}", *arguments], port, env=env, cwd=cwd) as s:
        yield s.wait_until_ready()
