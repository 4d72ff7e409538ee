"""Surfaces from server tools, and the user's clicks."""

import json

import pytest

from agui_trio import Agent, open_runtime
from agui_trio.a2ui import A2UI, last_action, surface
from agui_trio.testing import Call, Scripted
from tests.support.streams import collect, reduced, results, user

from .helpers import (
    HELLO,
    announcing,
    drawing,
    on_screen,
    prompt_of,
    render,
    root,
    run_in,
    run_once,
    surfaces,
)

CLICK = {
    "name": "book",
    "surfaceId": "s",
    "sourceComponentId": "b",
    "context": {"hotel": "Casa Azul"},
    "timestamp": "2027-01-02T13:27:03.868Z",
}


def clicking(action=CLICK):
    return announcing(a2uiAction={"userAction": action})


async def returning(result, **options):
    async def card():
        return result

    terminal = Scripted(Call("card"), "Done.")
    agent = Agent(terminal, tools=[card], middleware=[A2UI(**options)])
    return await run_once(agent), terminal.requests[0]


@pytest.mark.parametrize("form", [dict, json.dumps])
async def test_a_tools_surface_is_drawn_on_the_hosts_catalog(form):
    events, request = await returning(form(surface(HELLO, surface_id="s")), render_tool=False)
    assert surfaces(events) == [drawing()]
    assert list(request.tools) == ["card"]
    assert "shop" not in prompt_of(request)


@pytest.mark.parametrize(
    ("result", "cause"),
    [(surface([root("Chart")]), "unknown_component"), ({"a2ui_operations": [1]}, "bad_operation")],
)
async def test_a_tools_invalid_surface_is_not_drawn(result, cause):
    events, _ = await returning(result)
    assert [shown["status"] for shown in surfaces(events)] == ["failed"]
    assert cause in results(events)[0]


async def test_text_that_only_mentions_the_key_is_an_ordinary_result():
    events, _ = await returning('See "a2ui_operations" in the docs.')
    assert (surfaces(events), results(events)) == ([], ['See "a2ui_operations" in the docs.'])


async def test_a_click_reaches_the_model_and_stays_in_its_history_but_not_in_the_chat():
    actions = []

    async def note_action(turn):
        actions.append(last_action(turn))

    terminal = Scripted(render(), "Pick.", [note_action, "Booked."], [note_action, "Yes."])
    held = [user("Hotels")]

    async def send(fields):  # as a browser does: the whole history, without activity
        events = await run_in(runtime, *held, **fields)
        held[:] = [m for m in reduced(events, held).messages if m.role != "activity"]

    async with open_runtime(Agent(terminal)) as runtime:
        await send(announcing())
        await send(clicking())
        held.append(user("Did I book?"))
        await send(announcing())
        replayed = await collect(await runtime.connect("t1"))

    *_, click, booked, question = terminal.requests[-1].messages
    assert (click.role, booked.content, question.content) == ("user", "Booked.", "Did I book?")
    assert '"hotel":"Casa Azul"' in click.content
    assert (actions[0].context, actions[1]) == ({"hotel": "Casa Azul"}, None)
    assert "Casa Azul" not in str(replayed)
    assert on_screen(replayed) == [drawing()]


async def test_a_click_counts_once_although_a_follow_up_run_repeats_it():
    terminal = Scripted("One.", "Two.", "Three.")
    async with open_runtime(Agent(terminal)) as runtime:
        for action in (CLICK, CLICK, CLICK | {"timestamp": "later"}):
            await run_in(runtime, **clicking(action))
    assert [prompt_of(turn).count("Casa Azul") for turn in terminal.requests] == [1, 1, 2]


async def test_a_malformed_click_is_named():
    events = await run_once(Agent(Scripted()), clicking({"name": 5}))
    assert events[-1].code == "INVALID_REQUEST"
    assert "name: Input should be a valid string" in events[-1].message


async def test_a_subagent_gets_neither_the_tool_nor_the_click():
    child = Scripted("Found.")
    helper = Agent(child).as_tool("helper", "Helps.")
    parent = Agent(Scripted(Call("helper", {"task": "Look."}), "Done."), tools=[helper])
    await run_once(parent, clicking())
    assert child.requests[0].tools == {}
    assert "Casa Azul" not in prompt_of(child.requests[0])
