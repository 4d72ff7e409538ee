"""Clients resend a whole thread with each turn. What they sent last time is not validated again."""

from operator import eq
from typing import Any, NamedTuple

import orjson
from ag_ui.core import Message, RunAgentInput
from cachetools import LRUCache

from ..limits import MIB, Limits
from ..protocol import parse_run_input
from ..protocol.transcript import shared_start

_CACHED_BYTES = 4 * MIB
_FEWEST_MESSAGES = 20
_BYTES_PER_MESSAGE = 200  # what its objects take besides their text, at the scale of the rest


class _Sent(NamedTuple):
    raw: list[Any]
    messages: list[Message]
    size: int


_FIRST_REQUEST = _Sent([], [], 4096)
"""Many a thread gets no second request, so its first is only noted."""


class ResentMessages:
    def __init__(self) -> None:
        self._last = LRUCache[tuple[str, str], _Sent](_CACHED_BYTES, lambda sent: sent.size)

    def parse(self, owner: str, body: Any, limits: Limits) -> RunAgentInput:
        """`parse_run_input`, with the same result."""
        match body:
            case {"threadId": str(thread_id), "messages": list(raw)} if (
                len(raw) >= _FEWEST_MESSAGES
            ):
                key = owner, thread_id
            case _:
                return parse_run_input(body, limits)
        last = self._last.pop(key, None)
        same = shared_start(last.raw, raw, eq) if last else 0
        sent = parse_run_input(body, limits, last.messages[:same] if last else ())
        if last is None:
            self._last[key] = _FIRST_REQUEST
            return sent
        size = (last.size if same else 0) + len(orjson.dumps(raw[same:]))
        size += _BYTES_PER_MESSAGE * (len(raw) - same)
        if size <= _CACHED_BYTES // 2:
            self._last[key] = _Sent(last.raw[:same] + raw[same:], sent.messages.copy(), size)
        return sent
