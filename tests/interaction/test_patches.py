"""State deltas apply strictly to what a client holds, and stay small."""

import copy
import json
import time
import tracemalloc

import jsonpatch
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from agui_trio import create_app, open_runtime
from agui_trio.protocol import PatchError, apply_patch, make_patch
from tests.support.official import official_client
from tests.support.serving import serving_app
from tests.support.streams import as_json, collect

ODD_KEYS = ["", "/", "~", "~0", "~1", "a/b", "-", "0", "01", "1", "\n", "é", "length", "toString"]
KEYS = st.sampled_from(["a", "b", "__proto__", "constructor", "prototype", *ODD_KEYS])
PORTABLE = st.sampled_from([None, True, False, 0, 1, 0.5, 2**53 - 1, -(2**53) + 1, "", "1", "x"])


def documents(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=5) | st.dictionaries(KEYS, inner, max_size=4),
        max_leaves=12,
    )


def edited(draw, value, values):
    """A near copy: unrelated documents would only ever be replaced whole."""
    if isinstance(value, dict | list) and draw(st.integers(0, 9)):
        value = value.copy()
        for _ in range(draw(st.integers(1, 3))):
            places = list(value) if isinstance(value, dict) else range(len(value))
            action = draw(st.sampled_from(["edit", "edit", "remove", "add"])) if places else "add"
            if action == "edit":
                place = draw(st.sampled_from(places))
                value[place] = edited(draw, value[place], values)
            elif action == "remove":
                del value[draw(st.sampled_from(places))]
            elif isinstance(value, dict):
                value[draw(KEYS)] = draw(values)
            else:
                value.insert(draw(st.integers(0, len(value))), draw(values))
        return value
    return draw(values)


@st.composite
def histories(draw, leaves):
    """What the client starts with, be it null, empty or part of the next state; then states."""
    values = documents(leaves)
    states = [draw(st.dictionaries(KEYS, values, min_size=1, max_size=4))]
    for _ in range(3):
        states.append(edited(draw, states[-1], values))
    return [draw(st.sampled_from([None, {}, dict(list(states[0].items())[1:])])), *states]


def exactly(value):
    """Unlike ==, this tells true from 1."""
    return json.dumps(value, sort_keys=True)


async def walk(turn):
    for state in json.loads(turn.prompt):
        await turn.set_state(state)
        await turn.custom("reached")


@given(histories(PORTABLE | st.sampled_from([1.0, 2**53 + 1, 2**64 - 1, -(2**63)])))
@settings(max_examples=60)
def test_a_strict_library_follows_the_server_through_every_state(history):
    held, *states = copy.deepcopy(history)

    async def run():
        async with open_runtime(walk) as runtime:
            handle = await runtime.start(json.dumps(states), state=held, thread_id="t")
            return await collect(handle.subscribe()), await runtime.threads().state("t")

    events, stored = trio.run(run)
    reached = []
    for event in as_json(events):
        if event["type"] == "STATE_SNAPSHOT":
            held = event["snapshot"]
        elif event["type"] == "STATE_DELTA":
            held = jsonpatch.apply_patch(held, event["delta"])
        elif event["type"] == "CUSTOM":
            reached.append(held)
    assert exactly(reached) == exactly(states)
    assert exactly(stored) == exactly(states[-1])


async def test_the_official_client_follows_the_server_through_every_state():
    cases = []

    @given(histories(PORTABLE))
    @settings(max_examples=40)
    def gather(history):
        cases.append(history)

    gather()
    async with serving_app(create_app(walk, store="memory")) as url:
        reached = await official_client(
            """
            const all = [];
            for (const [start, ...states] of cases) {
              const agent = agentAt(url, crypto.randomUUID()), reached = [];
              agent.state = start;
              agent.subscribe({ onCustomEvent: ({ state }) => void reached.push(state) });
              await say(agent, JSON.stringify(states));
              all.push(reached);
            }
            return all;
            """,
            url=url,
            cases=cases,
        )
    assert [exactly(states) for states in reached] == [exactly(case[1:]) for case in cases]


@given(*[st.lists(st.sampled_from([0, 1, True, 2, [1], [2], {"a": 1}]), max_size=12)] * 2)
@settings(max_examples=150)
def test_any_list_becomes_any_other_and_neither_is_touched(old, new):
    before = exactly([old, new])
    patch = make_patch(old, new)
    assert exactly(apply_patch(old, patch)) == exactly(new)
    assert exactly([old, new]) == before
    assert exactly(jsonpatch.apply_patch(json.loads(exactly(old)), patch)) == exactly(new)


ROWS = [{"id": n, "done": False} for n in range(500)]


@pytest.mark.parametrize(
    ("old", "new", "steps"),
    [
        ({"a": 1}, {"a": True}, ["replace /a"]),
        ({"a/b~": [0]}, {"a/b~": [False]}, ["replace /a~1b~0/0"]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, []),
        ({"-": 1, "constructor": 1, "a": 1}, {"-": 1, "constructor": 1, "a": 2}, ["replace /a"]),
        ({"a": {"__proto__": 1}}, {"a": {"__proto__": 2}}, ["replace /a"]),
        (ROWS, ["new", *ROWS], ["add /0"]),
        (ROWS, [*ROWS[1:], "new"], ["remove /0", "add /499"]),
        (ROWS, [*ROWS[1:], ROWS[0]], ["remove /0", "add /499"]),
        (ROWS, [ROWS[-1], *ROWS[:-1]], ["add /0", "remove /500"]),
        (ROWS, [*ROWS[1:-1], {"id": 499, "done": True}], ["remove /0", "replace /498/done"]),
        ([0] * 500, [1, *[0] * 498, 1], ["replace /0", "replace /499"]),
        ({"rows": ROWS}, {"rows": ROWS[::-1]}, ["replace /rows"]),
    ],
)
def test_a_patch_holds_only_the_change(old, new, steps):
    assert [f"{step['op']} {step['path']}" for step in make_patch(old, new)] == steps


def cpu_seconds(old, new):
    started = time.process_time()
    patch = make_patch(old, new)
    assert apply_patch(old, patch) == new
    seconds = time.process_time() - started
    assert len(json.dumps(patch)) < len(json.dumps(new)) + 1024
    return seconds


@pytest.mark.parametrize(
    "pair",
    [
        lambda n: [{str(i): i for i in range(n)} | {"7": value} for value in "ab"],
        lambda n: [{"k" * n: {str(i): value for i in range(n)}} for value in "ab"],
        lambda n: [[i % 2 for i in range(n)], [i % 3 for i in range(n)]],
        lambda n: [list(range(n)), []],
    ],
    ids=["one key", "many changes under a long key", "repeated items", "emptied"],
)
def test_time_and_size_are_linear(pair):
    small, large = (min(cpu_seconds(*pair(n)) for _ in range(3)) for n in (1_000, 10_000))
    assert large < 40 * small


def test_thousands_of_changes_are_not_followed_one_by_one():
    rows = [{"id": n, "done": False} for n in range(50_000)]
    old = {"rows": rows, "page": {"size": 10, "title": "x" * 1000}}
    new = {"rows": rows[::-1], "page": {"size": 20, "title": "x" * 1000}}
    assert [step["path"] for step in make_patch(old, new)] == ["/rows", "/page/size"]
    started = time.process_time()
    json.loads(json.dumps([old, new]))
    copying = time.process_time() - started
    assert min(cpu_seconds(old, new) for _ in range(3)) < copying


POINTERS = st.sampled_from(["", "/0", "/1", "/-", "/a", "/0/0", "/0/a", "/1/0", "/1/a", "/1/a/-"])


@given(st.lists(st.tuples(POINTERS, POINTERS), min_size=1, max_size=2))
@settings(max_examples=300)
def test_moves_agree_with_a_strict_library_and_leave_the_old_document_alone(moves):
    document = [[1, 2], {"a": [3]}, {"a": [4]}]
    patch = [{"op": "move", "from": source, "path": path} for source, path in moves]
    try:
        expected = jsonpatch.apply_patch(document, patch)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError):
        with pytest.raises(PatchError):
            apply_patch(document, patch)
    else:
        assert apply_patch(document, patch) == expected
    assert document == [[1, 2], {"a": [3]}, {"a": [4]}]


def test_a_move_copies_only_what_lies_on_its_paths():
    old = {"rows": ROWS, "todo": [{"id": 1}], "done": []}
    new = apply_patch(old, [{"op": "move", "from": "/todo/0", "path": "/done/-"}])
    assert new["rows"] is ROWS and new["done"][0] is old["todo"][0] and new["todo"] == []


def test_comparing_long_lists_takes_little_memory_for_each_item():
    old, new = list(range(5000)), list(range(1, 5001))
    tracemalloc.start()
    try:
        assert len(make_patch(old, new)) == 2
        assert tracemalloc.get_traced_memory()[1] < 1000 * len(old)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("op", "path"),
    [
        ("replace", "/missing"),
        ("add", "/missing/a"),
        ("add", "/list/2"),
        ("add", "/list/-1"),
        ("remove", "/list/-"),
        ("replace", "/list/00"),
        ("add", "/list/" + "9" * 5000),
        ("add", "/text/0"),
        ("add", "no-slash"),
        ("add", "/~2"),
        ("swap", "/text"),
    ],
    ids=lambda value: value[:12],
)
def test_a_patch_that_does_not_apply_changes_nothing(op, path):
    document = {"list": [1], "text": "abc"}
    good = {"op": "replace", "path": "/list/0", "value": 2}
    with pytest.raises(PatchError):
        apply_patch(document, [good, {"op": op, "path": path, "value": 0}])
    assert document == {"list": [1], "text": "abc"}
