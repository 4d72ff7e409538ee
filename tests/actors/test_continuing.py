"""A run goes on after its process has died or handed it over."""

import time
from collections import Counter
from itertools import count

import pytest
import trio
from ag_ui.core import RunAgentInput, TokenUsage

from agui_trio import Agent, Identity, Limits, RunError, Tool, Turn
from agui_trio.middleware import Compaction
from agui_trio.protocol import SSEDecoder, decode
from tests.actors.machines import machines
from tests.actors.test_effects import answering
from tests.interaction.page import SET_COLOR, tool_results
from tests.support.streams import body, checked, collect, reduced, types

UNCERTAIN = "Error: the server went away before this call had a result. It may have taken effect."


class Job:
    """Two steps and an answer, with a sub-agent. Each moment has a name, and takes a second."""

    def __init__(self, repeatable=False):
        self.moments, self.ran, self.attempts = [], Counter(), set()
        self._tickets, self._moved = count(), trio.lowlevel.ParkingLot()
        child = Agent(self.child, tools=[Tool(self.work, name="dig", repeatable=repeatable)])
        tools = [Tool(self.work, repeatable=repeatable), child.as_tool("helper")]
        self.agent = Agent(self.terminal, tools=tools)

    async def moment(self, name):
        self.moments.append(name)
        self._moved.unpark_all()
        await trio.sleep(1)

    async def reach(self, name, seconds=0.5):
        while name not in self.moments:
            await self._moved.park()
        await trio.sleep(seconds)

    async def work(self, turn: Turn) -> str:
        name = turn.tool_call(turn.call_id).function.name
        ticket = await turn.once("ticket", self._ticket)
        self.ran[name] += 1
        await self.moment(name)
        return f"{name} {ticket}"

    async def _ticket(self):
        return next(self._tickets)

    async def terminal(self, turn):
        self.attempts.add(turn.attempt)
        done = len(tool_results(turn.messages))
        await self.moment(f"before {done}")
        turn.usage.append(TokenUsage(model="m", input_tokens=1))
        await turn.think("Let me ")
        await self.moment(f"reasoning {done}")
        await turn.think("see.")
        await turn.say("Step ")
        await self.moment(f"text {done}")
        await turn.say(f"{done}.")
        if done < 2:
            writer = await turn.call(("work", "helper")[done], "{")
            await self.moment(f"arguments {done}")
            await writer.write(("}", '"task": "x"}')[done])

    async def child(self, turn):
        if not tool_results(turn.messages):
            return await turn.call("dig")
        await turn.say("Dug ")
        await self.moment("child text")
        return await turn.say("up.")


def words(messages):
    return [message.content for message in messages if message.content]


def whole(work="work 0", dig="dig 1"):
    thought = "Let me see."
    return [
        *("Go", thought, "Step 0.", work, thought, "Step 1.", "Dug up.", dig, "Dug up."),
        *(thought, "Step 2."),
    ]


async def finished(runtime, thread_id="t", user=None):
    while (run := (await runtime.threads(user).runs(thread_id))[-1]).ending is None:
        await trio.sleep(0.1)
    return run


MOMENTS = [
    *(f"{name} {step}" for name in ("before", "reasoning", "text") for step in range(3)),
    *("arguments 0", "arguments 1", "work", "dig", "child text"),
]


@pytest.mark.parametrize("how", ["kill", "hand over"])
@pytest.mark.parametrize("moment", MOMENTS)
async def test_a_run_goes_on_from_any_moment_with_nobody_watching(autojump_clock, moment, how):
    job = Job()
    async with machines(job.agent) as cluster:
        first, second = await cluster.start(), await cluster.start()
        run = await first.start("Go", thread_id="t")
        await job.reach(moment)
        await (cluster.kill(first) if how == "kill" else first.shut_down(0))
        cut_at, before = trio.current_time(), len(job.moments)
        while len(job.moments) == before:
            await trio.sleep(0.1)
        assert trio.current_time() - cut_at < (6.5 if how == "kill" else 0.5)

        summary = await finished(second)
        assert (summary.id, summary.ending, summary.attempts) == (run.run_id, "finished", 2)
        uncertain = {moment: UNCERTAIN} if moment in ("work", "dig") else {}
        assert words(await second.threads().messages("t")) == whole(**uncertain)
        assert job.ran == {"work": 1, "dig": 1}
        assert summary.usage[0].input_tokens == sum(m.startswith("reasoning") for m in job.moments)
        assert job.attempts == {1, 2}
        checked(await second.threads().events("t"))


@pytest.mark.parametrize("moment", ["work", "dig"])
async def test_a_repeatable_tool_starts_again_with_what_it_did_once(autojump_clock, moment):
    job = Job(repeatable=True)
    async with machines(job.agent) as cluster:
        first, second = await cluster.start(), await cluster.start()
        await first.start("Go", thread_id="t")
        await job.reach(moment)
        await cluster.kill(first)
        await finished(second)
        assert words(await second.threads().messages("t")) == whole()
        assert job.ran[moment] == 2


@pytest.mark.parametrize("seconds", [0.001, 0.5], ids=["ahead of the log", "level with it"])
@pytest.mark.parametrize("moment", ["reasoning 0", "text 1", "arguments 1", "child text"])
async def test_a_reader_that_rejoins_ends_with_the_stored_thread(autojump_clock, moment, seconds):
    job = Job()
    async with machines(job.agent) as cluster:
        first, second = await cluster.start(), await cluster.start()
        run = await first.start("Go", thread_id="t", state={"a": 1})
        elsewhere = await second.connect("t")
        await job.reach(moment, seconds)
        async with run.subscribe() as stream:
            frames = SSEDecoder().feed((await stream.receive()).frames)
        await cluster.kill(first)

        async with await second.connect("t", last_event_id=frames[-1][1].decode()) as rest:
            events = checked([*(decode(data) for data, _ in frames), *[e async for e in rest]])
        stored = await second.threads().messages("t")
        assert words(stored) == whole()
        for seen in (events, await collect(elsewhere)):
            assert [e.code for e in seen if e.type == "RUN_ERROR"] == ["RUN_CONTINUED"]
            assert sorted(reduced(seen).messages, key=str) == sorted(stored, key=str)
            assert reduced(seen).state == {"a": 1}


async def test_an_approved_call_that_had_not_started_runs_once(autojump_clock):
    paid = []

    async def slow_start(turn, call_next):
        await trio.sleep(1)
        await call_next(turn)

    async def terminal(turn):
        await (turn.say("Done.") if paid else turn.call("pay"))

    async def pay() -> None:
        paid.append(1)

    agent = Agent(terminal, tools=[Tool(pay, approval=True)], middleware=[slow_start])
    async with machines(agent) as cluster:
        first, second = await cluster.start(), await cluster.start()
        paused = await (await first.start("Go", thread_id="t")).wait()
        await first.start(thread_id="t", resume=answering(paused))
        await cluster.kill(first)
        assert ((await finished(second)).ending, paid) == ("finished", [1])


async def test_a_compaction_that_was_cut_off_is_made_again(autojump_clock):
    job = Job()

    async def summariser(turn):
        await job.moment("summary")
        await turn.say("In short.")

    async def terminal(turn):
        await turn.say("Shortened." if "In short." in turn.messages[0].content else "word " * 900)

    agent = Agent(terminal, middleware=[Compaction(1000, summariser=summariser)])
    async with machines(agent) as cluster:
        first, second = await cluster.start(), await cluster.start()
        await (await first.start("One", thread_id="t")).wait()
        await first.start("Two", thread_id="t")
        await job.reach("summary")
        await cluster.kill(first)
        await finished(second)
        assert words(await second.threads().messages("t"))[2:] == ["Two", "Shortened."]


async def test_the_next_attempt_has_the_pages_tools_and_context_and_no_secret(autojump_clock):
    seen = []

    async def terminal(turn):
        seen.append((list(turn.tools), turn.context, turn.identity, dict(turn.forwarded_props)))
        await trio.sleep(1)

    async def restore(user):
        return Identity(user, {"role": "restored"})

    async with machines(Agent(terminal), restore_identity=restore) as cluster:
        first, second = await cluster.start(), await cluster.start()
        context = [{"description": "page", "value": "home"}]
        sent = body("Go", thread="t", tools=[SET_COLOR], context=context, forwardedProps={"k": 1})
        await first.start(RunAgentInput.model_validate(sent), user=Identity("ann", {"role": "old"}))
        await trio.sleep(0.5)
        await cluster.kill(first)
        await finished(second, user="ann")
    assert seen[1] == (*seen[0][:2], Identity("ann", {"role": "restored"}), {})


async def test_a_run_whose_caller_cannot_be_rebuilt_waits_for_its_user(autojump_clock):
    job, ann = Job(), Identity("ann", {"role": "admin"})
    async with machines(job.agent) as cluster:
        first, second = await cluster.start(), await cluster.start()
        await first.start("Go", thread_id="t", user=ann)
        await job.reach("text 0")
        await cluster.kill(first)
        await trio.sleep(200)
        assert job.attempts == {1}
        assert (
            words(reduced(await collect(await second.connect("t", user=ann))).messages) == whole()
        )


async def unknown(user):
    return None


@pytest.mark.parametrize(
    ("options", "ending", "code"),
    [
        ({"limits": Limits(run_seconds=8)}, "failed", "RUN_TIMEOUT"),
        ({"restore_identity": unknown}, "failed", "UNAUTHORIZED"),
        ({}, "stopped", None),
    ],
)
async def test_a_dead_run_that_must_not_go_on_is_given_its_ending(
    autojump_clock, options, ending, code, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: 1e9 + autojump_clock.current_time())
    job = Job()
    async with machines(job.agent, **options) as cluster:
        first, second = await cluster.start(), await cluster.start()
        await first.start("Go", thread_id="t", user="ann")
        await job.reach("text 0")
        await cluster.kill(first)
        if ending == "stopped":
            with trio.move_on_after(1):  # the stop holds, although whoever asked for it has left
                await second.stop("t", user="ann")
        summary = await finished(second, user="ann")
        assert (summary.ending, summary.code, job.attempts) == (ending, code, {1})
        half = (await second.threads("ann").messages("t"))[-1]
        assert (half.content, half.metadata) == ("Step ", {"cutShort": True})


async def test_three_deaths_end_a_run_and_handovers_do_not_count(autojump_clock):
    job = Job()
    async with machines(job.agent) as cluster:
        runtime = await cluster.start()
        await runtime.start("Go", thread_id="t")
        for how in ["kill", "hand over", "hand over", "kill", "kill"]:
            job.moments.clear()
            await job.reach("reasoning 0")
            await (cluster.kill(runtime) if how == "kill" else runtime.shut_down(0))
            runtime = await cluster.start()
        summary = await finished(runtime)
        assert (summary.code, summary.attempts) == ("TOO_MANY_ATTEMPTS", 5)


async def test_a_pipeline_of_ones_own_is_abandoned_and_its_call_is_uncertain(autojump_clock):
    async def pipeline(turn):
        await turn.call("pay")
        await trio.sleep(100)

    async with machines(pipeline) as cluster:
        first, second = await cluster.start(), await cluster.start()
        await first.start("Go", thread_id="t")
        await trio.sleep(1)
        await cluster.kill(first)
        events = await collect(await second.connect("t"))
        assert (types(events).count("RUN_ERROR"), events[-1].code) == (1, "RUN_ABANDONED")
        assert tool_results(await second.threads().messages("t")) == [UNCERTAIN]


async def test_a_handover_ends_the_stream_aloud_and_starts_no_tool_that_it_would_cut(
    autojump_clock,
):
    job = Job()
    async with machines(job.agent) as cluster:
        first, second = await cluster.start(), await cluster.start()
        run = await first.start("Go", thread_id="t")
        await job.reach("arguments 0", 0.01)
        await first.shut_down(1.5)
        last = (await collect(run.subscribe()))[-1]
        assert (last.code, last.metadata) == ("SHUTTING_DOWN", {"rejoin": True})
        with pytest.raises(RunError, match="shutting down"):
            await run.wait()
        await finished(second)
        assert words(await second.threads().messages("t")) == whole()
