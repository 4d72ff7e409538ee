"""What the model is told of a tool's parameters, and what the tool gets of its arguments."""

import json
import sys
import typing
from decimal import Decimal
from typing import Annotated, Any

import pytest
import typing_extensions
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from agui_trio import Tool, ToolError
from agui_trio.errors import ConfigurationError

LONG, FINE = "89470000000000000123", "1.000000000000000001"


class Line(BaseModel):
    price: Decimal
    parts: list["Line"] = []


def taking(hint, doc=None):
    def function(value): ...

    function.__annotations__["value"], function.__doc__ = hint, doc
    return Tool(function)


def by_schema(schema, **more):
    return Tool.from_schema("t", "", {"properties": {"value": schema}, **more}, print)


def received(tool, written):
    return tool.parse(f'{{"value": {written}}}')["value"]


@pytest.mark.parametrize(
    ("tool", "written", "value"),
    [
        (taking(int), LONG, int(LONG)),
        (taking(int), LONG + ".0", int(LONG)),
        (taking(Any), f"[{LONG}, 1.5, 2.0]", [int(LONG), 1.5, 2.0]),
        (taking(float), "0.1", 0.1),
        (taking(float | str), "0.1", 0.1),
        (taking(Decimal), "1.10", Decimal("1.10")),
        (taking(Decimal), LONG, Decimal(LONG)),
        (taking(Annotated[Decimal, Field(gt=1)] | None), FINE, Decimal(FINE)),
        (
            taking(dict[str, tuple[float, Decimal]]),
            f'{{"a": [1.5, {FINE}]}}',
            {"a": (1.5, Decimal(FINE))},
        ),
        (
            taking(Line),
            f'{{"price": 1, "parts": [{{"price": {FINE}}}]}}',
            Line(price=1, parts=[Line(price=FINE)]),
        ),
        (by_schema({"type": "integer"}), LONG, int(LONG)),
        (by_schema({"type": "number"}), "1.5", 1.5),
    ],
    ids=range(12),
)
def test_numbers_arrive_exactly(tool, written, value):
    assert repr(received(tool, written)) == repr(value)


@pytest.mark.parametrize(
    ("tool", "text", "value"),
    [
        (taking(list[int] | None), "[1, 2]", [1, 2]),
        (taking(Line), f'{{"price": {FINE}, "parts": "[]"}}', Line(price=FINE)),
        (taking(str), "[1]", "[1]"),
        (taking(list[int] | str), "[1]", "[1]"),
        (taking(Any), "[1]", "[1]"),
        (taking(list[str]), '["[1]"]', ["[1]"]),
        (by_schema({"type": ["object", "null"]}), '{"a": "[]"}', {"a": "[]"}),
        (by_schema({"$ref": "#/$defs/a"}, **{"$defs": {"a": {"type": "array"}}}), "[]", []),
        (by_schema({"anyOf": [{"type": "array"}, {"const": "[]"}]}), "[]", "[]"),
    ],
    ids=range(9),
)
def test_json_text_is_decoded_where_the_type_is_no_string(tool, text, value):
    assert received(tool, json.dumps(text)) == value


@pytest.mark.parametrize("written", ['"[1"', '"{}"', "[NaN]", "[1e999999]", "[1.5]", "[" * 5000])
def test_what_does_not_fit_is_still_refused(written):
    with pytest.raises(ToolError, match="The arguments are"):
        received(taking(list[int]), written)


def test_half_an_emoji_is_mended():
    assert received(taking(str), r'"\ud83d \\ud83d \ud83d\ude00"') == "\ufffd \\ud83d 😀"


@given(
    st.recursive(
        st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_a_value_of_no_stated_type_arrives_as_it_was_sent(value):
    assert repr(received(by_schema({}), json.dumps(value))) == repr(value)


@pytest.mark.parametrize(
    ("entry", "tail"),
    [
        (
            "Args:\n    value (int): How many\n        there are.",
            "Returns:\n    Cents.\n\nAsk first.",
        ),
        ("Args:\n    value: How many there are.", "How many there are."),
        (
            "Parameters\n----------\nvalue : int\n    How many there are.",
            "Notes\n-----\nAsk first.",
        ),
        (":param int value: How many there are.", ":raises KeyError: Never."),
    ],
    ids=["google", "repeated", "numpy", "sphinx"],
)
def test_the_whole_docstring_reaches_the_model_once(entry, tail):
    tool = taking(int, f"Charge.\n\n{entry}\n\n{tail}")
    assert tool.description.split() == f"Charge. {tail}".split()
    note = tool.parameters["properties"]["value"]["description"]
    assert " ".join(note.split()) == "How many there are."


def test_an_entry_that_names_no_parameter_stays_in_the_description():
    tool = taking(int, "Move.\n\nArgs:\n    value: The step.\n    x, y: In metres.")
    assert tool.description == "Move.\n\nArgs:\n    x, y: In metres."


@pytest.mark.parametrize(
    ("hint", "doc", "description"),
    [
        (Annotated[str, "A city."], None, "A city."),
        (list[Annotated[str, "A city."]] | None, None, "A city."),
        (
            Annotated[str, "A.", Field(description="B.")],
            "Go.\n\nArgs:\n    value: C.",
            "C.\nA.\nB.",
        ),
    ],
)
def test_annotated_text_describes_a_parameter(hint, doc, description):
    assert taking(hint, doc).parameters["properties"]["value"]["description"] == description


def test_a_typed_dict_works_or_the_error_gives_the_cure():
    def point(module):
        return taking(list[module.TypedDict("Point", {"x": int})])

    assert received(point(typing_extensions), '[{"x": 1}]') == [{"x": 1}]
    if sys.version_info >= (3, 12):
        assert received(point(typing), '[{"x": 1}]') == [{"x": 1}]
    else:
        with pytest.raises(ConfigurationError, match=r"`value`.*TypedDict from typing_extensions"):
            point(typing)
