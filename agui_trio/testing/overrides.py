"""Replacing a tool's dependency for the length of a test."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from ..tools.dependencies import REPLACEMENTS, Provider


@contextmanager
def override(dependency: Provider, replacement: Provider) -> Iterator[None]:
    """Inside the block, every tool in the process that depends on one gets the other."""
    with patch.dict(REPLACEMENTS, {dependency: replacement}):
        yield
