"""A short soak of the stock server, and proof that the soak's checks can fail."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the harness needs Linux", allow_module_level=True)

import uvloop

from benchmarks.soak.run import memory_grows, soak, unplanned_errors
from benchmarks.soak.visits import WEIGHTS


def test_a_short_soak_is_clean():
    found = uvloop.run(soak(seconds=12, runs=20))
    assert dict(found.faults) == {}
    assert set(found.visits) == {kind.__name__ for kind in WEIGHTS} | {"survive_a_kill"}


def test_a_slow_leak_is_told_from_caches_that_fill_early():
    assert memory_grows([100 + half / 2 for half in range(40)], seconds=1200)
    assert not memory_grows([min(60 + 10 * half, 120) for half in range(40)], seconds=1200)


def test_only_unplanned_exceptions_in_the_log_count():
    log = "benchmarks.soak.agents.PlannedError: a private detail\n    | KeyError: 3\n"
    assert unplanned_errors(log) == {"KeyError"}
