"""An agent for the stock app whose import takes out the one speed-up that `WITHOUT` names."""

import os

import httpx
import trio

from agui_trio import Agent
from agui_trio.outbound import sender
from agui_trio.server import hypercorn_speedups
from agui_trio.terminals import OpenAIChat


class StockTransport(httpx.AsyncHTTPTransport):
    def __init__(self) -> None:
        super().__init__(limits=httpx.Limits(max_connections=None, max_keepalive_connections=20))

    def close_idle(self) -> None:
        pass


match os.environ["WITHOUT"]:
    case "direct writes":
        hypercorn_speedups.DirectWriter.takes = lambda *_: False
    case "eager accepting":
        hypercorn_speedups._TrioForHypercorn.SocketListener = trio.SocketListener
    case "own transport":
        sender.StreamingTransport = StockTransport

AGENT = Agent(OpenAIChat("mock"))
