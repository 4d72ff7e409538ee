"""`GET /metrics`, for Prometheus. No thread, run or user is ever named in it."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from quart import Response
from quart_trio.wrappers import TrioResponse

from ..actors import Runtime
from ..errors import missing_extra

if TYPE_CHECKING:
    from .app import App

_SAMPLE_SECONDS = 0.1
# A remote agent may end a run with any code, and each label's value is kept for ever.
_MOST_CODES = 200
_IS_CODE = re.compile(r"\w{0,64}", re.ASCII).fullmatch
_SLOW_BUCKETS = [0.01 * 2**power for power in range(14)]
_QUICK_BUCKETS = [0.0005 * 2**power for power in range(15)]


class Metrics:
    """A runtime's `Monitor`. Processes that share `PROMETHEUS_MULTIPROC_DIR` report as one."""

    def __init__(self) -> None:
        try:
            from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
        except ImportError as error:
            raise missing_extra("GET /metrics", "metrics") from error
        self._registry = registry = CollectorRegistry()
        self._codes = {""}
        self._gauges = {
            field: Gauge(f"agui_{field}", meaning, registry=registry, multiprocess_mode="livesum")
            for field, meaning in [
                ("live_runs", "Runs that are going on."),
                ("waiting_runs", "Runs that are queued behind their thread's live run."),
                ("readers", "Open streams of events."),
            ]
        }
        self._endings = Counter(
            "agui_run_endings",
            "Runs that ended or were handed over.",
            ["agent", "ending", "code"],
            registry=registry,
        )
        self._continued = Counter(
            "agui_continued_runs",
            "Runs that went on after a crash or a handover.",
            ["agent"],
            registry=registry,
        )
        self._first_tokens = Histogram(
            "agui_first_token_seconds",
            "From the start of a run's attempt to its first token.",
            ["agent"],
            registry=registry,
            buckets=_SLOW_BUCKETS,
        )
        self._lag = Histogram(
            "agui_event_loop_lag_seconds",
            "How late a timer on the runtime's event loop fires.",
            registry=registry,
            buckets=_QUICK_BUCKETS,
        )
        self._store_calls = Histogram(
            "agui_store_seconds",
            "How long a call to the store takes.",
            ["operation"],
            registry=registry,
            buckets=_QUICK_BUCKETS,
        )

    def run_continued(self, agent_id: str) -> None:
        self._continued.labels(agent_id).inc()

    def first_token(self, agent_id: str, seconds: float) -> None:
        self._first_tokens.labels(agent_id).observe(seconds)

    def attempt_ended(self, agent_id: str, ending: str, code: str) -> None:
        if len(self._codes) < _MOST_CODES and _IS_CODE(code):
            self._codes.add(code)
        self._endings.labels(agent_id, ending, code if code in self._codes else "OTHER").inc()

    def store_answered(self, operation: str, seconds: float) -> None:
        self._store_calls.labels(operation).observe(seconds)

    def add_to(self, app: "App") -> None:
        from prometheus_client import CONTENT_TYPE_LATEST

        app.job(self._measure)

        @app.get("/metrics")
        async def metrics() -> Response:
            await app.identify()
            text = await trio.to_thread.run_sync(self._text)
            return TrioResponse(text, content_type=CONTENT_TYPE_LATEST)

    async def _measure(self, runtime: Runtime) -> None:
        runtime.report_to(self)
        while True:
            statistics = runtime.statistics()
            for field, gauge in self._gauges.items():
                gauge.set(getattr(statistics, field))
            await trio.sleep_until(due := trio.current_time() + _SAMPLE_SECONDS)
            self._lag.observe(trio.current_time() - due)

    def _text(self) -> bytes:
        from prometheus_client import CollectorRegistry, generate_latest, multiprocess

        if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
            return generate_latest(self._registry)
        for file in Path(folder).glob("gauge_livesum_*.db"):
            if _is_dead(process_id := int(file.stem.rpartition("_")[2])):
                with suppress(FileNotFoundError):  # another worker was quicker
                    multiprocess.mark_process_dead(process_id)  # type: ignore[no-untyped-call]
        multiprocess.MultiProcessCollector(everyones := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(everyones)


def _is_dead(process_id: int) -> bool:
    try:
        os.getpgid(process_id)
    except ProcessLookupError:
        return True
    return False
