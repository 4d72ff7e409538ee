"""`Agent(output=...)`."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from agui_trio import Agent, Client, RunError, Tool, create_app, open_runtime
from agui_trio.errors import ConfigurationError
from agui_trio.middleware import ToolLoop
from agui_trio.testing import Call, Scripted
from tests.client.helpers import add, served
from tests.pipeline.helpers import seen
from tests.support.serving import serving_app


class Invoice(BaseModel):
    total: Decimal = Field(gt=0)
    due: date = Field(alias="dueOn")


@dataclass
class Refusal:
    why: str


class Part(BaseModel):
    parts: list["Part"]


AS_JSON = {"total": "12.50", "dueOn": "2030-01-02"}
INVOICE = Invoice(**AS_JSON)
GOOD, BAD = Call("final_result", AS_JSON), Call("final_result", AS_JSON | {"total": -1})
ADD = Call("add", {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("output", "arguments", "expected"),
    [
        (Invoice, AS_JSON, INVOICE),
        (Refusal, {"why": "No"}, Refusal("No")),
        (list[Invoice], {"result": [AS_JSON]}, [INVOICE]),
        (Invoice | Refusal, {"result": {"why": "No"}}, Refusal("No")),
        (bool, {"result": False}, False),
        (Part, {"result": {"parts": [{"parts": []}]}}, Part(parts=[Part(parts=[])])),
    ],
)
async def test_the_result_has_its_type(output, arguments, expected):
    reply = await Agent(Scripted(Call("final_result", arguments)), output=output).run("Go")
    assert reply.result == expected


async def test_a_handle_and_a_client_get_it_as_json_and_the_next_turn_gives_its_own():
    other = Call("final_result", AS_JSON | {"total": "1"})
    async with open_runtime(Agent(Scripted(GOOD, GOOD, other), output=Invoice)) as runtime:
        assert (await (await runtime.start("Go")).wait()).result == AS_JSON
        async with serving_app(create_app(runtime)) as url, Client(url) as client:
            thread = client.thread()
            assert (await thread.send("Go")).result == AS_JSON
            assert (await thread.send("Less")).result["total"] == "1"


async def test_the_model_uses_tools_and_is_told_of_each_mistake():
    model = Scripted(ADD, "It is 12.50.", BAD, GOOD)
    assert (await Agent(model, tools=[add], output=Invoice).run("Go")).result == INVOICE
    choices = [getattr(turn.tool_choice, "name", "auto") for turn in model.requests]
    assert choices[:3] == ["auto", "auto", "final_result"]
    assert "total: Input should be greater than 0" in seen(model.requests[3])[-1][1]


@pytest.mark.parametrize("miss", [BAD, "Words.", Call("final_result", "{")])
@pytest.mark.parametrize("retries", [0, 2])
async def test_its_corrections_are_bounded(miss, retries):
    model = Scripted(*[miss] * 9)
    with pytest.raises(RunError) as raised:
        await Agent(model, output=Invoice, output_retries=retries).run("Go")
    assert (raised.value.code, len(model.requests)) == ("INVALID_OUTPUT", 1 + retries)


async def test_an_answer_beside_calls_whose_results_it_has_not_seen_is_asked_for_again():
    early = Call("final_result", AS_JSON | {"total": "99"})
    reply = await Agent(Scripted([ADD, early], GOOD), tools=[add], output=Invoice).run("Go")
    assert reply.result == INVOICE


async def test_it_comes_after_an_approval_and_a_frontend_tool():
    pay = Tool(lambda: "Paid.", name="pay", approval=True)
    agent = Agent(Scripted(Call("pay"), ADD, GOOD), tools=[pay], output=Invoice)
    async with served(agent) as url, Client(url, tools=[add]) as client:
        thread = client.thread()
        paused = await thread.send("Go")
        assert paused.result is None
        reply = await thread.send(resume={paused.interrupts[0].id: {"approved": True}})
    assert reply.result == AS_JSON


async def test_at_the_step_limit_a_final_answer_is_the_typed_one():
    model, layers = Scripted(ADD, GOOD), [ToolLoop(max_steps=1, final_answer=True)]
    reply = await Agent(model, tools=[add], middleware=layers, output=Invoice).run("Go")
    assert (reply.result, model.requests[1].tool_choice.name) == (INVOICE, "final_result")


async def test_a_sub_agents_is_its_calls_result_and_not_the_runs():
    clerk = Agent(Scripted(GOOD), output=Invoice).as_tool("clerk", "Bills.")
    lead = Scripted(Call("clerk", {"task": "Bill"}), "Done.")
    assert (await Agent(lead, tools=[clerk]).run("Go")).result is None
    assert seen(lead.requests[1])[-1] == ("tool", '{"total":"12.50","dueOn":"2030-01-02"}')


def test_a_type_that_json_cannot_carry_is_refused():
    with pytest.raises(ConfigurationError, match="JSON cannot express"):
        Agent(Scripted(), output=Scripted)
