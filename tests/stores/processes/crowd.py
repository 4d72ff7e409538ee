"""Users who run errands through our client, and check all that they are promised."""

import json
import random
from collections import Counter
from contextlib import asynccontextmanager, suppress

import trio

from agui_trio.client.transport import TransportError
from agui_trio.protocol import calls_of
from agui_trio.protocol.unanswered import MAY_HAVE_TAKEN_EFFECT
from tests.stores.processes.errands import LEDGER, PLANS, WORDS
from tests.stores.processes.nginx import client_behind_nginx

USERS = 8
VISIT_SECONDS = 60


def ledger(folder, thread_id):
    """How often each (call, tool, moment) of that thread was written."""
    lines = (folder / LEDGER).read_text().splitlines() if (folder / LEDGER).exists() else []
    return Counter(tuple(json.loads(line)[1:]) for line in lines if thread_id in line)


def assert_whole(messages, prompts):
    """Each prompt has its plan's steps once, and then one answer. So has each sub-agent."""

    def outline(owner):
        own = (m for m in messages if m.subagent_run_id == owner and m.role != "tool")
        return [
            [(call.function.name, call.function.arguments) for call in calls_of(m)] or m.content
            for m in own
        ]

    def work(prompt):
        steps = [[(tool, '{"task": "shop"}') for tool in tools] for tools in PLANS[prompt]]
        return [part for step in [*steps, WORDS] for part in (WORDS, step)]

    assert outline(None) == [part for prompt in prompts for part in (prompt, *work(prompt))]
    subagents = {message.subagent_run_id for message in messages} - {None}
    assert [outline(owner) for owner in subagents] == [work("shop")] * prompts.count("delegate")


def calls_cut_short(messages, written):
    """Checks a thread's calls against the ledger."""
    calls = {call.id: call.function.name for m in messages for call in calls_of(m)}
    results = [(m.tool_call_id, m.content) for m in messages if m.role == "tool"]
    assert sorted(call for call, _ in results) == sorted(calls), "each call has one result"
    assert {call for call, _, _ in written} <= calls.keys(), "the thread knows of every call"
    cut_short = 0
    for call, result in results:
        tool = calls[call]
        starts, ends = written[call, tool, "start"], written[call, tool, "end"]
        if tool == "delegate":
            assert result == WORDS
        elif tool == "look_up":
            assert (result, ends > 0) == ("done", True)
        elif result == "done":
            assert (starts, ends) == (1, 1)
        else:
            assert result.endswith(MAY_HAVE_TAKEN_EFFECT) and starts <= 1
            cut_short += 1
    return cut_short


def approve(interrupt):
    return {"approved": True}


@asynccontextmanager
async def crowd_behind_nginx(servers, folder):
    """At the end each user finishes their conversation."""
    ports = [server.port for server in servers]
    async with (
        client_behind_nginx(ports, folder, on_interrupt=approve) as client,
        trio.open_nursery() as nursery,
    ):
        crowd = Crowd(client, folder)
        for number in range(USERS):
            nursery.start_soon(crowd.be_a_user, random.Random(number))
        await trio.sleep(0.5)
        yield crowd
        crowd.is_leaving = True
    print(dict(crowd.tally))


class Crowd:
    def __init__(self, client, folder):
        self.tally = Counter()
        self.is_leaving = False
        self._client = client
        self._folder = folder
        self._blows = {}  # by thread, how many it has lived through

    async def before_a_blow(self):
        """A third death would end a run for good, so wait for those that may have had two."""
        while 2 in self._blows.values():
            await trio.sleep(0.02)
        self._blows = {thread: blows + 1 for thread, blows in self._blows.items()}

    async def be_a_user(self, dice):
        await trio.sleep(dice.random() / 2)
        while not self.is_leaving:
            prompts = [dice.choice(["chat", "shop", "delegate", "return"])]
            if prompts != ["return"]:
                prompts += dice.sample(["chat", "shop"], dice.choice([0, 0, 1, 2]))
            thread_id = self._client.thread().id
            self._blows[thread_id] = 0
            try:
                with trio.fail_after(VISIT_SECONDS):
                    await self._check(thread_id, await self._converse(thread_id, prompts))
            except Exception as error:
                error.add_note(f"in thread {thread_id}, asked {prompts}")
                raise
            del self._blows[thread_id]

    async def _converse(self, thread_id, prompts):
        """Each prompt comes from a tab of its own, as soon as the one before has been taken."""

        async def ask(tab, prompt, task_status):
            async with tab.stream(prompt) as stream:
                await anext(stream)
                task_status.started()
                assert (await stream.wait()).text == WORDS

        tabs = [(self._client.thread(thread_id), prompt) for prompt in prompts]
        async with trio.open_nursery() as nursery:
            for tab, prompt in tabs:
                await nursery.start(ask, tab, prompt)
        return tabs

    async def _stored(self, thread_id):
        threads = self._client.threads
        while True:
            with suppress(TransportError):  # a kill can cut these answers too
                return [
                    await read(thread_id)
                    for read in (threads.messages, threads.state, threads.runs)
                ]

    async def _check(self, thread_id, tabs):
        prompts = [prompt for _, prompt in tabs]
        stored, state, runs = await self._stored(thread_id)
        assert_whole(stored, prompts)
        for count, (tab, _) in enumerate(tabs, 1):
            assert_whole(tab.messages, prompts[:count])
            assert list(tab.messages) == stored[: len(tab.messages)]
        assert (tab.state or {}) == (state or {})
        assert len(runs) == len(prompts) + prompts.count("return")
        self.tally.update(f"runs in attempt {run.attempts}" for run in runs)
        self.tally["queued runs"] += len(prompts) - 1
        self.tally["calls cut short"] += calls_cut_short(stored, ledger(self._folder, thread_id))
