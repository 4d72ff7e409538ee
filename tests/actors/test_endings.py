"""However a run ends, its stream is valid, its thread is free, and its replay is what was live."""

import logging
import threading

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from agui_trio import Agent, AguiError, Limits, RunError, open_runtime
from agui_trio.errors import RequestError, StoreError, ThreadBusyError
from agui_trio.stores import MemoryStore
from agui_trio.testing import Call, Scripted
from tests.support.streams import collect, reduced, results, text, types

ACTIONS = ["say", "think", "call", "write", "sign", "end", "state", "activity", "step", "wait"]


async def act(turn, actions):
    writer = None
    for index, action in enumerate(actions):
        match action:
            case "say" | "think":
                await getattr(turn, action)(f"{index} ")
            case "call":
                writer = await turn.call("slow", "{")
            case "write" if writer:
                await writer.write("}")
            case "sign":
                await turn.end_thought("signature")
            case "end":
                await turn.end_message()
                writer = None
            case "state":
                await turn.set_state({**(turn.state or {}), f"k{index}": index})
            case "activity":
                await turn.activity("progress", {"at": index})
            case "step":
                with turn.step("rest"):
                    await trio.sleep(0.15)
        await trio.sleep(0.1)


async def slow():
    await trio.sleep(0.3)
    return "done"


@given(
    st.lists(st.lists(st.sampled_from(ACTIONS), max_size=8), min_size=1, max_size=3),
    st.sampled_from(["stop", "crash", "shutdown"]),
    st.integers(0, 60),
    st.integers(0, 60),
)
def test_an_end_at_any_point_leaves_a_valid_stream_and_an_equal_replay(
    script, how, end_at, join_at
):
    completions = iter(script)

    async def terminal(turn):
        await act(turn, next(completions, ()))

    async def crash(turn, call_next):
        with trio.fail_after(end_at / 25 if how == "crash" else 1000):
            await call_next(turn)

    async def scenario():
        store, joined = MemoryStore(), []
        inner = Agent(terminal, tools=[slow], middleware=[crash])

        async def agent(turn):  # one that no other process goes on with
            await inner(turn)

        async with (
            open_runtime(agent, store=store) as runtime,
            open_runtime(agent, store=store) as other,
        ):

            async def join(where):
                await trio.sleep(join_at / 25)
                joined.append(await collect(await where.connect("t")))

            run = await runtime.start("Hi", thread_id="t")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(join, runtime)
                nursery.start_soon(join, other)
                await trio.sleep(end_at / 25)
                if how != "crash":
                    await (run.stop() if how == "stop" else runtime.shut_down(0))
                events = await collect(run.subscribe())
            joined.append(await collect(await other.connect("t")))
            assert await other.threads().events("t") == events
            live = reduced(events, joined[-1] and reduced(joined[-1]).messages[:1])
            for replayed in map(reduced, joined):
                assert (replayed.messages, replayed.state) == (live.messages, live.state)
            assert "RUN_ERROR" not in types(joined[-1])
            await other.start("Again", thread_id="t")

    trio.run(scenario, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_a_crash_is_logged_once_and_its_text_stays_off_the_wire(caplog):
    async with open_runtime(Scripted(["Half ", KeyError("secret")])) as runtime:
        run = await runtime.start("Hi", thread_id="t\nforged line")
        events = await collect(run.subscribe())
        with pytest.raises(RunError) as raised:
            await run.wait()
    assert types(events)[-2:] == ["TEXT_MESSAGE_END", "RUN_ERROR"]
    assert "secret" not in events[-1].model_dump_json()
    assert (raised.value.reply.text, type(raised.value.__cause__)) == ("Half ", KeyError)
    (record,) = (r for r in caplog.records if r.levelno >= logging.WARNING)
    assert (record.thread_id, record.run_id) == (run.thread_id, run.run_id)
    assert "\n" not in record.getMessage()


async def test_a_crash_before_any_output_keeps_the_users_message():
    async def leave(turn):
        raise SystemExit

    async with open_runtime(leave) as runtime:
        events = await collect((await runtime.start("Keep me", thread_id="t")).subscribe())
        assert events[-1].code == "INTERNAL_ERROR"
        assert [m.content for m in await runtime.threads().messages("t")] == ["Keep me"]


async def test_a_deliberate_error_keeps_its_code_and_words():
    with pytest.raises(RunError, match="No credit") as raised:
        await Agent(Scripted(AguiError("No credit.", code="BILLING"))).run("Hi")
    assert raised.value.code == "BILLING"


async def hang(turn):
    await turn.say("Partial")
    await trio.sleep_forever()


async def test_stop_keeps_the_partial_output_and_frees_the_thread_at_once():
    async with open_runtime(Scripted(hang, "Next")) as runtime:
        run = await runtime.start("Hi", thread_id="t")
        await trio.testing.wait_all_tasks_blocked()
        assert await runtime.stop("t")
        following = await runtime.start("Again", thread_id="t")
        reply = await run.wait()
        assert (reply.text, reply.stopped, (await following.wait()).text) == (
            "Partial",
            True,
            "Next",
        )
        assert not await run.stop()


async def test_stop_does_not_wait_for_a_pipeline_that_ignores_it(autojump_clock):
    async def stubborn(turn):
        with trio.CancelScope(shield=True):
            await trio.sleep(100)
            await turn.say("Too late")

    async with open_runtime(stubborn) as runtime:
        run = await runtime.start("Hi", thread_id="t")
        await trio.testing.wait_all_tasks_blocked()
        with trio.fail_after(2):
            assert await run.stop()
        await trio.sleep(200)
        assert types(await runtime.threads().events("t")) == ["RUN_STARTED", "RUN_FINISHED"]


async def test_stop_does_not_wait_for_a_tool_in_a_thread_and_keeps_finished_results():
    release = threading.Event()

    def blocking():
        release.wait()

    async def quick():
        return "quick result"

    agent = Agent(Scripted([Call("blocking"), Call("quick")]), tools=[blocking, quick])
    async with open_runtime(agent) as runtime:
        run = await runtime.start("Hi")
        await trio.testing.wait_all_tasks_blocked()
        await run.stop()
        release.set()
        finished, cut_off = results(await collect(run.subscribe()))
    assert finished == "quick result"
    assert "stopped" in cut_off


async def test_of_two_runs_on_a_thread_one_wins_and_an_old_stop_does_nothing():
    async with open_runtime(hang, grace=0, when_busy="refuse") as runtime:
        first = await runtime.start("a", thread_id="t")
        with pytest.raises(ThreadBusyError):
            await runtime.start("b", thread_id="t")
        await first.stop()
        await runtime.start("c", thread_id="t")
        assert not await runtime.stop("t", run_id=first.run_id)
        assert runtime.statistics().live_runs == 1
        assert [m.content for m in await runtime.threads().messages("t") if m.role == "user"] == [
            "a",
            "c",
        ]


@pytest.mark.parametrize(
    ("limits", "code"),
    [(Limits(run_seconds=5), "RUN_TIMEOUT"), (Limits(run_bytes=2000), "RUN_TOO_LARGE")],
)
async def test_a_run_without_end_is_ended(limits, code, autojump_clock):
    async def endless(turn):
        while True:
            await turn.say("more")
            await trio.sleep(0.1)

    async with open_runtime(endless, limits=limits) as runtime:
        events = await collect((await runtime.start("Hi")).subscribe())
    assert events[-1].code == code


async def test_live_runs_are_limited_per_user_and_in_all():
    async with open_runtime(hang, limits=Limits(runs=2, runs_per_user=1), grace=0) as runtime:
        first = await runtime.start("Hi", user="ann")
        with pytest.raises(RequestError) as own:
            await runtime.start("Hi", user="ann")
        await runtime.start("Hi", user="bob")
        with pytest.raises(RequestError) as overall:
            await runtime.start("Hi", user="cy")
        await first.stop()
        await runtime.start("Hi", user="ann")
    assert [(r.value.status, r.value.retry_after) for r in (own, overall)] == [(429, 1), (503, 1)]


async def test_shutdown_lets_quick_runs_finish_and_ends_the_rest(autojump_clock):
    async def sleeper(turn):
        await trio.sleep(float(turn.prompt))

    async with open_runtime(sleeper, grace=5) as runtime:
        runs = [await runtime.start(seconds) for seconds in ("4", "6")]
    quick, late = [(await collect(run.subscribe()))[-1] for run in runs]
    assert (quick.type, late.code) == ("RUN_FINISHED", "SHUTTING_DOWN")
    with pytest.raises(RequestError, match="shutting down"):
        await runtime.start("1")


async def test_a_cancelled_program_still_stores_its_runs(autojump_clock):
    store = MemoryStore()
    with trio.move_on_after(0.01):
        async with open_runtime(hang, store=store) as runtime:
            await runtime.start("Hi", thread_id="t")
            await trio.sleep_forever()
    async with open_runtime(hang, store=store) as runtime:
        events = await runtime.threads().events("t")
    assert (text(events), events[-1].code) == ("Partial", "SHUTTING_DOWN")


async def test_a_run_that_cannot_be_stored_never_ends_in_success():
    async with open_runtime(Scripted("x" * 9000, "Fits"), store=MemoryStore(8000)) as runtime:
        events = await collect((await runtime.start("Hi", thread_id="t")).subscribe())
        assert events[-1].code == "STORE_UNAVAILABLE"
        with pytest.raises(StoreError, match="full"):
            await runtime.start("y" * 9000, thread_id="t")
        assert (await (await runtime.start("Hi", thread_id="t")).wait()).text == "Fits"
