"""The samples of docs/frontends.md, as they stand there, against a server with keys."""

import re

import pytest
import trio

from agui_trio import Agent, Tool, create_app
from agui_trio.server import api_keys
from agui_trio.testing import Call, Scripted, Think
from tests.support.needs import ROOT
from tests.support.official import official_client
from tests.support.serving import serving_app

SAMPLES = re.sub(
    r"^import (.*) from (.*);",
    r"const \1 = await import(\2);",
    "".join(re.findall(r"```js\n(.*?)```", (ROOT / "docs/frontends.md").read_text(), re.S)),
    flags=re.M,
).replace("./rejoin.js", "./flaky.mjs")
VISITS = """
    const { ofAssistantUi, ofTanStack, until } = await import("./chats.mjs");
    const headers = { Authorization: "Bearer k" };
    const visit = {
      assistantUi: () => ofAssistantUi(() => useServerRuntime(url, "t", headers)),
      tanStack: async () => ofTanStack(await openChat(url, "t", headers)),
    }[client];
    const read = async (what) => (await fetch(`${url}/threads/t/${what}`, { headers })).json();

    await (await visit()).say("Look");
    await (await visit()).approve();
    const reloaded = await visit();
    const restored = reloaded.shown();
    reloaded.say("Go on");
    await until(() => reloaded.shown().at(-1)[1] === "Half");
    reloaded.stop();
    let runs;
    do ({ runs } = await read("runs"));
    while (!runs[2].ending);
    const { messages } = await read("messages");
    return [restored, runs.map((run) => [run.ending, run.branch]), messages];
"""


@pytest.mark.parametrize("client", ["assistantUi", "tanStack"])
async def test_a_thread_and_its_approval_come_back_and_it_goes_on_and_is_stopped(client):
    async def look() -> str:
        return "A gull"

    async def model(turn):
        if turn.prompt == "Look":
            await script(turn)
        else:
            await turn.say("Half")
            await trio.sleep_forever()

    script = Scripted([Think("Where?"), Call("look")], "Seen.")
    agent = Agent(model, tools=[Tool(look, approval=True)])
    app = create_app(agent, store="memory", identify=api_keys({"k": "ann"}))
    async with serving_app(app) as url:
        restored, runs, stored = await official_client(SAMPLES + VISITS, url=url, client=client)
    said = ["Look", "Where?", "A gull", "Seen."]
    assert [text for kind, text in restored if kind != "call"] == said
    assert runs == [["paused", "1"], ["finished", "1"], ["stopped", "1"]]
    assert [m["content"] for m in stored if m.get("content")] == [*said, "Go on", "Half"]
