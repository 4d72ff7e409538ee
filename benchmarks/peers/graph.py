"""The smallest LangGraph tool loop, on its SQLite checkpointers. Prints a step's cost as JSON."""

import asyncio
import json
import sys
import uuid
from collections.abc import Callable
from functools import wraps

from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from ..steps import RESULTS, STEPS, measured_runs


def look_up(item: int) -> str:
    """Look an item up."""
    return RESULTS[item]


def model(state: MessagesState) -> dict:
    step = len(state["messages"]) // 2
    call = {"name": "look_up", "args": {"item": step}, "id": f"call_{uuid.uuid4().hex}"}
    return {"messages": [AIMessage("", tool_calls=[call]) if step < STEPS else AIMessage("Done.")]}


def tool_loop(model: Callable, tools: list[Callable], route: Callable) -> StateGraph:
    loop = StateGraph(MessagesState).add_node("model", model).add_node(ToolNode(tools))
    loop.add_edge(START, "model").add_edge("tools", "model")
    return loop.add_conditional_edges("model", route)


def _request(thread: str) -> tuple[dict, dict]:
    options = {"configurable": {"thread_id": thread}, "recursion_limit": 3 * STEPS}
    return {"messages": [("user", "Go.")]}, options


def _check(state: MessagesState) -> None:
    assert [message.content for message in state["messages"] if message.type == "tool"] == RESULTS


def blocking(path: str, found: dict[str, float]) -> None:
    with SqliteSaver.from_conn_string(path) as saver:
        graph = tool_loop(model, [look_up], tools_condition).compile(saver)
        for thread in measured_runs(path, found):
            _check(graph.invoke(*_request(thread)))


def as_async(function: Callable) -> Callable:
    """Or LangGraph would pay for a thread on each call."""

    @wraps(function)
    async def twin(*arguments, **named):
        return function(*arguments, **named)

    return twin


async def on_asyncio(path: str, found: dict[str, float]) -> None:
    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        loop = tool_loop(as_async(model), [as_async(look_up)], as_async(tools_condition))
        graph = loop.compile(saver)
        for thread in measured_runs(path, found):
            _check(await graph.ainvoke(*_request(thread)))


if __name__ == "__main__":
    _, style, path = sys.argv
    found: dict[str, float] = {}
    asyncio.run(on_asyncio(path, found)) if style == "async" else blocking(path, found)
    print(json.dumps(found))
