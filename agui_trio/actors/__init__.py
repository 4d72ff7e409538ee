"""Runs as supervised actors. They run any ``async (Turn) -> None``, and know no HTTP or model."""

from .attendant import RestoreIdentity
from .dispatcher import WhenBusy
from .handle import RunHandle
from .request import Caller, RunRequest
from .runtime import Agents, Prompt, Runtime, Statistics, open_runtime
from .subscription import Subscription
from .user_threads import UserThreads

__all__ = [
    "Agents",
    "Caller",
    "Prompt",
    "RestoreIdentity",
    "RunHandle",
    "RunRequest",
    "Runtime",
    "Statistics",
    "Subscription",
    "UserThreads",
    "WhenBusy",
    "open_runtime",
]
