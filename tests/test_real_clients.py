"""Three real clients, which each resend the history in their own way, hold one conversation."""

import httpx
import pytest

from agui_trio import Agent, Tool, Turn, create_app
from agui_trio.testing import Call, Scripted, Think
from tests.support.official import official_client
from tests.support.serving import serving_app

CONVERSATION = """
    const { chats } = await import("./chats.mjs");
    const chat = await chats[client](url, "t");
    await chat.say("Refund my order");
    await chat.approve();
    await chat.say("Add milk");
    await chat.regenerate();
    await chat.say("Add jam");
    await chat.edit("Add eggs");
    await chat.say("Thanks");
    return [chat.shown(), chat.state()];
"""

REFUND = [
    ("user", "Refund my order"),
    ("reasoning", "Find it first."),
    ("assistant", "Looking."),
    ("call", "find_order"),
    ("tool", "Order 5 is paid"),
    ("reasoning", "Note it down."),
    ("assistant", "Found it."),
    ("call", "add_todo"),
    ("tool", "Added receipt"),
    ("call", "refund"),
    ("tool", "Refunded"),
    ("assistant", "Done."),
]


def adding(prompt, item):
    return [("user", prompt), ("call", "add_todo"), ("tool", f"Added {item}"), ("assistant", "OK.")]


REGENERATED_AWAY = [*REFUND, *adding("Add milk", "milk")]
KEPT = [*REFUND, *adding("Add milk", "oat milk")]
EDITED_AWAY = [*KEPT, *adding("Add jam", "jam")]
CURRENT = [*KEPT, *adding("Add eggs", "eggs"), ("user", "Thanks"), ("assistant", "Welcome.")]


def pairs(messages):
    """In the form of `shown()` in chats.mjs."""
    found = []
    for message in messages:
        if message.get("content"):
            found.append((message["role"], message["content"]))
        found += [("call", call["function"]["name"]) for call in message.get("toolCalls") or ()]
    return found


def seen_by_model(turn):
    """Without the page's data, which is put beside the messages that it arrived with."""
    return [
        (kind, text.rpartition("</application_data>")[2].strip())
        for kind, text in pairs(message.model_dump(by_alias=True) for message in turn.messages)
        if not text.endswith("</application_data>")
    ]


@pytest.mark.parametrize("client", ["official", "assistantUi", "tanStack"])
async def test_tool_steps_an_approval_state_a_regenerate_and_an_edit(client):
    ran = []

    async def find_order() -> str:
        ran.append("find_order")
        return "Order 5 is paid"

    async def refund() -> str:
        ran.append("refund")
        return "Refunded"

    async def add_todo(text: str, turn: Turn) -> str:
        ran.append(text)
        await turn.update_state(lambda state: {"todos": [*state.get("todos", []), text]})
        return f"Added {text}"

    def add(text):
        return Call("add_todo", {"text": text})

    model = Scripted(
        [Think("Find it first."), "Looking.", Call("find_order")],
        [Think("Note it down."), "Found it.", add("receipt")],
        Call("refund"),
        "Done.",
        *(step for item in ("milk", "oat milk", "jam", "eggs") for step in (add(item), "OK.")),
        "Welcome.",
    )
    agent = Agent(model, tools=[find_order, add_todo, Tool(refund, approval=True)])
    async with (
        serving_app(create_app(agent, store="memory")) as url,
        httpx.AsyncClient(base_url=f"{url}/threads/t") as http,
    ):

        async def read(what, **query):
            return (await http.get(what, params=query)).raise_for_status().json()[what]

        shown, state = await official_client(CONVERSATION, url=url, client=client)
        assert ran == ["find_order", "receipt", "refund", "milk", "oat milk", "jam", "eggs"]
        assert list(map(tuple, shown)) == CURRENT
        assert pairs(await read("messages")) == CURRENT
        assert seen_by_model(model.requests[3]) == REFUND[:-1]
        assert seen_by_model(model.requests[-1]) == CURRENT[:-1]

        todos = {"todos": ["receipt", "oat milk", "eggs"]}
        assert await read("state") == todos
        assert state == (None if client == "tanStack" else todos)

        branches = [
            (
                (await read("state", branch=branch["id"]))["todos"],
                pairs(await read("messages", branch=branch["id"])),
                branch["current"],
            )
            for branch in await read("branches")
        ]
    assert sorted(branches) == [
        (["receipt", "milk"], REGENERATED_AWAY, False),
        (["receipt", "oat milk", "eggs"], CURRENT, True),
        (["receipt", "oat milk", "jam"], EDITED_AWAY, False),
    ]
