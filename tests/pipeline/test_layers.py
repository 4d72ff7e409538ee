"""Layer order, tool middleware, the last answer and the fallback."""

import sys
from dataclasses import replace

import pytest
import trio

from agui_trio import Agent, RemoteAgent, RunError, Tool, ToolError, Turn, open_runtime
from agui_trio.middleware import Fallback, ToolLoop
from agui_trio.terminals import OpenAIChat
from agui_trio.testing import Call, Scripted, Think
from tests.pipeline.helpers import answers, seen
from tests.support.model import Answer, chat_text, fake_model
from tests.support.serving import serving
from tests.support.streams import results, run


async def double(number: int) -> int:
    return 2 * number


def recording(log, name):
    async def layer(subject, call_next):
        log.append(name)
        return await call_next(subject)

    return layer


async def test_each_kind_of_layer_runs_outermost_first_and_as_often_as_documented():
    log = []

    async def install(turn, call_next):
        turn.model_middleware.append(recording(log, "model"))
        await call_next(turn)

    await Agent(
        Scripted(Call("double", {"number": 1}), "Done."),
        tools=[double],
        middleware=[recording(log, "run"), install, ToolLoop(), recording(log, "step")],
        tool_middleware=[recording(log, "outer"), recording(log, "inner")],
    ).run("Go")
    assert log == ["run", "step", "model", "outer", "inner", "step", "model"]


async def test_pass_through_layers_add_no_work_per_token():
    async def calls_made(layers, tokens):
        calls = 0

        def count(frame, event, argument):
            nonlocal calls
            calls += 1

        async def terminal(turn):
            sys.setprofile(count)
            for _ in range(tokens):
                await turn.say("a")
            sys.setprofile(None)

        await Agent(terminal, middleware=[recording([], "")] * layers).run("Go")
        return calls

    plain = await calls_made(0, 200) - await calls_made(0, 100)
    assert plain > 100
    assert await calls_made(10, 200) - await calls_made(10, 100) < plain * 1.05


async def test_tool_middleware_can_rewrite_answer_or_refuse_a_validated_call():
    ran = []

    async def note(number: int) -> int:
        ran.append(number)
        return number

    async def policy(call, call_next):
        match call.arguments["number"]:
            case 1:
                return {"cached": True}
            case 2:
                raise ToolError("Not for you.")
            case 3:
                raise KeyError("secret")
        return await call_next(replace(call, arguments={"number": 40}))

    terminal = Scripted([Call("note", {"number": n}) for n in ("1", 2, 3, 4)], "Done.")
    await Agent(terminal, tools=[note], tool_middleware=[policy]).run("Go")
    assert [text for _, text in seen(terminal.requests[1])[2:]] == [
        '{"cached":true}',
        "Error: Not for you.",
        "Error: The tool note failed.",
        "40",
    ]
    assert ran == [40]


async def test_tool_middleware_sees_a_call_only_once_it_is_approved():
    log = []
    terminal = Scripted(Call("double", {"number": 2}), "Done.")
    tools = [Tool(double, approval=True)]
    async with serving(Agent(terminal, tools=tools, tool_middleware=[recording(log, 1)])) as http:
        paused = await run(http, "Go")
        assert log == []
        assert (results(await run(http, resume=answers(paused))), log) == (["4"], [1])


async def test_a_parents_tool_middleware_also_guards_its_sub_agents_tools():
    log = []

    async def audit(call, call_next):
        log.append((call.turn.depth, call.tool.name))
        return await call_next(call)

    child = Agent(Scripted(Call("double", {"number": 1}), "Two."), tools=[double])
    outer = Scripted(Call("helper", {"task": "a"}), "Done.")
    await Agent(outer, tools=[child.as_tool("helper", "")], tool_middleware=[audit]).run("Go")
    assert log == [(0, "helper"), (1, "double")]


async def test_what_a_tool_said_before_a_pause_does_not_end_the_prompt():
    async def book(turn: Turn) -> str:
        await turn.say("One moment.")
        return await turn.ask("When?")

    terminal = Scripted(Call("book"), "Booked.")
    async with serving(Agent(terminal, tools=[book])) as http:
        await run(http, resume=answers(await run(http, "Go"), "Noon"))
    assert seen(terminal.requests[1])[-1] == ("tool", "Noon")


async def test_at_the_step_limit_an_agent_can_give_a_last_answer_without_tools():
    terminal = Scripted(*[Call("double", {"number": 1})] * 2, "So far: 2.")
    loop = ToolLoop(max_steps=2, final_answer=True)
    reply = await Agent(terminal, tools=[double], middleware=[loop]).run("Go")
    assert reply.text == "So far: 2."
    assert [request.tool_choice for request in terminal.requests] == ["auto", "auto", "none"]


async def test_a_last_answer_that_calls_a_tool_anyway_is_the_step_limit_error():
    terminal = Scripted(*[Call("double", {"number": 1})] * 2)
    loop = ToolLoop(max_steps=1, final_answer=True)
    async with serving(Agent(terminal, tools=[double], middleware=[loop])) as http:
        events = await run(http, "Go")
    assert (events[-1].code, results(events).count("2")) == ("STEP_LIMIT", 1)


async def test_the_fallback_answers_when_the_first_provider_refuses(caplog):
    async with fake_model(Answer([], 503)) as down, fake_model(chat_text("Here.")) as up:
        first, second = (OpenAIChat("m", base_url=m.url, retries=0) for m in (down, up))
        reply = await Agent(Fallback(first, second), instructions="Rules.").run("Go")
    assert reply.text == "Here."
    assert up.requests[0].body == down.requests[0].body
    assert "Terminal 1 failed" in caplog.text


@pytest.mark.parametrize(
    "output", ["Half", Think("Hm"), Call("double"), lambda turn: turn.set_state({"a": 1})]
)
async def test_a_failure_after_any_output_stands(output):
    second = Scripted("Never.")
    with pytest.raises(RunError, match="Cut"):
        await Agent(Fallback(Scripted([output, RunError("Cut.")]), second)).run("Go")
    assert second.requests == []


async def test_each_model_call_starts_with_the_first_terminal_and_the_last_error_stands():
    first = Scripted(Call("double", {"number": 1}), RunError("First."))
    terminal = Fallback(first, Scripted(KeyError()), Scripted(RunError("Last.")))
    with pytest.raises(RunError, match="Last"):
        await Agent(terminal, tools=[double]).run("Go")
    assert len(first.requests) == 2


async def test_what_the_page_does_meanwhile_is_no_output_of_the_terminal():
    async def failing(turn):
        await runtime.threads().edit_state("t", [{"op": "add", "path": "/a", "value": 1}])
        await runtime.threads().post("t", "News")
        raise RunError("Down.")

    async with open_runtime(Agent(Fallback(failing, Scripted("Here.")))) as runtime:
        assert (await (await runtime.start("Go", thread_id="t")).wait()).text == "Here."


def test_a_terminal_that_runs_tools_itself_is_not_started_again_inside_another():
    remote = RemoteAgent("http://127.0.0.1:1")
    assert not Agent(Fallback(Scripted(), remote)).profile.continuable
    assert not Agent(Agent(remote)).profile.continuable


async def test_a_stop_is_no_reason_to_fall_back():
    second, waiting = Scripted("Never."), trio.Event()

    async def hang(turn):
        waiting.set()
        await trio.sleep_forever()

    async with open_runtime(Agent(Fallback(hang, second))) as runtime:
        handle = await runtime.start("Go")
        await waiting.wait()
        await handle.stop()
    assert second.requests == []
