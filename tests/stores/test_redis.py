import logging
import sys
import traceback
from functools import partial

import pytest
import trio
import trustme

from agui_trio.errors import ConfigurationError, StoreError
from agui_trio.stores import LEASE_SECONDS, SMALL_LETTER_BYTES, Extras, Lease, ThreadKey, open_store
from tests.stores.helpers import KEY, claim, refusal, write
from tests.support.processes import free_port
from tests.support.redis import RedisServer


async def test_a_run_and_its_follower_survive_a_restart(redis):
    async with open_store(redis.url) as store, open_store(redis.url) as peer:
        lease = await claim(store)
        await store.append(lease, b"1")
        with trio.fail_after(LEASE_SECONDS * 2):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(peer.wait, KEY, await peer.read(KEY))
                await trio.sleep(0.05)
                redis.kill()
                nursery.start_soon(store.append, lease, b"2")
                await trio.to_thread.run_sync(redis.start)
        assert (await peer.read(KEY)).entries == [b"1", b"2"]


async def test_an_outage_fails_every_call_in_time_and_service_resumes(redis):
    async def fails(call, *arguments):
        with pytest.raises(StoreError):
            await call(*arguments)

    async with open_store(redis.url) as store:
        lease = await claim(store)
        await store.append(lease, b"1")
        with trio.fail_after(LEASE_SECONDS + 2):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(store.wait, KEY, await store.read(KEY))
                await trio.sleep(0.1)
                redis.kill()
                nursery.start_soon(fails, store.append, lease, b"2")
                nursery.start_soon(fails, store.list_threads, "ada")
                nursery.start_soon(fails, store.expire, 0)
                nursery.start_soon(store.release, lease)
        with trio.fail_after(2):  # a known outage is not waited out again
            await fails(store.read, KEY)
        redis.start()
        await trio.sleep(1)
        await write(store, ThreadKey("ada", "next"))
        assert (await store.read(KEY)).entries == [b"1"]


async def test_a_full_redis_refuses_writes_but_still_reads_stops_and_deletes(redis):
    async with open_store(redis.url) as store:
        lease = await claim(store)
        await store.append(lease, b"1")
        redis.ask("CONFIG", "SET", "maxmemory", 1)
        for refused in (
            partial(store.append, lease, b"2"),
            partial(write, store, ThreadKey("", "")),
        ):
            with pytest.raises(StoreError) as error:
                await refused()
            assert "maxmemory" in str(error.value.__cause__)
        assert (await store.read(KEY)).entries == [b"1"]
        assert await store.send(KEY, "stop", b"1" * SMALL_LETTER_BYTES, room=1)
        await store.release(lease)
        await store.claim(Lease(KEY, ""), agent_id="default", name=None)
        assert await store.delete(KEY)
        redis.ask("CONFIG", "SET", "maxmemory", 0)
        await write(store)


async def test_a_damaged_thread_fails_alone(redis):
    redis.ask("SET", "agui:{owner:ada}:log:t", "not a stream")
    async with open_store(redis.url) as store, trio.open_nursery() as nursery:
        nursery.start_soon(write, store, ThreadKey("ada", "sound"))
        with pytest.raises(StoreError):
            await claim(store)


async def test_deleting_leaves_no_key_behind(redis):
    async with open_store(redis.url) as store:
        lease = await claim(store)
        await store.append(lease, b"1", extras=Extras(attachments={"a": b"1"}, checkpoint=b"1"))
        await store.release(lease, due_in=3600)
        await store.update(KEY, archived=True, metadata={"a": 1})
        await store.delete(KEY)
        await store.release(await claim(store))
    assert sorted(redis.ask("KEYS", "*").split()) == ["agui:format", "agui:{due}:changed_at"]


@pytest.mark.parametrize(
    "command, reason",
    [
        ("SET agui:format 3", "format 3"),
        ("CONFIG SET appendonly no", "?appendonly=no"),
        ("ACL SETUSER default -@dangerous +keys", "+info"),
        ("SET agui:format json", "another program"),
        ("CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru", "noeviction"),
    ],
)
async def test_an_unfit_server_is_refused_untouched(redis, command, reason):
    redis.ask(*command.split())
    before = redis.ask("KEYS", "*"), redis.ask("GET", "agui:format")
    assert reason in await refusal(redis.url)
    assert (redis.ask("KEYS", "*"), redis.ask("GET", "agui:format")) == before


async def test_an_address_may_vouch_for_its_server(redis):
    redis.ask("CONFIG", "SET", "appendonly", "no")
    async with open_store(f"{redis.url}?appendonly=no") as store:
        await write(store)
    redis.ask("ACL", "SETUSER", "default", "-@dangerous")
    async with open_store(f"{redis.url}?info=no") as store:
        assert (await store.read(KEY)).entries == [b"1"]


async def test_tls_checks_the_certificate_and_its_host(tmp_path):
    authority, port = trustme.CA(), free_port()
    ca, pem = tmp_path / "ca.pem", tmp_path / "both.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", ca]
    address = f"rediss://localhost:{port}/1?ssl_certfile={pem}&ssl_keyfile={pem}&ssl_ca_certs={ca}"
    with RedisServer(tmp_path, "--tls-port", str(port), *tls):
        async with open_store(address) as store:
            await write(store)
        assert "mismatch" in await refusal(address.replace("localhost", "127.0.0.1"))
        assert "verify failed" in await refusal(address.rpartition("&")[0])


async def test_a_password_works_and_is_never_shown(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)

    async def shown(password):
        with pytest.raises(ConfigurationError) as refused:
            async with open_store(redis.url.replace("//", f"//:{password}@")):
                pass
        return "".join(traceback.format_exception(refused.value))

    with RedisServer(tmp_path, "--requirepass", "hunter2/@") as redis:
        async with open_store(redis.url.replace("//", "//:hunter2%2F%40@")) as store:
            await write(store)
        messages = [await shown(password) for password in ("hunter3", "hunter2/@", "hunter[")]
    messages.append(await shown("hunter2%2F%40"))
    assert "password" in messages[0] and "percent-encoded" in messages[1]
    assert f"Cannot use Redis at 127.0.0.1:{redis.port}" in messages[-1]
    assert "refused" in messages[-1]
    assert "hunter" not in "".join(messages) + caplog.text


async def test_a_missing_extra_is_named(monkeypatch, redis):
    monkeypatch.setitem(sys.modules, "redis", None)
    assert "pip install '.[redis]'" in await refusal(redis.url)
