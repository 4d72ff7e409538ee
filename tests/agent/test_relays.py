"""What `RelayAgent` and `RemoteAgent` share, and what only the first does."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import pytest
import trio

from agui_trio import Agent, RelayAgent, RemoteAgent
from agui_trio.middleware import SubAgent
from agui_trio.protocol.events import EVENT
from agui_trio.testing import Call, Scripted
from tests.client.helpers import STARTED, event, run_of, said
from tests.pipeline.helpers import answers, of_type, wire
from tests.support.model import fake_model
from tests.support.serving import serving
from tests.support.streams import body, connect, live, reduced, results, run, text


def playing(*runs, requests=None, **options):
    runs = list(runs)

    async def events(request):
        if requests is not None:
            requests.append(request.model_dump(by_alias=True))
        for step in runs.pop(0):
            yield EVENT.validate_python(await asyncio.sleep(0, step))

    return RelayAgent(events, **options)


@pytest.fixture(params=["in process", "remote"])
def front_of(request):
    """Yields a client of the runtime, and a function that gives the other side's requests."""

    @asynccontextmanager
    async def opened(*runs, **options):
        if request.param == "remote":
            async with fake_model(*runs) as far, serving(RemoteAgent(far.url, **options)) as http:
                yield http, lambda: [sent.body for sent in far.requests]
        else:
            requests = []
            async with serving(playing(*runs, requests=requests, **options)) as http:
                yield http, lambda: requests

    return opened


@pytest.mark.parametrize("raw", [False, True])
async def test_raw_events_pass_only_if_asked_for(front_of, raw):
    start, *rest = said("Hi")
    steps = event("RAW", event="inner"), start | {"rawEvent": "inner"}, *rest
    async with front_of(run_of(*steps), raw=raw) as (http, _):
        events = await run(http, "Go")
    assert (text(events), wire(events).count("inner")) == ("Hi", 2 * raw)


async def test_a_cancelled_run_is_no_success(front_of):
    async with front_of(run_of(*said("Half"), outcome={"type": "cancelled"})) as (http, _):
        events = await run(http, "Go")
    assert (text(events), events[-1].code) == ("Half", "REMOTE_CANCELLED")


@pytest.mark.parametrize(("given", "code"), [("QUOTA", "QUOTA"), ("a secret", "REMOTE_FAILED")])
async def test_an_errors_text_goes_to_the_log_alone(front_of, given, code, caplog):
    failure = event("RUN_ERROR", message="secret password", code=given)
    async with front_of([STARTED, failure]) as (http, _):
        events = await run(http, "Go")
        assert "secret" not in wire(events, await connect(http))
    assert events[-1].code == code and "secret password" in caplog.text


async def test_langgraphs_interrupt_comes_back_after_a_reload_and_is_answered(front_of):
    value = json.dumps({"message": "Book it?", "seats": 2})
    asked = event("CUSTOM", name="on_interrupt", value=value, rawEvent={"id": "theirs"})
    async with front_of(run_of(asked), run_of(*said("Booked."))) as (http, requests):
        await run(http, "Go")
        replay = await connect(http)
        (interrupt,) = replay[-1].outcome.interrupts
        assert interrupt.message == "Book it?"
        assert interrupt.metadata["langgraph"]["raw"]["seats"] == 2
        assert text(await run(http, resume=answers(replay, "yes"))) == "Booked."
        (entry,) = requests()[1]["resume"]
    assert (entry["interruptId"], entry["payload"]) == ("theirs", "yes")


@pytest.mark.parametrize(
    ("steps", "code"),
    [([STARTED, *said("Hi")], "INCOMPLETE_STREAM"), (run_of(*said("Hi")[1:]), "INVALID_STREAM")],
)
async def test_a_broken_stream_fails_the_run(front_of, steps, code):
    async with front_of(steps) as (http, _):
        assert (await run(http, "Go"))[-1].code == code


async def test_a_long_stream_arrives_whole_with_its_state_and_result():
    words = [f"{number} " for number in range(2000)]
    steps = run_of(*said(*words), event("STATE_SNAPSHOT", snapshot={"n": 1}), result=7)
    async with serving(playing(steps)) as http:
        events = await run(http, "Go")
    assert (text(events), reduced(events).state, events[-1].result) == ("".join(words), {"n": 1}, 7)


async def test_stop_cancels_the_function_and_closes_its_stream():
    closed = threading.Event()

    async def events(request, turn):
        try:
            for step in STARTED, *said(turn.prompt)[:2]:
                yield EVENT.validate_python(step)
            await asyncio.sleep(60)
        finally:
            closed.set()

    async with serving(RelayAgent(events)) as http, live(http, body("Hi")) as stream:
        assert (await stream.until("TEXT_MESSAGE_CONTENT"))[-1].delta == "Hi"
        await http.post("/agent/default/stop/t1", json={})
        assert (await stream.until())[-1].outcome.type == "cancelled"
    assert await trio.to_thread.run_sync(closed.wait, 10)


async def crashes(request):
    yield EVENT.validate_python(STARTED)
    raise ValueError("secret password")


async def encodes(request):
    yield "data: {}"


@pytest.mark.parametrize(
    ("function", "words"), [(crashes, "secret password"), (encodes, "events, not a str")]
)
async def test_a_fault_in_the_function_is_in_the_log(function, words, caplog):
    async with serving(RelayAgent(function)) as http:
        events = await run(http, "Go")
    assert of_type(events, "RUN_ERROR") and "secret" not in wire(events) and words in caplog.text


async def test_it_can_be_a_sub_agent():
    helper = SubAgent(playing(run_of(*said("Found."))), "helper", "Finds.")
    lead = Agent(Scripted(Call("helper", {"task": "Find"}), "Done."), tools=[helper])
    async with serving(lead) as http:
        assert results(await run(http, "Go")) == ["Found."]
