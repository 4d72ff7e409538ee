"""Threads in Redis or Valkey, which several machines may share. Needs the extra `redis`."""

from .database import RedisBackend

__all__ = ["RedisBackend"]
