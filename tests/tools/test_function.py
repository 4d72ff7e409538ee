"""Functions of every shape as tools."""

import dataclasses
import datetime
import enum
import functools
import subprocess
import sys
import threading
from typing import Annotated, Literal, Optional

import pytest
import trio
from ag_ui.core import DataSource, ImagePart, TextPart
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from agui_trio import Agent, Tool, Turn
from agui_trio.errors import ConfigurationError
from agui_trio.testing import Call, Scripted
from agui_trio.tools import Todos
from agui_trio.tools.results import MAX_RESULT_CHARACTERS, Excerpt

from .helpers import driving


class Colour(enum.Enum):
    RED = "red"


class Node(BaseModel):
    colour: Colour
    children: list["Node"] = []


@dataclasses.dataclass
class Span:
    start: datetime.date
    days: int = 1


def names(tool):
    return list(tool.parameters["properties"])


def test_hints_and_docstring_give_the_schema():
    def find(city: str, unit: Literal["c", "f"] = "c"):
        """Find the weather.

        Args:
            city: Where.
        """

    tool = Tool(find)
    assert (tool.name, tool.description) == ("find", "Find the weather.")
    assert tool.parameters == {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "city": {"type": "string", "description": "Where."},
            "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
        },
        "required": ["city"],
    }


@pytest.mark.parametrize(
    "hint",
    [Turn, Turn | None, Optional[Turn], "Turn", "Turn | None", Annotated[Turn, "x"]],  # noqa: UP045
)
async def test_the_turn_is_injected_however_it_is_written(hint):
    def where(context):
        return context.thread_id

    where.__annotations__["context"] = hint
    async with driving(where) as agent:
        assert await agent.text("where") == "t"
        assert names(agent.turn.tools["where"]) == []
        assert (await agent.call("where", context="forged")).error == "BAD_ARGUMENTS"


async def test_string_annotations_need_no_import_of_the_turn_or_the_return_type():
    module = {"Span": Span}
    exec(
        "from __future__ import annotations\n"
        "def last(spans: list[Span], turn: Turn) -> Unknown: return spans[-1].start.year",
        module,
    )
    async with driving(module["last"]) as agent:
        assert await agent.text("last", spans=[{"start": "2030-01-02"}]) == "2030"


async def test_nested_models_arrive_as_objects():
    def deepest(nodes: list["Node"], span: Span | None = None):
        return [nodes[0].children[0].colour is Colour.RED, span]

    tree = {"colour": "red", "children": [{"colour": "red"}]}
    async with driving(deepest) as agent:
        assert await agent.text("deepest", nodes=[tree]) == "[true,null]"
        assert "nodes.0.colour" in await agent.refusal("deepest", nodes=[{"colour": "blue"}])


async def test_defaults_are_fresh_and_may_be_fields():
    def grow(seen: list[int] = [], size: int = Field(3, ge=1, description="How many.")):  # noqa: B006
        seen.append(size)
        return seen

    async with driving(grow) as agent:
        assert [await agent.text("grow"), await agent.text("grow")] == ["[3]", "[3]"]
        assert "size" in await agent.refusal("grow", size=0)
        assert await agent.text("grow", size=2) == "[2]"
    assert Tool(grow).parameters["properties"]["size"]["description"] == "How many."


async def test_parameters_may_have_any_name_and_kind():
    def odd(first: int, turn, /, json: int, _id: int, *, model_config: int, field_0=None):
        return [first, turn.thread_id, json, _id, model_config, field_0]

    async with driving(odd) as agent:
        answer = await agent.text("odd", first=1, json=2, _id=3, model_config=4, field_0=[5])
    assert answer == '[1,"t",2,3,4,[5]]'


async def test_what_a_partial_fixes_is_hidden_from_the_model():
    async def query(database: object, text: "str", tenant: str):
        """Ask the database."""
        return f"{database} {text} {tenant}"

    tool = Tool(functools.partial(query, "db", tenant="acme"))
    assert (tool.name, tool.description, names(tool)) == ("query", "Ask the database.", ["text"])
    async with driving(tool) as agent:
        assert await agent.text("query", text="hi") == "db hi acme"
        assert (await agent.call("query", text="hi", tenant="other")).error == "BAD_ARGUMENTS"


async def test_methods_callable_objects_lambdas_and_wrappers_are_tools():
    class Calendar:
        """The class."""

        async def __call__(self, span: "Span"):
            """The call."""
            return span.days

        def method(self, span: "Span"):
            return span.days

    @functools.wraps(Calendar().__call__)
    def wrapper(**arguments):
        return Calendar()(**arguments)

    tools = [
        Tool(Calendar(), name="object"),
        Tool(Calendar().method),
        Tool(wrapper, name="wrapper"),
        Tool(lambda span: span["days"], name="lambda"),
    ]
    assert tools[0].description == "The call."
    async with driving(*tools) as agent:
        for tool in tools:
            assert await agent.text(tool.name, span={"start": "2030-01-02", "days": 4}) == "4"


async def test_synchronous_tools_run_side_by_side_and_a_stuck_one_times_out():
    both, release = threading.Barrier(2, timeout=30), threading.Event()

    def meet():
        return both.wait()

    async with driving(meet, Tool(lambda: release.wait(30), name="stuck", timeout=0.05)) as agent:
        assert {o.content for o in await agent.run(Call("meet"), Call("meet"))} == {"0", "1"}
        assert (await agent.call("stuck")).error == "TOOL_TIMEOUT"
    release.set()


def variadic(*values): ...
def unresolved(value: "Missing"): ...  # noqa: F821
def opaque(lock: trio.Lock): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        (variadic, "need names"),
        (unresolved, "`value`.*'Missing' is not defined"),
        (opaque, "JSON cannot express `lock`"),
        (generator, "not yield"),
        (lambda: None, "Pass name="),
        (Todos, r"Write Todos\(...\)"),
        ([print], "not a list"),
    ],
)
def test_a_slip_is_named_when_the_agent_is_defined(entry, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        Agent(Scripted(), tools=[entry])


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ({"type": "array"}, '"object"'),
        ("{}", '"object"'),
        ({"properties": {"a": {"type": "text"}}}, r"\$.properties.a.type"),
        ({"properties": {"a": {"pattern": "("}}}, "regex"),
        ({"required": "a"}, "required"),
        ({"$schema": 7}, "string"),
        ({"default": object()}, "not JSON serializable"),
    ],
)
def test_an_invalid_schema_is_refused_at_once(schema, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        Tool.from_schema("t", "", schema, print)


async def test_a_schema_tool_checks_its_arguments():
    schema = {"properties": {"n": {"type": "integer"}}}
    tool = Tool.from_schema("double", "", schema, lambda arguments, turn: arguments["n"] * 2)
    async with driving(tool) as agent:
        assert await agent.text("double", n=4) == "8"
        assert "$.n" in await agent.refusal("double", n="4")


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (Span(datetime.date(2030, 1, 2)), '{"start":"2030-01-02","days":1}'),
        ([float("nan"), b"\xff"], '[null,"_w=="]'),
        ("half \ud83d", "half ?"),
        ([], "[]"),
        (object(), "Error: The tool give returned a value that JSON cannot carry."),
        (circular(), "Error: The tool give returned a value that JSON cannot carry."),
        (["\ud83d"], "Error: The tool give returned a value that JSON cannot carry."),
    ],
    ids=range(7),
)
async def test_any_value_becomes_a_result(value, content):
    async with driving(Tool(lambda: value, name="give")) as agent:
        assert (await agent.call("give")).content == content


@pytest.mark.parametrize("sequence", [list, tuple])
async def test_what_is_returned_beside_an_image_becomes_text(sequence):
    image = ImagePart(source=DataSource(value="AAAA", mime_type="image/png"))
    async with driving(Tool(lambda: sequence(["Sales", image, "", {"n": 1}]), name="t")) as agent:
        assert await agent.text("t") == [TextPart(text="Sales"), image, TextPart(text='{"n":1}')]


async def test_many_text_parts_share_one_limit():
    parts = [TextPart(text="x" * 50_000) for _ in range(10)]
    async with driving(Tool(lambda: parts, name="give")) as agent:
        texts = [part.text for part in await agent.text("give")]
    assert sum(text.count("x") for text in texts) == MAX_RESULT_CHARACTERS
    assert all("[40000 characters cut]" in text for text in texts)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("abc")), st.integers(0, 20))
def test_an_excerpt_keeps_both_ends_however_the_text_arrives(chunks, size):
    excerpt, text = Excerpt(size), "".join(chunks)
    for chunk in chunks:
        excerpt.add(chunk)
    head, excess = size * 3 // 4, len(text) - size
    cut = f"{text[:head]}\n[{excess} characters cut]\n{text[head + excess :]}"
    assert str(excerpt) == (cut if excess > 0 else text)


def test_importing_the_package_loads_no_toolbox_library():
    heavy = {"mcp", "yaml", "re2", "pathspec", "jsonschema"}
    script = f"import sys, agui_trio, agui_trio.tools; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
