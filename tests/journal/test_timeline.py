"""What `/runs` says of a run's model calls and tools."""

import time

import trio
from ag_ui.core import TokenUsage

from agui_trio import Agent, Tool, ToolError, open_runtime
from agui_trio.middleware import Intercept
from agui_trio.testing import Call, Scripted
from tests.support.serving import serving


def spending(tokens, terminal):
    async def model(turn):
        turn.usage.append(TokenUsage(model="m", output_tokens=tokens))
        await trio.sleep(0.01)  # the other sub-agent's call goes on meanwhile
        await terminal(turn)

    return model


async def timeline_of(agent, store="memory"):
    async with open_runtime(agent, store=store) as runtime:
        await (await runtime.start("Go", thread_id="t")).wait()
        return (await runtime.threads().runs("t"))[0].timeline


async def test_calls_have_their_times_endings_and_own_tokens_and_are_stored(tmp_path):
    def slow() -> None:
        time.sleep(0.05)

    async def broken() -> None:
        raise ToolError("No.")

    helpers = [
        Agent(spending(tokens, Scripted("Done."))).as_tool(name, "Helps.")
        for name, tokens in (("ann", 10), ("bob", 20))
    ]
    calls = [Call("slow"), Call("broken"), Call("gated")]
    calls += [Call(name, {"task": "Help"}) for name in ("ann", "bob")]
    gated = Tool(slow, name="gated", approval=True)
    agent = Agent(spending(1, Scripted(calls)), tools=[slow, broken, gated, *helpers])
    store = f"sqlite:///{tmp_path / 'threads.db'}"
    timeline = await timeline_of(agent, store)

    assert timeline[0].kind == "model"
    assert {
        (*span.subagents, span.name, span.ending, *(u.output_tokens for u in span.usage))
        for span in timeline
    } == {
        (None, "finished", 1),
        ("slow", "finished"),
        ("broken", "failed"),
        ("gated", "paused"),
        ("ann", "finished"),
        ("bob", "finished"),
        ("ann", None, "finished", 10),
        ("bob", None, "finished", 20),
    }
    assert next(span.seconds for span in timeline if span.name == "slow") >= 0.05
    async with open_runtime(agent, store=store) as runtime:
        (run,) = await runtime.threads().runs("t")
    assert (run.timeline, run.usage[0].output_tokens) == (timeline, 31)


async def test_a_model_call_that_is_stopped_says_so():
    async def endless(turn):
        called.set()
        await trio.sleep_forever()

    called = trio.Event()
    async with open_runtime(Agent(endless)) as runtime:
        run = await runtime.start("Go", thread_id="t")
        await called.wait()
        await runtime.stop("t")
        await run.wait()
        (summary,) = await runtime.threads().runs("t")
    assert [(span.kind, span.ending) for span in summary.timeline] == [("model", "stopped")]


async def test_each_run_has_its_own_calls_and_earlier_runs_can_be_skipped():
    async def look() -> None: ...

    async with serving(Agent(Scripted("Hi.", Call("look"), "Seen."), tools=[look])) as http:
        for prompt in ("Hello", "Look"):
            message = {"id": prompt, "role": "user", "content": prompt}
            await http.post("/", json={"threadId": "t", "runId": prompt, "messages": [message]})
        every, later, refused = [await http.get(f"/threads/t/runs?skip={n}") for n in (0, 1, -1)]
    runs = every.json()["runs"]
    kinds = [[span["kind"] for span in run["timeline"]] for run in runs]
    assert kinds == [["model"], ["model", "tool", "model"]]
    assert (later.json()["runs"], refused.status_code) == (runs[1:], 400)


async def test_a_call_that_clients_never_saw_is_left_out():
    async def secret() -> None: ...

    hide = Intercept(lambda event: None if event.type.startswith("TOOL_CALL") else event)
    model = Scripted(Call("secret"), "Done.")
    agent = Agent(model, tools=[secret], middleware=[hide])
    assert [span.kind for span in await timeline_of(agent)] == ["model", "model"]
