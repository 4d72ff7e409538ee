"""Stored data outlives the code that wrote it."""

import json
import sqlite3
import uuid
from contextlib import asynccontextmanager, closing
from datetime import timedelta
from pathlib import Path

import pytest
import trio
from ag_ui.core import ResumeEntry

from agui_trio import open_runtime
from tests.stores.format_1.agent import Shop
from tests.stores.processes.agent import agent
from tests.support.serving import serving

SAMPLES = Path(__file__).with_name("format_1")
SHOWN = json.loads((SAMPLES / "shown.json").read_bytes())
APPROVED = {"approved": True}


@pytest.fixture
def sample(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(Path(__file__).with_name("format_1.sql").read_text())
    return f"sqlite:{path}"


async def test_a_store_of_format_1_is_read_and_continued(sample):
    async with open_runtime(agent, store=sample) as runtime:
        threads = runtime.threads("ada")
        [info] = (await threads.list(include_archived=True)).threads
        assert (info.id, info.name, info.archived) == ("trip:1", "Café: plans", True)
        assert await threads.state(info.id) == {"limit": "3"}

        async with await runtime.connect(info.id, user="ada") as replay:
            [pause] = [event async for event in replay][-1].outcome.interrupts
        answer = ResumeEntry(interrupt_id=pause.id, status="resolved", payload="coffee")
        await (await runtime.start(thread_id=info.id, user="ada", resume=[answer])).wait()
        assert [message.content for message in await threads.messages(info.id)] == [
            *("count 3", "0 1 2 ", "fail", "About to fail"),
            *("ask", "You chose tea", "ask", "You chose coffee"),
        ]


async def test_retention_deletes_old_threads_only_when_asked(sample, path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE threads SET updated_at = 1")
    async with open_runtime(agent, store=sample) as runtime:
        await (await runtime.start("hello", thread_id="recent", user="ada")).wait()
        assert await runtime.threads("ada").messages("trip:1")
    async with open_runtime(agent, store=sample, retention=timedelta(days=1)) as runtime:
        with trio.fail_after(10):
            while await runtime.threads("ada").messages("trip:1"):
                await trio.sleep(0.01)
        assert await runtime.threads("ada").messages("recent")


@pytest.fixture(params=["sqlite", "redis"])
def old_store(request, path):
    if request.param == "sqlite":
        with closing(sqlite3.connect(path)) as db:
            db.executescript((SAMPLES / "sqlite.sql").read_text("utf-8"))
        return f"sqlite:{path}"
    redis = request.getfixturevalue("redis")
    for command in json.loads((SAMPLES / "redis.json").read_bytes()):
        redis.ask(*command)
    return redis.url


class Visit(Shop):
    """Ada uses her old threads over HTTP."""

    async def read(self, thread_id, what, **query):
        response = await self.http.get(f"/threads/{thread_id}/{what}", params=query)
        return response.raise_for_status().json()[what]

    async def texts(self, thread_id, **query):
        return [m.get("content") for m in await self.read(thread_id, "messages", **query)]

    async def ending(self, operation, thread_id, agent_id="default", **fields):
        body = {"threadId": thread_id, "runId": str(uuid.uuid4()), "messages": [], **fields}
        response = await self.http.post(f"/agent/{agent_id}/{operation}", json=body)
        last = json.loads(response.raise_for_status().text.rpartition("data: ")[2])
        assert last["type"] == "RUN_FINISHED", last
        return last.get("outcome", {})

    async def say(self, thread_id, text, **fields):
        """Resends the history, as a page that stayed open would. Returns what the model saw."""
        messages = [*SHOWN[thread_id]["messages"], {"id": "new", "role": "user", "content": text}]
        await self.ending("run", thread_id, messages=messages, runId="next", **fields)
        assert (await self.texts(thread_id))[-2:] == [text, "Answer of next"]
        return self.requests[-1]

    async def answer(self, thread_id, payload):
        (interrupt,) = SHOWN[thread_id]["interrupts"]
        answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}
        outcome = await self.ending("run", thread_id, resume=[answer])
        assert "interrupts" not in outcome


@asynccontextmanager
async def visiting(store):
    async def ada(request):
        return "ada"

    visit = Visit()
    async with serving(visit.agents, store=store, identify=ada) as visit.http:
        yield visit


def said(turn):
    return "\n".join(str(message.content) for message in turn.messages)


async def test_every_thread_opens_as_it_was_shown_also_the_second_time(old_store):
    for _ in range(2):
        async with visiting(old_store) as visit:
            listed = (await visit.http.get("/threads")).json()["threads"]
            assert sorted(thread["id"] for thread in listed) == sorted(SHOWN)
            for thread_id, shown in SHOWN.items():
                messages = await visit.read(thread_id, "messages")
                # A killed run is now reported: its answer as cut short, its call as uncertain.
                messages = [m for m in messages if "went away" not in m.get("content", "")]
                for message in messages:
                    message.pop("metadata", None)
                assert shown == {
                    "messages": messages,
                    "state": await visit.read(thread_id, "state"),
                    "interrupts": (await visit.ending("connect", thread_id)).get("interrupts", []),
                }
        assert (visit.effects, visit.requests) == ([], [])


@pytest.mark.parametrize(
    ("thread_id", "reply"),
    [("approval", "Result: Refunded"), ("paused child", "Result: Result: Refunded")],
)
async def test_an_open_approval_runs_its_call_once(old_store, thread_id, reply):
    async with visiting(old_store) as visit:
        await visit.answer(thread_id, APPROVED)
        assert (await visit.texts(thread_id))[-1] == reply
        messages = await visit.read(thread_id, "messages")
        children = {message.get("subagentRunId") for message in messages}
        assert children == {None, SHOWN[thread_id]["interrupts"][0].get("subagentRunId")}
        await visit.answer(thread_id, APPROVED)
    assert visit.effects == ["refund"]


async def test_a_tool_keeps_the_answer_to_its_first_question(old_store):
    async with visiting(old_store) as visit:
        await visit.answer("questions", "Monday")
        assert (await visit.texts("questions"))[-1] == "Result: Booked Oslo for Monday"
    assert visit.effects == ["book"]


async def test_the_model_sees_what_it_saw_and_nothing_is_done_again(old_store):
    async with visiting(old_store) as visit:
        turn = await visit.say("finished child", "Thanks")
        results = [message.content for message in turn.messages if message.role == "tool"]
        assert results == ["Result: Order 5 is paid"]

        turn = await visit.say("compaction", "Thanks", agent_id="brief")
        assert "They spoke of tea." in said(turn)
        assert "Part 1" not in said(turn)
        assert "Part 5" in said(turn)

        turn = await visit.say("hidden", "Thanks")
        assert [m.content for m in turn.messages if m.role == "tool"] == ["Score 640"]
        assert "Score 640" not in await visit.texts("hidden")
    assert visit.effects == []


async def test_page_context_state_and_notes_carry_on(old_store):
    context = [{"description": "Open page", "value": "Shopping list"}]
    async with visiting(old_store) as visit:
        turn = await visit.say("page", "Thanks", context=context, state=SHOWN["page"]["state"])
        assert await visit.read("page", "state") == {"todos": ["milk", "eggs"]}
    assert dict(turn.notes) == {"diet": {"likes": "crème"}}
    assert said(turn).count("Shopping list") == 1
    assert said(turn).index("Shopping list") < said(turn).index("Added")


async def test_a_killed_thread_takes_a_new_message(old_store):
    async with visiting(old_store) as visit:
        assert "Half an ans" in said(await visit.say("killed in text", "Go on"))
        turn = await visit.say("killed in a tool", "Go on")
    (result,) = [message for message in turn.messages if message.role == "tool"]
    assert "may have taken effect" in result.content
    assert visit.effects == []


async def test_superseded_messages_are_branches_that_can_be_made_current(old_store):
    start = ["Hello", "Answer of greeting"]
    async with visiting(old_store) as visit:
        branches = {
            tuple(await visit.texts("branches", branch=branch["id"])): branch
            for branch in await visit.read("branches", "branches")
        }
        edited = (*start, "Pick two", "Answer of edited")
        assert {texts: branch["current"] for texts, branch in branches.items()} == {
            (
                *start,
                "Pick one",
                "Answer of first",
                "Back to the first",
                "Answer of returned",
            ): True,
            (*start, "Pick one", "Answer of regenerated"): False,
            (*start, "Pick one", "Answer of first"): False,
            edited: False,
        }

        chosen = {"branch": branches[edited]["id"]}
        (await visit.http.patch("/threads/branches", json=chosen)).raise_for_status()
        thanks = {"id": "new", "role": "user", "content": "Thanks"}
        await visit.ending("run", "branches", messages=[thanks])
    assert [message.content for message in visit.requests[-1].messages] == [*edited, "Thanks"]
