"""What a long log costs those who do not need all of it."""

from dataclasses import replace

import trio
from ag_ui.core import RunAgentInput

from agui_trio import Agent, Client, open_runtime
from agui_trio.actors import journals
from agui_trio.stores import MemoryStore
from tests.support.serving import serving
from tests.support.streams import as_json, body, collect, reduced, text, user


class Metered(MemoryStore):
    bytes_read = 0

    def _count(self, log):
        self.bytes_read += sum(map(len, log.entries)) + len(log.checkpoint or b"")
        return log

    async def read(self, *arguments, **options):
        return self._count(await super().read(*arguments, **options))

    async def claim(self, *arguments, **options):
        return self._count(await super().claim(*arguments, **options))


async def wordy(turn):
    await turn.say("word " * 40_000 if turn.prompt == "long" else "short")


async def test_a_cold_connect_and_a_new_run_read_the_current_branch_and_not_the_log():
    store, question = Metered(), user("long")
    async with open_runtime(Agent(wordy), store=store) as runtime:
        for sent in [*[question] * 20, question | {"content": "brief"}]:
            await (await runtime.start(RunAgentInput.model_validate(body(sent)))).wait()

    for act in (lambda rt: rt.connect("t1"), lambda rt: rt.start("again", thread_id="t1")):
        store.bytes_read = 0
        async with open_runtime(Agent(wordy), store=store) as runtime:
            await act(runtime)
        assert 0 < store.bytes_read < 300_000  # of 4 MB

    async with open_runtime(Agent(wordy), store=store) as runtime:
        held = reduced(await collect(await runtime.connect("t1"))).messages
        assert [message.content for message in held] == ["brief", "short", "again", "short"]
        assert len(await runtime.threads().branches("t1")) == 21
        assert len((await runtime.threads().messages("t1", branch="1"))[1].content) == 200_000


async def test_regenerating_the_last_answer_reads_only_the_last_turn():
    store = Metered()
    async with open_runtime(Agent(wordy), store=store) as runtime:
        for prompt in [*["long"] * 5, "brief"]:
            await (await runtime.start(prompt, thread_id="t1")).wait()
        messages = as_json(await runtime.threads().messages("t1"))
        store.bytes_read = 0
        for _ in range(3):
            await (await runtime.start(RunAgentInput.model_validate(body(*messages[:-1])))).wait()
        assert 0 < store.bytes_read < 50_000  # of 1 MB
        assert len(await runtime.threads().branches("t1")) == 4
        assert as_json(await runtime.threads().messages("t1"))[:-1] == messages[:-1]


async def test_followers_share_a_thread_that_is_too_large_to_cache(monkeypatch, autojump_clock):
    monkeypatch.setattr(journals, "_WORTH_CACHING_BYTES", range(1, 100_000))
    store = Metered()
    async with open_runtime(Agent(wordy), store=store) as runtime:
        await (await runtime.start("long", thread_id="t")).wait()
    async with open_runtime(Agent(wordy), store=store) as runtime:

        async def follow():
            await collect(await runtime.connect("t", follow=True))

        store.bytes_read = 0
        with trio.move_on_after(60):
            async with trio.open_nursery() as nursery:
                for _ in range(20):
                    nursery.start_soon(follow)
                    await trio.sleep(1)
        assert 200_000 < store.bytes_read < 500_000  # for the first replay, and then to wait


async def test_a_checkpoint_that_cannot_be_read_costs_only_time():
    class Damaged(Metered):
        def _count(self, log):
            return replace(log, checkpoint=log.checkpoint[:-9]) if log.checkpoint else log

    store = Damaged()
    for _ in range(4):
        async with open_runtime(wordy, store=store) as runtime:
            await (await runtime.start("long", thread_id="t")).wait()
    async with open_runtime(wordy, store=store) as runtime:
        assert len(await runtime.threads().messages("t")) == 8


async def test_events_come_in_pages_and_by_run():
    async def quiet(turn):
        await turn.say(turn.prompt)

    async with serving(quiet) as http, Client(str(http.base_url)) as client:
        await client.threads.edit_state("t1", [{"op": "add", "path": "/a", "value": "x" * 10**6}])
        for number in range(10):  # each is sent the state
            await http.post("/", json=body(str(number), runId=f"r{number}"))
        first = await http.get("/threads/t1/events")
        assert len(first.content) < 6 * 10**6 and "nextCursor" in first.json()
        assert text(await client.threads.events("t1")) == "0123456789"
        own = await client.threads.events("t1", run_id="r7")
        assert (own[0].run_id, text(own), own[-1].type) == ("r7", "7", "RUN_FINISHED")
        assert (await http.get("/threads/t1/events?run=x")).status_code == 404
