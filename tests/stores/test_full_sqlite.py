"""A SQLite store that has no more room."""

import resource
import shutil
from contextlib import contextmanager, nullcontext

import pytest

from agui_trio.errors import StoreError
from agui_trio.limits import MIB
from agui_trio.stores import SMALL_LETTER_BYTES, Lease, ThreadKey, open_store
from tests.stores.helpers import KEY, claim, write


@contextmanager
def largest_file(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.fixture(params=[1 * MIB, 8 * MIB, "disk"])
def limited(request, path, monkeypatch):
    """A limit on each file's size, or a small disk that holds only the store."""
    if request.param != "disk":
        return largest_file(request.param)
    real = shutil.disk_usage(path.parent)

    def usage(_):
        used = sum(file.stat().st_size for file in path.parent.iterdir())
        assert used <= 8 * MIB
        return real._replace(total=8 * MIB, used=used, free=8 * MIB - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return nullcontext()


async def test_a_full_store_stops_runs_and_deletes_and_so_has_room_again(limited, path):
    with limited:
        async with open_store(f"sqlite:{path}") as store:
            live = await claim(store)
            await store.append(live, b"1")
            large = await claim(store, ThreadKey("ada", "large"))
            for size in (100_000, 5000, 500):
                with pytest.raises(StoreError):
                    for _ in range(1000):
                        await store.append(large, bytes(size))
            assert await store.send(KEY, "stop", bytes(SMALL_LETTER_BYTES), room=1)
            await store.release(live)
            await store.claim(Lease(KEY, ""), agent_id="default", name=None)
            assert await store.delete(large.key)
            await write(store, large.key, bytes(300_000))
            assert (await store.read(KEY)).entries == [b"1"]
