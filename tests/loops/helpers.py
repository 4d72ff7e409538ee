import asyncio
import functools

from agui_trio import Agent
from agui_trio.testing import Call, Scripted


def under_asyncio(test):
    """Runs an async test on asyncio, where it may leave no task behind."""

    def run(*args, **named):
        async def main():
            async with asyncio.timeout(30):
                await test(*args, **named)
            assert asyncio.all_tasks() == {asyncio.current_task()}

        asyncio.run(main())

    return functools.wraps(test)(run)


def calling(tool, **options):
    """An agent that calls this tool once, with no arguments."""
    name = getattr(tool, "name", None) or tool.__name__
    return Agent(Scripted(Call(name), "Done."), tools=[tool], **options)


def result_in(reply):
    (result,) = [message.content for message in reply.messages if message.role == "tool"]
    return result
