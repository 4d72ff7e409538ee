"""An MCP server on the official SDK. With a port it speaks streamable HTTP, otherwise stdio."""

import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server import Server

PNG = "iVBORw0KGgo="
NAMES = ["whoami", "echo", "picture", "fail", "refuse", "data", "big", "wait", "crash"]
NAMES += ["get.item", "get_item", "get/item", "long" * 20]
TOOLS = [types.Tool(name=name, description=name, input_schema={"type": "object"}) for name in NAMES]
LETTERS = {"type": "object", "properties": {"text": {"type": "string", "pattern": r"^\p{L}+$"}}}
TOOLS += [
    types.Tool(name="letters", input_schema=LETTERS),
    types.Tool(name="broken", input_schema={"type": "object", "properties": {"a": {"type": "x"}}}),
]


async def list_tools(context, params):
    start = int((params and params.cursor) or 0)
    more = start + 6 < len(TOOLS)
    return types.ListToolsResult(
        tools=TOOLS[start : start + 6], next_cursor=str(start + 6) if more else None
    )


def text(value, **fields):
    return types.CallToolResult(content=[types.TextContent(text=value)], **fields)


async def call_tool(context, params):
    arguments = params.arguments or {}
    given = context.request.headers if context.request else os.environ
    match params.name:
        case "whoami":
            return text(f"{given.get('who')} {os.getpid()} {os.environ.get('HOST_ONLY')}")
        case "echo":
            return text(arguments["text"])
        case "big":
            return text("x" * 2_000_000)
        case "picture":
            blocks = [
                types.TextContent(text="A dot."),
                types.ImageContent(data=PNG, mime_type="image/png"),
                types.ImageContent(data="A" * 5_000_004, mime_type="image/png"),
                types.AudioContent(data=PNG, mime_type="audio/wav"),
                types.ResourceLink(name="dot", uri="pictures://dot"),
                types.EmbeddedResource(
                    resource=types.TextResourceContents(uri="notes://1", text="A note.")
                ),
            ]
            return types.CallToolResult(content=blocks)
        case "data":
            blocks = [types.TextContent(text=said) for said in arguments.get("texts", ())]
            structured = arguments.get("structured", {"n": 1})
            return types.CallToolResult(content=blocks, structured_content=structured)
        case "fail":
            return text(f"Bad key {given.get('api_token')}", is_error=True)
        case "refuse":
            raise MCPError(arguments["code"], f"Detail {given.get('api_token')}")
        case "wait":
            Path(arguments["marker"]).touch()
            try:
                await anyio.sleep_forever()
            finally:
                Path(arguments["marker"]).unlink()
        case "crash":
            os._exit(1)
    return text(params.name)


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]))
    else:
        anyio.run(serve_stdio)
