"""What each operation on a thread costs over HTTP, on a short thread and on a long one."""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count, cycle
from typing import Any

import httpx

from .bench import Bench, Row, Target
from .load import run_input
from .peer_rows import SENTENCE, TURN, take_turn
from .servers import Server

TURNS = (100, 1000)


@dataclass
class Thread:
    server: Server
    http: httpx.AsyncClient
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    messages: list[Any] = field(default_factory=list)
    numbers: count = field(default_factory=count)
    branches: Any = None

    async def ask(self, method: str, path: str = "", **json: Any) -> Any:
        response = await self.http.request(method, f"/threads/{self.id}{path}", json=json or None)
        return response.raise_for_status().content and response.json()

    async def regenerate(self) -> None:
        body = run_input(self.messages[:-1], self.id)
        await (await self.server.load.post("/agent/default/run", body, TURN.text)).checked()

    async def switch(self) -> None:
        if self.branches is None:
            await self.regenerate()
            listed = (await self.ask("GET", "/branches"))["branches"]
            self.branches = cycle(branch["id"] for branch in listed)
        await self.ask("PATCH", branch=next(self.branches))

    async def edit_state(self) -> None:
        delta = [{"op": "add", "path": "/count", "value": next(self.numbers)}]
        await self.ask("PATCH", "/state", delta=delta)


OPERATIONS: dict[str, Callable[[Thread], Awaitable[object]]] = {
    "branches": lambda thread: thread.ask("GET", "/branches"),
    "runs": lambda thread: thread.ask("GET", "/runs"),
    "a page of messages": lambda thread: thread.ask("GET", "/messages?limit=50"),
    "usage": lambda thread: thread.ask("GET", "/usage"),
    "a rating": lambda thread: thread.ask(
        "POST", "/ratings", messageId=thread.messages[1]["id"], rating=1
    ),
    "a state edit": Thread.edit_state,
    "a regenerate": Thread.regenerate,
    "a branch switch": Thread.switch,
    "a post": lambda thread: thread.ask("POST", "/messages", content=SENTENCE),
}
CASES = {f"{name}, {turns:,} turns": (name, turns) for name in OPERATIONS for turns in TURNS}


async def operation(bench: Bench, case: str) -> float:
    (name, turns), server = CASES[case], await bench.warm()

    async def converse() -> Thread:
        http = await bench.stack.enter_async_context(httpx.AsyncClient(base_url=server.url))
        thread = Thread(server, http)
        for _ in range(turns):
            await take_turn(server.load, thread.id, thread.messages)
        return thread

    thread = await bench.once(("operated thread", turns), converse)
    await OPERATIONS[name](thread)
    before = server.cpu()
    for _ in range(times := 10):
        await OPERATIONS[name](thread)
    return 1000 * (server.cpu() - before) / times


ROWS = [
    Row(
        "operations",
        "An operation on a thread",
        "CPU ms",
        operation,
        [*CASES],
        [Target(f"{name}, 1,000 turns", "<=", 12, [f"{name}, 100 turns"]) for name in OPERATIONS],
    )
]
