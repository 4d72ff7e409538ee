"""The examples for FastAPI, LangGraph and Pydantic AI, under uvicorn, with the official client."""

import json
import sys
from contextlib import contextmanager

import httpx
import pytest
import trio

from tests.support.model import HANG, chat_call, chat_chunk, chat_end, chat_text, fake_model
from tests.support.official import official_client
from tests.support.processes import Server, free_port


@contextmanager
def uvicorn(app, model, folder, **env):
    port = free_port()
    env |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}
    env |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    command = [sys.executable, "-m", "uvicorn", app, "--port", port]
    with Server(command, port, env=env, cwd=folder) as server:
        yield server.wait_until_ready()
        assert "Traceback" not in server.log


def whole(items, id):
    """With the fields that OpenAI's own SDK expects of each chunk."""
    fields = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "default"}
    items = [chat_chunk(role="assistant"), *items]
    return [fields | item if isinstance(item, dict) else item for item in items]


def calls(name, **arguments):
    chunks = [chat_call(0, "", name, id=f"call-{name}"), chat_call(0, json.dumps(arguments))]
    return [*chunks, *chat_end("tool_calls")]


async def test_the_fastapi_app_keeps_each_users_notes_in_its_own_database(tmp_path):
    answers = [calls("add_note", text="Milk"), calls("list_notes"), chat_text("Noted.")]
    secrets = {"NOTES_PASSWORD": "sesame", "SESSION_SECRET": "for the test"}
    async with fake_model(*answers, calls("list_notes"), chat_text("None.")) as model:
        with uvicorn("examples.fastapi_app.main:app", model, tmp_path, **secrets) as server:
            async with httpx.AsyncClient(base_url=server.url) as http:
                assert (await http.get("/agui/threads")).status_code == 401
                refused = await http.post("/login", json={"user": "ann", "password": "guess"})
                assert refused.status_code == 401
            ann, bob, reloaded = await official_client(
                """
                const post = { method: "POST", headers: { "content-type": "application/json" } };
                async function signedIn(user, route) {
                  const body = JSON.stringify({ user, password: "sesame" });
                  const login = await fetch(`${url}/login`, { ...post, body });
                  const headers = { cookie: login.headers.get("set-cookie").split(";")[0] };
                  const address = `${url}/agui/agent/default/${route}`;
                  return new HttpAgent({ url: address, threadId: "t", headers });
                }
                const ann = await signedIn("ann", "run"), bob = await signedIn("bob", "run");
                const reloaded = await signedIn("ann", "connect");
                await say(ann, "Note milk");
                await say(bob, "My notes?");
                await record(reloaded);
                return [ann, bob, reloaded].map((a) => a.messages.flatMap((m) => m.content || []));
                """,
                url=server.url,
            )
    assert ann == reloaded == ["Note milk", "Kept.", '["Milk"]', "Noted."]
    assert bob == ["My notes?", "[]", "None."]
    offered = model.requests[0].body["tools"][0]["function"]["parameters"]
    assert list(offered["properties"]) == ["text"]


@pytest.mark.parametrize("example", ["langgraph_agent", "pydantic_ai_agent"])
async def test_a_framework_has_tools_state_an_interrupt_across_a_reload_and_stop(example, tmp_path):
    answers = calls("book_table", guests=2), chat_text("See ", "you."), [chat_chunk(content="So")]
    first, second, third = (whole(items, f"chat-{n}") for n, items in enumerate(answers))
    async with fake_model(first, second, [*third, HANG]) as model:
        with uvicorn(f"examples.{example}:app", model, tmp_path) as server:
            seen = await official_client(
                """
                const events = await say(agentAt(url, "t"), "Table for two");
                const page = connectTo(url, "t");
                const { interrupts } = (await record(page)).at(-1).outcome;
                page.url = `${url}/agent/default/run`;
                const payload = { approved: true };
                const resume = [{ interruptId: interrupts[0].id, status: "resolved", payload }];
                events.push(...await record(page, { resume }));
                const state = page.state;
                const stopped = await say(page, "More", {}, (event) => {
                  if (event.type === "TEXT_MESSAGE_CONTENT") stop(url, "t");
                });
                const again = connectTo(url, "t");
                await record(again);
                const said = again.messages.flatMap((message) => message.content || []);
                return { events, interrupts, state, said, ending: stopped.at(-1).outcome.type };
                """,
                url=server.url,
            )
            with trio.fail_after(10):
                await model.left.wait()
    assert seen["said"] == ["Table for two", "Booked.", "See you.", "More", "So"]
    assert (len(seen["interrupts"]), seen["state"]["guests"], seen["ending"]) == (1, 2, "cancelled")
    assert [e for e in seen["events"] if e["type"] == "RAW" or "rawEvent" in e] == []
