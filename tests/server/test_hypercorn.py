"""Hypercorn's traps. These fail if the internals that `server/hypercorn_*.py` use have moved."""

import socket
import tracemalloc

import h2.config
import h2.connection
import h2.events
import httpx
import orjson
import pytest
import trio

from agui_trio import Limits, create_app
from tests.support.serving import serving, serving_app
from tests.support.streams import body, run, text


async def echo(turn):
    await turn.say(turn.prompt)


class Http2:
    """A client that never opens its flow-control window."""

    def __init__(self, stream):
        self.stream = stream
        self.h2 = h2.connection.H2Connection(
            h2.config.H2Configuration(validate_outbound_headers=False)
        )
        self.h2.initiate_connection()

    async def request(self, method, path, content=b"", end=True):
        stream_id = self.h2.get_next_available_stream_id()
        pseudo = {":method": method, ":path": path, ":scheme": "http", ":authority": "localhost"}
        self.h2.send_headers(stream_id, [*pseudo.items(), ("content-type", "application/json")])
        await self.send(stream_id, content, end)
        return stream_id

    async def send(self, stream_id, content, end):
        self.h2.send_data(stream_id, content, end_stream=end)
        await self.stream.send_all(self.h2.data_to_send())

    async def status_when_ended(self):
        status = None
        async for data in self.stream:
            for event in self.h2.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    status = int(dict(event.headers)[b":status"])
                if isinstance(event, h2.events.StreamEnded):
                    return status
        return None


async def socket_to(http):
    return await trio.open_tcp_stream("127.0.0.1", http.base_url.port)


async def test_data_after_an_early_answer_on_http2_does_not_even_cost_the_connection(monkeypatch):
    monkeypatch.setattr("agui_trio.server.gate._LINGER_SECONDS", 0.05)
    async with serving(echo) as http, await socket_to(http) as stream:
        client = Http2(stream)
        unfinished = await client.request("POST", "/nowhere", b"{", end=False)
        assert await client.status_when_ended() == 404
        await client.send(unfinished, b"}", end=True)
        await client.request("GET", "/health")
        assert await client.status_when_ended() == 200


async def test_a_request_that_crashes_hypercorn_costs_only_its_connection(caplog):
    async with serving(echo) as http, await socket_to(http) as stream:
        client = Http2(stream)
        await client.request("GET", "/é")
        assert await client.status_when_ended() is None
        assert text(await run(http, "Alive")) == "Alive"
    assert "A connection failed" in caplog.text


@pytest.mark.parametrize("version", ["1.1", "2"])
async def test_stalled_readers_cost_bounded_memory_and_are_dropped(version):
    said = trio.Event()

    async def flood(turn):
        for _ in range(16_000):
            await turn.say("x" * 1000)
        said.set()
        await trio.sleep_forever()

    async def stall(stream):
        content = orjson.dumps(body("Hi"))
        if version == "2":
            return await Http2(stream).request("POST", "/agent/default/connect", content)
        return await stream.send_all(
            b"POST /agent/default/connect HTTP/1.1\r\nhost: localhost\r\n"
            b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
            % (len(content), content)
        )

    async def readers_become(count):
        while (await http.get("/health")).json()["readers"] != count:
            await trio.sleep(0.02)

    async with serving(flood, limits=Limits(stall_seconds=1)) as http:
        async with http.stream("POST", "/", json=body("Hi")):
            await said.wait()
        await readers_become(0)
        async with await socket_to(http) as stream:
            tracemalloc.start()
            try:
                await stall(stream)
                with trio.fail_after(20):
                    await readers_become(1)
                    await readers_become(0)
                _, peak = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
        assert (await http.get("/health")).json()["liveRuns"] == 1
    assert peak < 4 << 20


async def test_a_stream_is_not_cut_by_quarts_response_timeout():
    async def patient(turn):
        await trio.sleep(0.3)
        await turn.say("Late")

    app = create_app(patient, store="memory")
    app.config["RESPONSE_TIMEOUT"] = 0.05  # stands for the default of 60 s
    async with serving_app(app) as url, httpx.AsyncClient(base_url=url) as http:
        assert text(await run(http, "Hi")) == "Late"


async def test_a_connection_left_idle_after_a_response_is_closed():
    async with (
        serving_app(create_app(echo, store="memory"), keep_alive_timeout=0.5) as url,
        await trio.open_tcp_stream("127.0.0.1", httpx.URL(url).port) as stream,
    ):
        await stream.send_all(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
        with trio.fail_after(10):
            received = b"".join([data async for data in stream])
    assert received.startswith(b"HTTP/1.1 200")


async def test_a_rush_of_connections_is_not_left_waiting_in_the_kernel():
    async with serving(echo) as http:
        await http.get("/health")
        # Made without yielding, so the server accepts none of them meanwhile.
        address = ("127.0.0.1", http.base_url.port)
        rush = [socket.create_connection(address, timeout=0.9) for _ in range(120)]
        for connection in rush:
            connection.close()
        assert text(await run(http, "Hi")) == "Hi"
