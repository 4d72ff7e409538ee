"""Letters, and threads that need a holder."""

from contextlib import suppress

import pytest
import trio

from ...errors import InboxFullError
from ...limits import MIB
from ...stores import Extras, Lease, Store, ThreadKey
from .helpers import AWKWARD, KEY, SOON, claim, write


class InboxContract:
    async def test_letters_wait_in_order_until_taken(self, store: Store, peer: Store) -> None:
        await write(store, KEY, b"1")
        sent = {"z": b"", "a": b"\0\xff" * MIB, "m": b"3"}
        for letter_id, letter in sent.items():
            assert await peer.send(KEY, letter_id, letter, room=3) is True
        assert await peer.send(KEY, "a", b"again", room=3) is True
        with pytest.raises(InboxFullError):
            await peer.send(KEY, "more", b"4", room=3)
        assert list((await store.letters(KEY)).items()) == list(sent.items())
        assert list(await store.letters(KEY, ["m", "unknown", "z"])) == ["z", "m"]
        assert await store.letters(KEY, []) == {}

        lease = Lease(KEY, "run")
        assert (await store.claim(lease, agent_id="a", name=None)).letters == ("z", "a", "m")
        await store.append(lease, b"2", extras=Extras(taken=["z", "m", "unknown"]))
        await peer.send(KEY, "z", b"anew", room=3)
        assert (await peer.read(KEY)).letters == ("a", "z")

    async def test_senders_at_once_keep_to_the_room(self, store: Store, peer: Store) -> None:
        accepted = []

        async def send(through: Store, letter_id: str) -> None:
            with suppress(InboxFullError):
                await through.send(KEY, letter_id, b"1", room=5)
                accepted.append(letter_id)

        await write(store, KEY, b"1")
        async with trio.open_nursery() as nursery:
            for number, through in enumerate([store, peer] * 10):
                nursery.start_soon(send, through, str(number))
        assert len(accepted) == 5
        assert sorted(await store.letters(KEY)) == sorted(accepted)

    async def test_the_holder_is_told_of_each_letter(self, store: Store, peer: Store) -> None:
        told = trio.Event()
        lease = Lease(KEY, "run", on_mail=lambda: told.set())
        await store.claim(lease, agent_id="a", name=None)
        assert await peer.send(KEY._replace(owner="eve"), "stop", b"1", room=1) is False
        await trio.sleep(0.15)
        assert not told.is_set()
        for sender in (peer, store, peer):
            assert await sender.send(KEY, "stop", b"1", room=1)
            with trio.fail_after(SOON):
                await told.wait()
            told = trio.Event()
            await store.append(lease, b"1", extras=Extras(taken=["stop"]))

    async def test_a_letter_outlasts_a_claim_that_wrote_nothing(self, store: Store) -> None:
        lease = await claim(store)
        await store.send(KEY, "a", b"1", room=9)
        await store.release(lease, due_in=0)
        assert await store.send(KEY, "b", b"1", room=9) is False
        assert (await store.unattended(10), await store.owners()) == ([], [])
        await write(store, KEY, b"1", name="Named by this claim")
        assert await store.letters(KEY) == {"a": b"1"}
        assert (await store.list_threads(KEY.owner)).threads[0].name == "Named by this claim"

    async def test_a_handed_over_thread_shows_at_once(self, store: Store, peer: Store) -> None:
        keys = [ThreadKey(text, text) for text in AWKWARD]
        for key in keys:
            lease = await claim(store, key)
            await store.append(lease, b"1")
            await store.release(lease, due_in=0)
        assert sorted(await peer.unattended(100)) == sorted(keys)
        assert len(await peer.unattended(3)) == 3
        leases = [await claim(peer, key) for key in keys[1:]]
        assert await store.unattended(1) == keys[:1]
        for lease in leases:
            await peer.release(lease)
        assert await store.unattended(100) == keys[:1]

    async def test_a_thread_becomes_unattended_in_its_time(self, store: Store, peer: Store) -> None:
        span, leases = store.lease_seconds, {}
        names = "idle", "live", "soon", "put off", "left", "left by append", "sent", "answered"
        for name in names:
            leases[name] = await claim(store, ThreadKey("ada", name))
            await store.append(leases[name], b"1", release=name in ("idle", "sent", "answered"))
        began = trio.current_time()
        for name in {*names} - {"idle", "soon"}:
            await peer.send(leases[name].key, "a", b"1", room=9)
        await store.release(leases["soon"], due_in=span)
        await store.release(leases["put off"], due_in=3600)
        await peer.send(leases["put off"].key, "b", b"1", room=9)
        await store.release(leases["left"])
        await store.append(leases["left by append"], b"2", release=True)
        answering = await claim(peer, leases["answered"].key, run_id="")
        await peer.append(answering, b"2", release=True, extras=Extras(taken=["a"]))
        assert await peer.unattended(10) == [] or trio.current_time() - began > span * 0.9

        await trio.sleep(span * 0.6)
        await peer.send(leases["sent"].key, "b", b"1", room=9)
        await trio.sleep(span * 0.5)
        found = sorted(key.thread_id for key in await peer.unattended(10))
        assert found == ["left", "left by append", "sent", "soon"]
