"""``agui-trio serve``: the stock app on hypercorn, in this process."""

import signal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import trio
import typer

from ..errors import ConfigurationError, unwrapped
from ..process import log_to_stderr, tune_for_serving

if TYPE_CHECKING:
    from hypercorn.config import Config

    from ..server import App

_KEEP_ALIVE_SECONDS = 75  # longer than a proxy keeps an idle connection, which is usually 60 s
_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_File = partial(typer.Option, exists=True, dir_okay=False)


def serve(
    agent: Annotated[
        str | None, typer.Argument(help="module:attribute, or another AG-UI endpoint's URL.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    model: Annotated[str | None, typer.Option(help="PROVIDER:NAME, as in AGUI_MODEL.")] = None,
    store: Annotated[str | None, typer.Option(help="memory, sqlite:PATH or redis://...")] = None,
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

    from ..settings import Settings
    from ..stock import build_app

    if (certfile is None) != (keyfile is None):
        raise ConfigurationError("--certfile and --keyfile go together.")
    if agent and model:
        raise ConfigurationError("Name an agent or --model, not both.")
    log_to_stderr()
    given = {"agent": agent or (model and ""), "model": model, "store": store}
    settings = Settings.load({name: value for name, value in given.items() if value is not None})
    config = Config.from_mapping(
        bind=[f"[{host}]:{port}" if ":" in host else f"{host}:{port}"],
        graceful_timeout=graceful_timeout,
        keep_alive_timeout=_KEEP_ALIVE_SECONDS,
        websocket_max_message_size=settings.limits.body_bytes,
        include_server_header=False,
        accesslog="-" if access_log else None,
        certfile=certfile,
        keyfile=keyfile,
    )
    app = build_app(settings)
    tune_for_serving()
    try:
        with unwrapped():
            trio.run(_serve_until_signalled, app, config)
    except OSError as error:
        raise ConfigurationError(f"Cannot serve on {config.bind[0]}: {error}") from None


async def _serve_until_signalled(app: "App", config: "Config") -> None:
    from hypercorn.trio import serve as serve_app

    async def signalled() -> None:
        await anext(signals)
        for number in _SIGNALS:  # a second one does not wait
            signal.signal(number, signal.SIG_DFL)

    with trio.open_signal_receiver(*_SIGNALS) as signals:
        await serve_app(app, config, shutdown_trigger=signalled)
