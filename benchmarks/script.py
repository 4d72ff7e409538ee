"""What the mock model is to answer. A script travels to it as the user's message."""

import re
from functools import lru_cache
from typing import NamedTuple, Self

TOKEN_BYTES = 6
TOKENS = re.compile(rb"~[~0-9a-f]*")
"""Finds tokens in a stream, however the server groups them. Nothing else there has a tilde."""


@lru_cache(maxsize=256)
def numbered_text(tokens: int) -> bytes:
    """Each token holds its own number, so one that is lost, repeated or moved shows."""
    return b"".join(b"~%05x" % number for number in range(tokens))


class Script(NamedTuple):
    tokens: int
    rate: int = 0
    """Tokens per second; 0 sends all at once."""
    tool: str = ""
    """Send the tokens as this tool's `task` argument, `calls` times, instead of as text."""
    calls: int = 1
    twist: str = ""
    """`hold` pauses after one token, `timed` notes when each is sent; `refuse`, `cut` and
    `garble` are failures."""
    steps: int = 1
    """How many completions in a row make those calls."""

    @property
    def prompt(self) -> str:
        return f"script({','.join(map(str, self))})"

    @property
    def text(self) -> bytes:
        """What should reach the client."""
        return numbered_text(self.tokens) * self.calls * self.steps

    @classmethod
    def find(cls, request: bytes) -> Self | None:
        """What is left of the last script in a model request, after the tools' answers."""
        _, found, rest = request.rpartition(b"script(")
        if not found:
            return None
        tokens, rate, tool, calls, twist, steps = rest.partition(b")")[0].decode().split(",")
        left = int(steps) - rest.count(b'"tool_call_id"')
        return cls(int(tokens), int(rate), tool, int(calls), twist, left) if left > 0 else None
