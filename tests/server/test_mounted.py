"""The app under servers on asyncio. Its routes are tested on both kinds of server elsewhere."""

import asyncio
import contextvars
import logging
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
import sniffio
import trio
from fastapi import FastAPI
from fastapi.testclient import TestClient

from agui_trio import Agent, Limits, create_app, open_runtime
from agui_trio.testing import Call, Scripted
from tests.server import hosted_app
from tests.support.processes import Server, free_port
from tests.support.serving import on_uvicorn
from tests.support.streams import body, checked, events_of, live, results, run, text

tenant = contextvars.ContextVar("tenant")


def mounted(agui):
    @asynccontextmanager
    async def lifespan(_):
        async with agui.running():
            yield

    host = FastAPI(lifespan=lifespan)
    host.mount("/agui", agui)

    @host.middleware("http")
    async def set_tenant(request, call_next):
        tenant.set(request.headers.get("x-tenant"))
        return await call_next(request)

    return host


async def hangs(turn):
    await turn.say("So far")
    await trio.sleep_forever()


async def until_no_readers(agui):
    with trio.fail_after(20):
        while agui.service.runtime.statistics().readers:
            await trio.sleep(0.02)


async def test_behind_middleware_the_hosts_context_arrives_and_a_reader_may_leave(caplog):
    async def whose() -> str:
        return await asyncio.sleep(0, tenant.get())

    async def identify(request):
        return await asyncio.sleep(0, request.headers["x-tenant"] == tenant.get() and "ann")

    agent = Agent(Scripted(Call("whose"), "Done.", hangs), tools=[whose])
    agui = create_app(agent, store="memory", identify=identify)
    async with (
        on_uvicorn(mounted(agui)) as url,
        httpx.AsyncClient(base_url=f"{url}/agui", headers={"x-tenant": "acme"}) as http,
    ):
        assert results(await run(http, "Go")) == ["acme"]
        async with live(http, body("More")) as stream:
            await stream.until("TEXT_MESSAGE_CONTENT")
        await until_no_readers(agui)
        assert agui.service.runtime.statistics().live_runs == 1
        assert (await http.post("/agent/default/stop/t1", json={})).json() == {"stopped": True}
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []


def test_fastapis_test_client_works():
    with TestClient(
        mounted(create_app(Scripted("Hello"), store="memory")), "http://localhost"
    ) as c:
        response = c.post("/agui/", json=body("Hi"))
    assert text(events_of(response)) == "Hello"


async def test_a_reader_that_stalls_is_dropped():
    async def floods(turn):
        for _ in range(2000):
            await turn.say("x" * 10_000)
        await trio.sleep_forever()

    agui = create_app(floods, store="memory", limits=Limits(stall_seconds=0.2))
    async with on_uvicorn(agui) as url, httpx.AsyncClient(base_url=url) as http:
        async with http.stream("POST", "/agent/default/run", json=body("Hi")):
            await until_no_readers(agui)
        assert (await http.get("/health")).json()["liveRuns"] == 1


@pytest.mark.parametrize(
    "server",
    [
        "uvicorn --port PORT",
        # Its workers get no signal. Before Python 3.12 it also cancels requests at this timeout.
        "hypercorn --graceful-timeout 1 --bind 127.0.0.1:PORT",
    ],
)
async def test_at_shutdown_a_short_run_finishes_and_a_long_one_is_handed_over(server, tmp_path):
    port, store = free_port(), f"sqlite:{tmp_path}/threads.db"
    words = server.replace("PORT", str(port)).split()
    command = [sys.executable, "-m", *words, "tests.server.hosted_app:app"]
    with Server(command, port, env={"AGUI_STORE": store}, cwd=tmp_path) as process:
        process.wait_until_ready()
        async with (
            httpx.AsyncClient(base_url=process.url, timeout=30) as http,
            live(http, body("long", thread="long")) as long,
            live(http, body("short", thread="short")) as short,
        ):
            process.process.terminate()
            assert checked(await short.until())[-1].type == "RUN_FINISHED"
            ending = (await long.until("RUN_ERROR"))[-1]
        assert (ending.code, ending.metadata) == ("SHUTTING_DOWN", {"rejoin": True})
        await trio.to_thread.run_sync(process.process.wait, 30)
        assert "agui_trio/" not in process.log  # hypercorn logs a traceback of its own

    async def successor():
        restore = hosted_app.restore_identity
        async with open_runtime(hosted_app.agent, store=store, restore_identity=restore) as runtime:
            threads = runtime.threads("ann")
            while (await threads.runs("long"))[-1].ending is None:
                await asyncio.sleep(0.02)
            return await threads.messages("long")

    messages = await trio.to_thread.run_sync(asyncio.run, asyncio.wait_for(successor(), 20))
    assert [message.content for message in messages] == ["long", "Attempt 2"]


async def test_under_uvicorn_hooks_and_jobs_are_on_its_loop_and_routes_on_trio():
    app, loops = create_app(Scripted(), store="memory"), []

    async def note(*_):
        loops.append(sniffio.current_async_library())

    for register in app.before_serving, app.after_serving, app.job:
        register(note)

    @app.while_serving
    async def around():
        await note()
        yield
        await note()

    @app.get("/loop")
    async def route():
        return sniffio.current_async_library()

    async with on_uvicorn(app) as url, httpx.AsyncClient(base_url=url) as http:
        assert (await http.get("/loop")).text == "trio"
    assert loops == ["asyncio"] * 5


def test_a_hosts_route_uses_the_runtime_and_a_mount_with_no_lifespan_says_what_to_add(caplog):
    agui = create_app(Scripted("Hello"), store="memory")
    host = mounted(agui)

    @host.get("/report")
    async def report():
        return (await (await agui.runtime.start("Go")).wait()).text

    with TestClient(host, "http://localhost") as client:
        assert client.get("/report").json() == "Hello"
    response = TestClient(host, "http://localhost").post("/agui/", json=body("Hi"))
    assert response.status_code == 503
    assert "app.running()" in response.json()["message"] and "app.running()" in caplog.text
