"""Every way into the server, on real sockets."""

import json
import threading
from contextlib import asynccontextmanager

import httpx
import pytest
import trio
from starlette.applications import Starlette
from starlette.routing import Mount

from agui_trio import Agent, Limits, create_app, open_runtime
from agui_trio.errors import ConfigurationError
from agui_trio.testing import Scripted
from tests.support.serving import serving, serving_app
from tests.support.streams import body, checked, connect, events_of, live, reduced, run, text

pytestmark = pytest.mark.usefixtures("host")

RUN = "/agent/default/run"
JSON = {"content-type": "application/json"}


async def echo(turn):
    await turn.say(turn.prompt)
    if turn.prompt == "hang":
        await trio.sleep_forever()


def rest(method, thread=None, request=None):
    path = f"/agent/default/{method}" + (f"/{thread}" if thread else "")
    return path, request


def envelope(method, thread=None, request=None):
    params = {"agentId": "default"} | ({"threadId": thread} if thread else {})
    return "", {"method": f"agent/{method}", "params": params, "body": request}


@pytest.mark.parametrize("slash", ["", "/"])
@pytest.mark.parametrize("prefix", ["", "/api/copilotkit"])
@pytest.mark.parametrize("route", [rest, envelope])
async def test_run_connect_and_stop_work_in_each_mode(route, prefix, slash):
    def at(*operation):
        path, request = route(*operation)
        return request, prefix + path + slash

    async with serving(echo, prefix=prefix) as http:
        async with live(http, *at("run", None, body("hang", thread="a b/c"))) as running:
            await running.until("TEXT_MESSAGE_CONTENT")
            async with live(http, *at("connect", None, body(thread="a b/c"))) as attached:
                await attached.until("TEXT_MESSAGE_CONTENT")
                request, path = at("stop", "a b/c")
                stopped = await http.post(path, json=request, headers=JSON)
                assert stopped.json() == {"stopped": True}
                endings = [checked(await stream.until())[-1] for stream in (running, attached)]
        assert [ending.outcome.type for ending in endings] == ["cancelled"] * 2
        assert not (await http.post(path, json=request, headers=JSON)).json()["stopped"]


async def test_info_names_each_agent_and_the_root_serves_the_default_one():
    agents = {"default": echo, "poet": Agent(Scripted("Roses"), description="Rhymes")}
    async with serving(agents) as http:
        info = (await http.get("/info")).json()
        assert (await http.post("/", json={"method": "info"})).json() == info
        assert text(await run(http, "Hi", path="/")) == "Hi"
        assert text(await run(http, "Hi", path="/agent/poet/run")) == "Roses"
    assert [agent["description"] for agent in info["agents"].values()] == ["", "Rhymes"]
    assert info["threadEndpoints"]["list"] is False


WIDE = dict.fromkeys(range(1001), 0)


def raw(**changes):
    return json.dumps(body("Hi") | changes).encode()


@pytest.mark.parametrize(
    ("path", "content", "status", "named"),
    [
        ("/agent/default/run", b'{"threadId":', 400, "JSON"),
        ("/agent/default/run", b"\xff\xfe", 400, "JSON"),
        ("/agent/default/run", b"", 400, "dictionary"),
        ("/agent/default/run", b"[" * 100_000, 400, "JSON"),
        ("/agent/default/run", raw(state=json.loads("[" * 101 + "]" * 101)), 400, "nested"),
        ("/agent/default/run", raw(threadId=7), 400, "threadId"),
        ("/agent/default/run", raw(threadId="x" * 300), 400, "threadId"),
        ("/agent/default/run", raw(messages=[{"id": "m", "role": "user"}]), 400, "messages.0"),
        ("/agent/default/run", raw(messages=[{}] * 11), 413, "messages"),
        ("/", raw(messages=[{"content": [0] * 6}] * 2), 413, "content parts"),
        ("/", raw(messages=[{"toolCalls": [0] * 6}] * 2), 413, "toolCalls"),
        ("/", raw(messages=[{"tool_calls": [0] * 11}]), 413, "tool_calls"),
        ("/agent/default/stop/t1", json.dumps(WIDE).encode(), 400, "body: more than 1000"),
        ("/", json.dumps({"method": "info", "params": WIDE}).encode(), 400, "params: more than"),
        ("/agent/default/run", raw(padding="x" * 300_000), 413, "limit of 200000 bytes"),
        ("/agent/nobody/run", raw(), 404, "nobody"),
        ("/agent/default/connect", b"{}", 400, "threadId"),
        ("/agent/default/stop/t1", b'{"run_id": "r"}', 400, "run_id"),
        ("/", b'{"method": "agent/fly"}', 400, "method"),
        ("/", b'{"method": "agent/stop"}', 400, "threadId"),
        ("/nowhere", b"{}", 404, "not found"),
        ("/info", b"{}", 405, "not allowed"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
async def test_bad_input_is_refused_before_any_stream(path, content, status, named):
    async with serving(echo, limits=Limits(body_bytes=200_000, messages=10)) as http:
        response = await http.post(path, content=content, headers=JSON)
        assert (response.status_code, named in response.json()["message"]) == (status, True)
        assert await connect(http) == []


async def test_a_chunked_body_over_the_limit_is_refused():
    async def chunks():
        for _ in range(100):
            yield b" " * 100_000

    async with serving(echo, limits=Limits(body_bytes=200_000)) as http:
        assert (await http.post("/", content=chunks(), headers=JSON)).status_code == 413
        assert text(await run(http, "Hi")) == "Hi"


@pytest.mark.parametrize("headers", [{}, {"content-type": "text/plain"}])
async def test_a_post_that_a_form_could_send_is_refused(headers):
    async with serving(echo) as http:
        for path, content in [("/", raw()), ("/agent/default/stop/t1", b"")]:
            assert (await http.post(path, content=content, headers=headers)).status_code == 415


async def test_what_real_browsers_send_is_accepted():
    parts = [
        {"type": "text", "text": "cut \ud83d, whole 😀, escaped \\ud83d"},
        {"type": "binary", "mimeType": "image/png", "data": "AAAA", "filename": "dot.png"},
    ]
    content = raw(
        state=None,
        forwardedProps=None,
        novelty=1,
        messages=[{"id": "m", "role": "user", "content": parts}],
    )
    async with serving(echo) as http:
        events = events_of(await http.post("/", content=content, headers=JSON))
        image = reduced(await connect(http)).messages[0].content[1]
    assert text(events) == "cut \ufffd, whole 😀, escaped \\ud83d"
    assert (image.type, image.source.value) == ("image", "AAAA")


async def test_a_client_from_before_1_0_gets_no_outcome_that_it_would_reject():
    async with serving(echo) as http, live(http, body("hang", protocolVersion=None)) as stream:
        await http.post("/agent/default/stop/t1", headers=JSON)
        assert (await stream.until())[-1].outcome is None


async def test_silence_is_filled_with_comments_that_are_not_stored():
    async with serving(echo, limits=Limits(keep_alive_seconds=0.02)) as http:
        for path in ("/agent/default/run", "/agent/default/connect"):
            async with http.stream("POST", path, json=body("hang")) as response:
                comments = 0
                async for line in response.aiter_lines():
                    if (comments := comments + line.startswith(":")) == 2:
                        break
            assert comments == 2
        assert "keep-alive" not in (await http.get("/threads/t1/events")).text


async def test_a_run_outlives_its_request_and_a_retry_resumes_it():
    proceed = threading.Event()

    async def wait(turn):
        await trio.to_thread.run_sync(proceed.wait)

    request = body("Hi")
    async with serving(Scripted(["One ", wait, "two."])) as http:
        async with live(http, request) as first:
            await first.until("TEXT_MESSAGE_CONTENT")
        proceed.set()
        async with live(http, request, headers={"last-event-id": first.ids[-1]}) as second:
            await second.until()
        assert text(checked(first.events + second.events)) == "One two."
        assert reduced(await connect(http)).messages[-1].content == "One two."


@pytest.mark.parametrize(("path", "ending"), [("/", "RUN_FINISHED"), (RUN, "RUN_ERROR")])
async def test_only_at_the_bare_root_does_a_run_that_was_left_give_way(path, ending):
    async with serving(echo, when_busy="refuse") as http:
        async with live(http, body("hang"), path):
            assert (await run(http, "Too soon", path=path))[-1].code == "THREAD_ALREADY_RUNNING"
        while (await http.get("/health")).json()["readers"]:
            await trio.sleep(0.01)
        assert (await http.get("/health")).json()["liveRuns"] == 1
        assert (await run(http, "Next", path=path))[-1].type == ending


async def test_cors_is_off_until_origins_are_named():
    async def preflight(http, origin):
        asking = {
            "origin": origin,
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization, content-type",
        }
        return (await http.options("/", headers=asking)).headers.get("access-control-allow-origin")

    ours = "https://app.example"
    async with serving(echo) as http:
        assert await preflight(http, ours) is None
    async with serving(echo, cors_origins=[ours]) as http:
        assert await preflight(http, ours) == ours
        assert await preflight(http, "https://other.example") is None
        for path in ("/", "/agent/nobody/run"):
            response = await http.post(path, json=body("Hi"), headers={"origin": ours})
            assert response.headers["access-control-allow-origin"] == ours
    with pytest.raises(ConfigurationError, match="in full"):
        create_app(echo, cors_origins=["*"])


async def test_an_open_runtime_is_served_as_it_is():
    async with open_runtime(echo) as runtime:
        await (await runtime.start("From the program", thread_id="t1")).wait()
        async with serving(runtime, store=None) as http:
            assert reduced(await connect(http)).messages[-1].content == "From the program"


async def test_an_app_can_be_served_twice_and_under_a_root_path(host):
    app = create_app(echo, store="memory")
    for root in ("", "/root"):
        async with serving_app(app, root_path=root) as url, httpx.AsyncClient(base_url=url) as http:
            path = root if host == "hypercorn" else ""  # uvicorn expects a proxy to strip it
            assert text(await run(http, "Hi", path=path)) == "Hi"


async def test_the_app_works_mounted_in_starlette_once_the_host_runs_it():
    app = create_app(echo, store="memory")

    @asynccontextmanager
    async def lifespan(_):
        async with app.running():
            yield

    routes = [Mount("/agui", app)]
    async with (
        serving_app(Starlette(routes=routes)) as url,
        httpx.AsyncClient(base_url=url) as http,
    ):
        assert "app.running()" in (await http.get("/agui/health")).json()["message"]
    host = Starlette(routes=routes, lifespan=lifespan)
    async with serving_app(host) as url, httpx.AsyncClient(base_url=url) as http:
        assert text(await run(http, "Hi", path="/agui/agent/default/run")) == "Hi"
        assert text(await run(http, "Hi", path="/agui/")) == "Hi"
