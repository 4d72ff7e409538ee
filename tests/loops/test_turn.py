"""Tools and hooks on asyncio, with the whole turn."""

import asyncio
import logging
import threading
from contextlib import asynccontextmanager

import anyio
import anyio.lowlevel
import pytest
import sniffio
import trio
from ag_ui.core import ResumeEntry

from agui_trio import Agent, Limits, RunError, Tool, Turn, on_asyncio, on_trio, open_runtime
from agui_trio.errors import ProtocolError
from agui_trio.testing import Call, Scripted
from agui_trio.tools import Shell, Toolset
from tests.loops.helpers import calling, result_in, under_asyncio
from tests.support.streams import collect, text, types

on_both = pytest.mark.parametrize("backend", ["trio", "asyncio"])


async def does_everything(turn: Turn) -> str:
    async def charge():
        await anyio.lowlevel.checkpoint()
        return sniffio.current_async_library()

    with turn.step("work"):
        for number in range(600):
            await turn.say(f"{number} ")
        await turn.think("Hm")
        await turn.end_thought("signed")
        await turn.set_state({"a": 1})
        await turn.update_state(lambda state: state | {"b": 2})
        await turn.custom("ping", turn.state)
        await turn.activity("progress", {"done": 1}, message_id="p")
        turn.note("kept", turn.prompt)
        await turn.fork().say("Aside")
    library = await turn.once("charge", charge)
    assert library == sniffio.current_async_library()
    return f"{turn.notes['kept']} {await turn.ask('How many?', int)}"


async def converse(tool):
    async with open_runtime(calling(tool)) as runtime:
        paused = await collect((await runtime.start("Go", thread_id="t")).subscribe())
        (question,) = paused[-1].outcome.interrupts
        answer = ResumeEntry(interrupt_id=question.id, status="resolved", payload=3)
        run = await runtime.start(thread_id="t", resume=[answer])
        events = [*paused, *await collect(run.subscribe())]
        reply = await run.wait()
    return types(events), text(events), reply.state, result_in(reply)


@on_both
def test_a_tool_on_asyncio_sends_just_what_it_would_on_trio(backend):
    expected = trio.run(converse, does_everything)
    assert expected[2:] == ({"a": 1, "b": 2}, "Go 3")
    assert anyio.run(converse, on_asyncio(does_everything), backend=backend) == expected


async def test_a_terminal_on_asyncio_streams_calls_and_may_call_an_agent():
    async def double(number: int) -> int:
        return number * 2

    @on_asyncio
    async def terminal(turn):
        if turn.messages[-1].role == "tool":
            return await Agent(Scripted(f"It is {turn.messages[-1].content}."))(turn)
        writer = await turn.call("double", '{"number"')
        await writer.write(": 21}")
        return writer.sign("signature")

    assert (await Agent(terminal, tools=[double]).run("Go")).text == "It is 42."


@under_asyncio
async def test_a_users_hooks_run_on_the_host_and_terminals_and_layers_on_trio():
    host, places = asyncio.get_running_loop(), {}

    def note(name):
        is_asyncio = sniffio.current_async_library() == "asyncio"
        places[name] = is_asyncio and asyncio.get_running_loop() is host
        return True

    async def instructions(turn):
        return str(note("instructions"))

    async def is_risky(arguments):
        return not note("approval")

    @asynccontextmanager
    async def pool():
        note("opened")
        yield
        await asyncio.sleep(0)
        note("closed")

    async def tool(turn: Turn):
        await turn.resource(pool)
        note("tool")

    @on_trio
    async def chosen():
        note("chosen")

    async def late():
        note("awaitable")

    class Tools(Toolset):
        async def tools(self, turn):
            note("toolset")
            return [Tool(lambda: late(), name="wrapper")]

    async def layer(turn, call_next):
        note("layer")
        await call_next(turn)

    async def terminal(turn):
        note("terminal")

    model = Scripted([Call("tool"), Call("chosen"), Call("wrapper")], terminal)
    tools = [Tool(tool, approval=is_risky), chosen, Tools()]
    await Agent(model, instructions=instructions, tools=tools, middleware=[layer]).run("Go")
    assert places == dict.fromkeys(
        ["instructions", "toolset", "approval", "opened", "tool", "awaitable", "closed"], True
    ) | dict.fromkeys(["layer", "terminal", "chosen"], False)
    assert model.requests[0].prompt == "Go"  # it can still be read, although trio has ended


@under_asyncio
async def test_the_packages_own_tools_and_synchronous_ones_work_under_a_host():
    def blocking(turn: Turn) -> bool:
        turn.note("from", "a thread")
        return threading.current_thread() is threading.main_thread()

    assert result_in(await calling(blocking).run("Go")) == "false"
    shell = Shell(".", approval=False)
    inner = Agent(Scripted(Call(shell.name, {"command": "echo hi"}), "Ran."), tools=[shell])
    outer = Agent(Scripted(Call("sub", {"task": "Run"}), "Done."), tools=[inner.as_tool("sub")])
    results = [m.content for m in (await outer.run("Go")).messages if m.role == "tool"]
    assert any("hi" in result for result in results) and "Ran." in results


@on_both
def test_stop_cancels_a_tool_which_may_await_its_clean_up(backend):
    steps = []

    @on_asyncio
    async def slow(turn: Turn):
        try:
            await turn.say("Started")
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.01)
            steps.append("rolled back")

    async def main():
        async with open_runtime(calling(slow)) as runtime:
            run = await runtime.start("Go")
            async with run.subscribe() as events:
                async for event in events:
                    if event.type == "TEXT_MESSAGE_CONTENT":
                        steps.append(await run.stop())
            return await run.wait()

    reply = anyio.run(main, backend=backend)
    assert (steps, reply.stopped) == (["rolled back", True], True)
    assert "may have taken effect" in result_in(reply)


async def test_a_writer_that_never_waits_meets_the_runs_limit():
    @on_asyncio
    async def flood(turn):
        while True:
            await turn.say("x" * 100)

    async with open_runtime(flood, limits=Limits(run_bytes=100_000)) as runtime:
        with pytest.raises(RunError) as raised:
            await (await runtime.start("Go")).wait()
    assert raised.value.code == "RUN_TOO_LARGE"


async def test_a_failure_of_the_last_words_is_not_lost():
    def refuse(event):
        if event.type == "TEXT_MESSAGE_CONTENT":
            raise RunError("Not that.", code="REFUSED")
        return event

    @on_asyncio
    async def agent(turn):
        turn.intercept(refuse)
        await turn.say("That")

    with pytest.raises(RunError, match="Not that"):
        await Agent(agent).run("Go")


@under_asyncio
async def test_a_task_that_speaks_after_its_run_gets_an_error_and_harms_nothing():
    over, tasks = asyncio.Event(), []

    async def later(turn):
        await over.wait()
        await turn.say("Too late")

    async def tool(turn: Turn):
        tasks.append(asyncio.create_task(later(turn)))

    await calling(tool).run("Go")
    over.set()
    with pytest.raises(ProtocolError, match="has ended"):
        await tasks[0]


async def needs_asyncio():
    await asyncio.sleep(0.01)


async def needs_trio():
    await trio.Event().wait()


@pytest.mark.parametrize(
    ("backend", "tool", "cure"),
    [("trio", needs_asyncio, "on_asyncio"), ("asyncio", needs_trio, "on_trio")],
)
def test_a_tool_on_the_wrong_loop_fails_alone_and_the_log_has_the_cure(backend, tool, cure, caplog):
    reply = anyio.run(calling(tool).run, "Go", backend=backend)
    assert (result_in(reply), reply.text) == (f"Error: The tool {tool.__name__} failed.", "Done.")
    assert any(line.startswith(tool.__name__) and cure in line for line in caplog.messages)


@under_asyncio
async def test_a_terminal_that_needs_asyncio_is_named_in_the_log(caplog):
    async def my_terminal(turn):
        await needs_asyncio()

    async def layer(turn, call_next):
        await call_next(turn)

    with pytest.raises(RunError), caplog.at_level(logging.ERROR):
        await Agent(my_terminal, middleware=[layer]).run("Go")
    assert "my_terminal uses asyncio" in caplog.messages[0]
