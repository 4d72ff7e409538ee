"""An agent that does every kind of work. Like a real model, its own decides by the history alone.

The tools write to a ledger in the working directory, which no kill can take back.
"""

import json
import os
import signal
import time
from contextlib import contextmanager

import trio

from agui_trio import Agent, Tool, Turn
from agui_trio.protocol import calls_of

LEDGER = "ledger"
REPEATABLE = {"look_up", "delegate"}
TOOL_SECONDS = 0.1
WORDS = "one two three four five six seven eight nine ten"

PLANS = {
    "chat": [],
    "shop": [["look_up", "charge", "ship"], ["look_up"]],
    "delegate": [["delegate", "charge"]],
    "return": [["look_up"], ["refund"]],
    "linger": [["wait"]],
    "poison": [["explode"]],
}
"""By prompt: the tools that each completion calls, before the one that answers."""


@contextmanager
def _in_the_ledger(turn, tool):
    def write(moment):
        with open(LEDGER, "a") as ledger:
            ledger.write(json.dumps([turn.thread_id, turn.call_id, tool, moment]) + "\n")

    write("start")
    yield
    write("end")


async def look_up(turn: Turn, task: str) -> str:
    with _in_the_ledger(turn, "look_up"):
        await turn.update_state(lambda state: state | {turn.call_id: "seen"})
        await trio.sleep(TOOL_SECONDS)
    return "done"


async def charge(turn: Turn, task: str) -> str:
    with _in_the_ledger(turn, "charge"):
        await trio.sleep(TOOL_SECONDS)
    return "done"


def ship(turn: Turn, task: str) -> str:
    with _in_the_ledger(turn, "ship"):
        time.sleep(TOOL_SECONDS)
    return "done"


async def refund(turn: Turn, task: str) -> str:
    with _in_the_ledger(turn, "refund"):
        await trio.sleep(TOOL_SECONDS)
    return "done"


async def _until_there_is(name):
    while not os.path.exists(name):
        await trio.sleep(0.02)


async def wait(turn: Turn, task: str) -> str:
    """Until the test makes the file `go`. Its result tells which secrets it was given."""
    with _in_the_ledger(turn, "wait"):
        await _until_there_is("go")
    claims = turn.identity.claims if turn.identity else {}
    given = {"header": turn.headers.get("x-secret"), "prop": turn.forwarded_props, "claim": claims}
    return " ".join(name for name, value in given.items() if value) or "nothing"


async def explode(turn: Turn, task: str) -> None:
    with _in_the_ledger(turn, "explode"):
        await trio.sleep(0.5)  # for the other runs to have begun their attempts too
        os.kill(os.getpid(), signal.SIGKILL)


async def _slowly(write, pieces):
    for piece in pieces:
        await write(piece)
        await trio.sleep(0.02)


def _in_pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


async def model(turn: Turn) -> None:
    plan = PLANS[turn.prompt]
    asked = max(at for at, message in enumerate(turn.messages) if message.content == turn.prompt)
    step = sum(bool(calls_of(message)) for message in turn.messages[asked:])
    await _slowly(turn.think, _in_pieces(WORDS))
    if step == len(plan):
        return await _slowly(turn.say, _in_pieces(WORDS))
    for tool in plan[step]:
        call = await turn.call(tool)
        await _slowly(call.write, _in_pieces('{"task": "shop"}'))
    return None


_TOOLS = [
    *(Tool(function, repeatable=True) for function in (look_up, wait, explode)),
    charge,
    ship,
    Tool(refund, approval=True),
]
agent = Agent(model, tools=[*_TOOLS, Agent(model, tools=_TOOLS).as_tool("delegate", "Shop.")])
