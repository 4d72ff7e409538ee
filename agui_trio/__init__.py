"""A runtime and client for AG-UI, on trio."""

from typing import TYPE_CHECKING

from .actors import RunHandle, Runtime, open_runtime
from .agent import Agent
from .errors import AguiError, RunError, ToolError
from .lazy import lazy_exports
from .limits import Limits
from .loops import on_asyncio, on_trio
from .protocol import Reply
from .tools import Depends, Tool
from .turn import Identity, Profile, Turn

if TYPE_CHECKING:
    from .agent.in_process import RelayAgent
    from .agent.remote import RemoteAgent
    from .client import BlockingClient, Client
    from .server import create_app

__all__ = [
    "Agent",
    "AguiError",
    "BlockingClient",
    "Client",
    "Depends",
    "Identity",
    "Limits",
    "Profile",
    "RelayAgent",
    "RemoteAgent",
    "Reply",
    "RunError",
    "RunHandle",
    "Runtime",
    "Tool",
    "ToolError",
    "Turn",
    "create_app",
    "on_asyncio",
    "on_trio",
    "open_runtime",
]

__getattr__ = lazy_exports(
    __name__,
    BlockingClient=".client",
    Client=".client",
    RelayAgent=".agent.in_process",
    RemoteAgent=".agent.remote",
    create_app=".server",
)
