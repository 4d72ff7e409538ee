"""The Quart-Trio app, and the runtime's life inside it."""

import logging
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

import trio
from quart import Response, has_websocket_context, request, websocket
from quart_cors import cors
from quart_trio import QuartTrio

from ..actors import Agents, RestoreIdentity, Runtime, WhenBusy, open_runtime
from ..actors.runtime import named_agents
from ..errors import ConfigurationError, RequestError, unwrapped
from ..limits import Limits
from ..loops import Home, call_hook, entered_on_trio, has_host, run_on_trio
from ..settings import Settings
from ..stores import Store
from ..turn import Identity
from ..turn.contract import require_async
from .access import Access, ApiKeys, Identify
from .attachments import add_attachments
from .bridge import Bridge, pass_lifespan
from .configured import announced, identify_from, summary, transcriber_from
from .gate import Gate, GatedRequest
from .http import answer, error_response, json_response
from .hypercorn_cures import Connection, guard_connections, watch_for_worker_stop
from .jobs import Hook, Job, halves_on_host, on_host, with_jobs
from .markdown import markdown_operation
from .metrics import Metrics
from .operation import Operation, Service, Transcriber
from .path_ids import CONVERTERS
from .playground import add_playground
from .rejoin import add_rejoin_script
from .routes import ROUTES, at_root
from .signals import listen_for_stop
from .websocket import serve_websocket

_LAST_WORDS_SECONDS = 1.0  # of hypercorn's graceful timeout, to end runs and send their endings
_NOT_RUNNING = (
    "The runtime is not running. When the app is mounted in another, enter "
    "`async with app.running():` in the host's lifespan."
)

logger = logging.getLogger("agui_trio")


class App(QuartTrio):
    """Made by `create_app`. Add your own routes as on any Quart app."""

    def __init__(
        self,
        open_runtime: Callable[[], AbstractAsyncContextManager[Runtime]],
        access: Access,
        prefix: str,
        limits: Limits,
        transcriber: Transcriber | None,
        grace: float,
    ) -> None:
        super().__init__("agui_trio.server", static_folder=None)
        self.config["MAX_CONTENT_LENGTH"] = None  # the gate counts, before anything is buffered
        self.url_map.merge_slashes = False
        self.url_map.converters.update(CONVERTERS)
        self._jobs: list[Job] = []
        self._open_runtime = partial(with_jobs, open_runtime, self._jobs)
        self._access = access
        self._transcriber = transcriber
        self.public_url: str | None = None
        self._grace = grace
        self._stall_seconds = limits.stall_seconds
        self._home: Home | None = None
        self._service: Service | None = None
        self._gate = Gate(self.asgi_app, prefix, limits)
        self._serving = trio.CancelScope()
        self._stopped = trio.Event()
        self.asgi_app = self._gate  # type: ignore[method-assign, assignment]

        for route in ROUTES:
            self._add_operation(route.method, route.rule, route.operation)
        self._add_operation("POST", "/", at_root)
        self.add_websocket("/", "websocket", self._websocket)
        self.add_url_rule("/health", "health", self._health)
        self.register_error_handler(Exception, error_response)
        self.after_serving(self._stop)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if trio.lowlevel.in_trio_task():
            return await super().__call__(scope, receive, send)
        if scope["type"] == "lifespan":
            return await pass_lifespan(super().__call__, scope, receive, send)
        bridge = Bridge(scope, receive, send, self._stall_seconds)
        return await bridge.serve(super().__call__, self._home.run if self._home else run_on_trio)

    @property
    def service(self) -> Service:
        if self._service is None:
            logger.error(_NOT_RUNNING)
            raise RequestError(_NOT_RUNNING, status=503, code="NOT_RUNNING")
        return self._service

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Runtime]:
        """Keep the runtime open. Only a host that mounts this app has to enter this itself."""
        async with entered_on_trio(self._running()) as runtime:
            yield runtime

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Runtime]:
        with unwrapped():
            async with self._open_runtime() as runtime, trio.open_nursery() as nursery:
                nursery.start_soon(runtime.keep_readers_alive)
                is_signalled, is_shut_down = trio.Event(), trio.Event()
                if has_host():
                    await nursery.start(listen_for_stop, is_signalled)
                    nursery.start_soon(watch_for_worker_stop, is_signalled)
                    nursery.start_soon(
                        self._end_runs_at_signal, runtime, is_signalled, is_shut_down
                    )
                else:
                    self._attend_to_hypercorn(runtime, nursery)
                self._service = Service(runtime, self._access, self._transcriber, self.public_url)
                self._home = Home.current()
                try:
                    yield runtime
                    if is_signalled.is_set():  # the server has waited only for runs with readers
                        await is_shut_down.wait()
                finally:
                    self._service = self._home = self._gate.on_next_connection = None
                    nursery.cancel_scope.cancel()

    def _attend_to_hypercorn(self, runtime: Runtime, nursery: trio.Nursery) -> None:
        guard_connections()
        nursery.start_soon(self._gate.drop_stalled_readers)
        # Only through a connection can an app learn that hypercorn is shutting down.
        self._gate.on_next_connection = lambda connection: nursery.start_soon(
            self._end_runs_at_shutdown, runtime, connection
        )

    async def _end_runs_at_signal(
        self, runtime: Runtime, cue: trio.Event, done: trio.Event
    ) -> None:
        await cue.wait()
        await runtime.shut_down(self._grace)
        done.set()

    def _add_operation(self, method: str, rule: str, operation: Operation) -> None:
        async def view(**in_path: str) -> Response:
            return await answer(self.service, operation, request._get_current_object(), in_path)  # type: ignore[attr-defined]

        self.add_url_rule(rule, f"{method} {rule}", view, methods=[method])

    @property
    def runtime(self) -> Runtime:
        """For your own routes. Raises `RequestError` while the app is not running."""
        return self.service.runtime

    async def identify(self, asking: Any = None) -> Identity | None:
        """Check a request, by default the current one, as the app's own routes do.

        Raises `RequestError` if it is refused. An open server's callers have no identity.
        """
        if asking is None:
            asking = websocket if has_websocket_context() else request
        caller = await self._access.admit(asking)
        if not caller.headers.get("content-type", "").startswith("application/json"):
            self._access.check_origin(caller)  # no preflight has asked about it
        return caller.identity

    def job(self, function: Job) -> Job:
        """A decorator. Each process runs the function with the runtime, until that closes."""
        require_async("job", function)
        self._jobs.append(function)
        return function

    def before_serving(self, func: Hook) -> Hook:
        super().before_serving(on_host(func))
        return func

    def after_serving(self, func: Hook) -> Hook:
        super().after_serving(on_host(func))
        return func

    def while_serving(self, func: Hook) -> Hook:
        super().while_serving(partial(halves_on_host, func))
        return func

    async def _websocket(self) -> None:
        await serve_websocket(self.service, websocket._get_current_object())  # type: ignore[attr-defined]

    async def _health(self) -> Response:
        runtime = self.service.runtime
        statistics = runtime.statistics()
        health: dict[str, Any] = {
            "status": "ok" if runtime.accepting else "shutting down",
            "liveRuns": statistics.live_runs,
            "readers": statistics.readers,
        }
        return json_response(health, 200 if runtime.accepting else 503)

    async def _end_runs_at_shutdown(self, runtime: Runtime, connection: Connection) -> None:
        await connection.wait_for_shutdown()
        seconds = connection.graceful_timeout
        deadline = trio.current_time() + seconds
        await runtime.shut_down(max(0, seconds - _LAST_WORDS_SECONDS))
        await trio.sleep_until(deadline)
        self._gate.drop_readers_stalled_for(0)

    async def startup(self) -> None:
        await super().startup()  # first, since a continued run may need what the hooks open
        self._serving, self._stopped = trio.CancelScope(), trio.Event()
        await self.nursery.start(self._serve)

    async def _serve(self, task_status: trio.TaskStatus[None]) -> None:
        try:
            async with self.running():
                with self._serving:
                    task_status.started()
                    await trio.sleep_forever()
        finally:
            self._stopped.set()

    async def _stop(self) -> None:
        self._serving.cancel()
        await self._stopped.wait()


def create_app(
    agents: Agents | Runtime,
    *,
    store: str | Store | None = None,
    limits: Limits | None = None,
    retention: timedelta | None = None,
    when_busy: WhenBusy | None = None,
    identify: Identify | None = None,
    restore_identity: RestoreIdentity | None = None,
    allowed_hosts: Collection[str] | None = None,
    cors_origins: Collection[str] | None = None,
    public_url: str | None = None,
    prefix: str | None = None,
    metrics: bool | None = None,
    playground: bool | None = None,
    transcriber: Transcriber | None = None,
    grace: float = 5,
) -> App:
    """An ASGI app for one agent, a mapping of id to agent, or a runtime that is already open.

    What is not given comes from the `AGUI_` settings, in the environment or `.env`. Under a
    server on asyncio, live runs get `grace` seconds from the signal to stop.
    """
    settings = Settings.load(needs_keys=identify is None)
    identify = identify or identify_from(settings)
    transcriber = transcriber or transcriber_from(settings)
    allowed_hosts = settings.allowed_hosts if allowed_hosts is None else allowed_hosts
    cors_origins = settings.cors_origins if cors_origins is None else cors_origins
    prefix = settings.prefix if prefix is None else prefix
    playground = settings.playground if playground is None else playground
    opener: Callable[[], AbstractAsyncContextManager[Runtime]]
    if isinstance(agents, Runtime):
        if {store, limits, retention, when_busy, restore_identity} != {None}:
            raise ConfigurationError(
                "Give store, limits, retention, when_busy and restore_identity to open_runtime."
            )
        opener, limits = lambda: nullcontext(agents), agents.limits
    else:
        store, limits = store or settings.store, limits or settings.limits
        if restore_identity is None and isinstance(identify, ApiKeys):
            restore_identity = identify.restore
        opener = partial(
            open_runtime,
            named_agents(agents),
            store=store,
            limits=limits,
            retention=settings.retention if retention is None else retention,
            when_busy=when_busy or settings.when_busy,
            restore_identity=restore_identity,
            grace=0,  # by then the server has given its own
        )
    if transcriber is not None:
        require_async("transcriber", transcriber)
        transcriber = partial(call_hook, transcriber)
    if identify is not None:
        require_async("identify hook", identify)
    if isinstance(allowed_hosts, str) or isinstance(cors_origins, str):
        raise ConfigurationError("allowed_hosts and cors_origins are lists, not strings.")
    origins = [origin.rstrip("/").lower() for origin in cors_origins]
    if not all(origin.startswith(("http://", "https://")) for origin in origins):
        raise ConfigurationError(
            "AGUI_CORS_ORIGINS (cors_origins): name each origin in full, like https://app.example."
        )

    opener = partial(announced, opener, summary(store, identify, settings))
    app = App(opener, Access(identify, allowed_hosts, origins), prefix, limits, transcriber, grace)
    app.request_class = GatedRequest
    app.public_url = public_url or settings.public_url
    add_attachments(app, lambda: app.service.runtime)
    add_rejoin_script(app)
    if settings.metrics if metrics is None else metrics:
        Metrics().add_to(app)
    if playground:
        add_playground(app)
        app._add_operation("POST", "/playground/markdown", markdown_operation())
    if origins:
        cors(
            app,
            allow_origin=list(origins),
            allow_credentials=True,
            expose_headers=["Retry-After"],
            max_age=600,
        )
        app.before_websocket_funcs.clear()  # it refuses clients that are not browsers
    return app
