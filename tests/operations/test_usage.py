"""Usage totals, and the budget that rests on them."""

import time
from datetime import UTC, datetime, timedelta

import pytest
import trio
from ag_ui.core import TokenUsage

from agui_trio import Agent, Client, Identity, RunError, create_app, open_runtime
from agui_trio.errors import ConfigurationError
from agui_trio.middleware import Budget
from agui_trio.server import api_keys
from agui_trio.stores import hour_of
from tests.actors.machines import machines
from tests.support.serving import serving, serving_app
from tests.support.streams import body


def spent(model="m", **counts):
    return TokenUsage(
        provider="p", model=model, **counts or {"input_tokens": 7, "output_tokens": 3}
    )


def totals(usage):
    return {entry.model: entry.total_tokens for entry in usage}


async def model(turn):
    """Ten tokens a call. It calls the tool that the prompt names, once."""
    if turn.prompt in turn.tools and turn.messages[-1].role == "user":
        await turn.call(turn.prompt, {"task": "Go"} if turn.prompt == "helper" else {})
    else:
        await turn.say("Done.")
    turn.usage.append(spent())


async def look() -> str:
    await trio.sleep(5)
    return "Seen."


async def ask(runtime, prompt="Hi", **options):
    return await (await runtime.start(prompt, **options)).wait()


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_usage_adds_up_by_run_thread_and_user(scheme, tmp_path):
    full = spent(
        "a~b:é",
        input_tokens=10,
        output_tokens=5,
        total_tokens=17,
        reasoning_tokens=2,
        cached_input_tokens=4,
        cache_write_input_tokens=1,
    )

    async def two_models(turn):
        turn.usage += [spent(), full]

    keys = api_keys({"a": "ann", "b": "bob"})
    async with (
        serving_app(create_app(two_models, store=f"sqlite:{tmp_path}/db", identify=keys)) as url,
        Client(url.replace("http", scheme), headers={"authorization": "Bearer a"}) as ann,
        Client(url, headers={"authorization": "Bearer b"}) as bob,
    ):
        for thread_id in ("one", "one", "two"):
            await ann.thread(thread_id).send("Hi")
        assert (await ann.threads.runs("two"))[0].usage == [spent(), full]
        assert (await ann.threads.usage("two"))[0] == full
        assert totals(await ann.threads.usage("one")) == {"m": 20, "a~b:é": 34}
        await ann.threads.delete("one")
        assert await ann.threads.usage("one") == []
        now = datetime.now(UTC)
        for since in (None, now - timedelta(minutes=5)):
            assert totals(await ann.threads.usage(since=since)) == {"m": 30, "a~b:é": 51}
        assert await ann.threads.usage(since=now + timedelta(hours=1)) == []
        assert (await bob.threads.usage(), await bob.threads.usage("two")) == ([], [])


async def test_a_suggestion_counts_for_its_user_and_leaves_no_thread():
    async with serving(Agent(model), identify=api_keys({"a": "ann"})) as http:
        http.headers["authorization"] = "Bearer a"
        await http.post("/agent/default/suggest", json=body("Hi"))
        assert (await http.get("/usage")).json()["usage"][0]["totalTokens"] == 10
        assert (await http.get("/threads")).json()["threads"] == []
        assert "since" in (await http.get("/usage?since=yesterday")).json()["message"]


async def test_an_open_server_does_not_tell_everyones_usage():
    async with serving(Agent(model)) as http:
        assert (await http.get("/usage")).status_code == 403


@pytest.mark.parametrize("how", ["killed", "handed over"])
async def test_each_attempt_of_a_continued_run_counts_once(how, autojump_clock):
    async with machines(Agent(model, tools=[look])) as cluster:
        first = await cluster.start()
        await first.start("look", thread_id="t", user="ann")
        await trio.sleep(1)
        await (cluster.kill(first) if how == "killed" else first.shut_down(0))
        threads = (await cluster.start()).threads("ann")
        await trio.sleep(20)
        (run,) = await threads.runs("t")
        assert (run.attempts, run.ending, run.usage[0].input_tokens) == (2, "finished", 14)
        assert totals(await threads.usage("t")) == totals(await threads.usage()) == {"m": 20}


@pytest.mark.parametrize("fault", ["raises", "bad result", "bad usage"])
async def test_a_failed_run_counts_what_it_reports(fault, autojump_clock):
    async def failing(turn):
        turn.usage.append(spent())
        if fault == "raises":
            raise RuntimeError
        if fault == "bad result":
            turn.run.result = object()
        else:
            await turn.say("Hm.")
            await trio.sleep(1)
            turn.usage.append("many")

    async with open_runtime(failing) as runtime:
        with pytest.raises(RunError):
            await ask(runtime, thread_id="t")
        assert (await runtime.threads().runs("t"))[0].usage == [spent()]
        assert totals(await runtime.threads().usage()) == {"m": 10}


async def refused(runtime, prompt="Hi", **options):
    with pytest.raises(RunError) as error:
        await ask(runtime, prompt, **options)
    return error.value.code == "BUDGET_EXCEEDED"


async def test_a_budget_holds_across_processes_and_within_a_run(autojump_clock):
    async with machines(Agent(model, tools=[look], middleware=[Budget(20)])) as cluster:
        here, there = await cluster.start(), await cluster.start()
        await ask(here, user="ann", thread_id="t")
        await here.threads("ann").delete("t")
        assert await refused(there, "look", user="ann")
        assert await refused(here, user="ann")
        assert totals(await here.threads("ann").usage()) == {"m": 20}
        assert (await ask(there, "look", user="bob")).text == "Done."


async def test_a_budget_covers_sub_agents(autojump_clock):
    agent = Agent(model, tools=[Agent(model).as_tool("helper", "Helps.")], middleware=[Budget(10)])
    async with open_runtime(agent) as runtime:
        assert await refused(runtime, "helper")
        assert totals(await runtime.threads().usage()) == {"m": 10}


async def looked_up(user):
    return user.claims.get("tokens")


@pytest.mark.parametrize("allowance", [lambda user: user.claims.get("tokens"), looked_up])
async def test_a_budget_forgets_earlier_periods_and_may_differ_by_user(allowance, autojump_clock):
    budget = Budget(allowance, per=timedelta(hours=2))
    async with machines(Agent(model, middleware=[budget])) as cluster:
        runtime, hour = await cluster.start(), hour_of(time.time())
        await cluster.store.add_totals("ann", hour - 3, {"input_tokens~p~m": 100})
        await cluster.store.add_totals("ann", hour - 1, {"input_tokens~p~m": 5})
        await ask(runtime, user=Identity("ann", {"tokens": 6}))
        assert await refused(runtime, user=Identity("ann", {"tokens": 15}))
        assert (await ask(runtime, user="ann")).text == "Done."


@pytest.mark.parametrize(
    "options", [{"tokens": -1}, {"tokens": "5"}, {"per": timedelta(minutes=1)}, {"per": 3600}]
)
def test_a_budget_that_cannot_work_is_refused(options):
    with pytest.raises(ConfigurationError, match=f"Budget: {next(iter(options))}"):
        Budget(**{"tokens": 5} | options)
