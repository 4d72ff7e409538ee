"""What reaches a thread during a run, on the run's own process or on another."""

import pytest
import trio
from ag_ui.core import RunAgentInput

from agui_trio import Agent, Identity, Limits, RunError, Tool, Turn
from agui_trio.errors import RequestError
from agui_trio.middleware import ToolLoop
from tests.actors.machines import machines
from tests.actors.test_continuing import words
from tests.actors.test_effects import answering
from tests.support.streams import body, collect, reduced, types


async def nap() -> str:
    await trio.sleep(2)
    return "napped"


async def slowly(turn):
    if turn.history[-1].content in ("nap", "pay"):
        return await turn.call(turn.prompt)
    for word in ("re ", turn.prompt, "."):
        await turn.say(word)
        await trio.sleep(1)
    return None


AGENT = Agent(slowly, tools=[nap, Tool(nap, name="pay", approval=True)])


@pytest.fixture(params=["same process", "another process"])
def pair(request):
    async def start(cluster):
        first = await cluster.start()
        return first, first if request.param == "same process" else await cluster.start()

    return start


def request(*messages, **fields):
    return RunAgentInput.model_validate(body(*messages, thread="t", **fields))


async def said(runtime, user=None):
    return words(await runtime.threads(user).messages("t"))


async def test_messages_run_in_order_with_their_senders_credentials(autojump_clock, pair):
    seen = []

    async def noting(turn, call_next):
        seen.append((turn.identity.claims["n"], turn.forwarded_props["n"]))
        await call_next(turn)

    async with machines(Agent(slowly, middleware=[noting])) as cluster:
        here, there = await pair(cluster)
        runs = [
            await runtime.start(
                request(f"m{n}", forwardedProps={"n": n}), user=Identity("a", {"n": n})
            )
            for n, runtime in enumerate([here, there, here, there])
        ]
        assert [(await run.wait()).text for run in runs] == [f"re m{n}." for n in range(4)]
        assert await said(here, "a") == [word for n in range(4) for word in (f"m{n}", f"re m{n}.")]
    assert seen == [(n, n) for n in range(4)]


async def test_a_queued_stream_is_one_run_that_shows_the_reply_before_it(autojump_clock, pair):
    async with machines(AGENT) as cluster:
        here, there = await pair(cluster)
        await here.start("one", thread_id="t")
        await trio.sleep(0.5)
        held = await there.threads().messages("t")
        sent = request(*held, "two")
        events = await collect((await there.start(sent)).subscribe())
        assert types(events).count("RUN_STARTED") == 1
        shown = [words(event.messages) for event in events if event.type == "MESSAGES_SNAPSHOT"]
        assert ["one", "re one", "two"] in shown
        assert reduced(events, sent.messages).messages == await here.threads().messages("t")


async def test_a_page_that_reloads_goes_on_to_the_queued_run(autojump_clock, pair):
    async with machines(AGENT) as cluster:
        here, there = await pair(cluster)
        await here.start("one", thread_id="t")
        await here.start("two", thread_id="t")
        events = await collect(await there.connect("t"))
        assert words(reduced(events).messages) == ["one", "re one.", "two", "re two."]


async def test_a_message_outlives_the_process_that_took_it(autojump_clock):
    async with machines(AGENT) as cluster:
        here, there = await cluster.start(), await cluster.start()
        await here.start("one", thread_id="t")
        await there.start("two", thread_id="t")
        await cluster.kill(there)
        await trio.sleep(15)
        assert await said(here) == ["one", "re one.", "two", "re two."]


async def test_a_click_during_a_reply_is_answered(autojump_clock, pair):
    action = {"userAction": {"name": "buy", "surfaceId": "s"}}
    async with machines(AGENT) as cluster:
        here, there = await pair(cluster)
        first = request("one")
        await here.start(first)
        props = {"a2uiAction": action, "a2uiCatalogAvailable": True}
        click = await there.start(request(*first.messages, forwardedProps=props))
        assert '"buy"' in (await click.wait()).text
        assert (await said(here))[:2] == ["one", "re one."]


@pytest.mark.parametrize("named", [None, 0, 1])
async def test_a_stop_ends_what_is_queued_and_keeps_its_messages(autojump_clock, pair, named):
    async with machines(AGENT) as cluster:
        here, there = await pair(cluster)
        runs = [
            await rt.start(m, thread_id="t") for rt, m in [(here, "a"), (there, "b"), (here, "c")]
        ]
        await trio.sleep(0.5)
        assert await there.stop("t", run_id=None if named is None else runs[named].run_id)
        assert await said(here) == ["a", "re ", "b", "c"]
        assert [(await run.wait()).stopped for run in runs] == [True] * 3
        assert (await (await here.start("d", thread_id="t")).wait()).text == "re d."


async def test_a_message_behind_a_pause_waits_in_the_thread_and_is_shown_the_question(
    autojump_clock, pair
):
    async def late(turn, call_next):
        await trio.sleep(1)
        await call_next(turn)

    async with machines(
        Agent(slowly, tools=[Tool(nap, name="pay", approval=True)], middleware=[late])
    ) as cluster:
        here, there = await pair(cluster)
        first = await here.start("pay", thread_id="t")
        behind = await (await there.start("quickly", thread_id="t")).wait()
        assert behind.interrupts == (await first.wait()).interrupts != []
        await (await there.start(thread_id="t", resume=answering(behind))).wait()
        assert await said(here) == ["pay", "napped", "quickly", "re quickly."]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("nap", ["nap", "napped", "left", "re left."]),
        ("one", ["one", "re one.", "left", "re left."]),
    ],
    ids=["at the next step", "too late"],
)
async def test_a_steering_message_is_answered_once(autojump_clock, pair, first, expected):
    async with machines(AGENT, when_busy="steer") as cluster:
        here, there = await pair(cluster)
        await here.start(first, thread_id="t")
        await trio.sleep(0.5)
        events = await collect((await there.start("left", thread_id="t")).subscribe())
        assert await said(here) == expected
        assert words(reduced(events).messages)[-1] == "re left."


async def test_what_is_refused_during_a_run(autojump_clock, pair):
    async with machines(AGENT, limits=Limits(queued=2)) as cluster:
        here, there = await pair(cluster)
        first, second = request("one"), request("two")
        await here.start(first)
        for sent in (second, second, request("three")):
            await there.start(sent)
        refusing = await cluster.start(when_busy="refuse")
        for runtime, sent, code in [
            (there, request(*first.messages), "THREAD_ALREADY_RUNNING"),
            (there, request("four"), "QUEUE_FULL"),
            (refusing, request("five"), "THREAD_ALREADY_RUNNING"),
        ]:
            with pytest.raises(RunError) as refusal:
                await runtime.start(sent)
            assert refusal.value.code == code
        assert (await (await there.start(first)).wait()).text == "re one."
        await trio.sleep(10)
        assert (await said(here))[::2] == ["one", "two", "three"]


async def test_a_post_and_an_edit_reach_a_live_run_and_its_readers(autojump_clock, pair):
    async def tick(turn: Turn) -> str:
        state = turn.state
        await trio.sleep(2)
        await turn.set_state(state | {"agent": 1})
        return "ticked"

    async def terminal(turn):
        await (turn.say(turn.prompt) if len(turn.messages) > 1 else turn.call("tick"))

    async with machines(Agent(terminal, tools=[tick])) as cluster:
        here, there = await pair(cluster)
        run, threads = await here.start("Go", thread_id="t", state={"page": 0}), there.threads()
        await trio.sleep(1)
        await threads.edit_state("t", [{"op": "replace", "path": "/page", "value": 1}])
        await threads.post("t", "News", role="user")
        assert (await threads.state("t"), (await said(there))[-1]) == ({"page": 1}, "News")
        with pytest.raises(RequestError, match="remove at '/x'"):
            await threads.edit_state("t", [{"op": "remove", "path": "/x"}])
        with pytest.raises(RequestError, match="live run"):
            await threads.update("t", branch="1")
        seen = reduced(await collect(run.subscribe()))
        assert seen.state == await threads.state("t") == {"page": 1, "agent": 1}
        assert await said(there) == ["Go", "ticked", "News", "News"]
        assert {m.id for m in seen.messages} == {m.id for m in await threads.messages("t")}


async def test_a_follower_gets_later_runs_posts_and_edits(autojump_clock, pair):
    async with machines(AGENT) as cluster, trio.open_nursery() as nursery:
        here, there = await pair(cluster)
        events = []

        async def follow():
            async with await there.connect("t", follow=True) as stream:
                async for event in stream:
                    events.append(event)

        nursery.start_soon(follow)
        threads = here.threads()
        for act in [
            lambda: threads.post("t", "Welcome."),
            lambda: here.start("one", thread_id="t"),
            lambda: threads.edit_state("t", [{"op": "add", "path": "/a", "value": 1}]),
            lambda: here.start("pay", thread_id="t"),
            lambda: threads.post("t", "Still there?"),
        ]:
            await trio.sleep(30)
            await act()
            await trio.sleep(30)
            seen = reduced(events)
            assert (seen.messages, seen.state) == (
                await threads.messages("t"),
                await threads.state("t"),
            )
        assert seen.interrupts and "TEXT_MESSAGE_CONTENT" in types(events)
        await threads.delete("t")
    assert events[-1].code == "THREAD_DELETED"


def clicking(*messages):
    click = {"userAction": {"name": "buy", "surfaceId": "s"}}
    return request(*messages, forwardedProps={"a2uiAction": click, "a2uiCatalogAvailable": True})


async def test_a_click_behind_a_dead_run_reaches_the_model_once(autojump_clock):
    async with machines(AGENT) as cluster:
        here, there = await cluster.start(), await cluster.start()
        first = request("one")
        await here.start(first, user=(ann := Identity("ann", {"role": "admin"})))
        await trio.sleep(0.5)
        await cluster.kill(here)
        await (await there.start(clicking(*first.messages), user=ann)).wait()
        assert ['"buy"' in text for text in await said(there, ann)] == [False, False, True]


async def test_a_waiting_message_does_not_keep_the_run_before_it_from_going_on(autojump_clock):
    async with machines(AGENT, limits=Limits(runs_per_user=1)) as cluster:
        here, there = await cluster.start(), await cluster.start()
        await here.start("one", thread_id="t", user="ann")
        await cluster.kill(here)
        await (await there.start("two", thread_id="t", user="ann")).wait()
        assert await said(there, "ann") == ["one", "re one.", "two", "re two."]


async def test_a_steering_message_is_answered_after_the_last_step_that_was_allowed(autojump_clock):
    agent = Agent(slowly, tools=[nap], middleware=[ToolLoop(max_steps=1)])
    async with machines(agent, when_busy="steer") as cluster:
        runtime = await cluster.start()
        await runtime.start("nap", thread_id="t")
        await trio.sleep(0.5)
        await (await runtime.start("left", thread_id="t")).wait()
        assert await said(runtime) == ["nap", "napped", "left", "re left."]


async def test_a_click_outlives_the_process_that_took_it(autojump_clock):
    async with machines(AGENT) as cluster:
        here, there = await cluster.start(), await cluster.start()
        await here.start(clicking())
        await cluster.kill(here)
        await trio.sleep(15)
        assert ['"buy"' in text for text in await said(there)] == [True]


async def test_edits_cannot_grow_a_waiting_run_past_its_limit(autojump_clock, pair):
    async with machines(AGENT, limits=Limits(run_bytes=50_000)) as cluster:
        here, there = await pair(cluster)
        run = await here.start("nap", thread_id="t", state={"text": "x" * 10_000})
        await trio.sleep(1)
        for number in range(20):
            await there.threads().edit_state("t", [{"op": "add", "path": "/n", "value": number}])
        events = await collect(run.subscribe())
        assert events[-1].code == "RUN_TOO_LARGE" and types(events).count("STATE_SNAPSHOT") < 8
        assert (await here.threads().state("t"))["n"] == 19


async def test_a_click_behind_a_pause_reaches_the_model_once_that_is_answered(autojump_clock):
    async def late(turn, call_next):
        await trio.sleep(1)
        await call_next(turn)

    agent = Agent(slowly, tools=[Tool(nap, name="pay", approval=True)], middleware=[late])
    async with machines(agent) as cluster:
        runtime, first = await cluster.start(), request("pay")
        await runtime.start(first)
        behind = await (await runtime.start(clicking(*first.messages))).wait()
        reply = await (await runtime.start(thread_id="t", resume=answering(behind))).wait()
        assert '"buy"' in reply.text
