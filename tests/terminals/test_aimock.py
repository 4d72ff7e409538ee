"""Each terminal against CopilotKit's mock of the four APIs, which was written by other people."""

import json

import pytest

from agui_trio import Agent, RunError
from tests.support.needs import require_node_modules
from tests.support.processes import Server, free_port

from .apis import ANTHROPIC, GEMINI
from .chatting import add, contents

SUMS = [{"name": "add", "arguments": json.dumps({"a": a, "b": 10})} for a in (1, 2)]
STORY = "A long story, told in many small pieces. " * 5
FIXTURES = [
    {"match": {"userMessage": "story"}, "response": {"content": STORY, "reasoning": "A plot."}},
    {"match": {"userMessage": "sums", "hasToolResult": True}, "response": {"content": "Added."}},
    {"match": {"userMessage": "sums"}, "response": {"toolCalls": SUMS, "reasoning": "Twice."}},
    {"match": {"userMessage": "long"}, "response": {"content": "Half", "finishReason": "length"}},
    {"match": {"userMessage": "busy"}, "response": {"error": {"message": "Slow"}, "status": 429}},
    {
        "match": {"userMessage": "cut"},
        "response": {"content": STORY},
        "truncateAfterChunks": 6,
        "latency": 20,
    },
]


@pytest.fixture(scope="module")
def aimock(tmp_path_factory):
    command = require_node_modules() / "node_modules/@copilotkit/aimock/dist/cli.js"
    fixtures = tmp_path_factory.mktemp("aimock") / "fixtures.json"
    fixtures.write_text(json.dumps({"fixtures": FIXTURES}))
    port = free_port()
    with Server(["node", command, "-h", "127.0.0.1", "-p", port, "-f", fixtures], port) as server:
        yield server.wait_until_ready().url


@pytest.fixture
def agent(api, aimock):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    terminal = api.terminal(
        "reasoner",
        base_url=f"{aimock}/v1beta" if api is GEMINI else f"{aimock}/v1",
        api_key="key",
        options=thinking if api is ANTHROPIC else None,
        headers={"x-aimock-strict": "true"},  # then it demands Anthropic's thinking blocks back
        retries=0,
    )
    return Agent(terminal, tools=[add])


async def test_text_and_reasoning(agent):
    reply = await agent.run("A story")
    assert (reply.text, contents(reply.messages, "reasoning")) == (STORY, ["A plot."])


async def test_parallel_calls(agent):
    reply = await agent.run("Two sums")
    assert (sorted(contents(reply.messages, "tool")), reply.text) == (["11", "12"], "Added.")


async def test_the_token_limit(agent):
    assert (await agent.run("Too long")).text == "Half\n\n[Cut off at the model's token limit.]"


@pytest.mark.parametrize(
    ("prompt", "code"), [("Too busy", "MODEL_RATE_LIMITED"), ("Be cut", "MODEL_CUT_OFF")]
)
async def test_failures(agent, prompt, code):
    with pytest.raises(RunError) as raised:
        await agent.run(prompt)
    assert raised.value.code == code
