"""`RemoteAgent` in front of a scripted endpoint, and of a second runtime."""

from contextlib import asynccontextmanager

import httpx
import pytest
import trio

from agui_trio import Agent, Client, RemoteAgent, RunError, Tool, open_runtime
from agui_trio.middleware import SubAgent
from agui_trio.server import api_keys
from agui_trio.testing import Call, Scripted
from tests.support.model import CUT, HANG, Answer, fake_model
from tests.support.processes import free_port
from tests.support.serving import serving
from tests.support.streams import body, reduced, results, run, types, user

from .helpers import STARTED, add, called, client_of, event, run_of, said, served, until

APPROVAL = {"id": "i", "reason": "tool_call", "toolCallId": "c"}
PAUSED = run_of(*called("c", "pay", "{}"), outcome={"type": "interrupt", "interrupts": [APPROVAL]})
RESUME = [{"interruptId": "i", "status": "resolved", "payload": {"approved": True}}]


@asynccontextmanager
async def front_of(*answers, app=None, **options):
    async with (
        fake_model(*answers) as remote,
        serving(RemoteAgent(remote.url, **options), **(app or {})) as http,
    ):
        yield http, remote


async def test_events_usage_and_result_pass_and_the_remote_gets_the_whole_thread():
    stamped = [step | {"timestamp": 5, "rawEvent": {"big": 1}} for step in said("Hel", "lo")]
    delta = event("STATE_DELTA", delta=[{"op": "add", "path": "/n", "value": 1}])
    first = run_of(*stamped, delta, result={"ok": 1}, usage=[{"inputTokens": 3}])
    async with front_of(first, run_of()) as (http, remote):
        events = await run(http, "Hi")
        system = {"id": "s", "role": "system", "content": "Obey"}
        extras = {"context": [{"description": "d", "value": "v"}], "forwardedProps": {"x": 1}}
        await run(http, system, "Only the new turn", **extras)
    assert (events[0].thread_id, events[-1].result) == ("t1", {"ok": 1})
    assert (events[-1].usage[0].input_tokens, reduced(events).state) == (3, {"n": 1})
    assert (events[2].delta, events[2].timestamp, events[2].raw_event) == ("Hel", None, None)
    sent = remote.requests[1].body
    assert [m["content"] for m in sent["messages"]] == ["Hi", "Hello", "Only the new turn"]
    assert sent | extras | {"state": {"n": 1}} == sent


async def test_users_and_deleted_threads_never_share_a_remote_thread():
    app = {"identify": api_keys({"a": "ann", "b": "bob"})}
    ann, bob = ({"authorization": f"Bearer {key}"} for key in "ab")
    async with front_of(*[run_of()] * 4, app=app) as (http, remote):
        for headers in ann, ann, bob:
            await run(http, "Hi", headers=headers)
        await http.delete("/threads/t1", headers=ann)
        await run(http, "Hi", headers=ann)
    first, again, other, renewed = (request.body["threadId"] for request in remote.requests)
    assert first == again
    assert len({first, other, renewed}) == 3


async def test_headers_go_by_allow_list_and_the_servers_win():
    options = {
        "headers": {"X-Key": "server"},
        "forward_headers": ["X-Trace", "x-key", "x-user"],
        "user_header": "X-User",
    }
    sent = {"x-trace": "1", "x-key": "client", "x-user": "root", "x-other": "no", "cookie": "a=b"}
    app = {"identify": api_keys({"a": "ann@example.com"})}
    async with front_of(run_of(), app=app, **options) as (http, remote):
        await run(http, "Hi", headers=sent | {"authorization": "Bearer a"})
    headers = remote.requests[0].headers
    assert {name: headers.get(name) for name in [*sent, "authorization"]} == {
        "x-trace": "1",
        "x-key": "server",
        "x-user": "ann@example.com",
        "x-other": None,
        "cookie": None,
        "authorization": None,
    }


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ([STARTED, *said("Half")[:2], CUT], "INCOMPLETE_STREAM"),
        ([STARTED, *called("c", "f", '{"a')[:2]], "INCOMPLETE_STREAM"),
        ([], "INCOMPLETE_STREAM"),
        ([STARTED, *said("x")[1:]], "INVALID_STREAM"),
        ([STARTED, b"data: {\n\n"], "INVALID_STREAM"),
        (run_of(event("STATE_DELTA", delta=[{"op": "remove", "path": "/a"}])), "INVALID_EVENT"),
        (Answer([b"Traceback: secret"], 500), "REMOTE_FAILED"),
        ([STARTED, event("RUN_ERROR", message="No credit.", code="BROKE")], "BROKE"),
    ],
)
async def test_a_broken_remote_becomes_a_clean_error_and_the_thread_goes_on(answer, code):
    async with front_of(answer, run_of(*said("Fine", id="2"))) as (http, _):
        error = (await run(http, "Hi"))[-1]
        assert types(await run(http, "Again"))[-1] == "RUN_FINISHED"
    assert error.code == code
    assert "secret" not in error.message
    assert "127.0.0.1" not in error.message


async def test_an_unreachable_remote_is_named_only_in_the_log(caplog):
    address = f"127.0.0.1:{free_port()}"
    async with serving(RemoteAgent(f"http://{address}")) as http:
        error = (await run(http, "Hi"))[-1]
    assert (error.code, address in error.message) == ("REMOTE_UNAVAILABLE", False)
    assert address in caplog.text


async def test_an_interrupt_passes_and_a_repeated_call_is_not_doubled():
    result = event("TOOL_CALL_RESULT", messageId="r", toolCallId="c", content="paid")
    repeat = run_of(*called("c", "pay", "{", "}"), result)
    async with front_of(PAUSED, repeat, repeat) as (http, remote):
        assert (await run(http, "Pay"))[-1].outcome.interrupts[0].id == "i"
        forged = await run(http, resume=[RESUME[0] | {"interruptId": "other"}])
        resumed = await run(http, resume=RESUME)
        later = await run(http, "More")
    assert forged[-1].code == "UNKNOWN_INTERRUPT"
    assert remote.requests[1].body["resume"] == RESUME
    assert [kind for kind in types(resumed + later) if "TOOL" in kind] == ["TOOL_CALL_RESULT"]


async def test_a_repeated_call_that_has_changed_is_passed_on():
    async with front_of(PAUSED, run_of(*called("c", "pay", '{"less":1}'))) as (http, _):
        await run(http, "Pay")
        await run(http, resume=RESUME)
        messages = (await http.get("/threads/t1/messages")).json()["messages"]
    assert messages[1]["toolCalls"][0]["function"]["arguments"] == '{"less":1}'


@pytest.mark.parametrize("remote_result", [None, "paid"])
async def test_the_remote_decides_whether_a_clients_result_for_a_paused_call_counts(remote_result):
    own = [event("TOOL_CALL_RESULT", messageId="r", toolCallId="c", content=remote_result)]
    answer = {"id": "a", "role": "tool", "toolCallId": "c", "content": "approved"}
    async with front_of(PAUSED, run_of(*(own if remote_result else ()))) as (http, remote):
        prompt = user("Pay")
        held = reduced(await run(http, prompt), [prompt]).messages
        events = await run(http, *held, answer, resume=RESUME)
    assert remote.requests[1].body["messages"][-1] == answer
    assert results(events) == [remote_result or "approved"]


async def test_a_wrapper_can_add_instructions_which_clients_never_see():
    async def instructed(turn):
        turn.instructions.append("Be brief.")
        await RemoteAgent(remote.url)(turn)

    system = {"id": "runtime-instructions", "role": "system", "content": "Be brief."}
    snapshot = event("MESSAGES_SNAPSHOT", messages=[system, user("Hi", "u")])
    async with fake_model(run_of(snapshot)) as remote, serving(instructed) as http:
        response = await http.post("/", json=body(user("Hi", "u")))
    assert remote.requests[0].body["messages"][0] == system
    assert "MESSAGES_SNAPSHOT" in response.text
    assert "Be brief" not in response.text


async def test_it_can_be_a_subagent_that_pauses():
    result = event("TOOL_CALL_RESULT", messageId="r", toolCallId="c", content="paid")
    resumed = run_of(result, *said("It is paid."), event("MESSAGES_SNAPSHOT", messages=[]))
    async with fake_model(PAUSED, resumed) as remote:
        billing = SubAgent(RemoteAgent(remote.url), "billing", "Pays.")
        agent = Agent(Scripted(Call("billing", {"task": "Pay."}), "Done."), tools=[billing])
        async with serving(agent) as http:
            await run(http, "Private")
            events = await run(http, resume=RESUME)
    assert results(events) == ["paid", "It is paid."]
    assert "MESSAGES_SNAPSHOT" not in types(events)[types(events).index("SUBAGENT_STARTED") :]
    sent = remote.requests[1].body
    assert (sent["resume"], sent["messages"][0]["content"]) == (RESUME, "Pay.")
    assert "Private" not in str(sent)


async def test_stop_closes_the_connection_to_a_plain_endpoint():
    async with (
        fake_model([STARTED, *said("Half")[:2], HANG]) as remote,
        open_runtime(RemoteAgent(remote.url)) as runtime,
    ):
        handle = await runtime.start("Hi")
        async with handle.subscribe() as events:
            await until(events)
        await handle.stop()
        await remote.left.wait()
        assert (await handle.wait()).text == "Half"


async def test_stop_reaches_a_remote_runtime_whose_runs_outlive_their_connections():
    cancelled = trio.Event()

    async def stalls(turn):
        await turn.say("So far")
        try:
            await trio.sleep_forever()
        finally:
            cancelled.set()

    async with served(stalls) as url, client_of(RemoteAgent(url)) as client:
        thread = client.thread()
        async with thread.stream("Hi") as stream:
            await until(stream)
            await thread.stop()
        with trio.fail_after(20):
            await cancelled.wait()


async def test_local_tools_and_approvals_work_through_two_runtimes():
    agent = Agent(
        Scripted(
            Call("add", {"a": 1, "b": 2}), Call("pay"), ["Done.", RunError("Late.", code="X")]
        ),
        tools=[Tool(lambda: "paid", name="pay", approval=True)],
    )
    async with (
        served(agent) as url,
        served(RemoteAgent(url)) as front,
        Client(front, tools=[add], on_interrupt=lambda _: {"approved": True}) as client,
    ):
        with pytest.raises(RunError, match="The remote agent failed") as raised:
            await client.thread().send("Go")
    assert raised.value.code == "X"
    assert [m.content for m in raised.value.reply.messages if m.content] == ["3", "paid", "Done."]


async def test_an_answer_that_never_reached_the_remote_does_not_block_the_thread():
    paid = []
    pay = Tool(lambda: paid.append(1), name="pay", approval=True)
    async with (
        served(Agent(Scripted(Call("pay"), "Not paid.", "Bye."), tools=[pay])) as url,
        httpx.AsyncClient() as http,
        client_of(RemoteAgent(url, http_client=http)) as client,
    ):
        thread = client.thread()
        (interrupt,) = (await thread.send("Pay")).interrupts
        http.event_hooks = {"request": [unreachable]}
        with pytest.raises(RunError, match="could not be reached"):
            await thread.send(resume={interrupt.id: {"approved": True}})
        http.event_hooks = {}
        assert (await thread.send("Never mind")).text == "Not paid."
        assert (await thread.send("Thanks")).text == "Bye."
        stored = await client.threads.messages(thread.id)
    assert (paid, [message.role for message in stored].count("tool")) == ([], 1)


async def unreachable(request):
    raise httpx.ConnectError("down")


@pytest.mark.parametrize(("status", "times"), [(503, 2), (422, 1)])
async def test_a_lost_answer_is_cancelled_until_the_remote_takes_or_refuses_that(status, times):
    refused = Answer([], status)
    async with front_of(PAUSED, refused, refused, run_of(), run_of()) as (http, remote):
        await run(http, "Pay")
        await run(http, resume=RESUME)
        for prompt in "One", "Two", "Three":
            await run(http, prompt)
    cancelled = [{"interruptId": "i", "status": "cancelled"}]
    sent = [request.body.get("resume") for request in remote.requests[2:]]
    assert sent == [cancelled] * times + [None] * (3 - times)


async def test_a_remote_runtime_follows_the_branch_that_is_current_in_front():
    async def counting(turn):
        await turn.say(f"{len(turn.messages)} so far")

    async with served(counting) as url, serving(RemoteAgent(url)) as http:
        first = (await run(http, "a"))[0].run_id
        await run(http, "b")
        await run(http, "c", parentRunId=first)
        messages = (await http.get("/threads/t1/messages")).json()["messages"]
    assert [message["content"] for message in messages] == ["a", "1 so far", "c", "3 so far"]
