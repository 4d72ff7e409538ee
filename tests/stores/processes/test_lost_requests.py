"""The client, when a process dies after it took a request and before it sent the first event."""

import pytest

from agui_trio import Client
from agui_trio.errors import AguiError
from tests.client.helpers import run_of, said
from tests.support.model import CUT, Answer, fake_model

SHUTTING_DOWN = Answer([b'{"error": "SHUTTING_DOWN", "message": "Bye."}'], 503)
NO_RUNS_YET = Answer([b'{"runs": []}'])


@pytest.mark.parametrize("loss", [[CUT], Answer([], 502), SHUTTING_DOWN])
async def test_the_same_request_goes_to_this_runtime_again(loss):
    async with (
        fake_model(loss, NO_RUNS_YET, loss, run_of(*said("Hello"))) as server,
        Client(server.url, agent="default") as client,
    ):
        assert (await client.thread().send("Hi")).text == "Hello"
    first, _, second, third = server.requests
    assert first.body == second.body == third.body


@pytest.mark.parametrize("answers", [[[CUT], Answer([], 404)], [Answer([], 429)]])
async def test_another_server_and_a_refusal_get_no_second_request(answers):
    async with fake_model(*answers) as server, Client(server.url, agent="default") as client:
        with pytest.raises(AguiError, match=r"failed|429"):
            await client.thread().send("Hi")
    assert len(server.requests) == len(answers)
