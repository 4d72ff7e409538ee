"""What the memory store forgets when it is full."""

import pytest
import trio

from agui_trio.errors import StoreError
from agui_trio.limits import MIB
from agui_trio.stores import SMALL_LETTER_BYTES, Extras, MemoryStore, ThreadKey
from tests.stores.helpers import KEY, claim, write

OTHER = ThreadKey("eve", "other")
MOST = bytes(MIB * 2 // 3)


@pytest.mark.parametrize("extras", [Extras(attachments={"a": MOST}), Extras(checkpoint=MOST)])
async def test_extras_count_once_toward_the_size(extras):
    store = MemoryStore(MIB)
    for _ in range(3):
        await store.append(await claim(store), b"1", release=True, extras=extras)
    await write(store, OTHER, MOST)
    assert await store.owners() == ["eve"]


async def test_a_thread_with_a_letter_stays_and_a_full_store_takes_a_small_one():
    store = MemoryStore(len(MOST) + 4096)
    await write(store)
    await store.send(KEY, "large", MOST, room=9)
    other = await claim(store, OTHER)
    with pytest.raises(StoreError):
        await store.append(other, MOST)
    with pytest.raises(StoreError):
        await store.send(KEY, "another", MOST, room=9)
    assert await store.send(KEY, "stop", bytes(SMALL_LETTER_BYTES), room=9)
    await store.append(await claim(store), b"2", extras=Extras(taken=["large", "stop"]))
    await store.append(other, MOST)


async def test_a_due_thread_stays_and_is_due_by_the_clock_of_trio(autojump_clock):
    store = MemoryStore(MIB)
    lease = await claim(store)
    await store.append(lease, MOST)
    await store.release(lease, due_in=3600)
    with pytest.raises(StoreError):
        await write(store, OTHER, MOST)
    await trio.sleep(3599)
    assert await store.unattended(9) == []
    await trio.sleep(2)
    assert await store.unattended(9) == [KEY]
