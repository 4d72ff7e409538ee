"""Keeping room to delete in.

A delete is written to the write-ahead log first, and that log can only be emptied while the
database has room for what it holds. So the database stops growing before the disk is full.
"""

import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...limits import MIB
from ..backend import REPLY_SECONDS

_RESERVE_BYTES = 128 * MIB
_URGENT_BYTES = MIB // 4


def is_out_of_space(error: sqlite3.Error) -> bool:
    # The second is what a quota or a limit on a file's size gives.
    codes = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE
    return getattr(error, "sqlite_errorcode", None) in codes


def _largest_file() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


class Space:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self._path = path
        [(self._page_size,)] = db.execute("PRAGMA page_size").fetchall()
        self.measure()

    def measure(self, spare: int = 0) -> None:
        """Set how large the database may become."""
        disk = shutil.disk_usage(self._path)
        # A new page is in the log and in the database at once.
        growth = max(0, disk.free - min(_RESERVE_BYTES, disk.total // 4)) // 2
        size = min(self._path.stat().st_size + growth, _largest_file() - _URGENT_BYTES) + spare
        pages = max(1, min(size // self._page_size, 2**32 - 2))
        self._db.execute(f"PRAGMA max_page_count = {pages}").fetchall()

    def expect(self, size: int) -> None:
        """A large write that fails leaves the log large, which must not keep earlier ones in it."""
        if size > MIB:
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def empty_log(self) -> bool:
        """Returns false if a reader still needs the log, which holds deleted data too."""
        # Writers wait while this does, and a backup may read for minutes.
        with self._setting("busy_timeout", 100, int(REPLY_SECONDS * 1000)):
            [(busy, _, _)] = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return not busy

    @contextmanager
    def last_resort(self, *, urgent: bool) -> Iterator[None]:
        """Make what room there is, for a second try."""
        with suppress(sqlite3.Error):
            self.empty_log()
        self.measure(_URGENT_BYTES if urgent else 0)
        try:
            yield
        finally:
            with suppress(sqlite3.Error):
                self.empty_log()  # a write that failed may have taken all of the disk
            self.measure()

    @contextmanager
    def without_overwriting(self) -> Iterator[None]:
        """Zeroing a value takes its size in the log. Freeing it takes almost nothing."""
        with self._setting("secure_delete", "FAST", "ON"):
            yield

    @contextmanager
    def _setting(self, name: str, value: object, usual: object) -> Iterator[None]:
        self._db.execute(f"PRAGMA {name} = {value}").fetchall()
        try:
            yield
        finally:
            self._db.execute(f"PRAGMA {name} = {usual}").fetchall()
