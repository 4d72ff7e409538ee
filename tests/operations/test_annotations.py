"""Metadata, ratings and search, on each way of reaching a runtime."""

from contextlib import asynccontextmanager

import pytest
import trio

from agui_trio import Agent, Client, Tool, create_app, open_runtime
from agui_trio.errors import RequestError
from agui_trio.server import api_keys
from agui_trio.testing import Call, Scripted
from tests.actors.machines import machines
from tests.support.serving import serving, serving_app

KEYS = api_keys({"a": "ann", "b": "bob"})


async def echo(turn):
    await turn.say(turn.prompt)
    if turn.prompt == "hang":
        await turn.end_message()
        await trio.sleep_forever()


@asynccontextmanager
async def clients(scheme, agent=echo):
    async with serving_app(create_app(agent, store="memory", identify=KEYS)) as url:
        url = url.replace("http", scheme)
        async with (
            Client(url, headers={"authorization": "Bearer a"}) as ann,
            Client(url, headers={"authorization": "Bearer b"}) as bob,
        ):
            yield ann, bob


async def refusal(awaitable):
    with pytest.raises(RequestError) as refused:
        await awaitable
    return refused.value


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_threads_are_found_by_name_and_metadata(scheme):
    async with clients(scheme) as (ann, bob):
        for thread_id, name in [("a/b", "Große Straße"), ("two", "100% & more"), ("three", "More")]:
            await ann.thread(thread_id).send(name)
        await ann.threads.update("a/b", metadata={"project": "x&y", "pinned": True})
        await ann.threads.update("two", metadata={"project": "x&y", "pinned": 1})
        await ann.threads.rename("a/b", "Große Straße 1")

        async def found(**filters):
            return sorted(thread.id for thread in await ann.threads.list(**filters))

        assert await found(search="STRASSE") == ["a/b"]
        assert await found(search="% &") == ["two"]
        assert await found(metadata={"project": "x&y"}) == ["a/b", "two"]
        assert await found(metadata={"pinned": True}) == ["a/b"]
        assert await found(search="more", metadata={"project": "x&y"}) == ["two"]
        assert (await ann.threads.info("a/b")).metadata == {"project": "x&y", "pinned": True}
        assert await bob.threads.list(metadata={"project": "x&y"}) == []
        assert (await refusal(bob.threads.info("a/b"))).status == 404
        await ann.threads.update("a/b", metadata={})
        assert await found(metadata={"project": "x&y"}) == ["two"]


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_rating_is_replaced_removed_and_private(scheme):
    async with clients(scheme) as (ann, bob):
        thread = ann.thread("t")
        first, second = [(await thread.send(text)).messages[0].id for text in ("one", "two")]
        await ann.threads.rate("t", first, 1, comment="Good")
        await ann.threads.rate("t", second, None, comment="<b>Hm</b>")
        await ann.threads.rate("t", first, 0)
        rated = [(r.message_id, r.rating, r.comment) for r in await ann.threads.ratings("t")]
        assert rated == [(second, None, "<b>Hm</b>"), (first, 0, None)]
        await ann.threads.rate("t", second, None)
        assert [rating.message_id for rating in await ann.threads.ratings("t")] == [first]
        assert (await refusal(ann.threads.rate("t", "other", 1))).code == "DOES_NOT_APPLY"
        assert (await refusal(bob.threads.rate("t", first, 1))).code == "UNKNOWN_THREAD"
        assert (await bob.threads.ratings("t"), await bob.threads.list()) == ([], [])
        assert (await thread.send("three")).text == "three"
        assert len(await ann.threads.branches("t")) == 1


async def test_a_rating_leaves_an_approval_open():
    async def pay() -> str:
        return "Paid."

    agent = Agent(Scripted(["I will pay.", Call("pay")], "Done."), tools=[Tool(pay, approval=True)])
    async with open_runtime(agent) as runtime:
        paused = await (await runtime.start("Pay", thread_id="t")).wait()
        await runtime.threads().rate("t", paused.messages[0].id, -1)
        yes = {"status": "resolved", "payload": {"approved": True}}
        answer = {"interruptId": paused.interrupts[0].id, **yes}
        reply = await (await runtime.start(thread_id="t", resume=[answer])).wait()
    assert [message.content for message in reply.messages] == ["Paid.", "Done."]


async def test_a_live_runs_message_is_rated_from_any_process(autojump_clock):
    async with machines(echo) as cluster:
        here, there = await cluster.start(), await cluster.start()
        await here.start("hang", thread_id="t")
        await trio.sleep(1)
        question, answer = await there.threads().messages("t")
        await here.threads().rate("t", question.id, 1)
        await there.threads().rate("t", answer.id, -1, comment="Slow")
        assert (await refusal(there.threads().rate("t", "other", 1))).code == "DOES_NOT_APPLY"
        assert here.statistics().live_runs == 1
        await cluster.kill(here)
        assert [rating.rating for rating in await there.threads().ratings("t")] == [1, -1]


async def test_bad_fields_are_refused_by_name_and_change_nothing():
    async with serving(echo, identify=KEYS) as http:
        http.headers["authorization"] = "Bearer a"
        await http.post("/threads/t/messages", json={"id": "m", "role": "user", "content": "Hi"})
        for method, path, sent, words in [
            ("PATCH", "/t", {"name": "New", "title": "x"}, "title: Extra"),
            ("PATCH", "/t", {"name": " \n\u3000"}, "name: must not be blank"),
            ("PATCH", "/t", {"name": "x" * 501}, "name: "),
            ("PATCH", "/t", {"name": "New", "metadata": [1]}, "metadata: "),
            ("PATCH", "/t", {"metadata": {"a": "x" * 20_000}}, "metadata: must be at most"),
            ("POST", "/t/ratings", {"messageId": "m", "rating": True}, "rating: "),
            ("POST", "/t/ratings", {"messageId": "m", "stars": 5}, "stars: Extra"),
            ("POST", "/t/ratings", {"messageId": "m", "comment": "x" * 4001}, "comment: "),
            ("POST", "/t/ratings", {"rating": 1}, "messageId: "),
            ("GET", "?metadata=project", None, "metadata filter is not acceptable JSON"),
            ("GET", "?metadata=1", None, "metadata: "),
        ]:
            answer = await http.request(method, f"/threads{path}", json=sent)
            assert (answer.status_code, words in answer.json()["message"]) == (400, True), words
        kept = (await http.patch("/threads/t", json={"agentId": "other", "archived": False})).json()
        assert (kept["name"], kept["metadata"], kept["agentId"]) == ("Hi", {}, "default")
        assert (await http.get("/threads/t/ratings")).json() == {"ratings": []}


async def test_a_state_edit_that_keeps_doubling_the_state_is_refused():
    async with open_runtime(echo) as runtime:
        threads = runtime.threads()
        await threads.edit_state("t", [{"op": "add", "path": "/a", "value": "x" * 1000}])
        doubling = [{"op": "copy", "from": "", "path": f"/{number}"} for number in range(60)]
        assert (await refusal(threads.edit_state("t", doubling))).code == "DOES_NOT_APPLY"
        await threads.edit_state("t", doubling[:1])
        assert await threads.state("t") == {"a": "x" * 1000, "0": {"a": "x" * 1000}}
