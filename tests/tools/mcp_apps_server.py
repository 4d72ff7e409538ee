"""An MCP server with a widget, on the official SDK. It notes each call in the file `CALLS`."""

import os
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server import MCPServer
from mcp.server.apps import Apps, ResourceCsp, client_supports_apps
from mcp.server.mcpserver import Context

PAGE = "ui://shop/cart.html"
apps = Apps()
apps.add_html_resource(PAGE, "<p>Été</p>", csp=ResourceCsp(resource_domains=["cdn.example"]))
apps.add_html_resource("ui://shop/admin.html", "<p>Admin</p>")


def noted(name, text="", **structured):
    with Path(os.environ["CALLS"]).open("a") as calls:
        print(name, file=calls)
    return types.CallToolResult(
        content=[types.TextContent(text=text or name)],
        structured_content=structured,
        _meta={"view": name},
    )


@apps.tool(resource_uri=PAGE, visibility=["model"])
def show_cart(context: Context, size: int = 1) -> Any:
    token = f"Bearer {os.environ['api_token']}"  # noqa: SIM112
    return noted("show_cart", drawn=client_supports_apps(context), token=token, pad="x" * size)


@apps.tool(resource_uri=PAGE, visibility=["app"])
def refresh() -> Any:
    return noted("refresh", items=2)


@apps.tool(resource_uri="ui://shop/admin.html")
def admin() -> Any:
    return noted("admin")


server = MCPServer("shop", extensions=[apps])


@server.tool()
def pay(amount: int) -> Any:
    return noted("pay", f"Paid {amount}")


@server.tool(meta={"ui/resourceUri": PAGE})
def older() -> Any:
    return noted("older")


@server.resource("secrets://keys")
def keys() -> str:
    return "keys"


if __name__ == "__main__":
    server.run()
