"""Streams are read less often only while the process is busy."""

from contextlib import aclosing
from types import SimpleNamespace

import httpx
import pytest
import trio

from agui_trio.outbound import pacing, transport
from tests.support.model import fake_model

TOKENS = 100
GAP = 0.02


@pytest.mark.parametrize("busy", [False, True])
async def test_tokens_share_reads_under_load_and_none_is_lost(busy, autojump_clock, monkeypatch):
    cpu_seconds = trio.current_time if busy else lambda: 0
    clocks = SimpleNamespace(monotonic=trio.current_time, thread_time=cpu_seconds)
    monkeypatch.setattr(pacing, "time", clocks)
    monkeypatch.setattr(transport, "time", clocks)
    gates = [trio.Event() for _ in range(TOKENS)]
    answer = [item for gate in gates for item in (gate, b"x")]
    stays, leaves = [], []

    async def read(chunks, seconds):
        with trio.move_on_after(seconds):
            response = await direct.handle_async_request(httpx.Request("POST", model.url))
            async with aclosing(response):
                async for chunk in response.aiter_raw():
                    chunks.append(chunk)

    async with (
        fake_model(answer, answer) as model,
        transport.StreamingTransport() as direct,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(read, leaves, 1)  # it may hold the timer that the other shares
        nursery.start_soon(read, stays, 3)
        for gate in gates:
            await trio.sleep(GAP)
            gate.set()
    assert b"".join(stays) == b"x" * TOKENS and 0 < len(leaves) < len(stays)
    assert len(stays) < TOKENS / 2 if busy else len(stays) == TOKENS
