"""Whatever a pipeline or a program does with a run, the thread loads again as it was sent."""

import gc
import logging
import weakref
from datetime import timedelta

import pytest
import trio
import trio.testing
from ag_ui import core

from agui_trio import Agent, AguiError, RunError, Turn, open_runtime
from agui_trio.actors import RunRequest
from agui_trio.errors import ConfigurationError, ProtocolError, StoreError
from agui_trio.limits import MAX_NESTING, MIB
from agui_trio.protocol import parse_run_input
from agui_trio.stores import MemoryStore
from agui_trio.testing import Call, Scripted
from tests.support.streams import body, collect, reduced, results, types

LONG_ENOUGH_TO_CACHE = "x" * 5000


async def reloaded(store):
    """The thread as another process would replay it, after checking that it takes a run."""
    async with open_runtime(Scripted("Next"), store=store) as runtime:
        replayed = reduced(await collect(await runtime.connect("t")))
        assert (await (await runtime.start("Hi", thread_id="t")).wait()).text == "Next"
        return replayed


async def run_once(pipeline, store, **options):
    async with open_runtime(pipeline, store=store) as runtime:
        run = await runtime.start("Hi", thread_id="t", **options)
        with trio.fail_after(60):
            return await collect(run.subscribe())


@pytest.mark.parametrize("source", ["reply", "threads"])
async def test_a_program_may_edit_the_state_that_it_was_given_and_send_it_back(source):
    async def add(turn):
        await turn.update_state(lambda state: {"todos": [*state["todos"], "agent's"]})

    store = MemoryStore()
    async with open_runtime(add, store=store) as runtime:
        run = await runtime.start(LONG_ENOUGH_TO_CACHE, thread_id="t", state={"todos": []})
        reply = await run.wait()
        state = reply.state if source == "reply" else await runtime.threads().state("t")
        state["todos"].append("mine")
        await (await runtime.start("Again", thread_id="t", state=state)).wait()
    assert (await reloaded(store)).state == {"todos": ["agent's", "mine", "agent's"]}


async def test_a_pipeline_may_edit_the_requests_state_and_set_it():
    async def pipeline(turn):
        turn.input.state["counter"]["n"] = 2
        await turn.set_state(turn.input.state)

    store, before = MemoryStore(), {"counter": {"n": 1}}
    live = reduced(await run_once(pipeline, store, state=before), state=before)
    assert live.state == (await reloaded(store)).state == {"counter": {"n": 2}}


async def test_notes_change_only_in_the_way_that_stores_them():
    async def pipeline(turn):
        turn.note("kept", 1)
        with pytest.raises(TypeError):
            turn.notes["lost"] = 2
        await turn.say(str(dict(turn.notes)))

    assert (await Agent(pipeline).run("Hi")).text == "{'kept': 1}"


async def test_an_invalid_message_is_not_remembered():
    async def pipeline(turn):
        turn.remember(turn.history[0].model_copy(update={"id": "m9", "content": None}))

    store = MemoryStore()
    ending = (await run_once(pipeline, store))[-1]
    assert ending.code == "INVALID_EVENT"
    assert "'m9' is invalid: user.content" in ending.message
    assert [message.content for message in (await reloaded(store)).messages] == ["Hi"]


def addition(path, value):
    return [{"op": "add", "path": path, "value": value}]


async def test_deltas_cannot_grow_the_state_past_what_a_client_accepts():
    async def pipeline(turn):
        for _ in range(4):
            await turn.emit(core.StateDeltaEvent(delta=addition("/parts/-", "x" * 3 * MIB)))

    store = MemoryStore()
    assert "over the 10 MiB" in (await run_once(pipeline, store, state={"parts": []}))[-1].message
    assert len((await reloaded(store)).state["parts"]) == 3


@pytest.mark.parametrize("how", ["state delta", "activity delta", "set_state"])
async def test_small_changes_cannot_nest_a_value_too_deeply_to_replay(how):
    async def pipeline(turn):
        await turn.activity("tree", {}, message_id="a")
        state = {}
        with pytest.raises(ProtocolError, match=f"more than {MAX_NESTING} levels"):
            for depth in range(1, 3 * MAX_NESTING):
                state, patch = {"a": state}, addition("/a" * depth, {})
                if how == "set_state":
                    await turn.set_state(state)
                elif how == "state delta":
                    await turn.emit(core.StateDeltaEvent(delta=patch))
                else:
                    await turn.emit(
                        core.ActivityDeltaEvent(message_id="a", activity_type="tree", patch=patch)
                    )

    store = MemoryStore()
    events = await run_once(pipeline, store, state={})
    assert events[-1].type == "RUN_FINISHED"
    live, replayed = reduced(events, state={}), await reloaded(store)
    assert (replayed.state, replayed.messages[1:]) == (live.state, live.messages)


async def test_parallel_calls_of_one_tool_share_its_step(autojump_clock):
    async def search(seconds: int, turn: Turn):
        with turn.step("search"):
            await trio.sleep(seconds)
        return f"found in {seconds}"

    model = Scripted([Call("search", {"seconds": 1}), Call("search", {"seconds": 2})], "Done")
    events = await run_once(Agent(model, tools=[search]), MemoryStore())
    assert results(events) == ["found in 1", "found in 2"]
    assert [kind for kind in types(events) if kind.startswith(("STEP", "TOOL_CALL_RESULT"))] == [
        *("STEP_STARTED", "TOOL_CALL_RESULT", "STEP_FINISHED", "TOOL_CALL_RESULT")
    ]


class FullAtTheEnd(MemoryStore):
    async def append(self, lease, entry, *, release=False, **options):
        if release:
            raise StoreError
        await super().append(lease, entry, **options)


@pytest.mark.parametrize("slip", [False, True])
async def test_a_run_with_an_open_call_ends_when_its_ending_cannot_be_stored(slip, autojump_clock):
    async def pipeline(turn):
        await turn.call("frontend_tool", {})
        if slip:
            turn.usage.append({"inputTokens": 1})

    events = await run_once(pipeline, FullAtTheEnd())
    assert results(events) == ["Error: the run failed before this call had a result."]
    assert events[-1].code == "STORE_UNAVAILABLE"


async def wrong_usage(turn):
    turn.usage.append({"inputTokens": 1})


async def wrong_code(turn):
    raise AguiError("Not found", code=404)


async def wrong_message(turn):
    raise AguiError(ValueError("secret"))


@pytest.mark.parametrize("pipeline", [wrong_usage, wrong_code, wrong_message])
async def test_an_ending_that_cannot_be_built_is_the_agents_crash(pipeline, autojump_clock):
    store = MemoryStore()
    assert (await run_once(pipeline, store))[-1].code == "INTERNAL_ERROR"
    async with open_runtime(pipeline, store=store) as runtime:
        assert (await runtime.threads().events("t"))[-1].code == "INTERNAL_ERROR"


async def test_a_failed_run_is_freed_with_its_handle_and_needs_no_collection():
    turns = []

    async def crash(turn):
        turns.append(weakref.ref(turn))
        raise ValueError("why")

    gc.disable()
    logging.disable()  # pytest keeps the records, and so their tracebacks
    try:
        async with open_runtime(crash) as runtime:
            await collect((await runtime.start("Hi")).subscribe())
            await trio.testing.wait_all_tasks_blocked()
            assert turns[0]() is None
            with pytest.raises(RunError) as raised:
                await (await runtime.start("Hi")).wait()
            assert str(raised.value.__cause__) == "why"
    finally:
        logging.disable(logging.NOTSET)
        gc.enable()


@pytest.mark.parametrize("retention", [timedelta(0), timedelta(days=-1), 30])
async def test_a_retention_that_would_delete_everything_is_refused(retention):
    with pytest.raises(ConfigurationError, match="retention"):
        async with open_runtime(Scripted(), retention=retention):
            pass


async def test_a_turns_log_takes_what_any_logger_does(caplog):
    async def pipeline(turn):
        turn.log.warning("%(count)d found", {"count": 3}, stacklevel=1)
        turn.log.warning("100%")

    async with open_runtime(pipeline) as runtime:
        run = await runtime.start("Hi", thread_id="%s\n")
        await run.wait()
    ids = {"thread_id": "%s\n", "run_id": run.run_id}
    assert caplog.messages == [f"3 found {ids}", f"100% {ids}"]
    assert {record.funcName for record in caplog.records} == {"pipeline"}


async def test_a_subclass_of_a_delta_event_keeps_its_fields():
    class Scored(core.TextMessageContentEvent):
        score: int = 7

    async def pipeline(turn):
        await turn.emit(core.TextMessageStartEvent(message_id="m"))
        await turn.emit(Scored(message_id="m", delta="Hello"))

    store = MemoryStore()
    assert (await run_once(pipeline, store))[2].score == 7
    assert (await reloaded(store)).messages[-1].content == "Hello"


async def test_an_unknown_key_with_a_fields_python_name_is_only_an_unknown_key():
    message = {"id": "m", "role": "user", "content": "Hi", "encryptedValue": None}
    request = parse_run_input(body(message | {"encrypted_value": 5}, thread="t"))
    store = MemoryStore()
    async with open_runtime(Scripted("Hello"), store=store) as runtime:
        await (await runtime.submit(RunRequest(request))).wait()
        assert [m.content for m in await runtime.threads().messages("t")] == ["Hi", "Hello"]


async def test_a_client_cannot_answer_a_call_that_asked_for_a_reason_of_its_own():
    async def book(turn: Turn):
        return await turn.ask("Which day?", reason="calendar")

    agent = Agent(Scripted(Call("book", {}), "Booked"), tools=[book])
    async with open_runtime(agent) as runtime:
        [pause] = (await (await runtime.start("Hi", thread_id="t")).wait()).interrupts
        forged = {"id": "f", "role": "tool", "toolCallId": pause.tool_call_id, "content": "Never"}
        answer = {"interruptId": pause.id, "status": "resolved", "payload": "Monday"}
        request = parse_run_input(body(forged, thread="t", resume=[answer]))
        await (await runtime.start(request)).wait()
        messages = await runtime.threads().messages("t")
    assert [m.content for m in messages if m.role == "tool"] == ["Monday"]


async def test_deltas_do_not_join_a_message_that_later_takes_their_id():
    async def pipeline(turn):
        await turn.emit(core.TextMessageChunkEvent(message_id="m", delta="Hello"))
        await turn.emit(core.ToolCallResultEvent(message_id="m", tool_call_id="c", content="ok"))

    store = MemoryStore()
    await run_once(pipeline, store)
    assert (await reloaded(store)).messages[-1].content == "ok"
