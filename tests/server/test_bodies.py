"""What a request's body may cost before it is admitted and parsed."""

import json
import tracemalloc

import anyio
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quart import request
from trio_websocket import open_websocket_url

from agui_trio import Agent, create_app
from agui_trio.errors import RequestError
from agui_trio.limits import MIB, Limits
from agui_trio.protocol.json import parse_request
from agui_trio.testing import Scripted
from tests.support.serving import serving, serving_app

pytestmark = pytest.mark.usefixtures("host")

AGENT = Agent(Scripted())
JSON = {"content-type": "application/json"}
TEXTS = st.text('",[{\\n')


def count(value):
    """One for each opening bracket, and one for each comma."""
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return max(1, len(value)) + sum(map(count, children))


@given(
    st.recursive(
        TEXTS | st.none(), lambda x: st.lists(x) | st.dictionaries(TEXTS, x), max_leaves=9
    ),
    st.integers(0, 60),
)
def test_values_are_counted_exactly_whatever_strings_hold_and_wherever_a_piece_ends(value, shift):
    value = ["," * (64 * 1024 - shift), value]
    text = json.dumps(value).encode()
    assert parse_request(text, "body", Limits(json_values=count(value))) == value
    with pytest.raises(RequestError, match="JSON values"):
        parse_request(text, "body", Limits(json_values=count(value) - 1))


async def test_too_many_values_are_refused_over_http_and_websocket():
    body = json.dumps({"id": 1, "method": "info", "body": [[]] * 100})
    async with serving(AGENT, limits=Limits(json_values=100)) as http:
        response = await http.post("/", content=body, headers=JSON)
        async with open_websocket_url(
            str(http.base_url.copy_with(scheme="ws", path="/"))
        ) as socket:
            await socket.send_message(body)
            error = json.loads(await socket.get_message())["error"]
    assert response.status_code == error["status"] == 413
    assert all("limit of 100 JSON values" in said for said in (response.text, error["message"]))


async def upload(mebibytes):
    piece = b" " * (MIB // 16)
    for _ in range(16 * mebibytes):
        yield piece


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("POST", "/", 401), ("POST", "/no", 404), ("GET", "/health", 200)],
)
async def test_an_upload_that_nothing_reads_is_not_held(method, path, status):
    async def slow_refusal(request):
        await anyio.sleep(0.3)

    async with serving(AGENT, identify=slow_refusal) as http:
        await http.get("/health")
        tracemalloc.start()
        try:
            response = await http.request(method, path, content=upload(24), headers=JSON)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert response.status_code == status and peak < 12 * MIB  # half the upload


async def test_a_hook_and_a_route_of_ones_own_get_the_whole_body():
    async def by_signature(request):
        return "ann" if len(await request.get_data()) == 2 * MIB else None

    app = create_app(AGENT, store="memory", identify=by_signature)

    @app.post("/mine")
    async def mine():
        return {"size": sum([len(piece) async for piece in request.body])}

    body = b'{"method": "info"}'.ljust(2 * MIB)
    async with serving_app(app) as url, httpx.AsyncClient(base_url=url, timeout=10) as http:
        assert "agents" in (await http.post("/", content=body, headers=JSON)).json()
        assert (await http.post("/mine", content=body)).json() == {"size": 2 * MIB}
