"""Threads in one SQLite file, which the processes of one machine may share."""

from .database import SQLiteBackend

__all__ = ["SQLiteBackend"]
