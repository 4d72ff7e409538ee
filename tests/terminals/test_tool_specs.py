"""Any tool is offered in a form that the provider takes. `chatting` checks each one's rules."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import BaseModel

from agui_trio import Tool
from tests.support.streams import results

from .apis import ANTHROPIC, APIS, CHAT, Call
from .chatting import calls, chatting, code
from .test_requests import choice_in, setting

STRING, NUMBER = {"type": "string"}, {"type": "number"}


def offered(body):
    """Each tool's name and schema."""
    tools = body["tools"][0].get("functionDeclarations") or body["tools"]
    fields = "parameters", "input_schema", "parametersJsonSchema"
    tools = [tool.get("function", tool) for tool in tools]
    return {tool["name"]: next(tool[f] for f in fields if f in tool) for tool in tools}


async def as_sent(schema, api=CHAT, name="tool"):
    async with chatting(api, api.stream("Ok")) as chat:
        tools = [{"name": name, "description": "", "parameters": schema}]
        assert code(await chat.send("Hi", tools=tools)) is None
    (sent,) = offered(chat.bodies[0]).values()
    return sent


_NAMES = st.sampled_from(["a", "b", "type", "items", "$filter", "x[y]", "größe", "n" * 70])
_JUNK = st.sampled_from([None, True, False, -1, 1.5, "", "text", [], [1], {}, {"a": 1}])
_TYPES = st.sampled_from(["string", "array", "object", "OBJECT", "any", ["array", "null"], []])
_REFERENCES = st.sampled_from(
    ["#", "#/$defs/a", "#/definitions/b", "#/properties/a", "#/oneOf/0", "#a", "other.json", 1]
)


def _schemas(inner):
    many, named = st.lists(inner, max_size=3), st.dictionaries(_NAMES, inner, max_size=3)
    keywords = {
        **dict.fromkeys(("oneOf", "anyOf", "allOf", "prefixItems"), many),
        **dict.fromkeys(("properties", "$defs", "definitions", "patternProperties"), named),
        **dict.fromkeys(("additionalProperties", "additionalItems", "not", "if"), inner),
        **dict.fromkeys(("enum", "const", "exclusiveMinimum", "maxItems", "description"), _JUNK),
        "items": inner | many,
        "type": _TYPES,
        "$ref": _REFERENCES,
        "required": st.lists(_NAMES, max_size=3) | st.booleans(),
        "pattern": st.sampled_from(["^a+$", r"\p{L}", r"[\w-.]", "("]),
        "$schema": st.just("http://json-schema.org/draft-04/schema#"),
    }
    entry = st.one_of(*(st.tuples(st.just(key), value) for key, value in keywords.items()))
    return st.lists(entry, max_size=5).map(dict)


_LEAVES = st.fixed_dictionaries({"type": _TYPES}) | _JUNK


@pytest.mark.parametrize("api", APIS, ids=str)
@settings(max_examples=60, derandomize=True)
@given(schema=_schemas(_schemas(_schemas(_LEAVES) | _LEAVES) | _LEAVES), name=st.text(max_size=80))
async def test_any_name_and_schema_meet_the_providers_rules(api, schema, name):
    await as_sent(schema, api, name)


def holding(schema):
    return {"type": "object", "properties": {"a": schema}}


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (
            {
                "oneOf": [
                    holding(STRING) | {"required": ["a"]},
                    holding(NUMBER) | {"required": ["a"]},
                ]
            },
            [{"a": "x"}, {"a": 1}],
            [{}, {"a": None}],
        ),
        (
            {"allOf": [{"$ref": "#/definitions/base"}, {"required": ["b"]}]}
            | {"definitions": {"base": holding(STRING)}},
            [{"a": "x", "b": 1}],
            [{"a": "x"}, {"a": 1, "b": 1}],
        ),
        (
            holding({"type": "array", "items": [STRING, NUMBER], "additionalItems": False}),
            [{"a": ["x", 1]}],
            [{"a": ["x", 1, 2]}, {"a": [None]}],
        ),
        (holding({"type": "array"}), [{"a": [1, "x"]}], [{"a": 1}]),
        (holding({"type": "object"}), [{"a": {"any": 1}}], [{"a": 1}]),
        (
            {"properties": {"a": {"items": [NUMBER]}, "b": {"$ref": "#/properties/a/items/0"}}},
            [{"b": 1}],
            [{"b": "x"}],
        ),
        (holding({"$ref": "#"}), [{"a": {"a": {}}}], [{"a": {"a": 1}}]),
    ],
    ids=["oneOf", "allOf", "tuple", "no items", "no properties", "a moved target", "recursive"],
)
async def test_a_rewritten_schema_still_tells_right_arguments_from_wrong(api, schema, right, wrong):
    for validator in (Draft7Validator(schema), Draft202012Validator(await as_sent(schema, api))):
        assert all(map(validator.is_valid, right)) and not any(map(validator.is_valid, wrong))


async def test_an_ordinary_schema_is_sent_as_it_is():
    class Place(BaseModel):
        town: str | None = None

    class Trip(BaseModel):
        stops: list[Place]
        nights: int = 1

    assert await as_sent(Trip.model_json_schema()) == Trip.model_json_schema()


async def test_what_cannot_stay_in_the_schema_is_told_in_words():
    pair = {"type": "array", "prefixItems": [STRING, NUMBER], "maxItems": 2}
    properties = {"pair": pair, "word": STRING | {"pattern": r"\p{L}+"}, "$top": NUMBER}
    schema = {"properties": properties, "oneOf": [{"required": ["pair"]}, {"required": ["word"]}]}
    sent = await as_sent(schema, ANTHROPIC)
    assert (
        "exactly one" in sent["description"] and '"$top":{"type":"number"}' in sent["description"]
    )
    assert '[{"type":"string"},{"type":"number"}]' in sent["properties"]["pair"]["description"]
    assert "p{L}+" in sent["properties"]["word"]["description"]


async def test_arguments_are_checked_against_the_original():
    schema = {"properties": {"a": STRING}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    tool = Tool.from_schema("attach", "", schema, lambda arguments, turn: "attached")
    both, one = Call("attach", ('{"a": "x", "b": 1}',)), Call("attach", ('{"a": "x"}',), "call_2")
    answers = CHAT.stream(both), CHAT.stream(one), CHAT.stream("Done")
    async with chatting(CHAT, *answers, tools=[tool]) as chat:
        refused, accepted = results(await chat.send("Go"))
    assert refused.startswith("Error") and accepted == "attached"


async def test_a_renamed_tool_is_forced_called_and_remembered_under_the_right_names(api):
    def server(request):
        return api.stream(Call(next(iter(offered(request.body)))))

    tools = [{"name": name, "description": ""} for name in ("cart.add", "cart_add", "cart/add")]
    forcing = setting(tool_choice=lambda turn: turn.tools["cart.add"])
    async with chatting(api, server, middleware=forcing) as chat:
        assert calls(await chat.send("Add", tools=tools)) == [("cart.add", {})]
        await chat.send("Again", tools=tools)
    renamed, plain, _ = offered(chat.bodies[1])
    assert plain == "cart_add" and renamed in json.dumps(choice_in(chat.bodies[1]))
    assert renamed in json.dumps(chat.bodies[1][api.history])


async def test_a_small_schema_cannot_grow_into_a_large_one():
    nested = {"description": '"' * 50}
    for _ in range(15):
        nested = {"oneOf": [nested]}
    spellings = ["".join(s) for s in product(*((c, f"%{ord(c):x}") for c in "abcdefgh"))]
    references = {str(n): {"$ref": f"#/$defs/{name}"} for n, name in enumerate(spellings)}
    schema = nested | {"properties": references, "$defs": {"abcdefgh": {"title": "x" * 5000}}}
    assert len(json.dumps(await as_sent(schema))) < 2 * len(json.dumps(schema))
