"""Entries, leases and waiting."""

from contextlib import suppress

import pytest
import trio

from ...errors import LeaseLostError, ThreadBusyError
from ...limits import MIB
from ...stores import PIECE_BYTES, START, Cursor, Extras, Lease, Log, Store, ThreadKey
from .helpers import AWKWARD, KEY, SOON, assert_wakes, claim, listed, write


class LogContract:
    async def test_an_unknown_thread_is_empty(self, store: Store) -> None:
        log = await store.read(KEY)
        assert (log.end, list(log.entries), log.live_run_id) == (START, [], None)
        assert await store.send(KEY, "a", b"1", room=1) is False
        assert await store.letters(KEY) == {}
        assert await store.attachment(KEY, "a") is None
        assert await store.totals(KEY.owner) == await store.totals("", thread_id="t") == {}
        assert (await store.unattended(10), await store.owners()) == ([], [])
        assert await store.update(KEY, name="x") is None
        assert await store.delete(KEY) is False

    async def test_entries_come_back_whole_and_in_order(self, store: Store, peer: Store) -> None:
        entries = [b"", b"\0\xff", '"é😀"'.encode(), b'"%s"' % (b"x" * 12 * MIB)]
        entries += [b"%d" % number for number in range(12)]
        await write(store, KEY, *entries)
        first = await peer.read(KEY)
        assert (list(first.entries), first.end.length) == (entries[:4], len(entries))
        rest = await peer.read(KEY, first.reached)
        assert (list(rest.entries), rest.start, rest.reached) == (entries[4:], 4, first.end)

    async def test_a_piece_ends_with_the_entry_that_fills_it(self, store: Store) -> None:
        await write(store, KEY, *[bytes([n]) * (PIECE_BYTES // 2) for n in range(5)])
        log = await store.claim(Lease(KEY, "run"), agent_id="a", name=None)
        pieces = [log]
        while log.reached != log.end:
            pieces.append(log := await store.read(KEY, log.reached))
        assert [[entry[0] for entry in log.entries] for log in pieces] == [[0, 1], [2, 3], [4]]

    async def test_a_cursor_skips_only_what_it_has_seen(self, store: Store) -> None:
        await write(store, KEY, b"1", b"2")
        end = (await store.read(KEY)).end
        for after, expected in [
            (end, []),
            (Cursor(end.epoch, 1), [b"2"]),
            (Cursor(end.epoch, 3), [b"1", b"2"]),
            (Cursor(end.epoch, 10**30), [b"1", b"2"]),
            (Cursor("other", 1), [b"1", b"2"]),
        ]:
            assert list((await store.read(KEY, after)).entries) == expected
            lease = Lease(KEY, "run")
            log = await store.claim(lease, agent_id="a", name=None, after=after)
            assert (list(log.entries), log.end, lease.end) == (expected, end, end)
            await store.release(lease)

    async def test_a_run_is_live_until_its_last_append(self, store: Store, peer: Store) -> None:
        lease = await claim(store)
        await store.append(lease, b"1")
        assert (await peer.read(KEY)).live_run_id == "run"
        await store.append(lease, b"2", release=True)
        log = await peer.read(KEY)
        assert (log.live_run_id, log.end) == (None, lease.end)
        with pytest.raises(LeaseLostError):
            await store.append(lease, b"3")

    async def test_one_of_many_claims_wins(self, store: Store, peer: Store) -> None:
        winners = []

        async def compete(through: Store) -> None:
            with suppress(ThreadBusyError):
                winners.append((through, await claim(through)))

        async with trio.open_nursery() as nursery:
            for through in [store, peer] * 10:
                nursery.start_soon(compete, through)
        [(through, lease)] = winners
        await through.append(lease, b"1")

    async def test_an_old_lease_cannot_touch_the_next_run(self, store: Store, peer: Store) -> None:
        old = await claim(store)
        await store.append(old, b"1", release=True)
        new = await claim(peer)
        await store.release(old)
        with pytest.raises(LeaseLostError):
            await store.append(old, b"stale", release=True)
        await peer.append(new, b"2")
        assert list((await store.read(KEY)).entries) == [b"1", b"2"]

    async def test_simultaneous_runs_never_mix(self, store: Store, peer: Store) -> None:
        logs = {
            ThreadKey(f"user{n % 7}", str(n)): [b"[%d,%d]" % (n, step) for step in range(4)]
            for n in range(200)
        }
        async with trio.open_nursery() as nursery:
            for n, (key, entries) in enumerate(logs.items()):
                nursery.start_soon(write, store if n % 2 else peer, key, *entries)
        assert {key: list((await store.read(key)).entries) for key in logs} == logs

    async def test_ids_and_names_are_any_text(self, store: Store) -> None:
        keys = [ThreadKey(text, "t") for text in AWKWARD] + [ThreadKey("a", "b:t")]
        keys += [ThreadKey(KEY.owner, text) for text in AWKWARD]
        for number, key in enumerate(keys):
            await write(store, key, b"%d" % number, agent_id=key.thread_id, name=key.thread_id)
        for number, key in enumerate(keys):
            assert list((await store.read(key)).entries) == [b"%d" % number]
            [info] = (await store.list_threads(key.owner, agent_id=key.thread_id)).threads
            assert info.id == info.agent_id == info.name == key.thread_id
        assert await listed(store) == AWKWARD[::-1]
        for text in AWKWARD:
            lease = await claim(store, run_id=text)
            await store.send(KEY, text, b"letter", room=1)
            log = await store.read(KEY)
            assert (log.live_run_id, log.letters) == (text, (text,))
            assert await store.letters(KEY, [text]) == {text: b"letter"}
            extras = Extras(taken=[text], attachments={text: b"file"}, counts={text: 1})
            await store.append(lease, b"1", release=True, extras=extras)
            assert await store.attachment(KEY, text) == b"file"
        assert await store.totals(KEY.owner) == dict.fromkeys(AWKWARD, 1)
        assert sorted(await store.owners()) == sorted([*AWKWARD, KEY.owner])

    async def test_a_waiter_wakes_on_each_change(self, store: Store, peer: Store) -> None:
        lease = Lease(KEY, "run")
        await assert_wakes(peer, lambda: store.claim(lease, agent_id="a", name=None))
        await assert_wakes(peer, lambda: store.append(lease, b"1"))
        await assert_wakes(peer, lambda: store.send(KEY, "a", b"1", room=9))
        await assert_wakes(store, lambda: store.append(lease, b"2"))
        await assert_wakes(peer, lambda: store.release(lease))
        await assert_wakes(peer, lambda: store.send(KEY, "b", b"1", room=9))
        await assert_wakes(peer, lambda: claim(store))
        await assert_wakes(peer, lambda: store.delete(KEY))

    async def test_a_late_waiter_returns_at_once(self, store: Store, peer: Store) -> None:
        lease = await claim(store)
        await store.append(lease, b"1")
        with trio.fail_after(SOON):
            await peer.wait(KEY, Log(Cursor(lease.end.epoch, 0), [], "run"))

    async def test_deleting_ends_the_lease_and_the_epoch(self, store: Store, peer: Store) -> None:
        lease = await claim(store)
        await store.append(lease, b"old")
        assert await peer.delete(KEY) is True
        with pytest.raises(LeaseLostError):
            await store.append(lease, b"late")
        assert await listed(store, include_archived=True) == []
        await write(store, KEY, b"1", b"2")
        assert list((await store.read(KEY, lease.end)).entries) == [b"1", b"2"]

    async def test_a_deleted_run_is_told(self, store: Store, peer: Store) -> None:
        lost = trio.Event()
        await store.claim(Lease(KEY, "run", on_lost=lost.set), agent_id="a", name=None)
        assert await peer.delete(KEY) is False
        with trio.fail_after(SOON):
            await lost.wait()
