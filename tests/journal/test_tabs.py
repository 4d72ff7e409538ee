"""Several clients on one thread, some of them behind."""

import json

import pytest

from agui_trio import Agent, Tool, Turn
from agui_trio.testing import Call, Scripted, Think
from tests.interaction.page import NO, YES, Page, code, tool_results
from tests.support.serving import serving
from tests.support.streams import as_json, body, events_of, results, text, types, user


class Shop:
    """An agent that does what it is told: `todo X`, `refund`, or anything else."""

    def __init__(self):
        self.refunds, self.seen, self.notes = 0, [], {}
        self.agent = Agent(self.terminal, tools=[self.add, Tool(self.refund, approval=True)])

    async def add(self, item: str, turn: Turn) -> str:
        await turn.update_state(lambda s: s | {"todos": [*s.get("todos", []), {"text": item}]})
        return "added"

    async def refund(self) -> str:
        self.refunds += 1
        return "refunded"

    async def terminal(self, turn):
        self.seen, self.notes = [str(m.content) for m in turn.messages], dict(turn.notes)
        verb, _, rest = turn.prompt.partition(" ")
        if turn.history[-1].role == "user" and verb == "todo":
            turn.note("last", rest)
            await turn.call("add", {"item": rest})
        elif turn.history[-1].role == "user" and verb == "refund":
            await turn.call("refund")
        else:
            await turn.say(f"re {turn.prompt}")


@pytest.fixture
async def shop():
    shop = Shop()
    async with serving(shop.agent) as shop.http:
        shop.a, shop.b = Page(shop.http), Page(shop.http)
        yield shop


async def read(shop, what, **query):
    return (
        (await shop.http.get(f"/threads/t1/{what}", params=query)).raise_for_status().json()[what]
    )


def said(messages):
    return [message["content"] for message in as_json(messages) if message.get("content")]


async def regenerate(page):
    messages = page.held.messages
    last = max(place for place, message in enumerate(messages) if message.role == "user")
    page.held.splice([message.id for message in messages[last + 1 :]], [])
    return await page.run()


@pytest.mark.parametrize("has_loaded", [False, True])
async def test_a_tab_that_is_behind_loses_nothing_and_catches_up(shop, has_loaded):
    await shop.a.say("Hi", state={"todos": []})
    shop.b.held = await shop.b.reloaded() if has_loaded else shop.b.held
    shop.b.held.state = {"todos": []}
    await shop.a.say("todo milk")
    await shop.a.say("refund")
    await shop.a.answer(YES)
    await shop.http.post("/threads/t1/messages", json={"content": "The job is done."})
    await shop.b.say("Hello")

    stored = await read(shop, "messages")
    assert said(stored) == [
        *("Hi", "re Hi", "todo milk", "added", "re todo milk", "refund", "refunded", "re refund"),
        *("The job is done.", "Hello", "re Hello"),
    ]
    assert {"refunded", "The job is done."} <= set(shop.seen)
    assert as_json(shop.b.held.messages) == stored
    assert shop.b.held.state == await read(shop, "state") == {"todos": [{"text": "milk"}]}


async def test_a_tab_that_has_not_seen_a_pause_is_shown_it(shop):
    await shop.a.say("Hi")
    shop.b.held = await shop.b.reloaded()
    await shop.a.say("refund")
    assert text(await shop.b.say("Hello")) == ""
    assert shop.b.held.interrupts == shop.a.held.interrupts

    assert results(await shop.a.answer(YES)) == ["refunded"]
    assert (shop.refunds, shop.seen[-2:]) == (1, ["refunded", "Hello"])
    assert code(await shop.b.answer(NO)) == "ALREADY_ANSWERED"
    assert code(await shop.b.answer(YES)) is None
    assert as_json(shop.b.held.messages) == await read(shop, "messages")
    assert shop.refunds == 1


async def test_a_yes_to_a_call_on_a_branch_that_was_left_is_refused_until_it_is_current(shop):
    await shop.a.say("refund")
    shop.b.held = await shop.b.reloaded()
    await regenerate(shop.b)
    assert (code(await shop.a.answer(YES)), shop.refunds) == ("INTERRUPT_LAPSED", 0)
    await shop.http.patch("/threads/t1", json={"branch": "1"})
    assert (results(await shop.a.answer(YES)), shop.refunds) == (["refunded"], 1)


async def test_going_back_rewinds_state_and_notes_and_the_branch_can_come_back(shop):
    await shop.a.say("todo milk", state={"title": "List"})
    await shop.a.say("todo eggs")
    before = await read(shop, "messages"), await read(shop, "state")
    shop.a.held.state = shop.a.held.state | {"title": "Mine"}
    edited = shop.a.held.messages[4].model_copy(update={"content": "never mind"})
    shop.a.held.splice([m.id for m in shop.a.held.messages[4:]], [edited])
    await shop.a.run()
    assert shop.a.held.state == {"title": "Mine", "todos": [{"text": "milk"}]}
    assert shop.notes == {"last": "milk"}
    await regenerate(shop.a)

    first, second, third = await read(shop, "branches")
    assert [branch["current"] for branch in (first, second, third)] == [False, False, True]
    runs = await read(shop, "runs")
    assert [run["parentRunId"] for run in runs] == [None, *[runs[0]["id"]] * 3]
    assert {run["ending"] for run in runs} == {"finished"}
    assert all(run["startedAt"] <= run["endedAt"] for run in runs)
    assert await read(shop, "messages", branch=first["id"]) == before[0]
    await shop.http.patch("/threads/t1", json={"branch": first["id"]})
    assert (await read(shop, "messages"), await read(shop, "state")) == before
    await shop.a.say("Hi")  # still on the other branch, which must not leak into this one
    assert said(await read(shop, "messages")) == [*said(before[0]), "Hi", "re Hi"]
    assert (shop.notes, shop.a.held.state) == ({"last": "eggs"}, before[1])


async def test_the_model_is_told_of_a_refund_on_a_branch_that_was_left(shop):
    await shop.a.say("refund")
    await shop.a.answer(YES)
    for _ in range(2):
        await regenerate(shop.a)
        notice, question = shop.seen
        assert "another branch" in notice and "refunded" in notice and question == "refund"
    assert said(await read(shop, "messages")) == ["refund"]


async def test_the_model_is_told_of_a_refund_after_going_back_to_its_question(shop):
    paused = (await shop.a.say("refund"))[0].run_id
    await shop.a.answer(YES)
    await shop.b.say("Well?", parentRunId=paused)
    assert any("another branch" in seen and "refunded" in seen for seen in shop.seen)


async def test_a_parent_run_id_goes_back_only_if_it_names_an_earlier_run(shop):
    first = (await shop.a.say("todo milk"))[0].run_id
    await shop.a.say("todo eggs", parentRunId=first)
    assert len(await read(shop, "branches")) == 1
    await shop.a.say("Hi", parentRunId=first)
    assert said(shop.a.held.messages) == ["todo milk", "added", "re todo milk", "Hi", "re Hi"]
    assert shop.a.held.state == {"todos": [{"text": "milk"}]}
    assert [run["parentRunId"] for run in await read(shop, "runs")] == [None, first, first]


async def test_an_exact_list_is_the_conversation_and_what_it_leaves_out_stays(shop):
    await shop.a.say("todo milk")
    await shop.a.say("todo eggs")
    whole = shop.a.held.messages

    async def exactly(*messages):
        sent = body(*messages, state=await read(shop, "state"))
        events_of(await shop.http.post("/?history=exact", json=sent))
        return said(await read(shop, "messages")), await read(shop, "state")

    milk, eggs = {"text": "milk"}, {"text": "eggs"}
    assert await exactly(*whole[:4], "Hi") == ([*said(whole[:4]), "Hi", "re Hi"], {"todos": [milk]})
    assert await exactly(*whole, "Hi") == ([*said(whole), "Hi", "re Hi"], {"todos": [milk, eggs]})
    assert len(await read(shop, "branches")) == 2
    assert await exactly("Anew") == (["Anew", "re Anew"], {})


async def test_the_same_request_twice_runs_once(shop):
    request = body("todo milk")
    first, again = [events_of(await shop.http.post("/", json=request)) for _ in range(2)]
    assert first == again
    assert await read(shop, "state") == {"todos": [{"text": "milk"}]}
    await shop.http.post("/", json=body("todo eggs", runId=request["runId"]))
    assert len((await read(shop, "state"))["todos"]) == 2


async def test_a_requests_system_message_replaces_its_earlier_ones(shop):
    for number, words in enumerate(["Be brief."] * 3 + ["Be kind."]):
        shop.a.add(user("Hi"))
        request = shop.a.request()
        request["messages"].insert(0, {"id": f"s{number}", "role": "system", "content": words})
        assert "MESSAGES_SNAPSHOT" not in types(await shop.a.post(request))
        (shown,) = [seen for seen in shop.seen if "system message" in seen]
        assert words in shown and shop.seen[-1] == "Hi"


async def test_regrouped_and_renamed_copies_stand_for_their_originals():
    ran = []

    async def find() -> float:
        ran.append("find")
        return 1.0

    async def pay() -> str:
        ran.append("pay")
        return "paid"

    model = Scripted([Think("Hm."), Call("find")], Call("pay"), "Done.")
    async with serving(Agent(model, tools=[find, Tool(pay, approval=True)])) as http:
        page = Page(http)
        await page.say("Go")
        request = page.answering(YES)
        question, thought, first, result, second = originals = request["messages"][:5]
        request["messages"] = [
            question | {"content": [{"type": "text", "text": "Go"}], "metadata": {"at": 1}},
            thought | {"id": "renamed"},
            first | {"toolCalls": first["toolCalls"] + second["toolCalls"]},
            result | {"id": "tool-1", "content": json.dumps(1)},
            {"id": "segment", "role": "assistant"},
        ]
        await page.post(request)
        stored = (await page.reloaded()).messages
    assert ran == ["find", "pay"]
    assert tool_results(model.requests[-1].messages) == ["1.0", "paid"]
    assert (as_json(stored[:5]), len(stored)) == (originals, 7)


TODOS = [{"text": "milk", "done": False}, {"text": "eggs", "done": False}]
MILK, EGGS = TODOS
JAM, TEA = {"text": "jam", "done": False}, {"text": "tea", "done": False}
DONE = {"done": True}
ONE, TWO = {"id": 1, "n": 0}, {"id": 2}


@pytest.mark.parametrize(
    ("base", "one", "other", "expected"),
    [
        (TODOS, [*TODOS, JAM], [*TODOS, TEA], [*TODOS, JAM, TEA]),
        (TODOS, [*TODOS, JAM], [*TODOS, JAM], [*TODOS, JAM]),
        (TODOS, [JAM, *TODOS], [MILK, EGGS | DONE], [JAM, MILK, EGGS | DONE]),
        (TODOS, [EGGS], [MILK, EGGS | DONE], [EGGS | DONE]),
        (TODOS, [MILK | {"by": "a"}, EGGS], [MILK | DONE, EGGS], [MILK | DONE | {"by": "a"}, EGGS]),
        (TODOS, [MILK, JAM], [MILK, TEA], [MILK, JAM, TEA]),
        (TODOS, [*TODOS, JAM], [EGGS, MILK], [EGGS, JAM, MILK]),
        (TODOS, [MILK], [*TODOS, TEA], [MILK, TEA]),
        ([ONE], [ONE | {"n": 5}], [TWO, ONE], [TWO, ONE | {"n": 5}]),
        (["a"], ["a", "a"], ["a", "b"], ["a", "a", "b"]),
        ([0, 0], [1, 0], [2, 0], [2, 0]),
        ({"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 1}, {"a": 2}),
        ({"a": 1}, {"a": 2}, {"a": True}, {"a": True}),
    ],
)
async def test_two_tabs_changes_to_the_state_are_merged(shop, base, one, other, expected):
    await shop.a.say("Hi", state={"value": base})
    shop.b.held = await shop.b.reloaded()
    await shop.a.say("One", state={"value": one})
    shop.b.held.state = {"value": other}
    await shop.b.say("Other")
    assert shop.b.held.state == await read(shop, "state") == {"value": expected}


async def test_an_empty_state_is_no_state(shop):
    await shop.a.say("todo milk")
    await shop.a.say("todo eggs", state={})
    assert await read(shop, "state") == {"todos": [{"text": "milk"}, {"text": "eggs"}]}


async def test_an_edit_in_the_page_is_stored_at_once_and_counts_once(shop):
    await shop.a.say("todo milk")
    shop.b.held = await shop.b.reloaded()
    delta = [{"op": "add", "path": "/todos/-", "value": JAM}]
    assert (await shop.http.patch("/threads/t1/state", json={"delta": delta})).status_code == 204
    shop.a.held.state = both = {"todos": [{"text": "milk"}, JAM]}
    assert (await shop.a.reloaded()).state == both
    await shop.a.say("Hi")
    await shop.b.say("Hi")
    assert shop.a.held.state == shop.b.held.state == both


@pytest.mark.parametrize(
    ("verb", "path", "sent", "status", "words"),
    [
        ("PATCH", "/state", {"delta": [{"op": "remove", "path": "/x"}]}, 409, "remove at '/x'"),
        ("PATCH", "/state", {"delta": [{"op": "wipe"}]}, 400, "delta.0"),
        ("PATCH", "/state", {}, 400, "delta"),
        ("PATCH", "", {"branch": "7"}, 404, "no such branch"),
        ("GET", "/state?branch=x", None, 404, "no such branch"),
        ("GET", "/messages?limit=0", None, 400, "limit"),
        ("GET", "/messages?cursor=x", None, 400, "cursor"),
        ("POST", "/messages", {"role": "tool", "toolCallId": "c", "content": ""}, 400, "run"),
        ("POST", "/messages", {"role": "user"}, 400, "content"),
        ("POST", "/messages", {"text": "Hi"}, 400, "content"),
        ("POST", "/messages", ["Hi"], 400, "message"),
    ],
)
async def test_a_wrong_operation_names_its_fault(shop, verb, path, sent, status, words):
    await shop.a.say("Hi")
    before = await read(shop, "messages"), await read(shop, "state")
    response = await shop.http.request(verb, f"/threads/t1{path}", json=sent)
    assert (response.status_code, words in response.json()["message"]) == (status, True)
    assert (await read(shop, "messages"), await read(shop, "state")) == before


async def test_messages_come_in_pages_and_a_post_sent_twice_is_added_once(shop):
    for number in [*range(5), 4]:
        await shop.http.post("/threads/t1/messages", json={"id": f"m{number}", "content": "Hi"})
    pages, cursor = [], ""
    while cursor is not None:
        page = (await shop.http.get(f"/threads/t1/messages?limit=2&cursor={cursor}")).json()
        pages.append([message["id"] for message in page["messages"]])
        cursor = page["nextCursor"]
    assert pages == [["m3", "m4"], ["m1", "m2"], ["m0"]]


async def test_integers_that_a_browser_rounds_stay_exact(shop):
    exact = {"ids": [2**53 + 1, 2**53, -12345678901234567891 // 2], "text": "9007199254740992"}
    rounded = exact | {"ids": [2**53, 2**53, -6172839450617284000]}
    for state in (exact, rounded | {"done": True}):
        events_of(await shop.http.post("/", json=body("Hi", state=state)))
    assert (await shop.http.get("/threads/t1/state")).json()["state"] == exact | {"done": True}
