"""The crossing between trio, threads and asyncio."""

from .home import Home, Homed, at_home
from .places import call_hook, on_asyncio, on_trio, wrong_loop_advice
from .sides import entered_on_trio, has_host, run_on_asyncio, run_on_host, run_on_trio
from .worker import call_in_thread

__all__ = [
    "Home",
    "Homed",
    "at_home",
    "call_hook",
    "call_in_thread",
    "entered_on_trio",
    "has_host",
    "on_asyncio",
    "on_trio",
    "run_on_asyncio",
    "run_on_host",
    "run_on_trio",
    "wrong_loop_advice",
]
