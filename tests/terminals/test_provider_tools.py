"""The tools that a provider runs itself, their citations, and Gemini's arguments in pieces."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agui_trio import Agent, create_app
from agui_trio.middleware import ToolLoop
from tests.support.model import CUT, chat_chunk, chat_end, fake_model
from tests.support.official import official_client
from tests.support.serving import serving_app
from tests.support.streams import results, text

from .apis import ANTHROPIC, CHAT, GEMINI, RESPONSES, Call, named
from .chatting import PAINT, activities, add, calls, chatting, code, contents, rejection

URL = "https://cats.example/a"
SOURCE = {"url": URL, "title": "Cats"}
SEARCH = {
    "type": "server_tool_use",
    "id": "srv_1",
    "name": "web_search",
    "input": {"query": "cats"},
}
HIT = {"type": "web_search_result", **SOURCE, "encrypted_content": "c2VjcmV0"}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": [HIT]}
CITATION = {
    "type": "web_search_result_location",
    **SOURCE,
    "cited_text": "",
    "encrypted_index": "aQ",
}
CITED = [
    {"type": "text", "text": ""},
    {"type": "citations_delta", "citation": CITATION},
    {"type": "text_delta", "text": "They purr."},
]
ITEM = {"type": "web_search_call", "id": "ws_1", "action": {"query": "cats"}}
GROUNDING = {
    "webSearchQueries": ["cats"],
    "groundingChunks": [{"web": {"uri": URL, "title": "Cats"}}],
}
EXECUTED = {"index": 0, "type": "search", "arguments": '{"query": "cats"}'}
SEARCHES = {
    ANTHROPIC.name: ANTHROPIC.stream("Looking.", [SEARCH], [FOUND], CITED),
    RESPONSES.name: [
        *RESPONSES.stream("Looking.", stop=None),
        named("response.output_item.added", item=ITEM),
        named("response.output_item.done", item=ITEM | {"status": "completed"}),
        named(
            "response.output_text.annotation.added", annotation={"type": "url_citation"} | SOURCE
        ),
        *RESPONSES.stream("They purr."),
    ],
    GEMINI.name: GEMINI.stream(
        "Looking.",
        {"toolCall": {"id": "s", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["cats"]}}},
        {"toolResponse": {"id": "s", "toolType": "GOOGLE_SEARCH_WEB"}},
        "They purr.",
        groundingMetadata={"groundingChunks": GROUNDING["groundingChunks"]},
    ),
    CHAT.name: [
        chat_chunk(content="Looking."),
        chat_chunk(executed_tools=[EXECUTED]),
        chat_chunk(executed_tools=[EXECUTED | {"output": "A page"}]),
        chat_chunk(content="They purr.", annotations=[{"url_citation": SOURCE}]),
        *chat_end(),
    ],
}


async def test_a_search_shows_between_the_texts_and_its_sources_outlive_a_restart(api, tmp_path):
    store = f"sqlite:{tmp_path / 'threads.db'}"
    async with chatting(api, SEARCHES[api.name], store=store) as chat:
        assert calls(await chat.send("Cats?")) == []
    assert [m.role for m in chat.messages[1:]] == ["assistant", "activity"] * 2
    assert contents(chat.messages, "assistant") == ["Looking.", "They purr."]
    (tool,) = activities(chat.messages, "provider-tool")
    assert "search" in tool["name"] and tool["status"] == "completed"
    assert "cats" in json.dumps(tool["input"]) and "c2VjcmV0" not in str(chat.messages)
    assert activities(chat.messages, "citations") == [{"citations": [SOURCE]}]
    async with chatting(api, api.stream("There"), store=store) as later:
        await later.send("Says who?")
    assert URL in later.sent()
    other = CHAT if api is not CHAT else GEMINI
    async with chatting(other, other.stream("There"), store=store) as elsewhere:
        await elsewhere.send("Says who?")
    assert URL in elsewhere.sent() and "c2VjcmV0" not in elsewhere.sent()


async def test_the_official_client_takes_the_activities_and_sends_the_thread_back():
    async with fake_model(SEARCHES["anthropic"], ANTHROPIC.stream("There")) as model:
        agent = Agent(ANTHROPIC.terminal("m", base_url=model.url))
        async with serving_app(create_app(agent, store="memory")) as url:
            kinds = await official_client(
                """
                const agent = agentAt(url, "t");
                const source = {type: "data", value: "AAAA", mimeType: "video/mp4"};
                await say(agent, [{type: "video", source}]);
                await say(agent, "Says who?");
                return agent.messages.map((message) => message.activityType ?? message.role);
                """,
                url=url,
            )
    first = ["user", "assistant", "provider-tool", "assistant", "citations", "attachment-left-out"]
    assert kinds == [*first, "user", "assistant"]
    assert FOUND in model.requests[1].body["messages"][1]["content"]


async def test_anthropic_gets_its_answer_back_block_for_block_even_after_a_pause():
    adding = Call("add", ('{"a": 1, "b": 2}',))
    first = ANTHROPIC.stream("Looking.", [SEARCH], stop="pause_turn")
    answers = first, ANTHROPIC.stream([FOUND], CITED, "\n", adding), ANTHROPIC.stream("3")
    async with chatting(ANTHROPIC, *answers, tools=[add]) as chat:
        assert results(await chat.send("Cats?")) == ["3"]
    assert chat.bodies[2]["messages"][1]["content"] == [
        {"type": "text", "text": "Looking."},
        SEARCH,
        FOUND,
        {"type": "text", "text": "They purr.\n", "citations": [CITATION]},
        {"type": "tool_use", "id": "call_1", "name": "add", "input": {"a": 1, "b": 2}},
    ]


async def test_blocks_that_the_provider_refuses_give_way_to_plain_text():
    answers = SEARCHES["anthropic"], rejection("Invalid encrypted_content"), ANTHROPIC.stream("Ok")
    async with chatting(ANTHROPIC, *answers) as chat:
        await chat.send("Cats?")
        assert text(await chat.send("More")) == "Ok"
    assert "They purr." in chat.sent() and "server_tool_use" not in chat.sent()


async def test_text_that_a_layer_has_changed_does_not_come_back_with_the_blocks():
    async def censor(turn, call_next):
        change = {"content": "Removed."}
        turn.messages = [
            m.model_copy(update=change) if m.role == "assistant" else m for m in turn.messages
        ]
        await call_next(turn)

    answers = SEARCHES["anthropic"], ANTHROPIC.stream("Ok")
    async with chatting(ANTHROPIC, *answers, middleware=[ToolLoop(), censor]) as chat:
        await chat.send("Cats?")
        await chat.send("More")
    assert "purr" not in chat.sent()


async def test_a_response_whose_tool_has_run_is_not_asked_for_again():
    async with chatting(ANTHROPIC, [*ANTHROPIC.stream([SEARCH], stop=None), CUT]) as chat:
        assert code(await chat.send("Cats?")) == "MODEL_CUT_OFF"
    assert activities(chat.messages, "provider-tool")[0]["status"] == "started"


async def test_a_tool_that_failed_or_that_nobody_ran_says_so():
    error = FOUND | {
        "content": {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    }
    shell = {"type": "local_shell_call", "id": "l", "call_id": "c", "status": "completed"}
    for api, answer, status in [
        (ANTHROPIC, ANTHROPIC.stream([SEARCH], [error], "No luck."), "failed"),
        (
            RESPONSES,
            [named("response.output_item.done", item=shell), *RESPONSES.stream()],
            "not run",
        ),
    ]:
        async with chatting(api, answer) as chat:
            await chat.send("Go")
        assert activities(chat.messages, "provider-tool")[0]["status"] == status


async def test_geminis_grounding_and_code_are_shown_and_the_code_goes_back():
    script = {
        "executableCode": {"language": "PYTHON", "code": "print(3)"},
        "thoughtSignature": "AAAA",
    }
    output = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "3"}}
    answer = GEMINI.stream(script, output, "Three.", groundingMetadata=GROUNDING)
    async with chatting(GEMINI, answer, GEMINI.stream("Ok")) as chat:
        await chat.send("Count")
        await chat.send("Sure?")
    names = [tool["name"] for tool in activities(chat.messages, "provider-tool")]
    assert names == ["code_execution", "google_search"]
    assert chat.bodies[1]["contents"][1]["parts"][:3] == [script, output, {"text": "Three."}]


async def test_a_citation_that_is_no_web_address_gets_no_link():
    ending = chat_chunk("stop") | {"citations": [URL, "javascript:alert(1)"]}
    async with chatting(CHAT, [chat_chunk(content="So."), ending]) as chat:
        await chat.send("Cats?")
    assert activities(chat.messages, "citations") == [{"citations": [{"url": URL}]}]


def partial_args(value, path="$"):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from partial_args(inner, f"{path}.{key}" if key.isalpha() else f"{path}['{key}']")
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from partial_args(inner, f"{path}[{index}]")
    elif isinstance(value, str):
        yield from ({"jsonPath": path, "stringValue": c, "willContinue": True} for c in value)
        yield {"jsonPath": path, "stringValue": ""}
    elif value is None:
        yield {"jsonPath": path, "nullValue": "NULL_VALUE"}
    else:
        yield {"jsonPath": path, "boolValue" if isinstance(value, bool) else "numberValue": value}


def in_pieces(arguments):
    pieces = [{"name": "paint"}, *({"partialArgs": [argument]} for argument in arguments)]
    return [*({"functionCall": p | {"willContinue": True}} for p in pieces), {"functionCall": {}}]


_KEYS = st.sampled_from(["a", "b", "a.b", "é 1"])
_VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1.5, "", 'a"\\\n😀']),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(_KEYS, inner, min_size=1),
    max_leaves=6,
)


@settings(max_examples=40, derandomize=True)
@given(arguments=st.dictionaries(_KEYS, _VALUES))
async def test_partial_args_stream_as_the_arguments(arguments):
    pieces = in_pieces(partial_args(arguments))
    async with chatting(GEMINI, GEMINI.stream(*pieces, *pieces)) as chat:
        events = await chat.send("Paint", tools=[PAINT])
    assert calls(events) == [("paint", arguments)] * 2
    assert sum(event.type == "TOOL_CALL_ARGS" for event in events) >= 2 * (len(arguments) + 1)


@pytest.mark.parametrize(
    "paths", [("$.a.x", "$.b", "$.a.y"), ("$.a[1]",), ("$.a[0]", "$.a.x"), ("a",)]
)
async def test_partial_args_that_cannot_be_joined_are_an_error_and_no_call(paths):
    pieces = in_pieces({"jsonPath": path, "numberValue": 1} for path in paths)
    async with chatting(GEMINI, GEMINI.stream(*pieces)) as chat:
        assert code(await chat.send("Paint", tools=[PAINT])) == "MODEL_BAD_RESPONSE"
