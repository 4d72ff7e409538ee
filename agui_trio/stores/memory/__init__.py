"""Threads in this process's memory, up to a size."""

from .store import MemoryStore

__all__ = ["MemoryStore"]
