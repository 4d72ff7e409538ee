"""The demo agent, and some scenes that a test steps through."""

from pathlib import Path
from typing import Annotated, Literal

import trio
from ag_ui.core import TokenUsage
from pydantic import AfterValidator, BaseModel

from agui_trio import Agent, Tool, ToolError, Turn
from agui_trio.demo import demo_agent
from agui_trio.demo.surfaces import show_surface
from agui_trio.demo.tools import refund
from agui_trio.protocol import text_of

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>**<i>x</i>**'
MARKDOWN = """# Sums

```python
x**2 + y**2
```

| Item | Price |
|---|--:|
| Tea | 3 |

[Docs](https://docs.example/) [bad](javascript:alert(1)) ![pixel](https://docs.example/p.png)
"""


def _even(number):
    if number % 2:
        raise ValueError("tables are for an even number")
    return number


class Booking(BaseModel):
    meal: Literal["lunch", "dinner"]
    guests: Annotated[int, AfterValidator(_even)]
    extras: list[Literal["cake", "wine"]]
    note: str | None = None


async def book(turn: Turn) -> Booking:
    return await turn.ask("Which table?", Booking)


async def broken(text: str) -> str:
    raise ToolError("The disk is full.")


async def _wait_for_cue(turn):
    """Until the test creates the file that the prompt names."""
    while not Path(turn.prompt.split()[-1]).exists():
        await trio.sleep(0.02)


async def _research(turn):
    turn.usage.append(TokenUsage(model="small", input_tokens=30, output_tokens=4))
    await trio.sleep(0.1)
    await turn.say("Found it.")


async def _scenes(turn):
    scene, last = turn.prompt.split()[0], turn.history[-1]
    if last.role == "tool" and scene != "retry":
        return await turn.say(f"Heard: {text_of(last)}")
    match scene:
        case "ponder":
            await turn.think("First half.")
            await _wait_for_cue(turn)
            await turn.think(" Second half.")
            await turn.say("Pondered.")
        case "pause":
            await turn.say("Before.")
            await _wait_for_cue(turn)
            await turn.say(" After.")
        case "paint":
            await turn.say("Before.")
            await _wait_for_cue(turn)
            await turn.call("set_color", {"color": "teal"})
        case "retry":
            if last.role != "user":
                await _wait_for_cue(turn)
            await show_surface(turn)
        case "sketch":
            await turn.call("render_a2ui", '{"surfaceId": "s", "components": [')
            await trio.sleep_forever()
        case "markup":
            await turn.think(MARKUP)
            await turn.say(MARKUP)
            await turn.activity(MARKUP, {MARKUP: MARKUP})
            await turn.set_state({MARKUP: MARKUP})
            await turn.ask(MARKUP)
        case "markdown":
            await turn.say(MARKDOWN)
        case "shuffle":
            for state in ({"a/b": [1, 2, 3], "gone": 1}, {"a/b": [0, 1, 2, 3]}, {"a/b": [0, 9]}):
                await turn.set_state(state)
            await turn.say("Shuffled.")
        case "twice":
            for order in ("A-1", "B-2"):
                await turn.call("refund", {"order": order, "amount": 5})
        case "book":
            await turn.call("book", {})
        case "delegate":
            turn.usage.append(TokenUsage(model="large", input_tokens=1200, output_tokens=50))
            await turn.call("researcher", {"task": "Look it up"})
            await turn.call("broken", {"text": "long " * 2000})
        case "busywork":
            for _ in range(12):
                await turn.call("broken", {"text": "short"})
        case "crash":
            await turn.say("Half a")
            raise RuntimeError("a secret")
    return None


_SCENES = (
    *("ponder", "pause", "paint", "retry", "sketch", "markup", "markdown", "shuffle"),
    *("twice", "book", "delegate", "busywork", "crash"),
)
_researcher = Agent(_research).as_tool("researcher", "Looks things up.")
_scripted = Agent(_scenes, tools=[Tool(refund, approval=True), book, broken, _researcher])


async def agent(turn):
    is_scene = turn.prompt.startswith(_SCENES) and not turn.ephemeral
    await (_scripted if is_scene else demo_agent)(turn)


several = {"default": agent, "an other": demo_agent}
