"""A client for any AG-UI server, over SSE or WebSocket."""

from .blocking import BlockingClient, BlockingStream, BlockingThread, BlockingThreads
from .calls import CANCEL, ArgumentsError, Call, InterruptHandler
from .client import Client
from .stream import Stream
from .thread import Thread
from .threads import Threads, ThreadSummary
from .transport import TransportError

__all__ = [
    "CANCEL",
    "ArgumentsError",
    "BlockingClient",
    "BlockingStream",
    "BlockingThread",
    "BlockingThreads",
    "Call",
    "Client",
    "InterruptHandler",
    "Stream",
    "Thread",
    "ThreadSummary",
    "Threads",
    "TransportError",
]
