"""The index of threads that will need looking at."""

import time
from collections.abc import Mapping

import orjson

from ..backend import SECOND
from .server import Script, Server

_SCRIPT = Script("due.lua", when_full=True)


class DueIndex:
    """One sorted set of reminders, each `OWNER:THREAD:REASON`.

    In a cluster it cannot change in one step with a thread. So a reminder goes in before the write
    that may need it, and only the thread itself says whether it is due. The reason is unique to
    that write, so that no process drops another's reminder.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._keys = [f"{server.prefix}:{{due}}:{name}" for name in ("reminders", "changed_at")]
        self.unsent: dict[str, float | None] = {}

    def note(self, delays: Mapping[str, int | bool]) -> None:
        """Keep changes for the next exchange. `False` drops a reminder."""
        now = time.monotonic()
        for reminder, delay in delays.items():
            self.unsent[reminder] = None if delay is False else now + delay / SECOND

    def exchange(self, skip: int = 0, count: int = 0) -> list[str]:
        """Send the changes, and get some of the reminders whose time has come."""
        now = time.monotonic()
        delays = {
            reminder: None if due is None else int((due - now) * SECOND)
            for reminder, due in self.unsent.items()
        }
        [reply] = self._server.call([(_SCRIPT, self._keys, [orjson.dumps(delays), skip, count])])
        if isinstance(reply, Exception):
            raise reply
        self.unsent.clear()
        return [reminder.decode() for reminder in reply]
