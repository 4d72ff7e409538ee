"""``agui-trio serve``: the stock app on hypercorn, in this process or in workers."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import trio
import typer

from ..errors import ConfigurationError, unwrapped
from ..process import log_to_stderr, tune_for_serving
from .workers import STOP_SIGNALS, Parent, Workers, sharing_metrics

if TYPE_CHECKING:
    from hypercorn.config import Config

    from ..server import App

_KEEP_ALIVE_SECONDS = 75  # longer than a proxy keeps an idle connection, which is usually 60 s

_File = partial(typer.Option, exists=True, dir_okay=False)


def serve(
    agent: Annotated[
        str | None,
        typer.Argument(help="An agent or an app, as module:attribute, or an endpoint's URL."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    model: Annotated[str | None, typer.Option(help="PROVIDER:NAME, as in AGUI_MODEL.")] = None,
    store: Annotated[
        str | None, typer.Option(help="memory, sqlite:PATH, postgresql://... or redis://...")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, help="Serve in this many processes, replacing any that die."),
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Start again when a Python file or .env changes.")
    ] = False,
    graceful_timeout: Annotated[
        float, typer.Option(min=0, help="Seconds that live runs get at shutdown.")
    ] = 25,
    certfile: Annotated[Path | None, _File(help="A TLS certificate.")] = None,
    keyfile: Annotated[Path | None, _File(help="Its private key.")] = None,
    access_log: Annotated[bool, typer.Option("--access-log", help="Log each request.")] = False,
) -> None:
    """Serve an agent. Other settings come from AGUI_* variables and .env."""
    # Imported here, so that the other commands start without the web framework.
    from hypercorn.config import Config

    if (certfile is None) != (keyfile is None):
        raise ConfigurationError("--certfile and --keyfile go together.")
    if agent and model:
        raise ConfigurationError("Name an agent or --model, not both.")
    log_to_stderr()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    parent = Parent.of_this_process()
    config = Config.from_mapping(
        bind=[f"fd://{parent.listener_descriptor}" if parent else address],
        graceful_timeout=graceful_timeout,
        keep_alive_timeout=_KEEP_ALIVE_SECONDS,
        include_server_header=False,
        accesslog="-" if access_log else None,
        certfile=certfile,
        keyfile=keyfile,
    )
    if (workers or reload) and not parent:
        with _naming_the_address(address), sharing_metrics():
            sockets = config.create_sockets()
            (listener,) = sockets.secure_sockets or sockets.insecure_sockets
            listener.listen(config.backlog)  # connections wait here while a worker is replaced
            pool = Workers(listener, workers or 1, graceful_timeout=graceful_timeout, reload=reload)
            trio.run(pool.run_until_signalled)
        return

    from ..settings import Settings
    from ..stock import build_app

    given = {"agent": agent or (model and ""), "model": model, "store": store}
    settings = Settings.load({name: value for name, value in given.items() if value is not None})
    if settings.store == "memory" and (workers or 1) > 1:
        raise ConfigurationError(
            "Workers cannot share the memory store. Choose another with --store."
        )
    config.websocket_max_message_size = settings.limits.body_bytes
    if store:
        os.environ["AGUI_STORE"] = store  # for a module that calls create_app itself
    app = build_app(settings)
    tune_for_serving()
    with _naming_the_address(address):
        trio.run(_serve_until_stopped, app, config, parent)


@contextmanager
def _naming_the_address(address: str) -> Iterator[None]:
    try:
        with unwrapped():
            yield
    except OSError as error:
        raise ConfigurationError(f"Cannot serve on {address}: {error}") from None


async def _serve_until_stopped(app: "App", config: "Config", parent: Parent | None) -> None:
    from hypercorn.trio import serve as serve_app

    stopping = trio.Event()

    async def obey_signals() -> None:
        async for _ in signals:
            stopping.set()
            # A second one does not wait. But Ctrl-C reaches a worker twice, so its parent counts.
            if not parent:
                for number in STOP_SIGNALS:
                    signal.signal(number, signal.SIG_DFL)

    async def follow(parent: Parent) -> None:
        await parent.report_serving_and_wait_until_gone()
        stopping.set()

    with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
        async with trio.open_nursery() as watchers:
            watchers.start_soon(obey_signals)
            async with trio.open_nursery() as server:
                await server.start(partial(serve_app, app, config, shutdown_trigger=stopping.wait))
                if parent:
                    watchers.start_soon(follow, parent)
            watchers.cancel_scope.cancel()
