"""The agents that wrote the samples beside this file, and that go on from them."""

import trio

from agui_trio import Agent, Tool, Turn
from agui_trio.middleware import Compaction, HideTools


class Shop:
    """A prompt of `call NAME` makes the model call that tool, and then repeat its result."""

    def __init__(self):
        self.effects = []
        self.requests = []
        helper = Agent(self.model, tools=[self.look_up, Tool(self.refund, approval=True)])
        tools = [
            *(self.look_up, self.ship, self.book, self.add_todo, self.credit_score),
            Tool(self.refund, approval=True),
            helper.as_tool("delegate", "Hand a task over."),
        ]
        self.agents = {
            "default": Agent(self.model, tools=tools, middleware=[HideTools("credit_score")]),
            "brief": Agent(self.model, middleware=[Compaction(600, summariser=self.summarise)]),
        }

    async def model(self, turn):
        self.requests.append(turn.fork())
        results = [message.content for message in turn.history if message.role == "tool"]
        match turn.prompt.split(maxsplit=2):
            case ["call", *_] if results:
                await turn.say(f"Result: {results[-1]}")
            case ["call", "delegate", task]:
                await turn.call("delegate", {"task": task})
            case ["call", name]:
                await turn.think(f"This needs {name}.")
                await turn.call(name, {})
            case ["stall"]:
                await turn.say("Half an ans")
                await trio.sleep_forever()
            case _:
                await turn.say(f"Answer of {turn.run_id}")

    async def summarise(self, turn):
        self.effects.append("summary")
        await turn.say("They spoke of tea.")

    async def look_up(self) -> str:
        self.effects.append("look_up")
        return "Order 5 is paid"

    async def refund(self) -> str:
        self.effects.append("refund")
        return "Refunded"

    async def ship(self) -> None:
        self.effects.append("ship")
        await trio.sleep_forever()

    async def book(self, turn: Turn) -> str:
        city, day = await turn.ask("Where?"), await turn.ask("When?")
        self.effects.append("book")
        return f"Booked {city} for {day}"

    async def add_todo(self, turn: Turn) -> str:
        await turn.update_state(lambda state: state | {"todos": [*state["todos"], "eggs"]})
        turn.note("diet", {"likes": "crème"})
        return "Added"

    async def credit_score(self) -> str:
        return "Score 640"
