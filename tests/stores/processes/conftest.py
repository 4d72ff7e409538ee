import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial

import pytest
import trio

from tests.stores.processes.browser import Browser
from tests.support.processes import Server, free_port, hypercorn
from tests.support.redis import RedisServer

STORES = ["sqlite", "redis"]
ALL_STORES = [*STORES, "postgres", "pgbouncer"]
AGENT = "tests.stores.processes.agent:agent"
ERRANDS = {"AGUI_AGENT": "tests.stores.processes.errands:agent", "AGUI_LIMITS__LEASE_SECONDS": "1"}

on_every_store = pytest.mark.parametrize("address", ALL_STORES, indirect=True)
on_one_store = pytest.mark.parametrize("address", ["sqlite"], indirect=True)


def stock_server(address, folder, *arguments, app="agui_trio.app:app", **settings):
    """Under hypercorn's command, or with ``app=None`` under ours."""
    settings = {"AGUI_STORE": address, "AGUI_AGENT": AGENT} | settings
    command = partial(hypercorn, app) if app else _serve
    return command(*arguments, cwd=folder, **settings)


@contextmanager
def _serve(*arguments, cwd, port=None, **env):
    port = port or free_port()
    command = [sys.executable, "-m", "agui_trio.cli", "serve", "--port", port, *arguments]
    with Server(command, port, env=env, cwd=cwd) as server:
        yield server.wait_until_ready()


def _address(request, path, schema, start_redis):
    fixture = request.getfixturevalue
    return {
        "sqlite": lambda: f"sqlite:{path}",
        "redis": lambda: start_redis().url,
        "postgres": lambda: f"{fixture('postgres').url}?schema={schema}",
        "pgbouncer": lambda: f"{fixture('pooled_url')}?schema={schema}",
    }[request.param]()


@pytest.fixture(params=STORES)
def address(request, path, schema):
    return _address(request, path, schema, partial(request.getfixturevalue, "redis"))


@pytest.fixture
async def start(address, tmp_path):
    """Starts stock servers on the store, all at once. Each comes with a `browser`."""

    async def start(count=1, arguments=(), **settings):
        servers = []

        async def launch():
            command = stock_server(address, tmp_path, *arguments, **settings)
            server = await trio.to_thread.run_sync(stack.enter_context, command)
            stack.callback(lambda: print(server.log))  # pytest shows it if the test fails
            server.browser = await stack.enter_async_context(Browser(server.url))
            servers.append(server)

        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(launch)
        return servers

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture(scope="module", params=ALL_STORES)
def two_servers(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        start_redis = partial(stack.enter_context, RedisServer(folder / "redis"))
        address = _address(request, folder / "threads.sqlite3", folder.name, start_redis)
        yield list(pool.map(stack.enter_context, [stock_server(address, folder) for _ in range(2)]))


@pytest.fixture
async def browsers(two_servers):
    """One for each of two servers that tests share. The thread "t" is deleted afterwards."""
    async with Browser(two_servers[0].url) as first, Browser(two_servers[1].url) as second:
        yield first, second
        await first.delete("/threads/t")
