"""A client that keeps a thread as a browser does, on an agent whose model is scripted."""

import json
from contextlib import asynccontextmanager

from agui_trio import Agent, open_runtime
from agui_trio.protocol import parse_run_input
from tests.support.model import Answer, fake_model
from tests.support.streams import body, collect, reduced, user

PAINT = {"name": "paint", "description": "Paints the page.", "parameters": {"properties": {}}}


def rejection(words, status=400, **headers):
    content = json.dumps({"error": {"message": words}}).encode()
    return Answer([content], status, {"content-type": "application/json", **headers})


class Chat:
    def __init__(self, runtime, model=None):
        self.runtime = runtime
        self.model = model
        self.messages = []

    @property
    def bodies(self):
        return [request.body for request in self.model.requests]

    def sent(self, index=-1):
        return self.model.requests[index].content.decode()

    async def start(self, content=None, **fields):
        self.messages += [] if content is None else [user(content)]
        return await self.runtime.start(parse_run_input(body(*self.messages, **fields)))

    async def send(self, content=None, **fields):
        """The run's events, checked for order."""
        events = await collect((await self.start(content, **fields)).subscribe())
        self.messages = list(reduced(events, self.messages, fields.get("state")).messages)
        return events


@asynccontextmanager
async def chatting(api, *answers, store="memory", terminal=None, check=True, **agent):
    """On leaving, every answer has been used, and every request has been one that the API takes."""
    async with fake_model(*answers) as model:
        made = api.terminal("m", **{"base_url": model.url, "api_key": "key", **(terminal or {})})
        async with open_runtime(Agent(made, **agent), store=store) as runtime:
            yield Chat(runtime, model)
    assert model.is_rule or not model.answers
    for request in model.requests if check else ():
        api.check(request.body)


def code(events):
    """The error's code, or None if the run finished."""
    return getattr(events[-1], "code", None)


def calls(events):
    """Each call's name and its arguments, joined and parsed."""
    made = [call for m in reduced(events).messages for call in getattr(m, "tool_calls", None) or ()]
    return [(call.function.name, json.loads(call.function.arguments or "{}")) for call in made]


def activities(messages, kind):
    return [m.content for m in messages if m.role == "activity" and m.activity_type == kind]


def contents(messages, role):
    return [message.content for message in messages if message.role == role]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
