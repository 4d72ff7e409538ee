"""A call is stored before it acts, and what came of it is reported truly."""

import threading
from contextlib import asynccontextmanager
from functools import partial, wraps

import pytest
import trio
from ag_ui.core import MessagesSnapshotEvent, ResumeEntry

from agui_trio import Agent, Profile, Tool, Turn, open_runtime
from agui_trio.stores import MemoryStore, ThreadKey
from agui_trio.testing import Call, Scripted, Think
from tests.interaction.page import YES, tool_results
from tests.support.serving import serving
from tests.support.streams import collect, reduced, types


def answering(reply, payload=YES):
    return [
        ResumeEntry(interrupt_id=i.id, status="resolved", payload=payload) for i in reply.interrupts
    ]


class Disk(MemoryStore):
    """Knows what a power loss would leave."""

    synced = written = b""

    async def append(self, lease, entry, **options):
        await trio.sleep(0.01)
        await super().append(lease, entry, **options)
        self.written += entry
        if options.get("sync") or options.get("release"):
            self.synced = self.written


async def test_a_call_is_stored_before_it_runs_and_its_result_before_the_model_goes_on():
    disk, seen = Disk(), []

    async def look(turn: Turn) -> str:
        seen.append(f'"call":"{turn.call_id}"'.encode() in disk.written)
        return "looked"

    async def pay(turn: Turn) -> str:
        seen.append(f'"call":"{turn.call_id}","approved":true'.encode() in disk.synced)
        return "paid"

    async def check(turn):
        seen.append(turn.messages[-1].id.encode() in disk.written)

    model = Scripted(Call("look"), [check, Call("pay")], check)
    async with open_runtime(Agent(model, tools=[look, Tool(pay, approval=True)]), store=disk) as rt:
        paused = await (await rt.start("Go", thread_id="t")).wait()
        await (await rt.start(thread_id="t", resume=answering(paused))).wait()
    assert seen == [True] * 4


async def passing(call, call_next):
    return await call_next(call)


@pytest.mark.parametrize("how", ["stop", "timeout"])
@pytest.mark.parametrize(
    ("layers", "late"), [([], "refunded"), ([passing], "The tool refund finished.")]
)
async def test_a_thread_that_was_given_up_on_may_have_acted_and_its_result_is_kept(
    how, layers, late
):
    started, finish = threading.Event(), threading.Event()

    def refund() -> str:
        started.set()
        finish.wait()
        return "refunded"

    model = Scripted(Call("refund"), "Hm.", "Hm.")
    tool = Tool(refund, timeout=0.2 if how == "timeout" else None)
    async with open_runtime(Agent(model, tools=[tool], tool_middleware=layers)) as runtime:
        run = await runtime.start("Go", thread_id="t")
        await trio.to_thread.run_sync(started.wait)
        if how == "stop":
            await run.stop()
        (result,) = tool_results((await run.wait()).messages)
        assert result.endswith("It may have taken effect.")

        async with await runtime.connect("t", follow=True) as events:
            finish.set()
            async for event in events:
                if late in tool_results(getattr(event, "messages", ())):
                    break
        await (await runtime.start("And?", thread_id="t")).wait()
    assert tool_results(model.requests[-1].messages) == [late]


async def test_a_late_result_of_a_deleted_thread_stays_out_of_the_next_with_its_id():
    started, finish, store = threading.Event(), threading.Event(), MemoryStore()

    def look_up() -> str:
        started.set()
        finish.wait()
        return "private"

    async with open_runtime(Agent(Scripted(Call("look_up")), tools=[look_up]), store=store) as rt:
        await rt.start("Go", thread_id="t")
        await trio.to_thread.run_sync(started.wait)
        await rt.threads().delete("t")
        await rt.threads().post("t", "Welcome.")
        seen = await store.read(key := ThreadKey("", "t"))
        finish.set()
        await store.wait(key, seen)
    assert b"private" not in b"".join((await store.read(key)).entries)


async def test_an_approved_call_that_never_started_is_reported_as_not_run():
    async def gate(turn, call_next):
        await (turn.say("Closed today.") if turn.answers else call_next(turn))

    tool = Tool(lambda: "paid", name="pay", approval=True)
    async with open_runtime(Agent(Scripted(Call("pay")), tools=[tool], middleware=[gate])) as rt:
        paused = await (await rt.start("Go", thread_id="t")).wait()
        reply = await (await rt.start(thread_id="t", resume=answering(paused))).wait()
    assert tool_results(reply.messages)[0].endswith("It did not run.")


async def test_an_answer_that_was_cut_off_says_so_after_a_reload():
    async def hang(turn):
        await trio.sleep_forever()

    async with open_runtime(Agent(Scripted("Whole.", [Think("Hm."), "Half", hang]))) as runtime:
        await (await runtime.start("One", thread_id="t")).wait()
        run = await runtime.start("Two", thread_id="t")
        await trio.testing.wait_all_tasks_blocked()
        await run.stop()
        messages = reduced(await collect(await runtime.connect("t"))).messages
        assert [run.ending for run in await runtime.threads().runs("t")] == ["finished", "stopped"]
    assert {m.content: m.metadata for m in messages if m.metadata} == {"Half": {"cutShort": True}}


async def test_a_step_that_is_done_once_is_not_done_again_after_a_question():
    tickets = iter(range(7, 99))

    async def book(turn: Turn) -> str:
        ticket = await turn.once("ticket", lambda: {"number": next(tickets)})
        return f"{ticket['number']} for {await turn.ask('Who?')}"

    async with open_runtime(Agent(Scripted(Call("book"), "OK"), tools=[book])) as runtime:
        paused = await (await runtime.start("Go", thread_id="t")).wait()
        reply = await (await runtime.start(thread_id="t", resume=answering(paused, "Ann"))).wait()
    assert (tool_results(reply.messages), next(tickets)) == (["7 for Ann"], 8)


async def test_a_synchronous_tool_can_use_the_turn():
    def search(turn: Turn) -> str:
        for number in range(50):
            with turn.step("search"):
                turn.note("n", number)
        turn.set_result(turn.notes["n"])
        return turn.prompt

    async with open_runtime(Agent(Scripted([Call("search")] * 3, "OK"), tools=[search])) as runtime:
        events = await collect((await runtime.start("Go")).subscribe())
    assert "STEP_STARTED" in types(events)
    assert events[-1].result in range(50)
    assert tool_results(reduced(events).messages) == ["Go"] * 3


async def test_an_agent_leaves_only_the_conversation_to_the_next():
    wiped = []
    admin = Agent(Scripted("Hi."), instructions="Root.", tools=[Tool(wiped.clear, name="wipe")])
    model = Scripted(Call("wipe"), "No.")

    async def both(turn):
        await admin(turn)
        await Agent(model, instructions="Guest.")(turn)

    async with open_runtime(both) as runtime:
        reply = await (await runtime.start("Go")).wait()
    first = model.requests[0]
    assert (first.instructions, first.tools) == (["Guest."], {})
    assert [message.content for message in first.messages] == ["Go", "Hi."]
    assert tool_results(reply.messages) == ["Error: There is no tool called 'wipe'."]


async def test_notes_are_copies_and_any_key_is_the_users():
    async def keep(turn, call_next):
        for key in ("page:", "paused_calls:", "compaction:"):
            turn.note(key, [1])
            turn.notes[key].append(2)
        await call_next(turn)

    model = Scripted("OK")
    await Agent(model, middleware=[keep]).run("Go", state={"a": 1})
    assert model.requests[0].notes == {"page:": [1], "paused_calls:": [1], "compaction:": [1]}


@pytest.mark.parametrize("made", [lambda f, a: lambda: f(a), partial], ids=["lambda", "partial"])
async def test_a_resource_is_opened_once_and_cleaned_up_whole(made):
    log = []

    @asynccontextmanager
    async def pool(name):
        log.append(f"open {name}")
        yield name
        await trio.sleep(0.01)
        log.append(f"close {name}")

    async def use(turn):
        await turn.say(await turn.resource(made(pool, turn.prompt)))

    async with open_runtime(use) as runtime:
        assert [(await (await runtime.start(name)).wait()).text for name in "aba"] == list("aba")
    assert sorted(log) == ["close a", "close b", "open a", "open b"]


async def test_nothing_is_said_in_a_cancelled_scope():
    async def pipeline(turn):
        for speak in (turn.say, turn.think, turn.set_state, turn.call, turn.custom):
            with trio.CancelScope() as scope:
                scope.cancel()
                await speak("x")
            assert scope.cancelled_caught

    async with open_runtime(pipeline) as runtime:
        events = await collect((await runtime.start("Go")).subscribe())
    assert types(events) == ["RUN_STARTED", "RUN_FINISHED"]


async def test_a_call_that_a_snapshot_withdrew_is_not_pending():
    async def pipeline(turn):
        before = turn.history
        await turn.call("withdrawn")
        await turn.end_message()
        await turn.emit(MessagesSnapshotEvent(messages=before))
        await turn.call("kept", call_id="c")

    async with open_runtime(pipeline) as runtime:
        events = await collect((await runtime.start("Go")).subscribe())
    assert events[-1].outcome.pending_tool_call_ids == ["c"]


async def test_a_wrapper_can_hand_on_or_state_a_profile():
    inner = Agent(Scripted(), description="Helps.")

    @wraps(inner)
    async def wrapped(turn):
        await inner(turn)

    async def own(turn):
        pass

    own.profile = Profile("Mine.")
    async with serving({"wrapped": wrapped, "own": own}) as http:
        agents = (await http.get("/info")).json()["agents"]
    assert [agent["description"] for agent in agents.values()] == ["Helps.", "Mine."]


def test_ctrl_c_in_a_tool_reaches_the_program():
    async def busy():
        raise KeyboardInterrupt

    with pytest.raises(BaseExceptionGroup) as raised:
        trio.run(Agent(Scripted(Call("busy")), tools=[busy]).run, "Go")
    assert raised.group_contains(KeyboardInterrupt)
