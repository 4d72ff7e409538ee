"""Tools that run on the server."""

from typing import TYPE_CHECKING

from ..lazy import lazy_exports
from .dependencies import Depends
from .function import Invocation, Tool, ToolHandler, ToolMiddleware, Toolset

if TYPE_CHECKING:
    from .ask import ask_user
    from .fetch import Fetch
    from .folder import SECRET_FILES
    from .shell import Shell
    from .skills import Skills
    from .todos import Todos
    from .workspace import Workspace

__all__ = [
    "SECRET_FILES",
    "Depends",
    "Fetch",
    "Invocation",
    "Shell",
    "Skills",
    "Todos",
    "Tool",
    "ToolHandler",
    "ToolMiddleware",
    "Toolset",
    "Workspace",
    "ask_user",
]

__getattr__ = lazy_exports(
    __name__,
    SECRET_FILES=".folder",
    Fetch=".fetch",
    Shell=".shell",
    Skills=".skills",
    Todos=".todos",
    Workspace=".workspace",
    ask_user=".ask",
)
