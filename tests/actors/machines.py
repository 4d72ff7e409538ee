"""Runtimes that share a store, and that can die."""

from contextlib import asynccontextmanager

import trio

from agui_trio import open_runtime
from agui_trio.errors import StoreError, unwrapped
from agui_trio.stores import MemoryStore, Store


class Plug(Store):
    """One process's way to a shared store. Once pulled, nothing gets through and leases expire."""

    def __init__(self, shared, nursery):
        self._shared, self._nursery = shared, nursery
        self._leases = []
        self._is_pulled = False

    def pull(self):
        self._is_pulled = True
        self._nursery.start_soon(self._expire)

    async def _expire(self):
        await trio.sleep(self.lease_seconds)
        for lease in self._leases:
            await self._shared.release(lease, due_in=0)

    def __getattribute__(self, name):
        if name not in Store.__abstractmethods__:
            return super().__getattribute__(name)

        async def through(*arguments, **options):
            if self._is_pulled:
                if name == "release":
                    return None
                raise StoreError
            if name == "claim":
                self._leases.append(arguments[0])
            return await getattr(self._shared, name)(*arguments, **options)

        return through


Plug.__abstractmethods__ = frozenset()


class Machines:
    def __init__(self, agents, nursery, options):
        self.store = MemoryStore()
        self._agents, self._nursery, self._options = agents, nursery, options
        self._running = {}

    async def start(self, **options):
        return await self._nursery.start(self._serve, self._options | options)

    async def _serve(self, options, task_status):
        plug = Plug(self.store, self._nursery)
        async with open_runtime(self._agents, store=plug, grace=0, **options) as runtime:
            self._running[runtime] = plug, killed = plug, trio.Event()
            task_status.started(runtime)
            await killed.wait()

    async def kill(self, runtime):
        plug, killed = self._running.pop(runtime)
        plug.pull()
        killed.set()
        await trio.testing.wait_all_tasks_blocked()


@asynccontextmanager
async def machines(agents, **options):
    with unwrapped(), trio.fail_after(1000):
        async with trio.open_nursery() as nursery:
            yield Machines(agents, nursery, options)
            nursery.cancel_scope.cancel()
