"""An agent's typed answer, and a tool's unusual name, through each API."""

import re

from pydantic import BaseModel

from agui_trio import Tool
from tests.support.streams import results

from .apis import Call
from .chatting import add, calls, chatting


class Line(BaseModel):
    cents: int


class Invoice(BaseModel):
    lines: list[Line]


async def test_the_model_corrects_itself_after_text_and_after_an_invalid_value(api):
    answers = (
        api.stream("It is five."),
        api.stream(Call("final_result", ('{"lines": [{"cents": "five"}]}',))),
        api.stream(Call("final_result", ('{"lines": ', '[{"cents": 5}]}'), "call_2")),
    )
    async with chatting(api, *answers, output=Invoice, tools=[add]) as chat:
        events = await chat.send("Bill me")
    assert events[-1].result == {"lines": [{"cents": 5}]}
    assert "valid integer" in chat.sent()


async def test_an_agent_with_no_tools_answers_in_one_request(api):
    answer = api.stream(Call("final_result", ('{"result": [1, 2]}',)))
    async with chatting(api, answer, output=list[int]) as chat:
        assert (await chat.send("Count"))[-1].result == [1, 2]


async def test_a_server_tool_may_have_a_dotted_name(api):
    tool = Tool(lambda: "noon", name="clock.now")
    async with chatting(api, api.stream("Hi"), tools=[tool]) as chat:
        await chat.send("Hi")
    (sent,) = re.findall(r'"name": ?"(clock[^"]*)"', chat.sent())
    async with chatting(api, api.stream(Call(sent)), api.stream("Ok"), tools=[tool]) as chat:
        events = await chat.send("Time?")
    assert (calls(events), results(events)) == ([("clock.now", {})], ["noon"])
