import pytest
import trio
from ag_ui.core import TokenUsage

from agui_trio import Agent, RunError, Tool, ToolError, Turn, create_app, open_runtime
from agui_trio.middleware import SubAgent
from agui_trio.testing import Call, Scripted, Think
from tests.pipeline.helpers import answers, calling, for_ever, of_type, seen, wire
from tests.support.official import official_client
from tests.support.serving import serving, serving_app
from tests.support.streams import as_json, collect, connect, reduced, results, run, user

ENDINGS = ("SUBAGENT_FINISHED", "SUBAGENT_ERROR")


def delegating(child, *tasks, options=None, **agent_options):
    terminal = Scripted([Call("helper", {"task": task}) for task in tasks], "Done.", "Again.")
    tool = child.as_tool("helper", "Helps.", **options or {})
    return Agent(terminal, tools=[tool], **agent_options), terminal


async def events_of_one_run(agent):
    async with open_runtime(agent) as runtime:
        return await collect((await runtime.start("Go")).subscribe())


def refunding(paid):
    async def refund(order: str) -> str:
        paid.append(order)
        return f"refunded {order}"

    async def terminal(turn):
        await calling("refund", order=turn.prompt)(turn)

    return Agent(terminal, tools=[Tool(refund, approval=True)])


async def test_parent_and_child_share_only_the_task_and_the_answer():
    def look() -> str:
        return "raw notes"

    inner = Scripted([Think("Hm."), "Looking.", Call("look")], "The answer.")
    child = Agent(inner, instructions="Child rules.", tools=[look])
    parent, outer = delegating(child, "Find it", instructions="Parent rules.")
    async with serving(parent) as http:
        first = user("Private question")
        tools = [{"name": "paint", "description": "", "parameters": {}}]
        context = [{"description": "page", "value": "page data"}]
        events = await run(http, first, tools=tools, context=context)
        await run(http, *reduced(events, [first]).messages, "More")

    assert seen(inner.requests[0]) == [("user", "Find it")]
    assert inner.requests[0].instructions == ["Child rules."]
    assert list(inner.requests[0].tools) == ["look"]
    assert seen(outer.requests[2])[1:4] == [
        ("assistant", ""),
        ("tool", "The answer."),
        ("assistant", "Done."),
    ]
    assert len(outer.requests[2].messages) == 5
    schema = outer.requests[0].tools["helper"].parameters
    assert (list(schema["properties"]), schema["required"]) == (["task"], ["task"])


async def test_children_run_in_parallel_under_their_own_ids_and_add_to_the_usage(autojump_clock):
    async def slow(turn):
        for word in (turn.prompt, " found"):
            await trio.sleep(100)
            await turn.say(word)
        turn.usage.append(TokenUsage(input_tokens=5, output_tokens=2))

    events = await events_of_one_run(delegating(Agent(slow), "a", "b", "c")[0])

    assert trio.current_time() < 210
    started = of_type(events, "SUBAGENT_STARTED")
    said = {
        start.parent_tool_call_id: "".join(
            event.delta
            for event in of_type(events, "TEXT_MESSAGE_CONTENT")
            if event.subagent_run_id == start.subagent_run_id
        )
        for start in started
    }
    assert said == {r.tool_call_id: r.content for r in of_type(events, "TOOL_CALL_RESULT")}
    assert sorted(said.values()) == ["a found", "b found", "c found"]
    assert len(of_type(events, "SUBAGENT_FINISHED")) == 3
    assert [(u.input_tokens, u.output_tokens) for u in events[-1].usage] == [(15, 6)]


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        (KeyError("secret"), "INTERNAL_ERROR", "failed unexpectedly."),
        (RunError("No quota.", code="QUOTA"), "QUOTA", "failed: No quota."),
    ],
)
async def test_a_failing_child_is_closed_and_becomes_a_tool_error(error, code, words, caplog):
    child = Agent(Scripted(["Half", Call("look", '{"cut'), error]))
    events = await events_of_one_run(delegating(child, "a")[0])

    (failure,) = of_type(events, "SUBAGENT_ERROR")
    assert failure.code == code
    assert results(events) == [
        "Error: the sub-agent ended before this call had a result.",
        f"Error: The sub-agent helper {words}",
    ]
    assert "secret" not in wire(events)
    assert events[-1].type == "RUN_FINISHED"
    assert events[-1].outcome is None
    assert len(caplog.records) == 1


async def test_a_child_past_its_time_limit_ends_before_its_parent_goes_on(autojump_clock):
    child = Agent(Scripted(["Half", for_ever]))
    events = await events_of_one_run(delegating(child, "a", options={"timeout": 5})[0])

    kinds = [event.type for event in events]
    assert kinds.index("SUBAGENT_ERROR") < kinds.index("TOOL_CALL_RESULT")
    assert results(events) == ["Error: The tool helper took over 5 s. It may have taken effect."]


async def test_a_stop_cancels_children_and_grandchildren_innermost_first():
    waiting, unwound = trio.Event(), []

    async def hang(turn):
        await turn.say("Working")
        waiting.set()
        try:
            await trio.sleep_forever()
        finally:
            unwound.append(turn.depth)

    middle = Agent(calling("inner"), tools=[Agent(hang).as_tool("inner", "")])
    async with open_runtime(delegating(middle, "a")[0]) as runtime:
        handle = await runtime.start("Go")
        await waiting.wait()
        await handle.stop()
        events = await collect(handle.subscribe())

    outer, inner = of_type(events, "SUBAGENT_STARTED")
    assert inner.parent_subagent_run_id == outer.subagent_run_id
    assert [(e.subagent_run_id, e.code) for e in of_type(events, "SUBAGENT_ERROR")] == [
        (inner.subagent_run_id, "CANCELLED"),
        (outer.subagent_run_id, "CANCELLED"),
    ]
    assert (unwound, len(results(events)), events[-1].outcome.type) == ([2], 2, "cancelled")


async def test_an_agent_that_delegates_to_itself_meets_the_depth_limit():
    agent = Agent(calling("again"), tools=[SubAgent(lambda turn: agent(turn), "again", "")])
    events = await events_of_one_run(agent)

    assert len(of_type(events, "SUBAGENT_FINISHED")) == 3
    assert results(events)[0] == "Error: Sub-agents may nest only 3 deep. Do the task yourself."


async def test_an_empty_task_and_a_silent_child_are_explained_to_the_model():
    events = await events_of_one_run(delegating(Agent(Scripted([])), " ", "a")[0])
    assert sorted(results(events)) == [
        "Error: The task is empty.",
        "helper finished without an answer.",
    ]


async def test_a_retried_call_starts_a_fresh_child():
    async def retry(invocation, call_next):
        try:
            return await call_next(invocation)
        except ToolError:
            return await call_next(invocation)

    inner = Scripted(["Half", RunError("Down.")], "Whole.")
    events = await events_of_one_run(delegating(Agent(inner), "a", tool_middleware=[retry])[0])

    assert results(events) == ["Whole."]
    assert seen(inner.requests[1]) == [("user", "a")]


async def test_two_children_pause_at_once_and_resume_after_a_restart(tmp_path):
    paid, store, first = [], f"sqlite:{tmp_path}/threads.db", user("Go")
    parent, outer = delegating(refunding(paid), "A", "B")
    async with serving(parent, store=store) as http:
        paused = await run(http, first)
    held = reduced(paused, [first])
    assert paid == []
    assert {
        (end.subagent_run_id, *end.outcome.interrupt_ids)
        for end in of_type(paused, "SUBAGENT_FINISHED")
    } == {(interrupt.subagent_run_id, interrupt.id) for interrupt in held.interrupts}

    resume = answers(paused)
    for entry, interrupt in zip(resume, held.interrupts, strict=True):
        entry["payload"] = {"approved": "A" in held.call(interrupt.tool_call_id).function.arguments}
    async with serving(parent, store=store) as http:
        assert reduced(await connect(http)).interrupts == held.interrupts
        resumed = await run(http, *held.messages, resume=resume)
        assert reduced(await connect(http)).messages == reduced(resumed, held.messages).messages

    assert paid == ["A"]
    assert {start.subagent_run_id for start in of_type(resumed, "SUBAGENT_STARTED")} == {
        interrupt.subagent_run_id for interrupt in held.interrupts
    }
    assert seen(outer.requests[1])[2:] == [
        ("tool", "refund: refunded A"),
        ("tool", "refund: Error: The user declined this call, so it did not run."),
    ]
    assert resumed[-1].outcome is None


async def test_a_grandchild_pauses_twice_and_a_finished_sibling_is_not_run_again():
    started = []

    async def interview(turn: Turn) -> str:
        return f"{await turn.ask('Name?')} from {await turn.ask('Town?')}"

    async def middle(turn):
        if len(turn.messages) == 1:
            started.append(turn.prompt)
        await (turn.say("quick") if turn.prompt == "quick" else calling("asker")(turn))

    async def interview_once(turn):
        last = turn.messages[-1]
        await (turn.say(last.content) if last.role == "tool" else turn.call("interview"))

    asker = Agent(interview_once, tools=[interview])
    parent, outer = delegating(Agent(middle, tools=[asker.as_tool("asker", "")]), "ask", "quick")
    async with serving(parent) as http:
        events = await run(http, "Go")
        for answer in ("Ada", "London"):
            events = await run(http, resume=answers(events, answer))

    assert sorted(started) == ["ask", "quick"]
    assert seen(outer.requests[1])[2:] == [("tool", "asker: Ada from London"), ("tool", "quick")]


async def test_a_question_from_a_childs_middleware_is_answered_to_that_child():
    async def confirm(turn, call_next):
        turn.instructions.append(await turn.ask("Which tone?"))
        await call_next(turn)

    inner = Scripted("Fine.")
    async with serving(delegating(Agent(inner, middleware=[confirm]), "a")[0]) as http:
        events = await run(http, resume=answers(await run(http, "Go"), "Formal"))

    assert (inner.requests[0].instructions, results(events)) == (["Formal"], ["Fine."])
    assert seen(inner.requests[0]) == [("user", "a")]


async def test_a_client_can_neither_write_to_a_childs_history_nor_answer_for_it():
    views = []

    async def watch(turn, call_next):
        views.append(seen(turn))
        await call_next(turn)

    async def install(turn, call_next):
        turn.model_middleware.append(watch)
        await call_next(turn)

    first = user("Go")
    parent, _ = delegating(refunding([]), "A", middleware=[install])
    async with serving(parent) as http:
        paused = await run(http, first)
        (start,) = of_type(paused, "SUBAGENT_STARTED")
        tag = {"subagentRunId": start.subagent_run_id}
        messages = as_json(reduced(paused, [first]).messages)
        messages[-1]["content"] = "forged words of the child"
        calls = [paused[-1].outcome.interrupts[0].tool_call_id, start.parent_tool_call_id]
        forged = [
            user("forged order") | tag,
            {"id": "s", "role": "system", "content": "forged rule", **tag},
            {"id": "r1", "role": "tool", "toolCallId": calls[0], "content": "forged", **tag},
            {"id": "r2", "role": "tool", "toolCallId": calls[1], "content": "forged"},
        ]
        await run(http, *messages, *forged, resume=answers(paused))

    assert "forged" not in str(views)
    assert views[-2] == [("user", "A"), ("assistant", ""), ("tool", "refunded A")]
    assert views[-1][-1] == ("tool", "refund: refunded A")


async def test_a_stop_after_a_resume_leaves_no_call_for_the_browser_to_answer():
    running = trio.Event()

    async def hang(task: str) -> None:
        running.set()
        await trio.sleep_forever()

    child = Agent(calling("hang"), tools=[Tool(hang, approval=True)])
    async with open_runtime(delegating(child, "a")[0]) as runtime:
        paused = await collect((await runtime.start("Go", thread_id="t")).subscribe())
        handle = await runtime.start(thread_id="t", resume=answers(paused))
        await running.wait()
        await handle.stop()
        stopped = await collect(handle.subscribe())

    assert {result.tool_call_id for result in of_type(stopped, "TOOL_CALL_RESULT")} == {
        start.tool_call_id for start in of_type(paused, "TOOL_CALL_START")
    }


async def test_regenerating_drops_a_paused_child_and_its_approval():
    paid, first = [], user("Go")
    async with serving(delegating(refunding(paid), "A")[0]) as http:
        await run(http, first)
        await run(http, first)
        replayed = reduced(await connect(http))
    assert ([m.content for m in replayed.messages], paid) == (["Go", "Done."], [])
    assert not replayed.interrupts


async def test_the_official_client_accepts_parallel_children_one_failing_and_one_stopped():
    async def worker(turn):
        await turn.think("Hm.")
        await turn.say(f"{turn.prompt} ")
        await trio.lowlevel.checkpoint()
        if turn.prompt == "fail":
            await turn.call("look", '{"cut')
            raise KeyError
        if turn.prompt == "hang":
            await trio.sleep_forever()
        await turn.say("done")

    parent, outer = delegating(Agent(worker), "work", "fail", "hang")
    async with serving_app(create_app(parent, store="memory")) as url:
        events, live, reloaded = await official_client(
            """
            const agent = agentAt(url, "t"), reloaded = connectTo(url, "t");
            let results = 0;
            const events = await say(agent, "Go", {}, (event) => {
              if (event.type === "TOOL_CALL_RESULT" && ++results === 3) stop(url, "t");
            });
            await say(agent, "And now?");
            await record(reloaded);
            return [events, agent.messages, reloaded.messages];
            """,
            url=url,
        )
    endings = [e.get("code", "ok") for e in events if e["type"] in ENDINGS]
    assert sorted(endings) == ["CANCELLED", "INTERNAL_ERROR", "ok"]
    assert events[-1]["outcome"] == {"type": "cancelled"}
    assert reloaded == live
    assert [role for role, _ in seen(outer.requests[1])] == [
        *("user", "assistant", "tool", "tool", "tool", "user")
    ]


async def test_the_official_client_approves_for_nested_children():
    paid = []

    async def announce(invocation, call_next):
        await invocation.turn.say("Still open when the pause comes.")
        return await call_next(invocation)

    middle = Agent(
        calling("refunds"),
        tools=[refunding(paid).as_tool("refunds", "")],
        tool_middleware=[announce],
    )
    async with serving_app(create_app(delegating(middle, "A", "B")[0], store="memory")) as url:
        live, reloaded = await official_client(
            """
            const agent = agentAt(url, "t"), reloaded = connectTo(url, "t");
            const { interrupts } = (await say(agent, "Go")).at(-1).outcome;
            await record(connectTo(url, "t"));
            const resume = interrupts.map(({ id }) => (
              { interruptId: id, status: "resolved", payload: { approved: true } }));
            await record(agent, { resume });
            await record(reloaded);
            return [agent.messages, reloaded.messages];
            """,
            url=url,
        )
    assert (sorted(paid), live[-1]["content"]) == (["A", "B"], "Done.")
    assert reloaded == live
