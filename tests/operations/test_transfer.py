"""Copying a store, and exporting and importing a thread."""

import base64
import json
import re
import time
from dataclasses import replace
from itertools import pairwise

import pytest
import trio
from ag_ui.core import RunAgentInput, TokenUsage

from agui_trio import Agent, AguiError, Tool, open_runtime
from agui_trio.errors import StoreError
from agui_trio.stores import Lease, MemoryStore, ThreadKey, hour_of, open_store
from agui_trio.transfer import (
    Arrival,
    archive_line,
    copy_store,
    keys_of,
    read_thread,
    readable_thread,
    threads_in_archive,
    write_thread,
)
from tests.actors.machines import machines
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer

PHOTO = bytes(range(256)) * 400
EVIL = "<script>alert(1)</script>\x1b é"


def shop(paid):
    async def pay() -> str:
        paid.append(1)
        return "Paid."

    async def model(turn):
        turn.note("private", "a hidden note")
        await turn.set_state({"last": turn.prompt})
        if turn.prompt == "slow" and turn.attempt == 1:
            await turn.say("Hm")
            await trio.sleep_forever()
        if turn.prompt == "pay" and turn.messages[-1].role == "user":
            await turn.call("pay", {})
        else:
            await turn.say(f"Re: {turn.prompt}")
        turn.usage.append(TokenUsage(provider="p", model="m", input_tokens=7, output_tokens=3))

    return Agent(model, tools=[Tool(pay, approval=True)])


async def ask(runtime, thread_id, prompt, user="ann", **options):
    return await (await runtime.start(prompt, thread_id=thread_id, user=user, **options)).wait()


async def fill(store):
    """Returns the answer to the approval that it leaves open."""
    async with open_runtime(shop([]), store=store) as runtime:
        threads = runtime.threads("ann")
        source = {
            "type": "data",
            "value": base64.b64encode(PHOTO).decode(),
            "mimeType": "image/png",
        }
        await ask(runtime, "tree", [{"type": "image", "source": source}])
        await ask(runtime, "tree", "first wording")
        edited = (await threads.messages("tree"))[-2].model_copy(update={"content": EVIL})
        edit = RunAgentInput(thread_id="tree", run_id="edit", messages=[edited])
        reply = await ask(runtime, None, edit)
        await threads.rate("tree", reply.messages[0].id, 5, comment="Fine")
        await threads.update("tree", name=EVIL, archived=True, metadata={"project": [EVIL]})
        await ask(runtime, "tree", "Nobody's", user=None)
        await ask(runtime, "gone", "Hi", user="bob")
        await runtime.threads("bob").delete("gone")
        (interrupt,) = (await ask(runtime, "paused", "pay")).interrupts
    await store.add_totals("ann", hour_of(time.time()) - 50, {"input_tokens~p~m": 1})
    return [{"interruptId": interrupt.id, "status": "resolved", "payload": {"approved": True}}]


async def contents(store):
    return {
        owner: (
            await store.hourly_totals(owner),
            [await read_thread(store, key) for key in await keys_of(store, owner)],
        )
        for owner in await store.owners()
    }


async def replays(store):
    shown = []
    async with open_runtime(shop([]), store=store) as runtime:
        for thread_id in ("tree", "paused"):
            async with await runtime.connect(thread_id, user="ann") as events:
                shown += [event.model_dump(exclude={"run_id"}) async for event in events]
            threads = runtime.threads("ann")
            shown += [await threads.events(thread_id), await threads.ratings(thread_id)]
    return shown


async def test_a_store_goes_through_postgres_and_redis_and_replays_the_same(tmp_path):
    paid = []
    with PostgresServer() as postgres, RedisServer(tmp_path / "redis") as redis:
        addresses = [f"sqlite:{tmp_path}/a", postgres.url, redis.url, f"sqlite:{tmp_path}/b"]
        async with open_store(addresses[0]) as first:
            approval = await fill(first)
            expected = await contents(first), await replays(first)
        assert expected[0].keys() == {"", "ann", "bob"}
        for old, new in pairwise(addresses):
            async with open_store(old) as source, open_store(new) as target:
                for arrival in (Arrival.WRITTEN, Arrival.THERE_ALREADY):
                    assert list((await copy_store(source, target)).values()) == [arrival] * 3
                    assert (await contents(target), await replays(target)) == expected
    async with open_runtime(shop(paid), store=addresses[-1]) as runtime:
        await ask(runtime, "paused", None, resume=approval)
        link = (await runtime.threads("ann").messages("tree"))[0].content[0].source.value
        assert await runtime.threads("ann").attachment(link) == ("image/png", PHOTO)
    assert paid == [1]


class Failing(MemoryStore):
    """Goes down after so many writes."""

    writes_left = 0

    def __getattribute__(self, name):
        if name in ("append", "restore", "add_totals", "send"):
            self.writes_left -= 1
            if self.writes_left == -1:
                raise StoreError
        return super().__getattribute__(name)


async def test_a_copy_that_fails_at_any_write_is_completed_by_the_next():
    await fill(source := MemoryStore())
    await source.send(ThreadKey("ann", "paused"), "stop", b'{"type":"stop","runs":[]}', room=1)
    for writes in range(1000):
        target = Failing()
        target.writes_left = writes
        try:
            await copy_store(source, target)
            break
        except StoreError:
            await copy_store(source, target)
        assert await contents(target) == await contents(source)
    assert writes > 15


async def test_a_later_copy_brings_what_is_new_and_overwrites_nothing(autojump_clock):
    await fill(source := MemoryStore())
    await copy_store(source, target := MemoryStore())
    async with (
        open_runtime(shop([]), store=source) as old,
        open_runtime(shop([]), store=target) as new,
    ):
        await ask(old, "tree", "More")
        await ask(old, "tree", "Here", user=None)
        await ask(new, "tree", "There", user=None)
        await old.start("slow", thread_id="live", user="ann")
        await target.claim(Lease(ThreadKey("ann", "paused"), "run"), agent_id="", name=None)
        assert await copy_store(source, target) == {
            ("ann", "tree"): Arrival.WRITTEN,
            ("ann", "live"): Arrival.BUSY,
            ("ann", "paused"): Arrival.BUSY,
            ("", "tree"): Arrival.DIFFERENT,
        }
        assert (await new.threads("ann").messages("tree"))[-1].content == "Re: More"
        assert (await new.threads().messages("tree"))[-1].content == "Re: There"
        assert await new.threads("ann").messages("live") == []


async def with_work_left():
    async with machines(shop([])) as cluster:
        runtime = await cluster.start()
        await runtime.start("slow", thread_id="t", user="ann")
        await runtime.start("queued", thread_id="t", user="ann")
        await runtime.start("slow", thread_id="alone", user="ann")
        await trio.sleep(1)
        await runtime.shut_down(0)
    return cluster.store


async def test_runs_that_were_handed_over_or_queued_go_on_in_the_copy(autojump_clock):
    await copy_store(await with_work_left(), target := MemoryStore())
    async with open_runtime(shop([]), store=target) as runtime:
        await trio.sleep(30)
        for thread_id, count in [("t", 2), ("alone", 1)]:
            runs = await runtime.threads("ann").runs(thread_id)
            assert [run.ending for run in runs] == ["finished"] * count


async def exported(store, thread_id):
    return archive_line(await read_thread(store, ThreadKey("ann", thread_id)))


async def test_an_import_starts_nothing(autojump_clock):
    (thread,) = threads_in_archive([await exported(await with_work_left(), "t")], "ann")
    await write_thread(target := MemoryStore(), thread, may_extend=False)
    async with open_runtime(shop([]), store=target) as runtime:
        await trio.sleep(30)
        assert [run.code for run in await runtime.threads("ann").runs("t")] == ["RUN_ABANDONED"]


async def test_an_export_comes_back_whole_for_any_user_and_replaces_nothing():
    await fill(store := MemoryStore())
    original, line = (
        await read_thread(store, ThreadKey("ann", "tree")),
        await exported(store, "tree"),
    )
    (thread,) = threads_in_archive(["\n", line + "\r\n"], "eve")
    target = Failing()
    target.writes_left = 2
    with pytest.raises(StoreError):
        await write_thread(target, thread, may_extend=False)
    assert await target.owners() == []
    assert await write_thread(target, thread, may_extend=False) == Arrival.WRITTEN
    copy = await read_thread(target, thread.key)
    assert archive_line(replace(copy, owner="ann")) == line
    assert (copy.entries, copy.attachments) == (original.entries, original.attachments)
    longer = replace(thread, entries=[*thread.entries, b"[]"])
    assert await write_thread(target, longer, may_extend=False) == Arrival.DIFFERENT
    assert (await read_thread(target, thread.key), await target.totals("eve")) == (copy, {})


def appending(*records):
    return lambda line: line["entries"].append(json.dumps(records))


NODE = {"type": "node", "parent": 1, "branch": 1, "time": 1}
DOUBLING = [{"op": "copy", "from": "", "path": f"/{number}"} for number in range(60)]
DAMAGE = [
    (lambda line: line.update(format="agui-trio thread 3"), "format"),
    (lambda line: line.update(id=""), "id: "),
    (lambda line: line.update(totals={"a": -1}), "totals"),
    (lambda line: line.update(entries=["[]"]), "its log"),
    (lambda line: line.update(attachments={}), "missing or damaged"),
    (lambda line: line["attachments"].update({"0" * 64: "a\nb"}), "missing or damaged"),
    (lambda line: line["entries"].pop(0), "entry 1 of"),
    (lambda line: line["entries"].append("[{"), "entry"),
    (appending({"type": "unheard of"}), "entry"),
    (appending(NODE | {"parent": 5}), "entry"),
    (appending(NODE | {"branch": 2}), "entry"),
    (appending(NODE | {"time": 1e300}), "its log"),
    (appending({"type": "deltas", "event": {"type": "RUN_ERROR"}, "parts": ["a"]}), "entry"),
    (appending({"type": "state", "patch": [{"op": "remove", "path": "/none"}]}), "entry"),
    (appending({"type": "state", "patch": DOUBLING}), "entry"),
]


async def test_a_damaged_or_forged_export_is_refused_by_its_line():
    await fill(store := MemoryStore())
    good = await exported(store, "tree")
    for damage, words in DAMAGE:
        damage(line := json.loads(good))
        with pytest.raises(AguiError, match=f"Line 2: .*{words}"):
            list(threads_in_archive([good, json.dumps(line)], "ann"))
    with pytest.raises(AguiError, match=r"Line 1: .*Invalid JSON"):
        list(threads_in_archive([good[:-9]], "ann"))
    with pytest.raises(AguiError, match="--user"):
        list(threads_in_archive([good], None))


async def test_the_readable_form_has_all_that_the_user_saw_and_only_as_text():
    await fill(store := MemoryStore())
    page = readable_thread(await read_thread(store, ThreadKey("ann", "tree")))
    for words in ("Re: first wording", "Re: &lt;script&gt;", "rating: 5", "Fine", "30 tokens of m"):
        assert words in page
    assert base64.b64decode(re.search(r'"image.png" href="[^,]*,([^"]*)', page)[1]) == PHOTO
    assert ("<script" in page, "hidden note" in page, "\x1b" in page) == (False, False, False)
