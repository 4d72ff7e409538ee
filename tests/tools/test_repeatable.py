"""Which of the shipped tools start again if their process dies during a call."""

import sys

from agui_trio import Agent
from agui_trio.middleware import SharedState
from agui_trio.testing import Scripted
from agui_trio.tools import Fetch, Shell, Skills, Todos, Workspace, ask_user
from agui_trio.tools.mcp import MCP, StdioServer

MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer()
for name, hints in {
    "read": ToolAnnotations(read_only_hint=True),
    "set": ToolAnnotations(idempotent_hint=True),
    "add": ToolAnnotations(destructive_hint=False),
    "unmarked": None,
}.items():
    server.add_tool(lambda: "", name=name, annotations=hints)
server.run()
"""


async def test_only_those_that_do_no_harm_twice(tmp_path):
    skill = tmp_path / "greet"
    skill.mkdir()
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Greet.\n---\nSay hello.")
    mcp = MCP({"mcp": StdioServer(sys.executable, ["-c", MCP_SERVER])}, wait=60)
    tools = [Workspace(tmp_path), Shell(tmp_path), Skills(skill), Fetch(), Todos(), ask_user, mcp]
    model = Scripted("Hello")
    await Agent(model, tools=tools, middleware=[SharedState()]).run("Hi")

    offered = model.requests[0].tools
    assert {"mcp__add", "mcp__unmarked", "write_file", "AGUISendStateDelta"} <= offered.keys()
    assert {name for name, tool in offered.items() if tool.repeatable} == {
        *("read_file", "list_files", "search_files", "load_skill", "read_skill_file", "fetch"),
        *("write_todos", "ask_user", "AGUISendStateSnapshot", "mcp__read", "mcp__set"),
    }
