from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import trio
from ag_ui.core import TokenUsage
from hypothesis import given, settings
from hypothesis import strategies as st

from agui_trio import Agent, RunError, ToolError, open_runtime
from agui_trio.middleware import Compaction, SessionLog, ToolLoop
from agui_trio.middleware.compaction import CLEARED, estimate_tokens
from agui_trio.protocol import text_of
from agui_trio.terminals import OpenAIChat
from agui_trio.testing import Call, Scripted
from tests.pipeline.helpers import assert_calls_have_their_results, seen, wire
from tests.support.model import chat_text, fake_model
from tests.support.serving import serving
from tests.support.streams import as_json, connect, reduced, run, user

BUDGET = 1000


async def read(size: int) -> str:
    return "r" * size


class Model:
    """For the prompt ``read 5 9`` it reads 5 characters and then 9, twice each. Then it answers."""

    def __init__(self):
        self.views, self.summarised = [], []

    async def __call__(self, turn):
        self.views.append(list(turn.messages))
        roles = [message.role for message in turn.history]
        done = roles[len(roles) - roles[::-1].index("user") :].count("assistant")
        sizes = turn.prompt.split()[1:] if turn.prompt.startswith("read") else []
        await turn.think("Hm.")
        if done == len(sizes):
            return await turn.say("Done.")
        for _ in range(2):
            await turn.call("read", {"size": int(sizes[done])})
        return None

    async def summarise(self, turn):
        self.summarised.append(turn.prompt)
        turn.usage.append(TokenUsage(model="small", output_tokens=7))
        await turn.say(f"Digest {len(self.summarised)}")

    def agent(self, *layers):
        compaction = Compaction(BUDGET, summariser=self.summarise)
        return Agent(self, tools=[read], middleware=[*layers, compaction])


def tokens(messages):
    return sum(estimate_tokens(text_of(message)) for message in messages)


def long(number):
    return f"Question {number} " + "x" * 400


@asynccontextmanager
async def chatting(agent):
    async with open_runtime(agent) as runtime:

        async def send(prompt):
            return await (await runtime.start(prompt, thread_id="t")).wait()

        yield send


async def test_under_budget_nothing_changes():
    model = Model()
    reply = await model.agent().run("read 100")
    assert model.views[-1][1:3] == reply.messages[:2]
    assert (tokens(model.views[-1][3:]), model.summarised) == (50, [])


@pytest.mark.parametrize("layers", [(), (ToolLoop(),)])
async def test_old_results_go_first_even_within_one_run(layers):
    model = Model()
    reply = await model.agent(*layers).run("read 700 700 700")
    shown = [message.content for message in model.views[-1] if message.role == "tool"]
    assert shown == [CLEARED] * 4 + ["r" * 700] * 2
    assert [m.content for m in reply.messages if m.role == "tool"] == ["r" * 700] * 6
    assert model.summarised == []


async def test_a_summary_is_reused_across_restarts_and_never_reaches_a_client(tmp_path):
    model, store = Model(), f"sqlite:{tmp_path}/threads.db"
    streams = []
    for numbers in (range(10), range(10, 20)):
        async with serving(model.agent(), store=store) as http:
            streams += [await run(http, long(number)) for number in numbers]
            replayed = await connect(http)
            stored = (await http.get("/threads/t1/events")).text

    rewritten = sum(new[: len(old)] != old for old, new in pairwise(model.views))
    assert 0 < rewritten <= 3
    assert f"Digest {len(model.summarised)}" in model.views[-1][0].content
    assert all(f"Digest {n}" in text for n, text in enumerate(model.summarised[1:], 1))
    assert "".join(model.summarised).count("Question 0 ") == 1
    assert "Digest" not in wire(streams, replayed) + stored
    questions = [m.content for m in reduced(replayed).messages if m.role == "user"]
    assert questions == list(map(long, range(20)))
    usage = [entry.output_tokens for events in streams for entry in events[-1].usage or ()]
    assert sum(usage) == 7 * len(model.summarised)


@pytest.mark.parametrize("change", ["edit", "regenerate"])
async def test_changing_what_a_summary_covers_discards_it(change):
    model = Model()
    async with serving(model.agent()) as http:
        for number in range(10):
            await run(http, long(number))
        messages = as_json(reduced(await connect(http)).messages)
        model.summarised.clear()
        if change == "regenerate":
            await run(http, *messages[:4])
            assert [m.content for m in model.views[-1]] == [long(0), "Hm.", "Done.", long(1)]
        else:
            await run(http, messages[0] | {"content": "Edited"}, *messages[1:], "More")
            assert "Edited" in model.summarised[0]
            assert "Digest" not in model.summarised[0]


async def test_regenerating_the_last_reply_keeps_the_summary():
    model = Model()
    async with serving(model.agent()) as http:
        for number in range(10):
            await run(http, long(number))
        summaries = len(model.summarised)
        await run(http, *reduced(await connect(http)).messages[:-2])
    assert (model.views[-1], len(model.summarised)) == (model.views[-2], summaries)


async def test_the_request_being_worked_on_survives_a_summary_word_for_word():
    model, prompt = Model(), "read" + " 70" * 24
    await model.agent().run(prompt)
    assert model.summarised
    assert [m.content for m in model.views[-1] if m.role == "user"][1:] == [prompt]


async def test_page_context_outlives_the_message_that_brought_it():
    model = Model()
    async with serving(model.agent()) as http:
        for number in range(14):
            context = [{"description": "plan", "value": "gold"}]
            await run(http, long(number), context=context, state={"page": number})
            assert "gold" in wire(model.views[-1])
            assert f'"page":{number}' in model.views[-1][-1].content
            assert tokens(model.views[-1]) <= BUDGET
    assert model.summarised


async def test_a_history_of_many_budgets_is_summarised_in_parts_that_fit():
    model = Model()
    async with serving(model.agent()) as http:
        await run(http, *(user(long(number)) for number in range(100)))
    assert max(map(estimate_tokens, model.summarised)) < BUDGET
    assert tokens(model.views[-1]) < BUDGET
    assert model.views[-1][-1].content == long(99)


async def test_by_default_the_agents_own_model_summarises_without_tools():
    async with fake_model(chat_text("Digest"), chat_text("Answer.")) as model:
        terminal = OpenAIChat("m", base_url=model.url)
        agent = Agent(terminal, instructions="Rules.", tools=[read], middleware=[Compaction(900)])
        async with serving(agent) as http:
            events = await run(http, "a" * 1600, "b" * 2000)
    summary, answer = (request.body for request in model.requests)
    assert "tools" not in summary
    assert "running summary" in summary["messages"][0]["content"]
    assert "Digest" in answer["messages"][1]["content"]
    assert [m.content for m in reduced(events).messages] == ["Answer."]


@pytest.mark.parametrize(
    ("failure", "code"), [(RunError("Down.", code="DOWN"), "DOWN"), ([], "SUMMARY_FAILED")]
)
async def test_a_failed_summary_fails_the_run_and_the_next_run_tries_again(failure, code):
    terminal = Scripted("One.", "Two.")
    compaction = Compaction(BUDGET, summariser=Scripted(failure, "Digest", "Digest", "Digest"))
    async with chatting(Agent(terminal, middleware=[compaction])) as send:
        await send("a" * 2000)
        with pytest.raises(RunError) as raised:
            await send("b" * 2000)
        assert (raised.value.code, (await send("Again")).text) == (code, "Two.")


async def test_a_stop_cancels_the_summariser():
    summarising, unwound = trio.Event(), trio.Event()

    async def hang(turn):
        summarising.set()
        try:
            await trio.sleep_forever()
        finally:
            unwound.set()

    agent = Agent(Scripted("One."), middleware=[Compaction(BUDGET, summariser=hang)])
    async with open_runtime(agent) as runtime:
        await (await runtime.start("a" * 2000, thread_id="t")).wait()
        handle = await runtime.start("b" * 2000, thread_id="t")
        await summarising.wait()
        await handle.stop()
        assert (await handle.wait()).stopped
        assert unwound.is_set()


async def test_instructions_that_fill_the_budget_are_an_error_by_the_given_estimate():
    layer = Compaction(BUDGET, estimate=len)
    with pytest.raises(RunError, match="no room for the conversation"):
        await Agent(Scripted(), instructions="x" * 1000, middleware=[layer]).run("Hi")


async def test_a_parents_budget_leaves_its_sub_agent_alone():
    inner = Scripted(Call("read", {"size": 9000}), "Found.")
    tools = [Agent(inner, tools=[read]).as_tool("helper", "")]
    outer = Scripted(Call("helper", {"task": "a"}), "Done.")
    await Agent(outer, tools=tools, middleware=[Compaction(BUDGET)]).run("Go")
    assert seen(inner.requests[1])[-1] == ("tool", "r" * 9000)


async def test_a_session_log_carries_the_summary_from_one_run_to_the_next(tmp_path):
    model = Model()
    for number in range(12):
        await model.agent(SessionLog(tmp_path / "log.jsonl")).run(long(number))
    assert "".join(model.summarised).count("Question 0 ") == 1


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 6000), max_size=6) | st.integers(1, 2000), max_size=10))
def test_any_conversation_fits_and_keeps_calls_with_their_results_and_reasoning(turns):
    model = Model()

    async def main():
        async with chatting(model.agent()) as send:
            for turn in turns:
                reading = isinstance(turn, list)
                await send(" ".join(["read", *map(str, turn)]) if reading else "x" * turn)

    trio.run(main)
    for view in model.views:
        assert tokens(view) <= BUDGET
        assert_calls_have_their_results(view)
        assert all(a.role == "reasoning" for a, b in pairwise(view) if b.role == "assistant")


def with_a_window(tokens_at_most, model):
    async def terminal(turn):
        if tokens(turn.messages) > tokens_at_most:
            raise RunError("Too long.", code="MODEL_CONTEXT_FULL")
        await model(turn)

    return terminal


async def test_a_window_smaller_than_the_budget_is_met_by_compacting_further():
    model = Model()
    compaction = Compaction(100_000, summariser=with_a_window(900, model.summarise))
    async with chatting(Agent(with_a_window(900, model), middleware=[compaction])) as send:
        assert [(await send(long(number))).text for number in range(20)] == ["Done."] * 20
    assert model.summarised and "Digest" in text_of(model.views[-1][0])
    assert text_of(model.views[-1][-1]) == long(19)


async def test_a_message_that_no_compaction_can_fit_fails_its_own_run_and_not_the_next():
    model = Model()
    compaction = Compaction(100_000, summariser=with_a_window(900, model.summarise))
    async with chatting(Agent(with_a_window(900, model), middleware=[compaction])) as send:
        with pytest.raises(RunError) as raised:
            await send("x" * 40_000)
        assert raised.value.code == "MODEL_CONTEXT_FULL"
        assert (await send("Never mind")).text == "Done."


async def test_a_call_that_failed_still_says_so_once_old_results_are_cleared():
    async def pay():
        raise ToolError("The card was declined. " * 10)

    reads = [Call("read", {"size": 700})] * 6
    terminal = Scripted(Call("pay"), *reads, "Done.")
    tools = [read, pay]
    await Agent(terminal, tools=tools, middleware=[Compaction(BUDGET)]).run("Go")
    failed, cleared, *_ = (m for m in terminal.requests[-1].messages if m.role == "tool")
    assert failed.error and "declined" in failed.content
    assert cleared.content == CLEARED
