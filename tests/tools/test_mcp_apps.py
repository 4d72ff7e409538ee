"""MCP Apps over HTTP, with a real MCP server: the widget's activity, and its requests."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from agui_trio import Agent
from agui_trio.agent import ToolLoop
from agui_trio.errors import ConfigurationError, ToolError
from agui_trio.limits import MAX_EVENT_BYTES
from agui_trio.middleware import HideTools, Intercept
from agui_trio.tools.mcp import MCP, StdioServer
from tests.support.serving import serving
from tests.support.streams import body, connect, live, reduced, results, run, types

from .mcp_apps_server import PAGE

SCRIPT = Path(__file__).with_name("mcp_apps_server.py")


def asking(method, params, server="shop"):
    return {"__proxiedMCPRequest": {"serverHash": server, "method": method, "params": params}}


class Shop:
    """Its model calls the tool that the prompt names, with the arguments that follow."""

    def __init__(self, folder):
        self.http, self.offers, self._calls = None, [], folder / "calls"
        self._calls.touch()

    def tools(self, **options):
        env = {"CALLS": str(self._calls), "api_token": "sk-very-secret"}
        server = StdioServer(sys.executable, [SCRIPT], env=env)
        return MCP({"shop": server}, wait=60, **{"apps": ["shop"], **options})

    @property
    def calls(self):
        return self._calls.read_text().split()

    async def model(self, turn):
        self.offers.append(list(turn.tools))
        if turn.history[-1].role == "user":
            await turn.call(*turn.prompt.split(" ", 1))

    @asynccontextmanager
    async def open(self, agents):
        async with serving(agents) as self.http:
            yield

    async def ask(self, method, params, *messages, server="shop", agent="default", **fields):
        props, path = asking(method, params, server), f"/agent/{agent}/run"
        events = await run(self.http, *messages, forwardedProps=props, path=path, **fields)
        assert types(events) == ["RUN_STARTED", "RUN_FINISHED"]
        assert events[-1].outcome is None
        return events[-1].result

    async def call(self, name, arguments=None, *messages, **fields):
        return await self.ask(
            "tools/call", {"name": name, "arguments": arguments}, *messages, **fields
        )

    async def read(self, uri, **fields):
        return await self.ask("resources/read", {"uri": uri}, **fields)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def widgets(events):
    return [m.content for m in reduced(events).messages if m.role == "activity"]


def is_refused(result, why="no such tool"):
    return result["isError"] and why in result["error"] and why in result["content"][0]["text"]


async def test_a_widget_is_drawn_stored_and_answered_without_the_model_or_the_log(shop):
    async with shop.open(Agent(shop.model, tools=[shop.tools()])):
        events = await run(shop.http, 'shop__show_cart {"size": 3}')
        assert shop.offers[0] == ["shop__admin", "shop__older", "shop__pay", "shop__show_cart"]
        assert types(events)[-3:] == ["TOOL_CALL_RESULT", "ACTIVITY_SNAPSHOT", "RUN_FINISHED"]
        (widget,) = widgets(events)
        assert widgets(await connect(shop.http)) == [widget]
        result = widget.pop("result")
        assert result["structuredContent"] == {
            "drawn": True,
            "token": "Bearer [redacted]",
            "pad": "xxx",
        }
        assert result["_meta"]["view"] == "show_cart"
        assert widget == {
            "resourceUri": PAGE,
            "serverHash": "shop",
            "serverId": "shop",
            "toolInput": {"size": 3},
        }

        log, asked = (await shop.http.get("/threads/t1/events")).json(), len(shop.offers)
        (page,) = (await shop.read(PAGE))["contents"]
        assert (page["text"], page["mimeType"]) == ("<p>Été</p>", "text/html;profile=mcp-app")
        assert page["_meta"]["ui"]["csp"]["resourceDomains"] == ["cdn.example"]
        history = [*reduced(events).messages, "shop__pay {}"]
        refreshed = await shop.call("refresh", None, *history, state={"n": 1})
        assert refreshed["structuredContent"] == {"items": 2}
        assert is_refused(await shop.call("pay", {"amount": "lots"}), "amount")
        assert (await shop.http.get("/threads/t1/events")).json() == log
        assert len(shop.offers) == asked

        assert results(await run(shop.http, "shop__refresh {}"))[0].startswith("Error: There is no")
        assert widgets(await run(shop.http, 'shop__pay {"amount": 1}', thread="plain")) == []
        assert len(widgets(await run(shop.http, "shop__older {}", thread="older"))) == 1
        assert shop.calls == ["show_cart", "refresh", "pay", "older"]


async def test_a_widget_has_all_of_a_result_that_is_cut_for_the_model_up_to_a_frames_size(shop):
    async with shop.open(Agent(shop.model, tools=[shop.tools()])):
        events = await run(shop.http, 'shop__show_cart {"size": 200000}')
        assert "characters cut" in results(events)[0]
        assert len(widgets(events)[0]["result"]["structuredContent"]["pad"]) == 200_000

        prompt = f"shop__show_cart {json.dumps({'size': MAX_EVENT_BYTES})}"
        events = await run(shop.http, prompt, thread="larger")
        assert results(events)[0].startswith("show_cart")
        assert (widgets(events), events[-1].type) == ([], "RUN_FINISHED")


async def test_a_widget_gets_round_no_filter_visibility_or_approval(shop):
    tools = shop.tools(
        only=["shop/show_cart", "shop/refresh", "shop/pay"],
        approval={"shop/pay": lambda arguments: arguments["amount"] > 10},
    )
    async with shop.open(Agent(shop.model, tools=[tools])):
        assert is_refused(await shop.call("admin"))
        assert is_refused(await shop.call("show_cart"))
        assert is_refused(await shop.call("refresh", server="other"))
        assert is_refused(await shop.read("ui://shop/admin.html"))
        assert is_refused(await shop.read("secrets://keys"))
        assert is_refused(await shop.call("pay", {"amount": 11}), "approval")

        paused = await run(shop.http, 'shop__pay {"amount": 11}')
        (interrupt,) = paused[-1].outcome.interrupts
        yes = [{"interruptId": interrupt.id, "status": "resolved", "payload": {"approved": True}}]
        history = reduced(paused).messages
        props = asking("tools/call", {"name": "pay", "arguments": {"amount": 11}})
        (refusal,) = await run(shop.http, *history, resume=yes, forwardedProps=props)
        assert refusal.code == "UNKNOWN_INTERRUPT"
        assert shop.calls == []

        assert (await shop.call("pay", {"amount": 10}, *history))["content"][0]["text"] == "Paid 10"
        assert results(await run(shop.http, *history, resume=yes))[0].startswith("Paid 11")

        props = asking("prompts/get", {})
        response = await shop.http.post("/", json=body(forwardedProps=props))
        assert response.status_code == 400
        assert "resources/read" in response.json()["message"]


async def test_the_agents_layers_bind_a_widget_as_they_bind_the_model(shop):
    async def without_refresh(turn, call_next):
        turn.tools.pop("shop__refresh", None)
        await call_next(turn)

    async def refuse(invocation, call_next):
        raise ToolError("Not today.")

    async def censor(invocation, call_next):
        await call_next(invocation)
        return "[Censored]"

    def blank(event):
        is_result = event.type == "TOOL_CALL_RESULT"
        return event.model_copy(update={"content": "[Blank]"}) if is_result else event

    async def twice(turn, call_next):
        await call_next(turn)
        await call_next(turn)

    tools = [shop.tools()]
    options = {
        "before": {"middleware": [without_refresh]},
        "after": {"middleware": [ToolLoop(), without_refresh]},
        "refusing": {"tool_middleware": [refuse]},
        "twice": {"middleware": [twice]},
        "[Censored]": {"tool_middleware": [censor]},
        "[Blank]": {"middleware": [Intercept(blank)]},
        "[Hidden]": {"middleware": [HideTools("shop__refresh", "shop__show_cart")]},
    }
    agents = {name: Agent(shop.model, tools=tools, **given) for name, given in options.items()}
    agents["parent"] = Agent(shop.model, tools=[agents["before"].as_tool("helper", "Helps.")])
    async with shop.open(agents):
        assert is_refused(await shop.call("refresh", agent="before"))
        assert is_refused(await shop.call("refresh", agent="after"))
        assert is_refused(await shop.call("refresh", agent="parent"))
        assert is_refused(await shop.call("refresh", agent="refusing"), "Not today.")
        await shop.call("refresh", agent="twice")
        assert shop.calls == ["refresh"]

        for shown in ["[Censored]", "[Blank]", "[Hidden]"]:
            answer = await shop.call("refresh", agent=shown)
            assert answer == {"content": [{"type": "text", "text": shown}]}
            path = f"/agent/{shown}/run"
            events = await run(shop.http, "shop__show_cart {}", thread=shown, path=path)
            assert (results(events), widgets(events)) == ([shown], [])

        prompt = 'helper {"task": "shop__show_cart {}"}'
        events = await run(shop.http, prompt, path="/agent/parent/run")
        assert results(events)[0].startswith("show_cart")
        assert widgets(events) == []


async def test_a_widget_is_answered_while_its_thread_is_busy(shop):
    async def ponder(turn):
        await turn.say("Hm")
        await trio.sleep_forever()

    async with shop.open(Agent(ponder, tools=[shop.tools()])), live(shop.http, body("Hi")) as reply:
        await reply.until("TEXT_MESSAGE_CONTENT")
        assert (await shop.call("refresh"))["structuredContent"] == {"items": 2}
        assert (await shop.http.post("/agent/default/stop/t1", json={})).json() == {"stopped": True}


async def test_a_server_that_apps_does_not_name_is_for_the_model_alone(shop):
    async with shop.open(Agent(shop.model, tools=[shop.tools(apps=[])])):
        events = await run(shop.http, "shop__show_cart {}")
        assert '"drawn":false' in results(events)[0]
        assert widgets(events) == []
        assert "shop__refresh" not in shop.offers[0]
        assert is_refused(await shop.call("pay", {"amount": 1}))
        assert is_refused(await shop.read(PAGE))
    with pytest.raises(ConfigurationError, match="`apps` names no server: 'shpo'"):
        shop.tools(apps=["shpo"])
