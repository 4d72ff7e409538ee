import pytest
import trio

from agui_trio.errors import ConfigurationError
from agui_trio.stores import Lease, ThreadKey, open_store

KEY = ThreadKey("ada", "t")


async def claim(store, key=KEY, name=None, **callbacks):
    lease = Lease(key, "run", **callbacks)
    await store.claim(lease, agent_id="default", name=name)
    return lease


async def write(store, key=KEY, entry=b"1", name=None):
    await store.append(await claim(store, key, name), entry, release=True)


async def refusal(address):
    """The one line with which opening the address fails."""
    with pytest.raises(ConfigurationError) as refused:
        async with open_store(address):
            pass
    assert "\n" not in refused.value.message
    return refused.value.message


async def until_unattended(store, seconds=10):
    with trio.fail_after(seconds):
        while not (keys := await store.unattended(100)):
            await trio.sleep(0.02)
    return keys


async def eventually(condition, seconds=15):
    with trio.fail_after(seconds):
        while not condition():
            await trio.sleep(0.02)
