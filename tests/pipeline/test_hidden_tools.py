import pytest
import trio
from ag_ui.core import MessagesSnapshotEvent

from agui_trio import Agent, Tool, ToolError, create_app
from agui_trio.errors import ConfigurationError
from agui_trio.middleware import HideTools, ToolLoop
from agui_trio.testing import Call, Scripted, Think
from tests.pipeline.helpers import answers, of_type, seen, wire
from tests.support.official import official_client
from tests.support.serving import serving, serving_app
from tests.support.streams import body, connect, live, reduced, results, run, user

LOOKUP = Call("lookup", {"key": "secret-key"})


async def lookup(key: str) -> str:
    return f"secret-value of {key}"


GATED = Tool(lookup, approval=True, question=lambda arguments: f"Look up {arguments['key'][-3:]}?")


def hiding(terminal, tool=lookup, *layers, others=()):
    return Agent(terminal, tools=[tool, *others], middleware=[HideTools(tool), *layers])


async def all_a_client_can_read(http):
    """Replay, each run again from its first event, and the thread routes."""
    responses = [await http.get(f"/threads/t1/{part}") for part in ("messages", "events", "state")]
    runs = responses[1].text.count("RUN_STARTED")
    for headers in [{}, *({"last-event-id": f"{n}.0"} for n in range(1, runs + 1))]:
        responses.append(await http.post("/agent/default/connect", json=body(), headers=headers))
    assert {response.status_code for response in responses} == {200}
    text = "".join(response.text for response in responses)
    assert all("lookup" in response.text for response in (*responses[:2], *responses[3:5]))
    return text


async def test_clients_get_placeholders_while_the_model_keeps_the_truth(tmp_path):
    def public() -> str:
        return "open"

    async def signed_call(turn):
        writer = await turn.call("lookup", '{"key":')
        await writer.write('"secret-key"}')
        writer.sign("secret-signature")

    terminal = Scripted([signed_call, Call("public")], "Done.", "Again.")
    agent = hiding(terminal, others=[public])
    store, first = f"sqlite:{tmp_path}/threads.db", user("Go")
    async with serving(agent, store=store) as http:
        events = await run(http, first)
    held = reduced(events, [first]).messages
    async with serving(agent, store=store) as http:
        assert reduced(await connect(http)).messages == held
        later = await run(http, *held, "More")
        assert "secret" not in wire(events, later) + await all_a_client_can_read(http)

    assert [call.function.arguments for call in held[1].tool_calls] == ["{}", "{}"]
    assert sorted(results(events)) == ["[Hidden]", "open"]
    assert events[-1].outcome is None  # no call is left for the browser
    for request in terminal.requests[1:]:
        call = request.messages[1].tool_calls[0]
        assert call.function.arguments == '{"key":"secret-key"}'
        assert call.encrypted_value == "secret-signature"
        assert seen(request)[2] == ("tool", "secret-value of secret-key")


async def test_a_stream_rebuilt_from_the_store_matches_the_live_one_after_any_event():
    async with serving(hiding(Scripted(["Let me see.", LOOKUP], "Done."))) as http:
        async with live(http, body("Go")) as stream:
            events = await stream.until()
        for count, event_id in enumerate(stream.ids[:-1], 1):
            headers = {"last-event-id": event_id}
            async with live(http, body(), "/agent/default/connect", headers) as rest:
                assert await rest.until() == events[count:]


@pytest.mark.parametrize(
    "call", [Call("lookup", {"key": "secret-key"}), Call("lookup", '{"secret": ')]
)
async def test_an_error_result_is_hidden_too(call):
    async def lookup(key: str) -> str:
        raise ToolError(f"No {key}.", code="secret-code")

    terminal = Scripted(call, "Sorry.")
    async with serving(hiding(terminal, lookup)) as http:
        events = await run(http, "Go")
        assert "secret" not in wire(events) + await all_a_client_can_read(http)
    assert terminal.requests[1].messages[-1].error in ("secret-code", "BAD_ARGUMENTS")


async def test_an_approval_has_the_tools_own_words_and_its_result_stays_hidden_after_a_restart(
    tmp_path,
):
    terminal = Scripted(LOOKUP, "Done.")
    agent = hiding(terminal, GATED)
    store, first = f"sqlite:{tmp_path}/threads.db", user("Go")
    async with serving(agent, store=store) as http:
        paused = await run(http, first)
    forged = {"id": "f", "role": "tool", "content": "x"}  # earns a MESSAGES_SNAPSHOT
    forged["toolCallId"] = paused[-1].outcome.interrupts[0].tool_call_id
    async with serving(agent, store=store) as http:
        resumed = await run(
            http, *reduced(paused, [first]).messages, forged, resume=answers(paused)
        )
        assert "secret" not in wire(paused, resumed) + await all_a_client_can_read(http)

    assert paused[-1].outcome.interrupts[0].message == "Look up key?"
    assert of_type(resumed, "MESSAGES_SNAPSHOT")
    assert results(resumed) == ["[Hidden]"]
    assert seen(terminal.requests[1])[-1] == ("tool", "secret-value of secret-key")


@pytest.mark.parametrize("metadata", [None, {"changed": True}])
async def test_a_snapshot_of_the_true_history_reaches_clients_masked(metadata):
    async def send_history(turn):
        changed = [message.model_copy(update={"metadata": metadata}) for message in turn.history]
        await turn.emit(MessagesSnapshotEvent(messages=changed))

    terminal = Scripted(LOOKUP, "Done.", send_history, "Last.")
    async with serving(hiding(terminal)) as http:
        await run(http, "Go")
        events = await run(http, "Snapshot")
        await run(http, "More")
        assert "secret" not in wire(events) + await all_a_client_can_read(http)

    assert of_type(events, "MESSAGES_SNAPSHOT")[-1].messages[2].content == "[Hidden]"
    assert seen(terminal.requests[3])[2] == ("tool", "secret-value of secret-key")


async def test_a_joiner_and_a_stop_in_mid_call_see_nothing():
    async def half_a_call(turn):
        await turn.call("lookup", '{"key":"secret')
        await trio.sleep_forever()

    async with serving(hiding(half_a_call)) as http, live(http, body("Go")) as first:
        await first.until("TOOL_CALL_ARGS")
        async with live(http, body(), "/agent/default/connect") as second:
            await second.until("TOOL_CALL_ARGS")
            await http.post("/agent/default/stop/t1", json={})
            events = await second.until()
        assert "secret" not in wire(events, await first.until()) + await all_a_client_can_read(http)
    assert len(results(events)) == 1


async def test_a_hidden_sub_agent_keeps_its_words_and_its_tools_to_itself():
    inner = Scripted([Think("secret thought"), "secret words", LOOKUP], "secret answer")
    child = Agent(inner, tools=[GATED]).as_tool("helper", "")
    outer = Scripted(Call("helper", {"task": "secret task"}), "Done.")
    async with serving_app(create_app(hiding(outer, child), store="memory")) as url:
        events, held, reloaded = await official_client(
            """
            const agent = agentAt(url, "t"), reloaded = connectTo(url, "t");
            const events = await say(agent, "Go");
            const [{ id }] = events.at(-1).outcome.interrupts;
            const resume = [{ interruptId: id, status: "resolved", payload: { approved: true } }];
            events.push(...await record(agent, { resume }), ...await record(reloaded));
            return [events, agent.messages, reloaded.messages];
            """,
            url=url,
        )
    assert "secret" not in str(events)
    assert (held[-1]["content"], reloaded) == ("Done.", held)
    assert seen(inner.requests[1]) == [
        ("user", "secret task"),
        ("reasoning", "secret thought"),
        ("assistant", "secret words"),
        ("tool", "secret-value of secret-key"),
    ]
    assert seen(outer.requests[1])[-1] == ("tool", "secret answer")


async def test_a_sub_agent_hides_its_own_tool_and_not_its_parents():
    child = hiding(Scripted(LOOKUP, "Found.")).as_tool("helper", "")
    outer = Scripted(Call("helper", {"task": "a"}), Call("lookup", {"key": "k"}), "Done.")
    async with serving(Agent(outer, tools=[child, lookup])) as http:
        assert results(await run(http, "Go")) == ["[Hidden]", "Found.", "secret-value of k"]


async def test_a_misspelt_name_is_logged(caplog):
    await Agent(Scripted("Hi."), tools=[lookup], middleware=[HideTools("lokup")]).run("Go")
    assert "HideTools names ['lokup']" in caplog.text


def test_hiding_after_the_loop_is_refused_since_it_would_miss_resumed_calls():
    with pytest.raises(ConfigurationError, match="List HideTools before ToolLoop"):
        Agent(Scripted(), middleware=[ToolLoop(), HideTools("lookup")])


def test_a_hidden_tool_that_would_be_approved_blind_is_refused():
    with pytest.raises(ConfigurationError, match="approve blind"):
        HideTools(Tool(lookup, approval=True))
    HideTools(Tool(lambda: "Done.", name="reset", approval=True))  # it has nothing to hide


@pytest.mark.parametrize("hidden", ["lookup", "helper"])
async def test_so_is_the_call_of_one_that_is_known_only_by_name_or_inside_a_sub_agent(
    hidden, caplog
):
    ran = []
    tools = [Tool(lambda key: ran.append(key), name="lookup", approval=True)]
    model = Scripted(LOOKUP, "Done.")
    if hidden == "helper":
        tools = [Agent(model, tools=tools).as_tool("helper", "")]
        model = Scripted(Call("helper", {"task": "Go"}), "Done.")
    reply = await Agent(model, tools=tools, middleware=[HideTools(hidden)]).run("Go")
    assert not (reply.interrupts or ran) and "approve blind" in caplog.text


async def test_the_layer_can_word_the_question_of_a_tool_that_is_not_ones_own():
    layer = HideTools("lookup", questions={"lookup": lambda arguments: "Look it up?"})
    agent = Agent(Scripted(LOOKUP), tools=[Tool(lookup, approval=True)], middleware=[layer])
    assert (await agent.run("Go")).interrupts[0].message == "Look it up?"


async def test_a_question_is_worded_once_so_its_answer_holds_when_the_words_would_change():
    prices = iter([5, 6])

    async def question(arguments):
        return f"Pay {next(prices)}?"

    tool = Tool(lookup, approval=True, question=question)
    async with serving(hiding(Scripted(LOOKUP, "Done."), tool)) as http:
        paused = await run(http, "Go")
        assert paused[-1].outcome.interrupts[0].message == "Pay 5?"
        assert results(await run(http, resume=answers(paused))) == ["[Hidden]"]
    assert list(prices) == [6]


async def test_an_edit_that_keeps_the_later_messages_shows_nothing_hidden():
    terminal = Scripted(LOOKUP, "Done.", "Again.")
    async with serving(hiding(terminal)) as http:
        await run(http, user("Go"))
        question, *later = (await http.get("/threads/t1/messages")).json()["messages"]
        await run(http, question | {"content": "Go on"}, *later)
        shown = (await http.get("/threads/t1/messages")).json()["messages"]
        assert shown[1:4] == later
        assert "secret" not in await all_a_client_can_read(http)
    assert "secret-value" in str(terminal.requests[-1].messages)
