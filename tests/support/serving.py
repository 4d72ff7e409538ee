"""An app on a real loopback socket: inside the test's own trio run, or on uvicorn beside it."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager
from functools import partial

import httpx
import pytest
import trio
import uvicorn
from hypercorn.config import Config
from hypercorn.trio import serve

from agui_trio import create_app
from agui_trio.errors import unwrapped

_hosts = ["hypercorn"]


@pytest.fixture(params=["hypercorn", "uvicorn"])
def host(request):
    """Runs a test once on each. A module names it in `usefixtures`."""
    _hosts.append(request.param)
    yield request.param
    _hosts.pop()


def serving_app(app, **config_values):
    """Yields the base URL."""
    return {"hypercorn": on_hypercorn, "uvicorn": on_uvicorn}[_hosts[-1]](app, **config_values)


class _Uvicorn(uvicorn.Server):
    """It is told to stop, where the real one looks ten times a second."""

    def __init__(self, config):
        super().__init__(config)
        self.ready, self.done = threading.Event(), threading.Event()

    async def main_loop(self):
        self.ready.set()
        await asyncio.to_thread(self.done.wait)

    def serve_on(self, listener):
        try:
            self.run([listener])
        finally:
            self.ready.set()


@asynccontextmanager
async def on_uvicorn(app, **options):
    """On asyncio, in a thread. The app's trio is then not the test's, so share no trio object."""
    server = _Uvicorn(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener, unwrapped():
        async with trio.open_nursery() as nursery:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            nursery.start_soon(trio.to_thread.run_sync, server.serve_on, listener)
            try:
                await trio.to_thread.run_sync(server.ready.wait)
                assert server.started
                yield url
            finally:
                server.done.set()


@asynccontextmanager
async def on_hypercorn(app, **config_values):
    config = Config.from_mapping(
        {"bind": ["127.0.0.1:0"], "graceful_timeout": 0.1, "loglevel": "warning", **config_values}
    )
    done = trio.Event()
    with unwrapped():
        async with trio.open_nursery() as nursery:
            urls = await nursery.start(partial(serve, app, config, shutdown_trigger=done.wait))
            yield urls[0]
            done.set()


@asynccontextmanager
async def serving(agents, **options):
    """Yields an httpx client for `create_app(agents, **options)` on the memory store."""
    async with (
        serving_app(create_app(agents, **{"store": "memory", **options})) as url,
        httpx.AsyncClient(
            base_url=url, timeout=30, verify=False
        ) as http,  # no TLS: skip its set-up
    ):
        yield http
