"""The model draws."""

import json

import pytest
import trio

from agui_trio import Agent, open_runtime
from agui_trio.a2ui import A2UI
from agui_trio.terminals import OpenAIChat
from agui_trio.testing import Call, Scripted
from tests.support.model import chat_call, chat_end, chat_text, fake_model
from tests.support.streams import collect, results

from .helpers import (
    HELLO,
    announcing,
    drawing,
    on_screen,
    paints,
    render,
    root,
    run_in,
    run_once,
    start,
    surfaces,
)

LIST = [
    root("List", children={"componentId": "row", "path": "/page/rows"}),
    {"id": "row", "component": "Text", "text": {"path": "name"}},
]
BROKEN = [root("Chart")]


def streaming(call, size=4):
    async def terminal(turn):
        text, writer = json.dumps(call.arguments), await turn.call(call.name)
        for at in range(0, len(text), size):
            await writer.write(text[at : at + size])

    return terminal


def rows(count):
    return {"page": {"rows": [{"name": f"row {n}", "price": 1000 + n} for n in range(count)]}}


async def test_a_surface_is_drawn_on_the_hosts_catalog_answered_and_replayed():
    async with open_runtime(Agent(Scripted(render(catalogId="made-up"), "Done."))) as runtime:
        events = await run_in(runtime, "Draw", **announcing())
        replayed = await collect(await runtime.connect("t1"))
    assert paints(events)[0] == {"status": "building"}
    assert surfaces(events) == on_screen(replayed) == [drawing()]
    assert results(events) == ['{"status":"rendered"}']


async def test_a_model_behind_http_gets_the_tool_the_catalog_and_its_errors():
    def calling(components):
        arguments = json.dumps(render(components).arguments)
        return [chat_call(0, arguments, "render_a2ui", "call_0"), *chat_end("tool_calls")]

    async with fake_model(calling(BROKEN), calling(HELLO), chat_text("Done.")) as model:
        events = await run_once(Agent(OpenAIChat("m", base_url=model.url)))
    first, second, _ = (request.body for request in model.requests)
    assert [tool["function"]["name"] for tool in first["tools"]] == ["render_a2ui"]
    assert json.dumps(first["messages"]).count("ComponentCommon") == 4
    assert "'Chart' is not in the catalog" in second["messages"][-1]["content"]
    assert surfaces(events) == [drawing()]


async def test_whole_rows_appear_while_the_arguments_stream():
    data = rows(40)
    events = await run_once(Agent(Scripted(streaming(render(LIST, data=data)), "Done.")))
    drawn = [paint["a2ui_operations"] for paint in paints(events) if "status" not in paint]
    shown = [ops[2]["updateDataModel"]["value"]["page"]["rows"] for ops in drawn if ops[2:]]
    assert len(shown) > 5
    assert all(part == data["page"]["rows"][: len(part)] for part in shown)
    assert shown[-1] == data["page"]["rows"]
    assert all(ops[1]["updateComponents"]["components"] == LIST for ops in drawn)


@pytest.mark.parametrize("count", [300, 3000])
async def test_what_is_sent_stays_in_proportion_to_the_surface(count):
    call = render(LIST, data=rows(count))
    events = await run_once(Agent(Scripted(streaming(call, 16), "Done.")))
    assert len(json.dumps(paints(events))) < 7 * len(json.dumps(call.arguments))


@pytest.mark.parametrize(
    ("components", "cause"),
    [
        ([], "empty_components"),
        (BROKEN, "unknown_component"),
        ([{"id": "a", "component": "Text", "text": ""}], "no_root"),
        (HELLO * 2, "duplicate_id"),
        ([root("List", children=["gone"])], "unresolved_child"),
        ([root("Tabs", tabs=[{"child": "gone"}])], "unresolved_child"),
        ([root("Modal", content="root")], "child_cycle"),
        ([root()], "'text' is a required property"),
        ([root(text=5)], "components[0].text"),
        ([root(text="", variant="huge")], "'huge' is not one of"),
        ([root(["Text"]), {"id": {}, "component": None}], "missing_component_type"),
        (["root"], "bad_arguments"),
        (HELLO * 1001, "too_large"),
    ],
)
async def test_an_invalid_surface_is_never_drawn_and_its_retry_takes_its_place(components, cause):
    first = streaming(render(components, data=rows(20)), 64)
    events = await run_once(Agent(Scripted(first, render(), "Done.")))
    assert cause in results(events)[0]
    assert [paint for paint in paints(events) if "status" not in paint] == [drawing()]
    retrying = next(paint for paint in paints(events) if paint["status"] == "retrying")
    assert (retrying["attempt"], retrying["maxAttempts"]) == (2, 3)
    assert surfaces(events) == [drawing()]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (Call("render_a2ui", '{"surfaceId": "s", "components": [{"id"'), "not valid JSON"),
        (Call("render_a2ui", "[" * 500), "not valid JSON"),
        (Call("render_a2ui", ""), "'surfaceId' is a required property"),
        (render([root(text={"path": "/absent"})]), "unresolved_binding"),
    ],
)
async def test_a_model_that_does_not_try_again_leaves_a_failure_not_a_skeleton(call, cause):
    events = await run_once(Agent(Scripted(call, "Sorry.")))
    (shown,) = surfaces(events)
    assert shown["status"] == "failed"
    assert cause in json.dumps(shown["attempts"])
    assert cause in results(events)[0]


async def test_after_the_last_attempt_nothing_more_is_drawn_in_that_run():
    terminal = Scripted(render(BROKEN), render(BROKEN), render(), "Sorry.", render(), "Done.")
    async with open_runtime(Agent(terminal, middleware=[A2UI(max_attempts=2)])) as runtime:
        events = await run_in(runtime, "Draw", **announcing())
        later = await run_in(runtime, "Again", **announcing())
    (shown,) = surfaces(events)
    assert (shown["status"], len(shown["attempts"])) == ("failed", 2)
    assert ["No attempts are left" in result for result in results(events)] == [False, True, True]
    assert surfaces(later) == [drawing()]


async def test_surfaces_drawn_together_keep_their_own_places():
    other = [root(text="Other")]
    terminal = Scripted([render(BROKEN), render(other)], render(), "Done.")
    assert surfaces(await run_once(Agent(terminal))) == [drawing(), drawing(other)]


async def test_a_stop_in_mid_surface_is_replayed_as_a_failure():
    begun = trio.Event()

    async def stalls(turn):
        await turn.call("render_a2ui", '{"surfaceId": "s", "comp')
        begun.set()
        await trio.sleep_forever()

    async with open_runtime(Agent(stalls)) as runtime:
        run = await start(runtime, "Draw", **announcing())
        await begun.wait()
        await run.stop()
        replayed = await collect(await runtime.connect("t1"))
    assert [shown["status"] for shown in on_screen(replayed)] == ["failed"]
