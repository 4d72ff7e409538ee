"""An app for the tests of shutdown. A run's first attempt never ends, unless it is a short one."""

import asyncio
import math

import trio

from agui_trio import Agent, create_app


async def model(turn):
    await turn.say(f"Attempt {turn.attempt}")
    if turn.attempt == 1:
        await trio.sleep(0.3 if turn.prompt == "short" else math.inf)


async def identify(request):
    return "ann"


async def restore_identity(user):
    return await asyncio.sleep(0, user)


agent = Agent(model)
app = create_app(agent, identify=identify, restore_identity=restore_identity, grace=1)
