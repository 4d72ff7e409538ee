"""What `/info` says that each agent can do."""

from ag_ui.core import AgentCapabilities

from agui_trio import Agent, Limits, RemoteAgent, Tool
from agui_trio.agent import ToolLoop
from agui_trio.testing import Scripted
from tests.support.official import official_client
from tests.support.serving import serving

SERVED = {
    "transport": {"streaming": True, "websocket": True, "resumable": True},
    "state": {"snapshots": True, "persistentState": True},
    "execution": {"maxExecutionTime": 90_000},
}
PAUSES = {"supported": True, "interrupts": True, "approveWithEdits": False}
LOOPING = SERVED | {
    "tools": {"supported": True, "parallelCalls": True, "clientProvided": True},
    "execution": {"maxExecutionTime": 90_000, "maxIterations": 25},
    "humanInTheLoop": PAUSES,
}


async def plain(turn):
    await turn.say("Hi")


async def pay(amount: int) -> None: ...


async def declared(**agents):
    async with serving(agents, limits=Limits(run_seconds=90)) as http:
        info = (await http.get("/info")).json()
    return [agent["capabilities"] for agent in info["agents"].values()]


async def test_only_what_is_sure_is_declared():
    remote = Agent(RemoteAgent("http://127.0.0.1:9"))
    found = await declared(plain=plain, remote=remote, model=Agent(Scripted(), tools=[pay]))
    assert found == [SERVED, SERVED, LOOPING]


async def test_tools_the_loop_and_the_owners_word_add_to_it_in_a_form_that_clients_read():
    own = {"reasoning": {"supported": True}, "tools": {"parallelCalls": False}}
    agent = Agent(
        Scripted(),
        tools=[Tool(pay, approval=lambda _: False), Agent(plain).as_tool("helper", "Helps.")],
        middleware=[ToolLoop(max_steps=3)],
        output=int,
        capabilities=AgentCapabilities.model_validate(own),
    )
    (found,) = await declared(default=agent)
    assert found == LOOPING | {
        "tools": {"supported": True, "parallelCalls": False, "clientProvided": True},
        "execution": {"maxExecutionTime": 90_000, "maxIterations": 3},
        "humanInTheLoop": PAUSES | {"approvals": True},
        "multiAgent": {"supported": True, "delegation": True},
        "output": {"structuredOutput": True},
        "reasoning": {"supported": True},
    }
    script = """
        const { AgentCapabilitiesSchema } = await import("@ag-ui/core/schemas");
        return AgentCapabilitiesSchema.parse(found);
    """
    assert await official_client(script, found=found) == found
