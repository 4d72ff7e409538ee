"""What a tool gets from the program, for the length of one call."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated

import anyio
import anyio.lowlevel
import fastapi
import pytest
import trio

from agui_trio import Agent, Depends, Tool, ToolError, Turn, open_runtime
from agui_trio.errors import ConfigurationError
from agui_trio.testing import Call, Scripted, override
from tests.loops.helpers import calling, result_in

from .helpers import driving


class Ledger(list):
    """Each way of writing a dependency, noting what happens to it."""

    def plain(self):
        self.append("open")
        try:
            yield "session"
        except BaseException:
            self.append("rollback")
            raise
        self.append("commit")

    async def awaiting(self):
        with contextmanager(self.plain)() as session:
            try:
                yield session
            finally:
                await anyio.lowlevel.checkpoint()

    def dependency(self, kind):
        def plain():
            yield from self.plain()

        async def awaiting():
            async with asynccontextmanager(self.awaiting)() as session:
                yield session

        managers = {
            "manager": contextmanager(plain),
            "async manager": asynccontextmanager(awaiting),
        }
        return {"plain": plain, "async": awaiting, **managers}[kind]


KINDS = pytest.mark.parametrize("kind", ["plain", "async", "manager", "async manager"])
BACKENDS = pytest.mark.parametrize("backend", ["trio", "asyncio"])


@KINDS
@BACKENDS
@pytest.mark.parametrize("ending", ["returns", "raises", "is stopped"])
def test_it_is_open_for_the_call_and_learns_how_that_ended(kind, backend, ending):
    ledger, started = Ledger(), threading.Event()

    async def work(session: Annotated[str, Depends(ledger.dependency(kind))]):
        ledger.append(session)
        if ending == "raises":
            raise ToolError("No.")
        if ending == "is stopped":
            started.set()
            await anyio.sleep_forever()

    async def main():
        async with open_runtime(calling(work)) as runtime:
            run = await runtime.start("Go")
            if ending == "is stopped":
                await anyio.to_thread.run_sync(started.wait)
                await run.stop()
            await run.wait()

    anyio.run(main, backend=backend)
    assert ledger == ["open", "session", "commit" if ending == "returns" else "rollback"]


def owner(turn: Turn) -> str:
    return turn.identity.id


@pytest.mark.parametrize("mark", [Depends, fastapi.Depends])
async def test_the_model_neither_sees_it_nor_can_set_it(mark):
    def whose(item: str, first: Annotated[str, mark(owner)], second: str = mark(owner)) -> str:
        return f"{item} {first} {second}"

    assert list(Tool(whose).parameters["properties"]) == ["item"]
    async with driving(whose) as model:
        honest, forged = await model.run(
            Call("whose", {"item": "hat"}),
            Call("whose", {"item": "hat", "first": "bob"}),
            user="ann",
        )
    assert (honest.content, forged.error) == ("hat ann ann", "BAD_ARGUMENTS")


async def test_one_that_is_needed_twice_is_shared_within_a_call_and_not_between_calls():
    made = []

    async def session():
        made.append(None)
        return len(made)

    def repository(number: Annotated[int, Depends(session)]):
        return number

    async def both(a: Annotated[int, Depends(session)], b: Annotated[int, Depends(repository)]):
        return [a, b]

    async with driving(both) as model:
        assert [await model.text("both") for _ in range(2)] == ["[1,1]", "[2,2]"]


async def test_a_synchronous_tool_has_it_in_its_own_thread():
    threads = []

    def connection():
        threads.append(threading.get_ident())
        yield
        threads.append(threading.get_ident())

    def query(_: Annotated[None, Depends(connection)]) -> int:
        return threading.get_ident()

    result = int(result_in(await calling(query).run("Go")))
    assert threads == [result, result] and result != threading.get_ident()


def test_a_synchronous_tool_may_have_an_async_one_on_the_hosts_loop():
    async def tenant():
        return await asyncio.sleep(0, "acme")

    def whose(name: Annotated[str, Depends(tenant)]) -> str:
        return name

    assert result_in(asyncio.run(calling(whose).run("Go"))) == "acme"


async def fails_to_commit():
    yield
    raise ToolError("The commit failed.")


async def swallows():
    try:
        yield
    except ToolError:
        return


@pytest.mark.parametrize("dependency", [fails_to_commit, swallows])
async def test_a_call_that_did_not_take_effect_is_not_a_success(dependency):
    async def save(_: Annotated[None, Depends(dependency)]):
        if dependency is swallows:
            raise ToolError("No.")
        return "Saved."

    assert result_in(await calling(save).run("Go")).startswith("Error: ")


async def test_nothing_is_open_while_the_user_is_asked():
    ledger = Ledger()

    async def pay(turn: Turn, session: Annotated[str, Depends(ledger.dependency("async"))]):
        return await turn.ask("How much?")

    async with driving(Tool(pay, approval=True)) as model:
        await model.run(Call("pay"))
        assert ledger == []
        (interrupt,) = model.reply.interrupts
        yes = {"interruptId": interrupt.id, "status": "resolved", "payload": {"approved": True}}
        await model.run(resume=[yes])
        assert ledger == ["open", "rollback"]
        assert (await model.answer("5")).content == "5"
    assert ledger == ["open", "rollback", "open", "commit"]


async def test_a_stop_lets_it_close(autojump_clock):
    started, closed = trio.Event(), []

    async def session():
        try:
            yield
        finally:
            await trio.sleep(0.5)
            closed.append(True)

    async def hang(_: Annotated[None, Depends(session)]):
        started.set()
        await trio.sleep_forever()

    async with open_runtime(Agent(Scripted(Call("hang")), tools=[hang])) as runtime:
        run = await runtime.start("Go")
        await started.wait()
        await run.stop()
        assert closed


async def test_a_test_replaces_one_at_any_depth_for_one_block():
    def greeting(name: Annotated[str, Depends(owner)]):
        return f"Hello, {name}"

    async def greet(text: Annotated[str, Depends(greeting)]):
        return text

    async with driving(greet) as model:
        with override(owner, lambda: "Test"):
            (inside,) = await model.run(Call("greet"), user="ann")
        (after,) = await model.run(Call("greet"), user="ann")
    assert (inside.content, after.content) == ("Hello, Test", "Hello, ann")


def from_request(request: fastapi.Request): ...


def from_header(tenant: Annotated[str, fastapi.Header()] = "public"): ...


@pytest.mark.parametrize(
    ("dependency", "words"),
    [
        (from_request, "Nothing can fill `request`"),
        (from_header, "Nothing can fill `tenant`"),
        (swallows, "needs `async def`"),
        ("session", "takes a function"),
    ],
)
def test_one_that_cannot_work_is_refused_at_once(dependency, words):
    def tool(value: Annotated[str, Depends(dependency)]): ...

    with pytest.raises(ConfigurationError, match=words):
        Tool(tool)
