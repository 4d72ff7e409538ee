"""A write that the database stored, and whose answer never came."""

from contextlib import suppress
from functools import partial

import pytest
import trio

from agui_trio.stores import Extras, open_store
from tests.stores.helpers import KEY, claim, write


class LossyProxy:
    """Passes a request that holds `doomed` on, and hangs up instead of replying."""

    def __init__(self, port):
        self.port = port
        self.doomed = None

    async def __call__(self, client):
        hang_up = False

        async def requests():
            nonlocal hang_up
            async for data in client:
                if self.doomed and self.doomed in data:
                    self.doomed, hang_up = None, True
                await server.send_all(data)
            nursery.cancel_scope.cancel()

        with suppress(ExceptionGroup):  # either side may reset its connection
            server = await trio.open_tcp_stream("127.0.0.1", self.port)
            async with server, trio.open_nursery() as nursery:
                nursery.start_soon(requests)
                async for data in server:
                    if hang_up:
                        break
                    await client.send_all(data)
                nursery.cancel_scope.cancel()


@pytest.fixture(params=["postgres", "redis"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def proxy(server, schema, nursery):
    proxy = LossyProxy(server.port)
    [listener] = await nursery.start(partial(trio.serve_tcp, proxy, 0, host="127.0.0.1"))
    port = listener.socket.getsockname()[1]
    proxy.direct_address = server.url + f"?schema={schema}" * server.url.startswith("postgres")
    proxy.address = proxy.direct_address.replace(f":{server.port}", f":{port}")
    return proxy


async def test_a_lost_reply_neither_repeats_nor_fails_a_write(proxy):
    async with open_store(proxy.address) as store:
        await write(store, entry=b"earlier")
        proxy.doomed = b'"claim"'
        lease = await claim(store)
        for entry in (b"middle", b"final"):
            assert proxy.doomed is None
            proxy.doomed = entry
            await store.append(
                lease, entry, release=entry == b"final", extras=Extras(counts={"n": 1})
            )
        assert proxy.doomed is None
        log = await store.read(KEY)
        assert (log.entries, log.live_run_id) == ([b"earlier", b"middle", b"final"], None)
        assert await store.totals(KEY.owner) == {"n": 2}


async def test_a_letter_that_was_taken_before_its_repeat_is_not_sent_twice(proxy):
    async with open_store(proxy.direct_address) as holder, open_store(proxy.address) as sender:
        await write(sender)
        mail = trio.Event()
        lease = await claim(holder, on_mail=mail.set)
        proxy.doomed = b"dear holder"
        async with trio.open_nursery() as sending:
            sending.start_soon(partial(sender.send, KEY, "a", b"dear holder", room=1))
            await mail.wait()
            await holder.append(lease, b"2", extras=Extras(taken=["a"]))
        assert (proxy.doomed, await holder.letters(KEY)) == (None, {})


async def test_an_addition_to_the_totals_counts_once(proxy):
    async with open_store(proxy.address) as store:
        await store.add_totals("ada", 1, {"tokens": 1})
        proxy.doomed = b"tokens"
        await store.add_totals("ada", 1, {"tokens": 2})
        assert (proxy.doomed, await store.totals("ada")) == (None, {"tokens": 3})
