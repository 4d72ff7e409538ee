"""The agents that the stock app serves for the rows without a peer."""

import os

from agui_trio import Agent, RemoteAgent, Turn
from agui_trio.terminals import Anthropic, Gemini, OpenAI, OpenAIChat

from .toolkit import TOOLS

MODEL_URL = os.environ["OPENAI_BASE_URL"]
MOCK = {"base_url": MODEL_URL, "api_key": "mock"}
chat = OpenAIChat("mock", **MOCK)


async def pass_through(turn: Turn, call_next) -> None:
    await call_next(turn)


async def change_one_key(turn: Turn, call_next) -> None:
    await turn.set_state({**turn.state, "count": turn.state["count"] + 1})
    await call_next(turn)


async def reverse_rows(turn: Turn, call_next) -> None:
    await turn.update_state(lambda state: {"rows": state["rows"][::-1]})
    await call_next(turn)


async def fan_out(turn: Turn) -> None:
    if turn.depth or turn.messages[-1].role == "tool":
        return await turn.say("Done.")
    for _ in range(turn.forwarded_props["children"]):
        await turn.call("delegate", {"task": "Look."})
    return None


async def look_up(task: str) -> str:
    """Measure a task."""
    return f"{len(task)} characters"


AGENTS = {
    "default": Agent(chat),
    "OpenAI": Agent(OpenAI("mock", **MOCK)),
    "Anthropic": Agent(Anthropic("mock", **MOCK)),
    "Gemini": Agent(Gemini("mock", **MOCK)),
    "layered": Agent(chat, middleware=[pass_through] * 10),
    "stateful": Agent(chat, middleware=[change_one_key]),
    "equipped": Agent(chat, tools=[look_up, Agent(chat).as_tool("delegate", "Do a task.")]),
    "toolkit": Agent(chat, tools=TOOLS),
    "reversing": Agent(chat, middleware=[reverse_rows]),
    "fanning": Agent(fan_out, tools=[Agent(fan_out).as_tool("delegate", "Do a task.")]),
    "remote": RemoteAgent(f"{MODEL_URL}/run"),
}
