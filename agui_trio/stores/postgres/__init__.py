"""Threads in PostgreSQL, which several machines may share. Needs the extra `postgres`."""

from .database import PostgresBackend

__all__ = ["PostgresBackend"]
