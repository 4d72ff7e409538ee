"""The example's agent: the demo's tools, and an MCP App. `AGUI_MODEL` gives it a real model."""

import os
import sys
from pathlib import Path

from agui_trio import Agent, Tool, Turn
from agui_trio.demo.script import script
from agui_trio.demo.tools import add_todo, ask_number, refund, weather
from agui_trio.terminals import terminal_for
from agui_trio.tools.mcp import MCP, StdioServer

BILLS = StdioServer(sys.executable, [str(Path(__file__).with_name("bills.py"))])


async def scripted(turn: Turn) -> None:
    """Stands in for a model: the demo's script, and a scene for the widget."""
    if turn.prompt.lower().startswith("split") and "bills__split" in turn.tools:
        if turn.history[-1].role == "user":
            await turn.call("bills__split", {"total": 84, "people": 3})
        else:
            await turn.say("Change the number of people, and the widget asks its own server.")
    elif turn.prompt.startswith("We are "):
        await turn.say(f"Noted: {turn.prompt}")
    else:
        await script(turn)


model = os.environ.get("AGUI_MODEL")
agent = Agent(
    terminal_for(model) if model else scripted,
    tools=[
        weather,
        Tool(refund, approval=True),
        ask_number,
        add_todo,
        MCP({"bills": BILLS}, apps=["bills"]),
    ],
)
