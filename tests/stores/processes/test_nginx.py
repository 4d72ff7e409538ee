"""Servers behind the nginx that docs/deployment.md describes."""

import json
import signal
import ssl

import pytest
import trio
from trio_websocket import wrap_client_stream

from tests.stores.processes.browser import Browser, user
from tests.stores.processes.nginx import ONE, SEVERAL, nginx
from tests.stores.processes.test_two_processes import run_here_connect_and_stop_there


async def chat_over_a_websocket(port):
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    host = f"chat.example.com:{port}"
    body = {"threadId": "socket", "runId": "r", "messages": [user("hello")]}
    async with (
        await trio.open_ssl_over_tcp_stream(
            "127.0.0.1", port, ssl_context=tls, https_compatible=True
        ) as stream,
        trio.open_nursery() as nursery,
    ):
        origin = [(b"Origin", f"https://{host}".encode())]
        websocket = await wrap_client_stream(nursery, stream, host, "/", extra_headers=origin)
        envelope = {"id": 1, "method": "agent/run", "params": {"agentId": "default"}, "body": body}
        await websocket.send_message(json.dumps(envelope))
        with trio.fail_after(15):
            while "RUN_FINISHED" not in await websocket.get_message():
                pass
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    "address, config, count",
    [("sqlite", ONE, 1), ("redis", SEVERAL, 2)],
    indirect=["address"],
    ids=["one machine", "several"],
)
async def test_the_documented_proxy_streams(start, config, count, tmp_path):
    servers = await start(count, AGUI_ALLOWED_HOSTS="chat.example.com")
    with nginx(config, [server.port for server in servers], tmp_path) as proxy:
        proxy.wait_until_ready()
        async with Browser(f"https://127.0.0.1:{proxy.port}") as browser:
            browser.headers["Host"] = "chat.example.com"
            await run_here_connect_and_stop_there(browser, browser, browser)
            assert len((await browser.run("large", "x" * 2_000_000)).text) == 2_000_000
            await chat_over_a_websocket(proxy.port)
            for server in servers[1:]:
                await lose_requests_to(server, browser)


async def lose_requests_to(server, browser):
    """It dies with some of them unanswered, and these clients never try again."""

    async def ask(thread):
        assert (await browser.run(thread, "still here")).text == "still here"

    server.signal_group(signal.SIGSTOP)
    async with trio.open_nursery() as nursery:
        for thread in "abcd":
            nursery.start_soon(ask, thread)
        await trio.sleep(0.3)
        server.kill()
