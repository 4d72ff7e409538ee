"""Shared state between the page, the tools and the model."""

import pytest
import trio
from pydantic import BaseModel

from agui_trio import Agent, RunError, Tool
from agui_trio.middleware import Prediction, SharedState
from agui_trio.testing import Call, Scripted
from tests.support.serving import serving
from tests.support.streams import as_json, reduced, results, run, types

from .page import Page, code, page_for, tool_results


class Todo(BaseModel):
    text: str
    done: bool = False


class Board(BaseModel):
    title: str = "Untitled"
    todos: list[Todo] = []


def delta(*steps):
    operations = [dict(zip(("op", "path", "value"), step, strict=False)) for step in steps]
    return Call("AGUISendStateDelta", {"delta": operations})


def snapshot(state):
    return Call("AGUISendStateSnapshot", {"snapshot": state})


def editing(*completions, model=Board):
    return Agent(Scripted(*completions, "Done."), middleware=[SharedState(model)])


def deltas(events):
    return [as_json(event)["delta"] for event in events if event.type == "STATE_DELTA"]


async def test_parallel_tools_lose_no_update(autojump_clock):
    async def count(turn):
        await trio.sleep(1)
        await turn.update_state(lambda state: state | {"n": state.get("n", 0) + 1})

    reply = await Agent(Scripted([Call("count")] * 50, "Done."), tools=[count]).run("Go")
    assert reply.state == {"n": 50}


async def test_a_write_from_a_stale_copy_is_refused(autojump_clock, caplog):
    async def mark(key: str, seconds: int, turn):
        state = turn.state
        await trio.sleep(seconds)
        for value in (1, 2):
            await turn.set_state(state | {key: value})

    calls = [Call("mark", {"key": "a", "seconds": 1}), Call("mark", {"key": "b", "seconds": 2})]
    reply = await Agent(Scripted(calls, "Done."), tools=[mark]).run("Go", state={})
    assert reply.state == {"a": 2}
    assert tool_results(reply.messages) == ["null", "Error: The tool mark failed."]
    assert "Use update_state" in caplog.text


async def test_a_change_that_forgets_to_return_does_not_wipe_the_state():
    async def slip(turn):
        await turn.update_state(lambda state: state.update(b=2))

    with pytest.raises(RunError, match="returns the new state") as failure:
        await Agent(slip).run("Go", state={"a": 1})
    assert failure.value.reply.state == {"a": 1}


async def test_an_edit_in_the_page_survives_a_restart_and_reaches_a_client_without_state(tmp_path):
    async def quiet(turn):
        await turn.say("OK")

    store = f"sqlite:{tmp_path}/threads.db"
    async with serving(Agent(quiet), store=store) as http:
        page = Page(http)
        await page.say("One", state={"a": 1, "b": 2})
        assert "STATE_DELTA" not in types(await page.say("Two", state={"a": True}))
    async with serving(Agent(quiet), store=store) as page.http:
        assert (await page.reloaded()).state["a"] is True
        assert reduced(await run(page.http, "Three")).state == {"a": True}


async def test_the_model_edits_the_state_and_only_changes_go_out():
    todos = [{"text": "milk", "done": False}]
    agent = editing(
        delta(("add", "/todos/-", {"text": "milk"})), snapshot({"title": "Shop", "todos": todos})
    )
    async with page_for(agent) as page:
        events = await page.say("Go")
        assert (await page.reloaded()).state == page.held.state
    assert page.held.state == {"title": "Shop", "todos": todos}
    assert deltas(events)[1:] == [
        [{"op": "add", "path": "/todos/0", "value": todos[0]}],
        [{"op": "replace", "path": "/title", "value": "Shop"}],
    ]


async def test_without_a_model_any_object_goes_and_null_counts_as_empty():
    reply = await editing(delta(("add", "/a", None)), model=None).run("Go")
    assert reply.state == {"a": None}


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (delta(("replace", "/title", "New"), ("remove", "/nope")), "remove at '/nope'"),
        (delta(("add", "/title")), "add at '/title'"),
        (delta(("replace", "", [])), "must be an object"),
        (delta(("add", "/todos/-", {"done": True})), "todos.0.text: Field required"),
        (delta(("copy", "/title")), "$.delta[0].op"),
        (snapshot({"title": 5}), "title: Input should be a valid string"),
        (snapshot("no object"), "$.snapshot"),
    ],
)
async def test_a_bad_edit_changes_nothing_and_the_model_is_told_why(call, problem):
    reply = await editing(call).run("Go")
    assert problem in tool_results(reply.messages)[0]
    assert (reply.state, reply.text) == ({"title": "Untitled", "todos": []}, "Done.")


async def test_defaults_fill_a_partial_state_and_the_pages_own_keys_stay():
    async with page_for(editing()) as page:
        page.held.state = {"tab": 2, "todos": [{"text": "milk", "open": True}]}
        await page.say("Go")
    assert page.held.state == {
        "tab": 2,
        "title": "Untitled",
        "todos": [{"text": "milk", "open": True, "done": False}],
    }


async def test_a_state_that_does_not_fit_is_refused_but_an_empty_one_is_not():
    async with page_for(editing(model=Todo)) as page:
        refused = await page.say("Go", state={"text": 5})
        assert refused[-1].message == "state: text: Input should be a valid string"
        assert code(refused) == "INVALID_STATE"
        assert code(await page.run(state={}, thread="another")) is None


@pytest.mark.parametrize("editable", [True, False])
async def test_the_model_gets_the_tools_and_the_schema_only_if_it_may_edit(editable):
    model = Scripted("Hi.")
    await Agent(model, middleware=[SharedState(Board, editable=editable)]).run("Go")
    descriptions = [tool.description for tool in model.requests[0].tools.values()]
    assert ['"todos"' in text for text in descriptions] == ([True, False] if editable else [])


@pytest.mark.parametrize(
    ("approval", "cut_short", "document"),
    [(False, [], "new"), (True, [], "old"), (False, [ValueError()], "old")],
    ids=["written", "paused", "failed"],
)
async def test_a_prediction_is_announced_first_and_replaced_by_the_truth(
    approval, cut_short, document
):
    async def write(document: str, turn):
        await turn.update_state(lambda state: state | {"document": document})

    agent = Agent(
        Scripted([Call("write", {"document": "new"}), *cut_short], "Done."),
        tools=[Tool(write, approval=approval)],
        middleware=[SharedState(predict=[Prediction("document", "write", "document")])],
    )
    async with page_for(agent) as page:
        page.held.state = {"document": "old"}
        events = await page.say("Go")
    rule = {"state_key": "document", "tool": "write", "tool_argument": "document"}
    assert (events[1].name, events[1].value) == ("PredictState", [rule])
    assert [e.snapshot for e in events if e.type == "STATE_SNAPSHOT"] == [{"document": document}]


async def test_steps_custom_events_and_activities_are_one_call_each():
    async def search(turn):
        with turn.step("search"):
            card = await turn.activity("progress", {"found": 0})
            await turn.custom("ping", {"at": None})
            await turn.activity("progress", {"found": 3}, message_id=card)
        return "three"

    async with page_for(Agent(Scripted(Call("search"), "Done."), tools=[search])) as page:
        events = await page.say("Go")
        reloaded = await page.reloaded()
    start = types(events).index("STEP_STARTED")
    assert types(events)[start + 1 : start + 5] == [
        "ACTIVITY_SNAPSHOT",
        "CUSTOM",
        "ACTIVITY_SNAPSHOT",
        "STEP_FINISHED",
    ]
    assert (events[start + 2].value, results(events)) == ({"at": None}, ["three"])
    assert [m.content for m in reloaded.messages if m.role == "activity"] == [{"found": 3}]
