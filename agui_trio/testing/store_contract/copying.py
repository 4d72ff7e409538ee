"""What copying a store needs to read and to write."""

import time
from dataclasses import replace

from ...stores import Extras, Store, ThreadInfo, hour_of
from .helpers import AWKWARD, KEY, claim, listed, write


class CopyingContract:
    async def test_a_threads_attachments_are_listed(self, store: Store, peer: Store) -> None:
        assert await peer.attachments(KEY) == []
        extras = Extras(attachments=dict.fromkeys(AWKWARD, b"1"), checkpoint=b"1")
        await store.append(await claim(store), b"1", release=True, extras=extras)
        await store.send(KEY, "letter", b"1", room=1)
        await store.update(KEY, metadata={"a": 1})
        assert sorted(await peer.attachments(KEY)) == sorted(AWKWARD)
        assert await peer.attachments(KEY._replace(owner="eve")) == []

    async def test_one_thread_is_described_without_being_updated(
        self, store: Store, peer: Store
    ) -> None:
        lease = await claim(store)
        assert await peer.info(KEY) is None
        await store.append(lease, b"1", release=True)
        updated = await store.update(KEY, name="a:b", archived=True, metadata={"a": [1]})
        assert await peer.info(KEY) == await peer.info(KEY) == updated
        assert await peer.info(KEY._replace(owner="eve")) is None

    async def test_a_restored_thread_is_listed_and_expires_by_its_old_times(
        self, store: Store, peer: Store
    ) -> None:
        info = ThreadInfo(
            KEY.thread_id, "a", "é\0", True, 1e9 + 0.000001, 1.5e9 + 0.999999, {"": 1}
        )
        await store.restore(KEY, info, {"old": 1})
        assert (await peer.info(KEY), await peer.owners()) == (None, [])
        await write(store, KEY._replace(thread_id="newer"), b"1")
        await write(store, KEY, b"1", name="copy")
        await store.restore(KEY, info, {"old": 1, "in": 1})
        assert await peer.info(KEY) == info
        assert await listed(peer) == ["newer"]

        info, totals = replace(info, name=None, archived=False), {"in": 10**15 + 1, "a:b": 2}
        await store.restore(KEY, info, totals)
        assert await peer.info(KEY) == info
        assert await listed(peer, limit=1, agent_id="a") == ["newer", KEY.thread_id]
        assert await peer.totals(KEY.owner, thread_id=KEY.thread_id) == totals
        assert await peer.totals(KEY.owner) == {}
        assert (await peer.expire(1.6e9), await listed(peer)) == (1, ["newer"])

    async def test_an_owner_has_totals_by_the_hour_without_any_thread(
        self, store: Store, peer: Store
    ) -> None:
        now = time.time()
        hour = hour_of(now)
        for when, counts in [(hour - 30, {"a:b": 1}), (hour, {"a:b": 2, "c": 3}), (hour, {"c": 3})]:
            await store.add_totals(KEY.owner, when, counts)
        expected = {hour - 30: {"a:b": 1}, hour: {"a:b": 2, "c": 6}}
        assert await peer.hourly_totals(KEY.owner) == expected
        assert await peer.totals(KEY.owner, since=now) == expected[hour]
        assert await peer.hourly_totals("eve") == {}
        for owner in AWKWARD:
            await store.add_totals(owner, hour, {"c": 1})
        assert sorted(await peer.owners()) == sorted([KEY.owner, *AWKWARD])
