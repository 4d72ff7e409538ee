"""Whole threads, out of one store and into another: directly, or by way of a file."""

from .archive import archive_line, threads_in_archive
from .copying import copy_store, keys_of
from .page import PAGE_START, readable_thread
from .whole import Arrival, WholeThread, read_thread, write_thread

__all__ = [
    "PAGE_START",
    "Arrival",
    "WholeThread",
    "archive_line",
    "copy_store",
    "keys_of",
    "read_thread",
    "readable_thread",
    "threads_in_archive",
    "write_thread",
]
