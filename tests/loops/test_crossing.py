"""`on_asyncio` and `on_trio`, from both sides."""

import asyncio
import contextvars
import inspect
import threading
import time

import anyio
import pytest
import sniffio
import trio

from agui_trio import on_asyncio, on_trio
from agui_trio.errors import ConfigurationError
from tests.loops.helpers import under_asyncio

colour = contextvars.ContextVar("colour")


async def where(mark: str = "") -> tuple:
    """Says where it ran."""
    return sniffio.current_async_library(), colour.get(None), mark


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_each_runs_on_its_loop_with_the_callers_context(backend):
    async def there_and_back():
        return await on_trio(on_asyncio(on_trio(where)))()

    async def main():
        colour.set("red")
        assert await on_asyncio(where)("a") == ("asyncio", "red", "a")
        assert await on_trio(where)(mark="b") == ("trio", "red", "b")
        assert await on_asyncio(there_and_back)() == ("trio", "red", "")

    anyio.run(main, backend=backend)


def test_the_signature_is_kept_and_a_generator_is_refused():
    async def yields():
        yield

    placed = on_asyncio(where)
    assert (inspect.signature(placed), placed.__doc__) == (inspect.signature(where), where.__doc__)
    with pytest.raises(ConfigurationError, match="does not yield"):
        on_asyncio(yields)


def test_all_trio_runs_share_one_side_loop_and_a_host_lends_its_own():
    @on_asyncio
    async def loop():
        return asyncio.get_running_loop()

    async def hosted():
        assert await on_trio(loop)() is asyncio.get_running_loop()

    assert trio.run(loop) is trio.run(loop)
    asyncio.run(hosted())


@pytest.mark.parametrize("kind", [ValueError, SystemExit])
@pytest.mark.parametrize(("backend", "place"), [("trio", on_asyncio), ("asyncio", on_trio)])
def test_an_exception_crosses_as_itself_and_harms_no_loop(backend, place, kind):
    async def fails():
        raise kind("own")

    async def main():
        with pytest.raises(kind, match="own"):
            await place(fails)()
        assert await place(where)()

    anyio.run(main, backend=backend)


@pytest.mark.parametrize(("backend", "place"), [("trio", on_asyncio), ("asyncio", on_trio)])
def test_a_cancelled_caller_waits_for_the_clean_up(backend, place):
    steps, started = [], threading.Event()

    async def slow():
        try:
            started.set()
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.05)
            steps.append("cleaned up")

    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(place(slow))
            await anyio.to_thread.run_sync(started.wait)
            tasks.cancel_scope.cancel()
        steps.append("went on")

    anyio.run(main, backend=backend)
    assert steps == ["cleaned up", "went on"]


async def test_what_ends_in_spite_of_a_cancellation_keeps_its_result():
    @on_asyncio
    async def finishes():
        await on_trio(cancel)()
        return "paid"

    async def cancel():
        scope.cancel()

    @on_asyncio
    async def stubborn():
        try:
            return await finishes() and await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "paid anyway"

    with trio.CancelScope() as scope:
        result = await stubborn()
    assert result == "paid anyway"


async def test_a_swallowed_cancellation_comes_again(monkeypatch):
    monkeypatch.setattr("agui_trio.loops.crossing.CLEAN_UP_SECONDS", 0.05)

    @on_asyncio
    async def deaf():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(60)

    began = time.monotonic()
    with trio.move_on_after(0.1):
        await deaf()
    assert time.monotonic() - began < 30


async def test_a_cancellation_that_trio_did_not_ask_for_is_an_error():
    @on_asyncio
    async def cancels_itself():
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    with pytest.raises(RuntimeError, match="cancelled by something on asyncio"):
        await cancels_itself()


@under_asyncio
async def test_many_crossings_that_are_cancelled_at_any_point_all_end():
    open_now = set()

    @on_trio
    @on_asyncio
    @on_trio
    async def work(number):
        open_now.add(number)
        try:
            await trio.sleep(0.005)
        finally:
            open_now.remove(number)

    async def impatient(number):
        try:
            await asyncio.wait_for(work(number), number / 5000)
        except TimeoutError:
            assert number not in open_now

    await asyncio.gather(*map(impatient, range(200)))
    assert open_now == set()
