"""The WebSocket route, as a client that we did not write would see it."""

import base64
import json
import re
import threading
from contextlib import asynccontextmanager

import pytest
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected, connect_websocket_url

from agui_trio import Limits, create_app
from agui_trio.errors import unwrapped
from agui_trio.server import api_keys
from tests.support.needs import ROOT, require
from tests.support.serving import serving_app
from tests.support.streams import body

from .helpers import served

pytestmark = pytest.mark.usefixtures("host")


async def stalls(turn):
    await turn.say("So far")
    await trio.sleep_forever()


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, id, method, **fields):
        await self.connection.send_message(json.dumps({"id": id, "method": method, **fields}))

    async def receive(self, wanted=lambda message: True):
        while not wanted(message := json.loads(await self.connection.get_message())):
            pass
        return message

    async def ending_of(self, id):
        return await self.receive(lambda m: m.get("id", ...) == id and "events" not in m)


@asynccontextmanager
async def socket_to(url, **options):
    with unwrapped():
        async with trio.open_nursery() as nursery:
            options["max_message_size"] = 1 << 20
            yield Socket(await connect_websocket_url(nursery, url.replace("http", "ws"), **options))
            nursery.cancel_scope.cancel()


async def test_run_connect_and_stop_on_one_socket():
    async with served(stalls) as url, socket_to(url) as socket:
        await socket.send("r", "agent/run", body=body("Hi"))
        assert (await socket.receive(lambda m: "So far" in str(m)))["lastEventId"] == "1.3"
        await socket.send(2, "agent/connect", body={"threadId": "t1"}, lastEventId="1.2")
        content = await socket.receive()
        assert (content["id"], [e["delta"] for e in content["events"]]) == (2, ["So far"])
        await socket.send(2, "cancel")
        await socket.send(3, "agent/stop", params={"threadId": "t1"})
        endings = [await socket.receive(lambda m: "events" not in m) for _ in range(2)]
    assert {m["id"]: m["result"] for m in endings} == {"r": None, 3: {"stopped": True}}


@pytest.mark.parametrize(
    ("message", "id", "words"),
    [
        ("{", None, "not acceptable JSON"),
        (b"", None, "not acceptable JSON"),
        ("[]", None, "valid dictionary"),
        ('{"method":"info"}', None, "id: Field required"),
        ('{"id":1,"method":"nope"}', 1, "must be one of"),
        ('{"id":1,"method":"agent/run","body":{}}', 1, "threadId"),
        (
            '{"id":1,"method":"resource/request","params":{"path":"/x","httpMethod":"GET"}}',
            1,
            "found",
        ),
    ],
)
async def test_a_bad_message_is_refused_and_the_socket_goes_on(message, id, words):
    async with served(stalls) as url, socket_to(url) as socket:
        await socket.connection.send_message(message)
        assert words in (await socket.ending_of(id))["error"]["message"]
        await socket.send(9, "info")
        assert "agents" in (await socket.ending_of(9))["result"]


async def test_open_requests_are_limited_and_their_ids_distinct(monkeypatch):
    monkeypatch.setattr("agui_trio.server.websocket.MAX_OPEN_REQUESTS", 2)
    async with served(stalls) as url, socket_to(url) as socket:
        for number in 1, 1:
            await socket.send(number, "agent/run", body=body("Hi"))
        assert "still open" in (await socket.ending_of(None))["error"]["message"]
        for number in 2, 3:
            await socket.send(number, "agent/run", body=body("Hi", thread=f"t{number}"))
        assert (await socket.ending_of(3))["error"]["status"] == 429
        await socket.send(1, "cancel")
        await socket.send(4, "info")
        assert "result" in await socket.ending_of(4)


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        ("https://app.example", True),
        ("https://evil.example", False),
        ("null", False),
        ("own", True),
    ],
)
async def test_the_origin_is_checked(origin, allowed):
    async with served(stalls, cors_origins=["https://app.example"]) as url:
        status = 101
        try:
            async with socket_to(url, extra_headers=[("origin", origin.replace("own", url))]):
                pass
        except ConnectionRejected as rejection:
            status = rejection.status_code
    assert status == (101 if allowed else 403)


def offer(key):
    return ["agui", f"agui.bearer.{base64.urlsafe_b64encode(key.encode()).decode().rstrip('=')}"]


async def test_a_browser_sends_its_key_as_a_subprotocol_and_sees_only_its_own_threads():
    async with served(stalls, identify=api_keys({"a/k=?": "ann", "b": "bob"})) as url:
        async with (
            socket_to(url, subprotocols=offer("a/k=?")) as ann,
            socket_to(url, subprotocols=offer("b")) as bob,
        ):
            assert ann.connection.subprotocol == "agui"
            await ann.send(1, "agent/run", body=body("Hi"))
            await ann.receive()
            await bob.send(1, "agent/stop", params={"threadId": "t1"})
            assert not (await bob.ending_of(1))["result"]["stopped"]
        for subprotocols, status in (offer("no"), 401), (["agui.bearer.a"], 400), (["agui"], 401):
            with pytest.raises(ConnectionRejected) as raised:
                async with socket_to(url, subprotocols=subprotocols):
                    pass
            assert raised.value.status_code == status


async def test_a_socket_does_not_outlive_its_credentials():
    user = "ann"

    async def identify(request):
        return user

    async with served(stalls, identify=identify) as url, socket_to(url) as socket:
        user = None
        await socket.send(1, "info")
        assert (await socket.ending_of(1))["error"]["status"] == 401


async def test_a_client_that_leaves_is_no_error_and_frees_its_readers(caplog):
    app = create_app(stalls, store="memory")
    async with serving_app(app) as url:
        async with socket_to(url) as socket:
            await socket.send(1, "agent/run", body=body("Hi"))
            await socket.receive()
            await socket.connection.aclose()
        while app.service.runtime.statistics().readers:
            await trio.sleep(0.01)
        assert app.service.runtime.statistics().live_runs == 1
        assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_an_idle_socket_gets_keep_alives():
    async with served(stalls, limits=Limits(keep_alive_seconds=0.05)) as url, socket_to(url) as s:
        assert [await s.receive(), await s.receive()] == [{}, {}]


async def test_a_reader_that_stalls_is_dropped_and_the_run_finishes():
    finished = threading.Event()

    async def floods(turn):
        for _ in range(2000):
            await turn.say("x" * 10_000)
        finished.set()

    app = create_app(floods, store="memory", limits=Limits(stall_seconds=0.3))
    async with serving_app(app) as url, socket_to(url) as socket:
        await socket.send(1, "agent/run", body=body("Hi"))
        await trio.to_thread.run_sync(finished.wait)
        while app.service.runtime.statistics().readers:
            await trio.sleep(0.05)
        with pytest.raises(ConnectionClosed):
            await socket.ending_of(1)


async def test_a_client_that_floods_without_reading_is_closed(monkeypatch):
    monkeypatch.setattr("agui_trio.server.websocket.MAX_OPEN_REQUESTS", 2)

    async def big(turn):
        for _ in range(100):
            await turn.say("x" * 200_000)
        written.set()

    written = threading.Event()
    async with served(big) as url, socket_to(url) as socket:
        await socket.send(0, "agent/run", body=body("Hi"))
        await trio.to_thread.run_sync(written.wait)
        with pytest.raises(ConnectionClosed) as raised:
            for _ in range(1000):
                await socket.connection.send_message("{")
            await socket.receive(lambda _: False)
    assert raised.value.reason.code in (1008, 1006)  # what is unread can reset the connection


async def test_at_shutdown_a_run_ends_and_then_the_socket_closes(host):
    if host == "uvicorn":
        pytest.skip("uvicorn closes its sockets itself, at once")

    async def slow(turn):
        await turn.say("So far")
        await trio.sleep(0.2)

    async def listen(url, task_status):
        async with socket_to(url) as socket:
            await socket.send(1, "agent/run", body=body("Hi"))
            await socket.receive()
            task_status.started()
            await socket.receive(lambda message: "RUN_FINISHED" in str(message))
            with pytest.raises(ConnectionClosed) as raised:
                await socket.receive(lambda _: False)
        assert raised.value.reason.code == 1001

    with trio.fail_after(20):
        async with (
            trio.open_nursery() as nursery,
            serving_app(create_app(slow, store="memory"), graceful_timeout=60) as url,
        ):
            await nursery.start(listen, url)


async def test_the_browser_sample_in_the_docs_runs_on_a_standard_websocket():
    async def hello(turn):
        await turn.say("Hello")

    (sample,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs/websocket.md").read_text(), re.S)
    async with served(hello, identify=api_keys({"k/?>": "ann"})) as url:
        program = f'const key = "k/?>", url = "{url.replace("http", "ws")}";\n{sample}'
        flags = ["--experimental-websocket", "--input-type=module"]
        done = await trio.run_process([require("node"), *flags, "-e", program], capture_stdout=True)
    assert done.stdout.decode().split()[::2] == [
        "RUN_STARTED",
        "TEXT_MESSAGE_CONTENT",
        "RUN_FINISHED",
    ]
