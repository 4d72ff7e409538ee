"""The MCP toolset against a real server, over stdio and over streamable HTTP."""

import asyncio
import re
import sys
from pathlib import Path

import psutil
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS

from agui_trio.errors import ConfigurationError
from agui_trio.testing import Call
from agui_trio.tools.mcp import MCP, HttpServer, StdioServer
from agui_trio.tools.mcp.connection import RETRY_SECONDS
from agui_trio.tools.mcp.translation import tool_name
from tests.loops.helpers import under_asyncio
from tests.support.model import HANG, Answer, fake_model
from tests.support.processes import Server, free_port

from .helpers import driving, eventually, is_alive
from .mcp_server import NAMES, PNG

SCRIPT = Path(__file__).with_name("mcp_server.py")
TOKEN = "sk-very-secret"
STDIO = StdioServer(sys.executable, [SCRIPT], env={"api_token": TOKEN})
OLDER = StdioServer(sys.executable, [SCRIPT.with_name("older_mcp_server.py")])
PATIENT = {"wait": 60}  # the machine may be busy


def http_process(port):
    return Server([sys.executable, SCRIPT, port], port)


@pytest.fixture(scope="module")
def http():
    with http_process(free_port()) as process:
        process.wait_until_ready()
        yield HttpServer(f"{process.url}/mcp", {"api_token": TOKEN, "WHO": "shared"})


@pytest.fixture(params=["stdio", "http"])
def server(request):
    return STDIO if request.param == "stdio" else request.getfixturevalue("http")


def notices(agent):
    return [event.value for event in agent.events if event.type == "CUSTOM"]


async def whoami(agent, **options):
    (outcome,) = await agent.run(Call("s__whoami"), **options)
    assert outcome.error is None, outcome.content
    return outcome.content.split()


async def test_tools_and_results_of_every_kind_arrive(server, caplog):
    async with driving(MCP({"s": server}, **PATIENT)) as agent:
        assert await agent.text("s__echo", text="é\n\u2028") == "é\n\u2028"
        names = list(agent.turn.tools)
        assert names == [tool_name("s", name) for name in sorted([*NAMES, "letters"])]
        assert "'broken' that is left out" in caplog.text
        for name in NAMES[-4:]:
            assert await agent.text(tool_name("s", name)) == name

        assert await agent.text("s__letters", text="é") == "letters"
        assert await agent.text("s__data") == '{"n":1}'
        assert "[1900000 characters cut]" in await agent.text("s__big")
        words, image = await agent.text("s__picture")
        assert words.text == (
            "A dot.\n[An image was left out, as it is too large.]\n"
            "[Content of type audio/wav was left out.]\ndot: pictures://dot\nA note."
        )
        assert (image.source.value, image.source.mime_type) == (PNG, "image/png")

        assert await agent.refusal("s__fail") == "Error: Bad key [redacted]"
        assert await agent.refusal("s__refuse", code=INVALID_PARAMS) == "Error: Detail [redacted]"
        assert "Detail" not in await agent.refusal("s__refuse", code=INTERNAL_ERROR)
        assert TOKEN not in caplog.text + repr(server)
        assert list(agent.turn.tools) == names


async def test_a_stop_reaches_the_server_and_the_connection_lives_on(server, tmp_path):
    marker = tmp_path / "waiting"
    async with driving(MCP({"s": server}, **PATIENT)) as agent:
        before = await whoami(agent)
        run = await agent.start(Call("s__wait", {"marker": str(marker)}), thread="slow")
        await eventually(marker.exists)
        assert await whoami(agent) == before
        await run.stop()
        await eventually(lambda: not marker.exists())
        assert await whoami(agent) == before


async def test_users_never_share_credentials(server):
    keys = {"ann": "ann-1", "bob": "bob-1"}

    async def credentials(turn):
        return {"who": keys[turn.identity.id]} if turn.identity else None

    async with driving(MCP({"s": server}, credentials={"s": credentials}, **PATIENT)) as agent:

        async def check(user, thread):
            run = await agent.start(Call("s__whoami"), user=user, thread=thread)
            (result,) = (m for m in (await run.wait()).messages if m.role == "tool")
            assert result.content.startswith(keys[user])

        async with trio.open_nursery() as nursery:
            for number, user in enumerate(["ann", "bob"] * 3):
                nursery.start_soon(check, user, str(number))
        keys["ann"] = "ann-2"
        await check("ann", "renewed")

        assert (await agent.call("s__whoami")).error == "UNKNOWN_TOOL"
        assert notices(agent) == []
        await agent.run(user="unknown")
        assert notices(agent) == [{"server": "s"}] and agent.turn.tools == {}


async def test_a_users_own_process_ends_when_idle_and_has_no_host_secrets(monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "secret")
    toolset = MCP({"s": OLDER}, credentials={"s": lambda turn: {}}, idle=0.5, **PATIENT)
    async with driving(toolset) as agent:
        _, first, host_only = await whoami(agent, user="ann")
        assert host_only == "None"
        await eventually(lambda: not is_alive(first))
        assert (await whoami(agent, user="ann"))[1] != first


async def test_renewed_credentials_replace_a_users_process_and_no_one_elses():
    credentials = {"s": lambda turn: {"token": turn.run_id if turn.identity.id == "ann" else "x"}}
    async with driving(MCP({"s": OLDER}, credentials=credentials, **PATIENT)) as agent:
        bobs = await whoami(agent, user="bob")
        _, first, _ = await whoami(agent, user="ann")
        await whoami(agent, user="ann")
        await eventually(lambda: not is_alive(first))
        assert await whoami(agent, user="bob") == bobs


async def test_at_the_limit_an_unused_connection_gives_way_and_a_busy_one_does_not(tmp_path):
    marker = tmp_path / "waiting"
    toolset = MCP({"s": STDIO}, credentials={"s": lambda turn: {}}, max_connections=1, **PATIENT)
    async with driving(toolset) as agent:
        _, anns, _ = await whoami(agent, user="ann")
        busy = await agent.start(Call("s__wait", {"marker": str(marker)}), user="bob")
        await eventually(lambda: marker.exists() and not is_alive(anns))
        await agent.run(user="ann")
        assert notices(agent) == [{"server": "s"}]
        await busy.stop()
        assert (await whoami(agent, user="ann"))[1] != anns


async def test_structured_content_comes_beside_the_text_unless_that_repeats_it(http):
    long = 89470000000000000123
    cases = [
        (["Found one."], {"id": long}, f'Found one.\n{{"id":{long}}}'),
        (
            [f'{{ "id": {long}, "x": 0.1 }}'],
            {"x": 0.1, "id": long},
            f'{{ "id": {long}, "x": 0.1 }}',
        ),
        (["12"], {"result": "12"}, "12"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        ([], {"result": []}, '{"result":[]}'),
    ]
    async with driving(MCP({"s": http}, **PATIENT)) as agent:
        for texts, structured, content in cases:
            assert await agent.text("s__data", texts=texts, structured=structured) == content


async def test_one_test_on_the_arguments_can_gate_every_tool(http):
    toolset = MCP({"s": http}, approval=lambda arguments: arguments["text"] == "risky", **PATIENT)
    async with driving(toolset) as agent:
        assert await agent.text("s__echo", text="safe") == "safe"
        assert await agent.run(Call("s__echo", {"text": "risky"})) == []
        assert (await agent.answer({"approved": True})).content == "risky"


async def test_approval_and_choice_go_by_tool(http):
    approval = {"a/echo": lambda arguments: arguments["text"] == "risky", "b/*": True}
    toolset = MCP({"b": http, "a": http}, only=["*/echo", "a/data"], approval=approval, **PATIENT)
    async with driving(toolset) as agent:
        assert await agent.text("a__echo", text="safe") == "safe"
        assert list(agent.turn.tools) == ["b__echo", "a__data", "a__echo"]
        assert await agent.run(Call("a__echo", {"text": "risky"})) == []
        assert (await agent.answer({"approved": True})).content == "risky"
        assert await agent.run(Call("b__echo", {"text": "safe"})) == []
        assert (await agent.answer({"approved": False})).error == "DECLINED"


@pytest.mark.parametrize(
    "options",
    [{"approval": {"echo": True}}, {"only": ["typo/*"]}, {"credentials": {"typo": dict}}],
)
def test_a_rule_that_names_no_server_is_refused(options):
    with pytest.raises(ConfigurationError, match="The servers are: s"):
        MCP({"s": STDIO}, **options)


async def test_a_process_that_dies_is_replaced_and_the_last_ends_on_cancel():
    with trio.CancelScope() as scope:
        async with driving(MCP({"s": OLDER}, **PATIENT)) as agent:
            assert "may or may not have run" in await agent.refusal("s__crash")
            _, second, _ = await whoami(agent)
            psutil.Process(int(second)).kill()
            await eventually(lambda: not is_alive(second))
            _, third, _ = await whoami(agent)
            scope.cancel()
    assert not is_alive(third)


async def test_an_http_outage_is_a_notice_then_a_tool_error_and_heals():
    port = free_port()
    async with driving(MCP({"s": HttpServer(f"http://127.0.0.1:{port}/mcp")}, **PATIENT)) as agent:
        await agent.run()
        assert notices(agent) == [{"server": "s"}]
        assert "s are unavailable" in agent.turn.instructions[0]
        for _ in range(2):
            with http_process(port) as process, trio.fail_after(90):
                await trio.to_thread.run_sync(process.wait_until_ready)
                while (await agent.call("s__data")).error:
                    await trio.sleep(0.2)
                assert agent.turn.instructions == []
                assert (await agent.call("s__crash")).error == "MCP_UNAVAILABLE"
            assert (await agent.call("s__data")).error == "MCP_UNAVAILABLE"


async def test_servers_that_cannot_start_leave_the_others_working(http, caplog):
    async with fake_model(*[Answer([b"no"], 401)] * 9) as refusing:
        servers = {
            "missing": StdioServer("/no/such/program", [TOKEN]),
            "quits": StdioServer(sys.executable, ["-c", "print('hello')"]),
            "refuses": HttpServer(f"{refusing.url}/?key={TOKEN}"),
            "illegal": HttpServer(refusing.url),
        }
        credentials = {"illegal": lambda turn: {"Authorization": f"{TOKEN}\nx: y"}}
        async with driving(MCP(servers | {"s": http}, credentials=credentials, **PATIENT)) as agent:
            await whoami(agent)
    assert notices(agent) == [{"server": name} for name in servers]
    assert TOKEN not in repr(agent.events) + repr(agent.turn.instructions) + caplog.text
    assert "/no/such/program" in caplog.text


async def test_a_server_that_never_answers_delays_only_the_first_run(mock_clock):
    async with (
        fake_model([HANG]) as silent,
        driving(MCP({"s": HttpServer(silent.url)}, wait=5)) as agent,
    ):
        mock_clock.autojump_threshold = 0.2
        for _ in range(3):
            await agent.run()
            assert notices(agent) == [{"server": "s"}]
        assert 5 <= trio.current_time() < 6


async def test_a_frozen_process_times_out_and_is_replaced(mock_clock, tmp_path):
    marker = tmp_path / "frozen"
    mock_clock.rate = 1
    async with driving(MCP({"s": OLDER}, timeout=600, **PATIENT)) as agent:
        _, frozen, _ = await whoami(agent)
        run = await agent.start(Call("s__freeze", {"marker": str(marker)}))
        await eventually(marker.exists)
        mock_clock.autojump_threshold = 0.01
        assert "took over 600 s" in (await run.wait()).messages[-1].content
        assert (await agent.call("s__whoami")).error == "MCP_UNAVAILABLE"
        mock_clock.autojump_threshold = float("inf")
        mock_clock.jump(RETRY_SECONDS)
        with trio.fail_after(90):
            while (await agent.call("s__whoami")).error:
                await trio.sleep(0.2)
    assert not is_alive(frozen)


NAME = st.text("a_.1é", max_size=4) | st.text("ab", min_size=60, max_size=70)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sets(st.tuples(NAME, NAME), max_size=30))
def test_names_are_valid_and_kept_apart(pairs):
    pairs |= {("a_", "b"), ("a", "_b"), ("a__b", "c"), ("a", "b__c")}
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)


@under_asyncio
async def test_it_works_in_a_program_on_asyncio_with_credentials_from_that_loop(http):
    async def credentials(turn):
        return await asyncio.sleep(0, {"WHO": turn.identity.id})

    async with driving(MCP({"s": http}, credentials={"s": credentials}, **PATIENT)) as agent:
        assert "ann" in await whoami(agent, user="ann")
