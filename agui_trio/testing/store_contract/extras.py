"""What is stored along with an entry."""

import time

import pytest

from ...errors import LeaseLostError
from ...stores import Cursor, Extras, Lease, Store
from .helpers import KEY, claim, write


class ExtrasContract:
    async def test_a_read_skips_to_the_latest_checkpoint(self, store: Store, peer: Store) -> None:
        lease = await claim(store)
        for entry, checkpoint in [(b"1", b"to 1"), (b"2", None), (b"3", b"to 3"), (b"4", None)]:
            await store.append(lease, entry, extras=Extras(checkpoint=checkpoint))
        await store.release(lease)
        for length, skip, expected in [
            (0, True, (3, b"to 3", [b"4"])),
            (2, True, (3, b"to 3", [b"4"])),
            (3, True, (3, None, [b"4"])),
            (4, True, (4, None, [])),
            (1, False, (1, None, [b"2", b"3", b"4"])),
        ]:
            log = await peer.read(KEY, Cursor(lease.end.epoch, length), skip=skip)
            assert (log.start, log.checkpoint, list(log.entries)) == expected
            assert log.reached == lease.end

        lease = Lease(KEY, "run")
        assert (await store.claim(lease, agent_id="a", name=None)).checkpoint == b"to 3"
        await store.append(lease, b"5", extras=Extras(checkpoint=b""))
        log = await peer.read(KEY)
        assert (log.checkpoint, list(log.entries), log.reached) == (b"", [], lease.end)

    async def test_an_attachment_is_kept_once_for_its_thread(
        self, store: Store, peer: Store
    ) -> None:
        lease, photo = await claim(store), bytes(range(256)) * 4096
        await store.append(lease, b"1", extras=Extras(attachments={"a": photo, "empty": b""}))
        await store.append(lease, b"2", sync=True, extras=Extras(attachments={"a": b"", "b": b"2"}))
        found = [await peer.attachment(KEY, digest) for digest in ("a", "empty", "b", "c")]
        assert found == [photo, b"", b"2", None]
        assert await peer.attachment(KEY._replace(owner="eve"), "a") is None
        assert await peer.attachment(KEY._replace(thread_id="other"), "a") is None
        assert await peer.thread_with(KEY.owner, "a") == KEY.thread_id
        assert await peer.thread_with(KEY.owner, "c") is await peer.thread_with("eve", "a") is None
        await store.delete(KEY)
        assert await peer.thread_with(KEY.owner, "a") is None

    async def test_counts_add_up_by_thread_and_by_owner(self, store: Store, peer: Store) -> None:
        large = 10**15 + 1
        for key, counts in [
            (KEY, {"in": large, "out": 1}),
            (KEY, {"in": 2, "free": 0}),
            (KEY._replace(thread_id="other"), {"out": 10}),
            (KEY._replace(owner="eve"), {"out": 100}),
        ]:
            await store.append(
                await claim(store, key), b"1", release=True, extras=Extras(counts=counts)
            )
        of_thread = {"in": large + 2, "out": 1, "free": 0}
        assert await peer.totals(KEY.owner, thread_id=KEY.thread_id) == of_thread
        await store.delete(KEY)
        assert await peer.totals(KEY.owner, thread_id=KEY.thread_id) == {}
        for since in (None, time.time() - 60):
            assert await peer.totals(KEY.owner, since=since) == of_thread | {"out": 11}
        assert await peer.totals(KEY.owner, since=time.time() + 3660) == {}

    async def test_a_refused_append_stores_no_extras(self, store: Store, peer: Store) -> None:
        old = await claim(store)
        await store.append(old, b"1")
        await peer.release(old)
        await claim(peer)
        await peer.send(KEY, "a", b"1", room=1)
        with pytest.raises(LeaseLostError):
            await store.append(old, b"2", extras=Extras(["a"], {"a": b"1"}, {"n": 1}, b"to 2"))
        log = await store.read(KEY)
        assert (list(log.entries), log.letters, log.checkpoint) == ([b"1"], ("a",), None)
        assert (await store.attachment(KEY, "a"), await store.totals(KEY.owner)) == (None, {})

    async def test_deleting_leaves_nothing_to_the_next_thread(self, store: Store) -> None:
        lease = await claim(store)
        await store.append(lease, b"old", extras=Extras([], {"a": b"1"}, {}, b"to 1"))
        await store.send(KEY, "a", b"1", room=1)
        await store.update(KEY, metadata={"a": 1})
        await store.release(lease, due_in=0)
        await store.delete(KEY)
        assert (await store.unattended(10), await store.owners()) == ([], [])
        await write(store, KEY, b"new")
        log = await store.read(KEY)
        assert (list(log.entries), log.letters, log.checkpoint) == ([b"new"], (), None)
        assert (await store.attachment(KEY, "a"), await store.letters(KEY)) == (None, {})
        assert (await store.list_threads(KEY.owner)).threads[0].metadata == {}
