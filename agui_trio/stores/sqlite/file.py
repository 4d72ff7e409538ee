"""The file's format, and opening one."""

import errno
import os
import sqlite3
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ...errors import ConfigurationError
from ...limits import MIB
from ..backend import FORMAT_VERSION, REPLY_SECONDS, SECOND, check_format

APPLICATION_ID = int.from_bytes(b"AGUI")
OWNER_ONLY = 0o600

# An append writes to `entries` alone and a renewal to `leases` alone, so each dirties few pages.
_FORMAT_1 = f"""
CREATE TABLE threads (
    id INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    epoch TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    name TEXT,
    archived INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    UNIQUE (owner, thread_id)
);
CREATE INDEX by_owner ON threads (owner, archived, updated_at, thread_id);
CREATE INDEX by_agent ON threads (owner, agent_id, archived, updated_at, thread_id);
CREATE TABLE entries (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    position INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (thread, position)
);
CREATE TABLE leases (
    thread INTEGER PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    token TEXT NOT NULL,
    run_id TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    stop INTEGER NOT NULL DEFAULT 0
);
PRAGMA application_id = {APPLICATION_ID}
"""

# Every write of format 1 names one of the two renamed columns, so a process of that time can only
# fail. No statement here takes longer for a large file.
_FORMAT_2 = f"""
ALTER TABLE threads RENAME owner TO owner_id;
ALTER TABLE threads ADD metadata TEXT;
ALTER TABLE leases RENAME expires_at TO due_at;
ALTER TABLE leases RENAME stop TO mail;
ALTER TABLE leases ADD set_at INTEGER NOT NULL DEFAULT 0;
UPDATE leases SET set_at = due_at - {6 * SECOND};
CREATE INDEX by_due_time ON leases (due_at);
CREATE TABLE parts (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    position INTEGER,
    data BLOB NOT NULL,
    UNIQUE (thread, kind, name)
);
CREATE INDEX by_digest ON parts (name) WHERE kind = 'attachment';
CREATE TABLE thread_totals (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    name TEXT NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (thread, name)
) WITHOUT ROWID;
CREATE TABLE owner_totals (
    owner_id TEXT NOT NULL,
    hour INTEGER NOT NULL,
    name TEXT NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (owner_id, hour, name)
) WITHOUT ROWID
"""

_STEPS = [_FORMAT_1, _FORMAT_2]

_SETTINGS = f"""
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = {16 * MIB};
SELECT count(*) FROM leases; -- opens the write-ahead log, which a checkpoint cannot do
"""


def open_file(location: str) -> tuple[sqlite3.Connection, Path]:
    """Open a store, making or upgrading it as needed. Any other file is refused unchanged."""
    if location in ("", ":memory:"):
        raise ConfigurationError("sqlite: needs a file's path. To keep no file, use memory.")
    path = Path(location)
    try:
        path = _create(path)
        return _connect(path), path
    except (OSError, sqlite3.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ConfigurationError(f"Cannot keep threads in {path}: {reason}.") from error


def _create(path: Path) -> Path:
    # Only a new file is opened here: closing a descriptor drops the process's locks on its file.
    path = path.expanduser().resolve()
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, OWNER_ONLY))
    # SQLite would open it for reading, and leave read-only files beside it.
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return path


def _connect(path: Path) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        db = sqlite3.connect(
            path, timeout=REPLY_SECONDS, isolation_level=None, check_same_thread=False
        )
        on_failure.enter_context(closing(db))
        found = _format(db, path)
        if not found:
            path.chmod(OWNER_ONLY)  # SQLite gives the -wal and -shm files the same mode
        if found < FORMAT_VERSION:
            db.execute("BEGIN IMMEDIATE")
            # Looked at again, now that no other process can be doing the same.
            for step in _STEPS[_format(db, path) :]:
                for statement in step.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            db.execute("COMMIT")
        _enter_wal_mode(db)
        db.executescript(_SETTINGS)
        on_failure.pop_all()
    return db


def _format(db: sqlite3.Connection, path: Path) -> int:
    """That of an empty file is 0."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application or version or tables) and application != APPLICATION_ID:
        raise ConfigurationError(f"{path} is another program's database, not a thread store.")
    check_format(version, path)
    return int(version)


def _enter_wal_mode(db: sqlite3.Connection) -> None:
    # This pragma upgrades a read lock, so SQLite fails it at once rather than wait for a writer.
    deadline = time.monotonic() + REPLY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)
