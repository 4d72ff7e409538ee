"""A user's program, for mypy and pyright in strict mode. It is checked, and never run."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any, assert_type

from ag_ui.core import BaseEvent, Event, Message, RunAgentInput, TextMessageContentEvent
from fastapi import FastAPI
from pydantic import BaseModel
from quart.wrappers import BaseRequestWebsocket

from agui_trio import (
    Agent,
    BlockingClient,
    Client,
    Depends,
    Identity,
    RelayAgent,
    RemoteAgent,
    Reply,
    Tool,
    Turn,
    create_app,
    on_asyncio,
    on_trio,
    open_runtime,
)
from agui_trio.middleware import Compaction, HideTools, Observe, ToolLoop
from agui_trio.terminals import Anthropic, Fallback, OpenAI
from agui_trio.testing import Call, Scripted, override
from agui_trio.turn import Pipeline


class Invoice(BaseModel):
    total: int


async def session() -> AsyncGenerator[str]:
    yield "session"


@on_asyncio
async def bill(total: int, turn: Turn, database: Annotated[str, Depends(session)]) -> Invoice:
    assert_type(await turn.ask("Why?"), str)
    assert_type(await turn.ask("Which?", list[int], expires_in=60), list[int])
    assert_type(await turn.ask("Anything?", {"type": "object"}), Any)
    with turn.step("billing"):
        await turn.update_state(lambda state: state)
    return assert_type(await turn.ask("What?", Invoice), Invoice)


async def choose(turn: Turn, call_next: Pipeline) -> None:
    turn.tool_choice = "bill"
    assert_type(await on_trio(bill)(1, turn, "session"), Invoice)
    await call_next(turn)


def show(event: Event) -> None:
    if isinstance(event, TextMessageContentEvent):
        assert_type(event.delta, str)


async def identify(request: BaseRequestWebsocket) -> Identity | None:
    return Identity(request.headers["x-user"])


async def relayed(request: RunAgentInput) -> AsyncGenerator[BaseEvent]:
    yield TextMessageContentEvent(message_id=request.run_id, delta="Hi")


gated = Tool(bill, approval=lambda given: given["total"] > 5, question=lambda given: f"{given}?")
agent = Agent(
    Fallback(Anthropic("a"), OpenAI("b")),
    instructions=lambda turn: turn.prompt,
    tools=[gated],
    middleware=[Observe(show), HideTools(gated), choose, ToolLoop(max_steps=3), Compaction(9000)],
    output=Invoice,
)
agui = create_app(
    {"default": agent, "near": RelayAgent(relayed), "far": RemoteAgent("http://localhost")},
    identify=identify,
)


@asynccontextmanager
async def lifespan(host: FastAPI) -> AsyncGenerator[None]:
    async with agui.running():
        yield


FastAPI(lifespan=lifespan).mount("/agui", agui)


async def embedded() -> None:
    assert_type((await agent.run("Go", user="ann")).result, Invoice | None)
    with override(session, lambda: "fake"):
        assert_type((await Agent(Scripted(Call("bill"), "Done.")).run("Go")).text, str)
    async with open_runtime(agent) as runtime:
        run = await runtime.start("Go")
        async with run.subscribe() as events:
            async for event in events:
                show(event)
        assert_type(await runtime.threads("ann").messages(run.thread_id), list[Message])


async def client(url: str) -> None:
    async with Client(url, tools=[bill]) as connection:
        assert_type(await connection.thread().send("Hi"), Reply)


def blocking_client(url: str) -> None:
    with BlockingClient(url, timeout=5) as connection:
        thread = connection.thread()
        assert_type(thread.send("Hi"), Reply)
        assert_type(thread.messages, Sequence[Message])
        assert_type(connection.threads.messages(thread.id), list[Message])
        with thread.stream("Hi") as stream:
            for event in stream:
                show(event)
