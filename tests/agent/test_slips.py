"""What a newcomer writes by mistake either works, or gets a message that says what to write."""

import pytest
import trio

from agui_trio import Agent, Identity, RunError, Tool, ToolError, Turn
from agui_trio.errors import ConfigurationError
from agui_trio.testing import Call, Scripted
from tests.client.helpers import add, fail
from tests.loops.helpers import calling, result_in
from tests.support.serving import serving
from tests.support.streams import run


async def returns(turn):
    return "Hello"


@pytest.mark.parametrize("agent", [returns, Agent(returns)])
async def test_a_terminal_that_returns_its_text_fails(agent, caplog):
    async with serving(agent) as http:
        assert (await run(http, "Hi"))[-1].type == "RUN_ERROR"
    assert "returns returned its text" in caplog.text and "turn.say" in caplog.text


async def test_one_that_has_said_it_too_is_fine():
    async def both(turn):
        await turn.say("Hello")
        return "Hello"

    assert (await Agent(both).run("Hi")).text == "Hello"


def test_a_terminal_that_yields_is_refused():
    async def yields(turn):
        yield "Hello"

    with pytest.raises(ConfigurationError, match=r"turn\.say"):
        Agent(yields)


def test_an_untyped_parameter_is_logged(caplog):
    def weather(turn, city, days: int = 1): ...

    Tool(weather)
    (record,) = caplog.records
    assert "`city` in the tool weather has no type" in record.getMessage()


@pytest.mark.parametrize("verdict", [True, False])
async def test_an_async_approval_test_is_awaited(verdict):
    async def is_large(arguments):
        await trio.lowlevel.checkpoint()
        return verdict

    for test in is_large, lambda arguments: is_large(arguments):
        reply = await calling(Tool(lambda: "Paid.", name="pay", approval=test)).run("Go")
        assert bool(reply.interrupts) == verdict


def choosing(name, model):
    async def choose(turn, call_next):
        turn.tool_choice = name
        await call_next(turn)

    return Agent(model, tools=[add], middleware=[choose])


async def test_a_tool_choice_may_be_a_name():
    model = Scripted(Call("add", {"a": 1, "b": 2}), "3")
    await choosing("add", model).run("Go")
    assert (model.requests[0].tool_choice.name, model.requests[1].tool_choice) == ("add", "auto")
    with pytest.raises(RunError, match=r"tool_choice is 'ad'"):
        await choosing("ad", model).run("Go")


@pytest.mark.parametrize("user", ["ann", Identity("ann", {"plan": "pro"})])
async def test_a_run_takes_a_user(user):
    def whoami(turn: Turn) -> str:
        return turn.identity.id

    assert result_in(await calling(whoami).run("Go", user=user)) == "ann"


async def test_a_test_can_have_a_crash_raised_even_from_a_sub_agent():
    def refuses():
        raise ToolError("Not today.")

    lead = Scripted(Call("helper", {"task": "Go"}), "Done.")
    for agent in calling(fail), Agent(lead, tools=[calling(fail).as_tool("helper", "Helps.")]):
        with pytest.raises(RuntimeError, match="secret detail"):
            await agent.run("Go", raise_crashes=True)
    assert (await calling(refuses).run("Go", raise_crashes=True)).text == "Done."
