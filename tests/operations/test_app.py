"""Metrics, and an app's own routes, jobs and hooks."""

import asyncio
import os
import signal
import sys
import time
from functools import partial

import httpx
import psutil
import pytest
import trio
from fastapi import Request
from fastapi.responses import JSONResponse
from prometheus_client.parser import text_string_to_metric_families

from agui_trio import Agent, BlockingClient, RunError, create_app
from agui_trio.errors import ConfigurationError, RequestError
from agui_trio.server import api_keys
from tests.cli.test_command import serve
from tests.operations.test_transfer import shop, with_work_left
from tests.server.test_mounted import mounted
from tests.support.serving import on_uvicorn, serving, serving_app
from tests.support.streams import body, live, run

KEYS = api_keys({"a": "ann"})
ANN = {"authorization": "Bearer a"}


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def scraped(http, until):
    with trio.fail_after(30):
        while not until(found := samples((await http.get("/metrics")).text)):
            await trio.sleep(0.05)
    return found


async def model(turn):
    if turn.prompt.startswith("fail"):
        raise RunError("No.", code=turn.prompt.removeprefix("fail "))
    await trio.sleep(0.05)
    await turn.say("Hello.")
    if turn.prompt == "hang":
        await trio.sleep_forever()
    await turn.say("Bye.")


async def test_metrics_are_off_unless_asked_for_and_need_a_key(monkeypatch):
    async with serving(model) as http:
        assert (await http.get("/metrics")).status_code == 404
    monkeypatch.setenv("AGUI_METRICS", "true")
    async with serving(model, identify=KEYS) as http:
        assert (await http.get("/metrics")).status_code == 401
        assert (await http.get("/metrics", headers=ANN)).status_code == 200
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(ConfigurationError, match=r"\.\[metrics\]"):
        create_app(model)


async def test_metrics_count_runs_readers_endings_and_delays():
    app = create_app(Agent(model), store="memory", metrics=True)
    async with serving_app(app) as url, httpx.AsyncClient(base_url=url, verify=False) as http:
        for prompt in ("Hi", "fail NO_LUCK", "fail a secret"):
            await run(http, prompt, thread=prompt)
        async with live(http, body("hang", thread="t")):
            await scraped(http, lambda f: f["agui_first_token_seconds_count", "default"] == 2)
            await app.runtime.start("Queued", thread_id="t")
            found = await scraped(http, lambda found: found["agui_waiting_runs",] == 1)
            assert (found["agui_live_runs",], found["agui_readers",]) == (1, 1)
            await app.runtime.stop("t")
        time.sleep(0.3)  # noqa: ASYNC251
        found = await scraped(http, lambda found: found["agui_live_runs",] == 0)
    endings = {key[2:]: n for key, n in found.items() if key[0] == "agui_run_endings_total"}
    assert endings == {
        ("", "finished"): 1,
        ("NO_LUCK", "failed"): 1,
        ("OTHER", "failed"): 1,
        ("", "stopped"): 2,
    }
    assert found["agui_first_token_seconds_sum", "default"] >= 0.1
    assert found["agui_event_loop_lag_seconds_sum",] >= 0.2
    assert found["agui_store_seconds_count", "append"] >= 8


def test_metrics_count_continued_runs():
    store = trio.run(with_work_left, clock=trio.testing.MockClock(autojump_threshold=0))

    async def main():
        async with serving(shop([]), store=store, metrics=True) as http:
            await scraped(http, lambda f: f.get(("agui_continued_runs_total", "default")) == 2)

    trio.run(main)


def test_any_worker_reports_for_all_and_a_dead_ones_runs_are_not_live(tmp_path):
    def until(name, value):
        deadline = time.monotonic() + 60
        scrape = partial(httpx.get, f"{server.url}/metrics", verify=False, timeout=60)
        while samples(scrape().text).get(name) != value:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    (tmp_path / "mine.py").write_text(
        "import os, trio\n"
        "async def agent(turn):\n"
        "    await turn.say(str(os.getpid()))\n"
        "    await trio.sleep(float(turn.prompt))\n"
    )
    finished = ("agui_run_endings_total", "default", "", "finished")
    with serve("mine:agent", "--workers", "2", cwd=tmp_path, AGUI_METRICS="true") as server:
        with BlockingClient(server.url) as client:
            worker = int(client.thread().send("0").text)
            with client.thread().stream("100") as stream:
                next(stream)
                until(("agui_live_runs",), 1)
        assert psutil.Process(worker).ppid() == server.process.pid
        os.kill(worker, signal.SIGKILL)
        until(("agui_live_runs",), 0)
        until(finished, 1)


async def test_own_routes_get_the_runtime_and_the_same_check():
    app = create_app(model, store="memory", identify=KEYS)

    @app.post("/remind")
    async def remind():
        await app.runtime.threads(await app.identify()).post("t", "Remember.")
        return {}

    async with serving_app(app) as url, httpx.AsyncClient(base_url=url, verify=False) as http:
        refused = await http.post("/remind")
        assert (refused.status_code, refused.json()["error"]) == (401, "UNAUTHORIZED")
        elsewhere = ANN | {"origin": "https://elsewhere.example"}
        refused = await http.post("/remind", headers=elsewhere, data={"a": "form"})
        assert (refused.status_code, refused.json()["error"]) == (403, "ORIGIN_NOT_ALLOWED")
        await http.post("/remind", headers=ANN)
        (message,) = (await http.get("/threads/t/messages", headers=ANN)).json()["messages"]
        assert message["content"] == "Remember."


async def test_a_hosts_routes_and_asyncio_jobs_get_them_too():
    app = create_app(model, store="memory", identify=KEYS, metrics=True)
    host = mounted(app)
    host.add_exception_handler(RequestError, lambda _, error: JSONResponse({}, error.status))

    @app.job
    async def greet(runtime):
        await asyncio.sleep(0)
        await runtime.start("fail BY_JOB", user="ann")

    @host.post("/ask")
    async def ask(request: Request):
        handle = await app.runtime.start("fail BY_ROUTE", user=await app.identify(request))
        return handle.thread_id

    async with on_uvicorn(host) as url, httpx.AsyncClient(base_url=url, verify=False) as http:
        assert (await http.post("/ask")).status_code == 401
        http.headers.update(ANN)
        thread_id = (await http.post("/ask")).json()
        http.base_url = f"{url}/agui"
        assert (await http.get(f"/threads/{thread_id}")).status_code == 200
        for code in ("BY_JOB", "BY_ROUTE"):
            ending = "agui_run_endings_total", "default", code, "failed"
            await scraped(http, lambda found, ending=ending: found.get(ending) == 1)


async def test_hooks_surround_the_runtime_and_jobs_run_inside_it(tmp_path, caplog):
    app, steps, posted = create_app(model, store=f"sqlite:{tmp_path}/db"), [], trio.Event()

    @app.while_serving
    async def hooks():
        steps.append(("hook", (tmp_path / "db").exists()))
        yield
        steps.append("hook ends")

    @app.job
    async def broken(runtime):
        raise RuntimeError("A slip.")

    @app.job
    async def reminders(runtime):
        try:
            await runtime.threads().post("t", "Remember.")
            posted.set()
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                steps.append(len(await runtime.threads().messages("t")))

    async with serving_app(app):
        await posted.wait()
    assert steps == [("hook", False), 1, "hook ends"]
    assert "A slip." in caplog.text
