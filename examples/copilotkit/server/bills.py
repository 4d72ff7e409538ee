"""An MCP App over stdio: a tool with a widget, and a tool that only the widget may call."""

from pathlib import Path
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.apps import Apps
from pydantic import BaseModel, Field

PAGE = "ui://bills/split.html"
People = Annotated[int, Field(ge=1, le=12)]

apps = Apps()
apps.add_html_resource(PAGE, Path(__file__).with_name("split.html").read_text("utf-8"))


class Split(BaseModel):
    total: float
    people: int
    each: float


@apps.tool(resource_uri=PAGE, visibility=["model"])
def split(total: float, people: People) -> Split:
    """Split a bill evenly, and show it to the user, who can change the number of people."""
    return Split(total=total, people=people, each=round(total / people, 2))


@apps.tool(resource_uri=PAGE, visibility=["app"])
def resplit(total: float, people: People) -> Split:
    """Split it again, for the widget's buttons."""
    return split(total, people)


if __name__ == "__main__":
    MCPServer("bills", extensions=[apps]).run()
