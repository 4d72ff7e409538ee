"""One attempt's token usage, on its way into the log and into the store's totals."""

import logging
import time
from contextlib import suppress

from ag_ui.core import TokenUsage, aggregate_token_usage

from ..errors import StoreError
from ..journal.recorder import Recorder
from ..journal.records import Spent
from ..stores import Store, hour_of
from .usage import counts_of

logger = logging.getLogger("agui_trio")


class Meter:
    """Usage is counted in the same step as the entry that logs it, and so exactly once."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._uncounted: list[TokenUsage] = []
        self._start_from_log()

    def record(self) -> None:
        """Log what is new, ahead of the terminal event."""
        if new := self._take_new():
            with suppress(Exception):  # usage that no event can carry fails the run at its end
                sums = aggregate_token_usage(new)
                self._recorder.add(Spent(sums))
                self._uncounted += sums

    def note_ending(self) -> None:
        """The terminal event has been logged, with all the usage."""
        self._uncounted += self._take_new()

    def keep_only_valid(self) -> None:
        self.record()
        self._start_from_log()

    def take_counts(self) -> dict[str, int]:
        """What has been logged since the last call."""
        logged, self._uncounted = self._uncounted, []
        return counts_of(logged)

    def _start_from_log(self) -> None:
        self.usage = list(self._recorder.journal.tree.runs[-1].usage)
        self._seen = len(self.usage)

    def _take_new(self) -> list[TokenUsage]:
        new, self._seen = self.usage[self._seen :], len(self.usage)
        return new


async def count_without_thread(store: Store, owner: str, counts: dict[str, int]) -> None:
    """A suggestion's. It has been made and paid for, so it does not fail over this."""
    try:
        await store.add_totals(owner, hour_of(time.time()), counts)
    except StoreError:
        logger.exception("Could not count a suggestion's usage")
