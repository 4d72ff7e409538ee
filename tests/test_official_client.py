"""The official JavaScript client drives the real server."""

import pytest
import trio

from agui_trio import Agent, create_app
from agui_trio.terminals import OpenAIChat
from agui_trio.testing import Call, Scripted, Think
from tests.support.model import HANG, chat_call, chat_chunk, chat_end, chat_text, fake_model
from tests.support.official import official_client
from tests.support.serving import serving_app

SET_COLOR = {"name": "set_color", "description": "", "parameters": {"type": "object"}}


async def drive(agents, script, **values):
    async with serving_app(create_app(agents, store="memory")) as url:
        return await official_client(script, url=url, **values)


def contents(messages):
    return [(message["role"], message.get("content")) for message in messages]


async def test_text_and_a_server_tool_come_back_the_same_after_a_reload():
    def add(a: int, b: int) -> int:
        return a + b

    calling = [
        chat_chunk(reasoning_content="Sum."),
        chat_call(0, '{"a": 2,', "add", "call_1"),
        chat_call(0, '"b": 3}'),
        *chat_end("tool_calls"),
    ]
    async with fake_model(calling, chat_text("It is", " 5.")) as model:
        live, reloaded = await drive(
            Agent(OpenAIChat("m", base_url=model.url), tools=[add]),
            """
            const agent = agentAt(url, "t"), reloaded = connectTo(url, "t");
            await say(agent, "2 + 3?");
            await record(reloaded);
            return [agent.messages, reloaded.messages];
            """,
        )
    assert contents(live) == [
        ("user", "2 + 3?"),
        ("reasoning", "Sum."),
        ("assistant", None),
        ("tool", "5"),
        ("assistant", "It is 5."),
    ]
    assert reloaded == live


async def test_a_frontend_tool_round_trip_at_the_bare_endpoint():
    terminal = Scripted(Call("set_color", {"color": "teal"}), "Done.")
    outcome, messages = await drive(
        Agent(terminal),
        """
        const agent = new HttpAgent({ url });
        const { outcome } = (await say(agent, "Teal, please", { tools })).at(-1);
        const [toolCallId] = outcome.pendingToolCallIds;
        agent.addMessage({ id: "result", role: "tool", toolCallId, content: "applied" });
        await record(agent, { tools });
        return [outcome.type, agent.messages];
        """,
        tools=[SET_COLOR],
    )
    assert outcome == "success"
    assert messages[1]["toolCalls"][0]["function"]["arguments"] == '{"color":"teal"}'
    assert messages[-1]["content"] == "Done."
    assert terminal.requests[1].messages[-1].content == "applied"


async def test_a_reload_in_mid_run_has_no_gap_and_no_repeat():
    rejoined = trio.Event()

    async def wait(turn):
        await rejoined.wait()

    async def release(turn):
        rejoined.set()

    messages = await drive(
        {"default": Agent(Scripted("Hello.", [Think("Hm."), "One ", wait, "two."])), "go": release},
        """
        const first = agentAt(url, "t"), second = connectTo(url, "t");
        await say(first, "Hi");
        await say(first, "Count", {}, (event) => event.delta === "One " && first.abortRun());
        const release = () => record(agentAt(url, "x", "go"));
        await record(second, {}, (event) => event.delta === "One " && release());
        return second.messages;
        """,
    )
    assert [content for _, content in contents(messages)] == [
        "Hi",
        "Hello.",
        "Count",
        "Hm.",
        "One two.",
    ]


@pytest.mark.parametrize(
    ("chunk", "last_message"),
    [
        (chat_chunk(content="Half"), ("assistant", "Half")),
        (chat_call(0, '{"half', "set_color"), ("tool", "Error: the user stopped")),
    ],
    ids=["text", "arguments"],
)
async def test_stop_closes_the_connection_to_the_model(chunk, last_message):
    async with fake_model([chunk, HANG], chat_text("Again.")) as model:
        stopped, outcome, messages, again = await drive(
            Agent(OpenAIChat("m", base_url=model.url)),
            """
            const agent = agentAt(url, "t");
            let stopping;
            const events = await say(agent, "Go", { tools }, (event) => {
              if (event.delta) stopping = stop(url, "t");
            });
            const messages = structuredClone(agent.messages);
            await say(agent, "More");
            return [await stopping, events.at(-1).outcome, messages, agent.messages.at(-1)];
            """,
            tools=[SET_COLOR],
        )
        assert model.left.is_set()
    assert (stopped, outcome) == ({"stopped": True}, {"type": "cancelled"})
    assert messages[-1]["role"] == last_message[0]
    assert messages[-1]["content"].startswith(last_message[1])
    assert again["content"] == "Again."


async def test_stop_cancels_a_running_tool():
    cancelled = trio.Event()

    async def dig(turn):
        try:
            with turn.step("digging"):
                await trio.sleep_forever()
        finally:
            cancelled.set()

    ending = await drive(
        Agent(Scripted(Call("dig")), tools=[dig]),
        """
        const events = await say(agentAt(url, "t"), "Dig", {}, (event) => {
          if (event.type === "STEP_STARTED") stop(url, "t");
        });
        return events.slice(-3).map((event) => event.outcome?.type ?? event.type);
        """,
    )
    assert ending == ["STEP_FINISHED", "TOOL_CALL_RESULT", "cancelled"]
    assert cancelled.is_set()


async def test_a_busy_thread_and_a_crash_leave_a_healthy_run_alone():
    finish = trio.Event()

    async def healthy(turn):
        await turn.say("Still ")
        await finish.wait()
        await turn.say("here.")

    async def crashing(turn):
        await turn.say("Oh")
        finish.set()
        raise ValueError("secret detail")

    busy, crash, answer = await drive(
        {"default": healthy, "crashing": crashing},
        """
        const agent = agentAt(url, "t");
        let others;
        await say(agent, "Hi", {}, (event) => {
          if (event.delta !== "Still ") return;
          others = (async () => [
            await record(agentAt(url, "t")),
            await say(agentAt(url, "u", "crashing"), "Hi"),
          ])();
        });
        return [...(await others), agent.messages.at(-1).content];
        """,
    )
    assert [event["code"] for event in busy] == ["THREAD_ALREADY_RUNNING"]
    assert crash[-1] == {
        "type": "RUN_ERROR",
        "message": "The agent failed unexpectedly.",
        "code": "INTERNAL_ERROR",
    }
    assert answer == "Still here."
