"""A provider's token counts in AG-UI's accounting, where each is a total or a part of one."""

from collections.abc import Mapping
from typing import Any

from ..protocol.tokens import BYTES_PER_TOKEN, message_tokens, preamble_tokens
from ..turn import Turn

_MOST_TOKENS = 2**40  # a count beyond this is a server's slip, and sums must stay valid in JSON


def count(usage: Any, *path: str) -> int | None:
    """A number in a provider's usage, if it is there. Odd usage is not worth failing a run."""
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return usage if type(usage) is int else None


def total(usage: Any, *names: str) -> int:
    return sum(count(usage, name) or 0 for name in names)


def balanced(reported: Mapping[str, int | None]) -> dict[str, int]:
    """What the provider's total holds beyond input and output is reasoning that it left out."""
    counts = {k: n for k, n in reported.items() if n is not None and 0 <= n < _MOST_TOKENS}
    if "input_tokens" in counts and "output_tokens" in counts:
        named = counts["input_tokens"] + counts["output_tokens"]
        counts["total_tokens"] = max(named, counts.get("total_tokens", 0))
        if unnamed := counts["total_tokens"] - named:
            counts["output_tokens"] += unnamed
            counts["reasoning_tokens"] = counts.get("reasoning_tokens") or unnamed
        if counts.get("cached_input_tokens", 0) > counts["input_tokens"]:  # as Azure has reported
            counts["cached_input_tokens"] = counts["input_tokens"]
    return counts


def estimated(so_far: Mapping[str, int], turn: Turn, characters_written: int) -> dict[str, int]:
    """The counts of a response that ended before its provider gave the last of them."""
    read = so_far.get("input_tokens") or (
        preamble_tokens(turn.instructions, turn.tools.values())
        + sum(map(message_tokens, turn.messages))
    )
    written = max(so_far.get("output_tokens", 0), -(-characters_written // BYTES_PER_TOKEN))
    totals = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    return {**so_far, **totals}
