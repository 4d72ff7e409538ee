"""A real PostgreSQL server, and PgBouncer in front of it, on free loopback ports."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import psycopg

from .needs import require
from .processes import free_port

PASSWORD = "hunter2"

# Neither program runs as root.
_USER = "nobody" if os.geteuid() == 0 else None


def _program(name):
    """Debian keeps these off the path."""
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin")), Path("/usr/sbin")]
    found = [folder / name for folder in folders if (folder / name).exists()]
    return found[-1] if found else require(name)


def _new_folder():
    """pytest's own temporary folders are closed to other users."""
    folder = Path(tempfile.mkdtemp(prefix="agui-postgres-"))
    if _USER:
        shutil.chown(folder, _USER)
    return folder


def _launch(command, url, folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, user=_USER, cwd=folder, **quiet)
    deadline = time.monotonic() + 30
    while True:
        try:
            psycopg.connect(url).close()
            return process
        except psycopg.OperationalError:
            if time.monotonic() > deadline or process.poll() is not None:
                process.kill()
                raise
            time.sleep(0.02)


def _url(port):
    return f"postgresql://agui:{PASSWORD}@127.0.0.1:{port}/postgres"


class PostgresServer:
    """Runs inside `with`. Its data survives `crash()` and `start()`.

    Starting takes seconds, so share one and give each test its own `?schema=`.
    """

    def __init__(self, *, fsync=False, standby_of=None):
        self._fsync = fsync
        self._primary = standby_of
        self.port = free_port()
        self.url = _url(self.port)

    def __enter__(self):
        initdb = _program("initdb")
        self._folder = _new_folder()
        (self._folder / "password").write_text(PASSWORD)
        options = ["-U", "agui", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8"]
        command = [initdb, "-D", "data", "--no-sync", "--no-locale", *options]
        if self._primary:
            options = ["-d", self._primary.url, "--checkpoint=fast", "--write-recovery-conf"]
            command = [_program("pg_basebackup"), "-D", "data", "--no-sync", *options]
        subprocess.run(command, user=_USER, cwd=self._folder, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        # Without fsync a commit still reaches the kernel, so only a power cut could lose it.
        command = [_program("postgres"), "-D", "data", *options, "-c", f"fsync={self._fsync}"]
        self.process = _launch(command, self.url, self._folder)

    def crash(self):
        """What `pg_ctl stop -m immediate` does."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    @contextmanager
    def frozen(self):
        main = psutil.Process(self.process.pid)
        main.suspend()
        processes = [main, *main.children()]
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in processes:
                process.resume()

    def ask(self, statement):
        """The rows that a statement gives, if any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return None if cursor.description is None else cursor.fetchall()


@contextmanager
def pgbouncer(server):
    """The address of a pool by transaction, so small that its clients swap connections."""
    program, folder, port = _program("pgbouncer"), _new_folder(), free_port()
    (folder / "users").write_text(f'"agui" "{PASSWORD}"')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
        "default_pool_size = 2\nserver_round_robin = 1\nserver_login_retry = 1\n"
    )
    process = _launch([program, "pgbouncer.ini"], _url(port), folder)
    try:
        yield _url(port)
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)
