"""Thread routes, and who may use them."""

from urllib.parse import quote

import pytest
import trio

from agui_trio import Agent, Identity
from agui_trio.server import api_keys
from agui_trio.testing import Scripted
from tests.support.serving import serving
from tests.support.streams import body, connect, live, reduced, run, text, user

pytestmark = pytest.mark.usefixtures("host")

KEYS = api_keys({"key-a": "ann", "key-b": "bob"})
ANN = {"authorization": "Bearer key-a", "content-type": "application/json"}
BOB = ANN | {"authorization": "Bearer key-b"}


async def echo(turn):
    await turn.set_state({"last": turn.prompt})
    await turn.say(turn.prompt)
    if turn.prompt == "hang":
        await trio.sleep_forever()


def rest(http, headers):
    return lambda method, path, json=None: http.request(method, path, json=json, headers=headers)


def envelope(http, headers):
    def call(method, path, json=None):
        params = {"path": path, "httpMethod": method}
        request = {"method": "resource/request", "params": params, "body": json}
        return http.post("/", json=request, headers=headers)

    return call


async def names(call, query=""):
    page = (await call("GET", f"/threads?agentId=default{query}")).json()
    return [thread["name"] for thread in page["threads"]]


@pytest.mark.parametrize("mode", [rest, envelope])
async def test_threads_are_listed_renamed_archived_and_deleted(mode):
    async with serving(echo, identify=KEYS) as http:
        call = mode(http, ANN)
        for number in range(3):
            await run(http, f"  Topic\n{number}", thread=f"t{number}", headers=ANN)
        cursor = (await call("GET", "/threads?limit=2&cursor=")).json()["nextCursor"]
        assert await names(call, "&limit=2") == ["Topic 2", "Topic 1"]
        assert await names(call, f"&cursor={cursor}") == ["Topic 0"]

        await call("PATCH", "/threads/t0", {"agentId": "default", "name": "Trip"})
        await call("POST", "/threads/t1/archive", {"agentId": "default"})
        assert await names(call) == ["Trip", "Topic 2"]
        assert await names(call, "&includeArchived=true") == ["Topic 1", "Trip", "Topic 2"]
        await call("PATCH", "/threads/t1", {"archived": False})
        assert (await call("DELETE", "/threads/t2", {"agentId": "default"})).status_code == 204
        assert await names(call) == ["Topic 1", "Trip"]

        assert (await call("GET", "/threads/t1/state")).json() == {"state": {"last": "  Topic\n1"}}
        assert len((await call("GET", "/threads/t1/messages")).json()["messages"]) == 2
        assert (await call("GET", "/threads/t1/events")).json()["events"][0][
            "type"
        ] == "RUN_STARTED"
        assert (await call("GET", "/threads?limit=many")).status_code == 400
        assert (await call("POST", "/threads/clear")).status_code == 204
        assert await names(call, "&includeArchived=true") == []


async def test_deleting_a_thread_stops_its_run():
    async with serving(echo) as http, live(http, body("hang")) as stream:
        await stream.until("TEXT_MESSAGE_CONTENT")
        await http.delete("/threads/t1")
        assert (await stream.until())[-1].outcome.type == "cancelled"
        assert await connect(http) == []


@pytest.mark.parametrize(
    ("method", "path", "json"),
    [
        ("GET", "/threads/{}/messages", None),
        ("GET", "/threads/{}/events", None),
        ("GET", "/threads/{}/state", None),
        ("PATCH", "/threads/{}", {"name": "Mine"}),
        ("POST", "/threads/{}/archive", {}),
        ("DELETE", "/threads/{}", {}),
        ("POST", "/agent/default/stop/{}", {}),
        ("POST", "/threads/clear", {}),
    ],
)
async def test_another_users_thread_looks_like_no_thread(method, path, json):
    async with serving(echo, identify=KEYS) as http, live(http, body("hang"), headers=ANN):
        theirs, missing = [
            await rest(http, BOB)(method, path.format(t), json) for t in ("t1", "t9")
        ]
        assert (theirs.status_code, theirs.content) == (missing.status_code, missing.content)
        assert (await rest(http, {})(method, path.format("t1"), json)).status_code == 401
        assert await connect(http, headers=BOB) == []
        assert text(await run(http, "Own", headers=BOB, forwardedProps={"user": "ann"})) == "Own"
        assert await names(rest(http, ANN)) == ["hang"]
        assert (await http.get("/health")).json()["liveRuns"] == 1


async def test_without_identity_threads_cannot_be_listed_or_cleared():
    async with serving(echo) as http:
        for response in (await http.get("/threads"), await http.post("/threads/clear", json={})):
            assert (response.status_code, "AGUI_API_KEYS" in response.text) == (403, True)


@pytest.mark.parametrize(
    ("options", "host", "status"),
    [
        ({}, "localhost:8000", 200),
        ({}, "[::1]:8000", 200),
        ({}, "chat.example", 403),
        ({}, "localhost.example", 403),
        ({"allowed_hosts": ["Chat.example"]}, "chat.example:443", 200),
        ({"identify": KEYS}, "chat.example", 200),
    ],
)
async def test_an_open_server_answers_only_to_its_own_names(options, host, status):
    async with serving(echo, **options) as http:
        response = await http.get("/info", headers=ANN | {"host": host})
        assert (await http.get("/health", headers={"host": host})).status_code == 200
    assert response.status_code == status
    assert ("AGUI_ALLOWED_HOSTS" in response.text) == (status == 403)


async def test_an_agent_can_be_chosen_per_request():
    tenants = {"free": Agent(Scripted("Small model")), "paid": Agent(Scripted("Large model"))}

    async def identify(request):
        return Identity("ann", {"plan": request.headers["x-plan"]})

    async def by_plan(turn):
        await tenants[turn.identity.claims["plan"]](turn)

    async with serving(by_plan, identify=identify) as http:
        assert text(await run(http, "Hi", headers={"x-plan": "paid"})) == "Large model"
        assert text(await run(http, "Hi", headers={"x-plan": "free"})) == "Small model"


@pytest.mark.parametrize("transport", [rest, envelope])
@pytest.mark.parametrize(
    "thread", ["docs/", "/docs", "docs/messages", "docs/state", "docs%2F", "do\ncs"]
)
async def test_an_id_in_a_path_names_that_thread_and_no_other(transport, thread):
    async with serving(echo, identify=KEYS) as http:
        await run(http, "Keep", thread="docs", headers=ANN)
        await run(http, "Drop", thread=thread, headers=ANN)
        call, path = transport(http, ANN), f"/threads/{quote(thread, safe='')}"
        assert (await call("GET", f"{path}/state")).json() == {"state": {"last": "Drop"}}
        assert (await call("PATCH", path, {"name": "Renamed"})).json()["id"] == thread
        assert (await call("GET", path)).json()["name"] == "Renamed"
        assert (await call("DELETE", path)).status_code == 204
        assert await names(call) == ["Keep"]


async def test_a_client_can_ask_that_its_history_never_brings_a_deleted_thread_back():
    props = {"importHistory": False}
    async with serving(echo) as http:
        first = body("One", forwardedProps=props)
        events = await run(http, *first["messages"], forwardedProps=props)
        history = reduced(events, first["messages"]).messages
        assert text(await run(http, *history, "Two", forwardedProps=props))
        await http.delete("/threads/t1")

        (refusal,) = await run(http, *history, "Three", forwardedProps=props)
        assert refusal.code == "THREAD_DELETED"
        assert (await http.get("/threads/t1")).status_code == 404
        suggest = "/agent/default/suggest"
        assert text(await run(http, *history, "Next?", forwardedProps=props, path=suggest))

        await http.post("/threads/t1/messages", json={"content": "The same id, used again."})
        (refusal,) = await run(http, *history, "Four", forwardedProps=props)
        assert refusal.code == "THREAD_DELETED"
        assert text(await run(http, *history, "Five", thread="imported"))


async def test_the_agent_that_a_new_thread_is_listed_under_has_a_bounded_id():
    agent = {"agentId": "x" * 257}
    async with serving(echo) as http:
        answers = [
            await http.post("/threads/t1/messages", json={"content": "Hi"} | agent),
            await http.patch("/threads/t1/state", json={"delta": []} | agent),
        ]
        assert all(answer.json()["message"].startswith("agentId: ") for answer in answers)


async def test_a_deleted_threads_history_is_refused_during_a_run_too():
    history = user("Old"), {"id": "a", "role": "assistant", "content": "Deleted"}
    async with serving(echo) as http, live(http, body("hang")) as stream:
        await stream.until("RUN_STARTED")
        props = {"importHistory": False}
        request = body(*history, "And?", forwardedProps=props)
        async with live(http, request) as refused:
            assert (await refused.until("RUN_ERROR"))[0].code == "THREAD_DELETED"
        await http.post("/agent/default/stop/t1", json={})
