"""Where the catalog comes from, and what a hostile one can do."""

import json
import time

import pytest
import trio
from ag_ui_a2ui_toolkit import BASIC_CATALOG_ID

from agui_trio import Agent, open_runtime
from agui_trio.a2ui import A2UI
from agui_trio.errors import ConfigurationError
from agui_trio.testing import Scripted
from tests.support.model import HANG, Answer, fake_model
from tests.support.serving import serving
from tests.support.streams import results, run

from .helpers import (
    CATALOG,
    announcing,
    drawing,
    prompt_of,
    render,
    root,
    run_in,
    run_once,
    surfaces,
)

OURS = {**CATALOG, "catalogId": "ours"}


def agent_with(*layers, components=None, **options):
    terminal = Scripted(render(components) if components else render(), "Done.")
    return Agent(terminal, middleware=layers, **options), terminal.requests


@pytest.mark.parametrize(
    ("options", "fields"),
    [({}, {}), ({"a2ui": False}, announcing()), ({}, announcing(injectA2UITool=True))],
    ids=["not announced", "turned off", "the Node runtime draws"],
)
async def test_it_stays_out_of_the_way(options, fields):
    terminal = Scripted("Hi.")
    await run_once(Agent(terminal, **options), fields)
    assert (terminal.requests[0].tools, terminal.requests[0].instructions) == ({}, [])


async def test_info_turns_the_renderer_on_only_if_an_agent_asks_for_it():
    agents = {"auto": agent_with()[0], "off": agent_with(a2ui=False)[0]}
    async with serving(agents) as http:
        assert (await http.get("/info")).json()["a2ui"]["enabled"] is False
    async with serving({**agents, "on": agent_with(A2UI())[0]}) as http:
        assert (await http.get("/info")).json()["a2ui"] == {
            "enabled": True,
            "agents": ["auto", "on"],
        }


async def test_the_frontends_catalog_is_data_and_the_servers_replaces_it():
    agent, requests = agent_with()
    await run_once(agent)
    assert "shop" in prompt_of(requests[0])
    assert "shop" not in "".join(requests[0].instructions)

    agent, requests = agent_with(A2UI(OURS))
    assert surfaces(await run_once(agent)) == [drawing(catalog="ours")]
    assert '"catalogId":"ours"' in "".join(requests[0].instructions)
    assert "shop" not in prompt_of(requests[0])


async def test_a_frontend_that_sends_no_schema_still_gets_its_own_catalogs_id():
    entry = {"description": "A2UI catalog capabilities", "value": "Available:\n- mine\n  - Chart"}
    fields = announcing() | {"context": [entry]}
    assert surfaces(await run_once(agent_with()[0], fields)) == [drawing(catalog="mine")]
    events = await run_once(agent_with(A2UI())[0], {})
    assert surfaces(events) == [drawing(catalog=BASIC_CATALOG_ID)]


async def test_a_file_saved_on_windows_loads(tmp_path):
    file = tmp_path / "catalog.json"
    file.write_text(f"\n{json.dumps(OURS, indent=2)}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert surfaces(await run_once(agent_with(A2UI(str(file)))[0])) == [drawing(catalog="ours")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b'{\n"catalogId": "a",}', "not JSON.*line 2"),
        (json.dumps(OURS).encode("utf-16"), "not UTF-8"),
        (b'{"components": {"Text": {}}}', "catalogId: Field required"),
        (b'{"catalogId": "a", "components": ["Text"]}', "components: "),
    ],
)
def test_a_bad_file_stops_start_up_and_names_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "catalog.json").write_bytes(content)
    with pytest.raises(ConfigurationError, match=f"catalog.json cannot be used: .*{cause}"):
        A2UI(tmp_path / "catalog.json")


@pytest.mark.parametrize(
    ("catalog", "cause"), [("{", "not JSON"), ("[]", "dictionary"), (" " * 2**21, "1 MiB")], ids=len
)
async def test_a_bad_catalog_from_the_frontend_fails_the_run_and_names_the_cause(catalog, cause):
    events = await run_once(agent_with()[0], announcing(catalog))
    assert events[-1].code == "INVALID_REQUEST"
    assert cause in events[-1].message


def test_a_malformed_url_stops_start_up():
    with pytest.raises(ConfigurationError, match="is not a valid URL"):
        A2UI("http://localhost:port/catalog.json")


async def test_a_suggestion_is_not_sent_the_catalog():
    terminal = Scripted("Ask about hotels.")
    async with serving(Agent(terminal)) as http:
        await run(http, "Suggest", path="/agent/default/suggest", **announcing())
    assert "shop" not in prompt_of(terminal.requests[0])


async def test_a_url_is_tried_again_while_the_frontends_catalog_stands_in(caplog):
    async def draws(turn):
        if turn.messages[-1].role != "tool":
            await turn.call("render_a2ui", render().arguments)

    async with fake_model(Answer([], status=503), [json.dumps(OURS).encode()]) as host:
        agent = Agent(draws, middleware=[A2UI(f"{host.url}/catalog.json?token=secret")])
        async with open_runtime(agent) as runtime:
            seen = [surfaces(await run_in(runtime, "Draw", **announcing()))]
            while seen[-1] != [drawing(catalog="ours")]:
                await trio.sleep(0.1)
                seen.append(surfaces(await run_in(runtime, "Draw", **announcing())))
    assert seen[0] == [drawing(catalog="shop")]
    assert len(host.requests) == 2
    assert "status 503" in caplog.text
    assert "secret" not in caplog.text


async def test_a_url_that_never_answers_holds_up_neither_start_up_nor_runs():
    async with fake_model([HANG]) as host:
        with trio.fail_after(15):
            events = await run_once(agent_with(A2UI(host.url))[0])
    assert surfaces(events) == [drawing(catalog="shop")]


async def results_with_schema(schema, **properties):
    catalog = {"catalogId": "c", "components": {"Text": schema}}
    agent, _ = agent_with(components=[root(**properties)])
    return results(await run_once(agent, announcing(catalog)))[0]


async def test_no_address_in_a_frontends_catalog_is_fetched():
    async with fake_model() as host:
        remote = {"$schema": "http://json-schema.org/draft-07/schema#", "$ref": f"{host.url}/a"}
        schema = {"$id": host.url, "allOf": [remote, {"$ref": "b.json"}, {"$dynamicRef": host.url}]}
        assert "rendered" in await results_with_schema(schema)
    assert host.connections == 0


async def test_no_pattern_in_a_frontends_catalog_is_run():
    slow, text = "^(a+)+$", "a" * 28 + "!"
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"text": {"pattern": slow}},
        "patternProperties": {slow: {}},
        "additionalProperties": False,
    }
    assert "rendered" in await results_with_schema(schema, text=text, **{text: 1})


async def test_references_that_multiply_are_cut_off():
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    started = time.process_time()
    assert "too_complex" in await results_with_schema({"$defs": doubling, "$ref": "#/$defs/0"})
    assert time.process_time() - started < 5


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"type": "text"}, {"required": 5}, {"allOf": 1}])
async def test_what_is_not_a_schema_is_named_and_nothing_is_drawn(schema):
    assert "broken_catalog" in await results_with_schema(schema)
