"""Listing, updating and expiring threads."""

import time
from typing import Any

import pytest
import trio

from ...errors import RequestError
from ...stores import Store, ThreadKey
from .helpers import KEY, claim, listed, write


class CatalogContract:
    async def test_a_thread_exists_from_its_first_entry(self, store: Store) -> None:
        lease = await claim(store)
        assert await listed(store) == []
        assert await store.update(KEY, name="x") is None
        await store.release(lease)
        await write(store, KEY, b"1", agent_id="first", name="First")
        await write(store, KEY, b"2", agent_id="second", name="Second")
        [info] = (await store.list_threads(KEY.owner)).threads
        assert (info.agent_id, info.name, info.archived) == ("first", "First", False)
        assert time.time() - 60 < info.created_at < info.updated_at < time.time() + 60

    async def test_listing_is_filtered_paged_and_latest_first(self, store: Store) -> None:
        for name in "abcde":
            await write(store, ThreadKey("ada", name), b"1", agent_id="x" if name < "d" else "y")
        await write(store, ThreadKey("eve", "f"), b"1", agent_id="x")
        await store.update(ThreadKey("ada", "b"), archived=True)
        await write(store, ThreadKey("ada", "a"), b"2")
        assert await listed(store) == list("aedc")
        assert await listed(store, include_archived=True) == list("abedc")
        assert await listed(store, agent_id="x") == list("ac")
        assert await listed(store, agent_id="x", include_archived=True) == list("abc")
        with pytest.raises(RequestError):
            await store.list_threads("ada", cursor="nonsense")

    async def test_only_a_run_counts_as_an_update(self, store: Store) -> None:
        await write(store, KEY, b"1")
        before = await store.list_threads(KEY.owner)
        await store.append(await claim(store, run_id=""), b"2", release=True)
        assert await store.list_threads(KEY.owner) == before

    async def test_listing_searches_names_and_metadata(self, store: Store) -> None:
        threads: list[tuple[str, dict[str, Any]]] = [
            ("Straße 100%", {"team": "a", "n": 1}),
            ("STRASSE", {"team": "a", "n": True, "deep": {"x": 1, "y": [None, "\0"]}}),
            ("other", {"team": "b", "n": None}),
        ]
        for name, metadata in threads:
            await write(store, ThreadKey("ada", name), b"1", name=name)
            await store.update(ThreadKey("ada", name), metadata=metadata)
        async with trio.open_nursery() as nursery:
            for number in range(300):
                nursery.start_soon(write, store, ThreadKey("ada", str(number)), b"1")
        cases: list[tuple[dict[str, Any], list[str]]] = [
            ({"search": "strasse"}, ["STRASSE", "Straße 100%"]),
            ({"search": "%"}, ["Straße 100%"]),
            ({"metadata": {"team": "a", "n": 1}}, ["Straße 100%"]),
            ({"metadata": {"n": None}}, ["other"]),
            ({"metadata": {"deep": {"y": [None, "\0"], "x": 1}}}, ["STRASSE"]),
            ({"metadata": {"deep": {"x": 1}}}, []),
            ({"search": "other", "metadata": {"team": "a"}}, []),
        ]
        for filters, expected in cases:
            assert await listed(store, limit=1, **filters) == expected
        assert len((await store.list_threads("ada", limit=1000)).threads) == 303

    async def test_metadata_is_replaced_whole(self, store: Store) -> None:
        await write(store, KEY, b"1")
        for given, expected in [({"a": 1}, "a"), (None, "a"), ({"b": 1}, "b"), ({}, "")]:
            info = await store.update(KEY, metadata=given)
            assert info is not None and info.metadata == dict.fromkeys(expected, 1)

    async def test_an_update_changes_only_what_is_given(self, store: Store) -> None:
        await write(store, KEY, b"1")
        for name, archived, expected in [
            (None, True, (None, True)),
            ("New", None, ("New", True)),
            (None, False, ("New", False)),
        ]:
            info = await store.update(KEY, name=name, archived=archived)
            assert info is not None and (info.name, info.archived) == expected
            page = await store.list_threads(KEY.owner, include_archived=True)
            assert list(page.threads) == [info]

    async def test_expiry_spares_recent_and_live_threads(self, store: Store) -> None:
        async with trio.open_nursery() as nursery:
            for number in range(250):
                nursery.start_soon(write, store, ThreadKey(f"user{number % 3}", str(number)), b"1")
        await store.append(await claim(store), b"1")
        await trio.sleep(0.01)
        await write(store, ThreadKey(KEY.owner, "recent"), b"1")
        recent = (await store.list_threads(KEY.owner)).threads[0]
        assert await store.expire(recent.updated_at - 0.001) == 250
        assert await listed(store) == ["recent", KEY.thread_id]
        assert not (await store.read(ThreadKey("user0", "0"))).entries
