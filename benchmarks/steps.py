"""The cost of a stored step, one model call and one tool call, measured alike for each library."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing

STEPS = 20
"""In each run. A last model call then gives the answer."""
RESULTS = [f"The item {number} is in stock." for number in range(STEPS)]
_WARM_UP_RUNS, _RUNS = 3, 25


def _size(path: str) -> int:
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return database.execute(query).fetchone()[0]


def measured_runs(path: str, found: dict[str, float]) -> Iterator[str]:
    """Gives a thread id for each run to make, and then puts the cost of a step into `found`."""
    yield from (f"warm-up-{number}" for number in range(_WARM_UP_RUNS))
    size, began = _size(path), time.process_time()
    yield from (f"thread-{number}" for number in range(_RUNS))
    found["seconds"] = (time.process_time() - began) / (_RUNS * STEPS)
    found["bytes"] = (_size(path) - size) / (_RUNS * STEPS)
