"""Settings, options, caching, forced tools and continuations."""

import pytest

from agui_trio.middleware import ToolLoop
from agui_trio.terminals import OpenAIChat
from tests.support.streams import text

from .apis import ANTHROPIC, CHAT, GEMINI, RESPONSES, Call, Thought, named
from .chatting import PAINT, add, calls, chatting, code, rejection
from .vendor_types import check_anthropic

SUGGEST = {
    "name": "suggest",
    "description": "",
    "parameters": {
        "type": "object",
        "properties": {
            "ideas": {
                "type": "array",
                "maxItems": 3,
                "items": {"type": "object", "properties": {"title": {"type": "string"}}},
            }
        },
        "required": ["ideas"],
    },
}
IDEAS = '{"ideas": ', '[{"title": "Go"}]}'
SUGGESTED = [("suggest", {"ideas": [{"title": "Go"}]})]
NO_FORCING = rejection("tool_choice: type 'tool' is not supported for this model")


def setting(**attributes):
    async def middleware(turn, call_next):
        for name, value in attributes.items():
            setattr(turn, name, value(turn) if callable(value) else value)
        await call_next(turn)

    return [ToolLoop(), middleware]


FORCING = setting(tool_choice=lambda turn: turn.tools["suggest"])


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        (CHAT, {"max_tokens": 50, "temperature": 0.5, "stop": ["END"], "model": "other"}),
        (RESPONSES, {"max_output_tokens": 50, "temperature": 0.5, "model": "other"}),
        (ANTHROPIC, {"max_tokens": 50, "stop_sequences": ["END"], "model": "other"}),
        (
            GEMINI,
            {
                "generationConfig": {
                    "maxOutputTokens": 50,
                    "temperature": 0.5,
                    "stopSequences": ["END"],
                }
            },
        ),
    ],
    ids=["chat", "responses", "anthropic", "gemini"],
)
async def test_neutral_settings_are_translated_and_a_turns_win(api, expected, caplog):
    settings = {"maxOutputTokens": 50, "temperature": 0.5, "stopSequences": ["END"]}
    middleware = setting(options={"settings": settings, "model": "other"})
    terminal = {"settings": {"maxOutputTokens": 9}}
    async with chatting(api, api.stream("Hi"), middleware=middleware, terminal=terminal) as chat:
        events = await chat.send("Hi")
    assert chat.bodies[0].items() >= expected.items()
    assert events[-1].usage[0].model == "other"
    assert ("has no such settings" in caplog.text) == (api in (RESPONSES, ANTHROPIC))


async def test_a_models_name_cannot_change_the_path():
    middleware = setting(options={"model": "models/../files?x=#"})
    async with chatting(GEMINI, GEMINI.stream("Hi"), middleware=middleware) as chat:
        await chat.send("Hi")
    path = "/v1/models/..%2Ffiles%3Fx%3D%23:streamGenerateContent?alt=sse"
    assert chat.model.requests[0].path == path


async def test_options_merge_at_every_depth_and_tools_add_up():
    thinking = {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}
    terminal = {"options": thinking | {"tools": [{"googleSearch": {}}]}, "settings": {"seed": 1}}
    middleware = setting(options={"generationConfig": {"thinkingConfig": {"thinkingBudget": 9}}})
    options = {"terminal": terminal, "middleware": middleware, "tools": [add]}
    async with chatting(GEMINI, GEMINI.stream("Hi"), **options) as chat:
        await chat.send("Hi")
    assert chat.bodies[0]["generationConfig"] == {
        "seed": 1,
        "thinkingConfig": {"includeThoughts": True, "thinkingBudget": 9},
    }
    assert [*map(list, chat.bodies[0]["tools"])] == [["functionDeclarations"], ["googleSearch"]]
    assert thinking == {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}


def test_openai_itself_gets_the_newer_name_for_the_token_limit():
    assert OpenAIChat("m", settings={"maxOutputTokens": 5}).options == {"max_completion_tokens": 5}


async def test_an_option_that_json_cannot_carry_is_named():
    async with chatting(CHAT, terminal={"options": {"user": object()}}) as chat:
        assert "options" in (await chat.send("Hi"))[-1].message


@pytest.mark.parametrize(
    ("options", "marker"),
    [
        ({}, {"type": "ephemeral"}),
        ({"cache_control": {"ttl": "1h"}}, {"type": "ephemeral", "ttl": "1h"}),
        ({"cache_control": None}, None),
    ],
)
async def test_anthropic_is_asked_to_cache_the_instructions_and_the_conversation(options, marker):
    arguments = {"instructions": "Be brief.", "terminal": {"options": options}}
    async with chatting(ANTHROPIC, ANTHROPIC.stream("Hi"), **arguments) as chat:
        await chat.send("Hi")
    (body,) = chat.bodies
    assert body.get("cache_control") == body["system"][0].get("cache_control") == marker


async def test_eager_input_streaming_is_turned_off_by_the_user_or_by_a_refusal():
    hi, refused = ANTHROPIC.stream("Hi"), rejection("tools.0.eager_input_streaming: not permitted")
    async with chatting(ANTHROPIC, hi, terminal={"eager_input_streaming": False}) as chat:
        await chat.send("Hi", tools=[PAINT])
    assert "eager" not in chat.sent()
    async with chatting(ANTHROPIC, refused, hi) as chat:
        assert text(await chat.send("Hi", tools=[PAINT])) == "Hi"
    assert chat.bodies[0]["tools"][0]["eager_input_streaming"] and "eager" not in chat.sent()


def choice_in(body):
    return body.get("tool_choice") or body["toolConfig"]["functionCallingConfig"]


@pytest.mark.parametrize("choice", ["none", "required", "suggest"])
async def test_a_tool_choice_is_sent_in_the_apis_own_words(api, choice):
    middleware = setting(tool_choice=lambda turn: turn.tools.get(choice, choice))
    async with chatting(api, api.stream(Call("suggest", IDEAS)), middleware=middleware) as chat:
        await chat.send("Ideas?", tools=[SUGGEST, PAINT])
    words = {"none": ["none"], "required": ["required", "any"], "suggest": ["suggest"]}[choice]
    assert any(word in str(choice_in(chat.bodies[0])).lower() for word in words)


async def test_a_model_that_refuses_forcing_makes_the_call_through_structured_output(api):
    structured = api.stream(Thought("Hm"), "\n", *IDEAS)
    async with chatting(api, NO_FORCING, structured, structured, middleware=FORCING) as chat:
        for thread in ("first", "second"):  # the second does not try forcing again
            chat.messages = []
            events = await chat.send("Ideas?", tools=[SUGGEST], thread=thread)
            assert (calls(events), text(events), code(events)) == (SUGGESTED, "", None)
    assert "none" in str(choice_in(chat.bodies[1])).lower()
    assert chat.sent().count('"required":["ideas"]') == 2


async def test_anthropics_output_schema_is_what_its_sdk_would_send():
    from anthropic import transform_schema

    answers = NO_FORCING, ANTHROPIC.stream(*IDEAS)
    async with chatting(ANTHROPIC, *answers, middleware=FORCING) as chat:
        await chat.send("Ideas?", tools=[SUGGEST])
    expected = transform_schema(SUGGEST["parameters"])
    del expected["properties"]["ideas"]["description"]  # the limit, which the tool itself states
    assert chat.bodies[1]["output_config"]["format"]["schema"] == expected


async def test_a_model_without_structured_output_is_asked_in_words(api):
    answers = NO_FORCING, rejection("No such format"), api.stream(Call("suggest", IDEAS))
    async with chatting(api, *answers, middleware=FORCING) as chat:
        assert calls(await chat.send("Ideas?", tools=[SUGGEST, PAINT])) == SUGGESTED
    assert "Answer only by calling the tool suggest." in chat.sent() and "paint" not in chat.sent()


async def test_a_server_that_ignores_forcing_is_asked_again_and_at_last_reported(api):
    prose = api.stream("Well")
    async with chatting(api, prose, api.stream(*IDEAS), middleware=FORCING) as chat:
        assert calls(await chat.send("Ideas?", tools=[SUGGEST])) == SUGGESTED
    async with chatting(api, prose, prose, prose, middleware=FORCING) as chat:
        events = await chat.send("Ideas?", tools=[SUGGEST])
    assert (code(events), calls(events)) == ("MODEL_NO_CALL", [])


async def test_structured_output_that_is_cut_short_is_no_call():
    answers = NO_FORCING, ANTHROPIC.stream(IDEAS[0], stop="limit")
    async with chatting(ANTHROPIC, *answers, middleware=FORCING) as chat:
        assert code(await chat.send("Ideas?", tools=[SUGGEST])) == "MODEL_TRUNCATED"


async def test_forcing_a_tool_suspends_a_thinking_budget():
    terminal = {"options": {"thinking": {"type": "enabled", "budget_tokens": 2000}}}
    answer = ANTHROPIC.stream(Call("suggest", IDEAS))
    async with chatting(ANTHROPIC, answer, middleware=FORCING, terminal=terminal) as chat:
        await chat.send("Ideas?", tools=[SUGGEST])
    assert "thinking" not in chat.bodies[0]


async def test_anthropics_paused_turn_is_sent_back_and_goes_on():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    query = {"type": "input_json_delta", "partial_json": '{"query": "cats"}'}
    paused = ANTHROPIC.stream(
        Thought("Hm", "AAAA"), "Looking. ", [search, query], stop="pause_turn"
    )
    async with chatting(ANTHROPIC, paused, ANTHROPIC.stream("Found.")) as chat:
        events = await chat.send("Cats?")
    assert (text(events), calls(events)) == ("Looking. Found.", [])
    assert events[-1].usage[0].output_tokens == 24
    assert chat.bodies[1]["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hm", "signature": "AAAA"},
        {"type": "text", "text": "Looking. "},
        search | {"input": {"query": "cats"}},
    ]


async def test_geminis_continuation_goes_on_in_the_same_message():
    first = GEMINI.stream("One, ", stop="CONTINUATION", continuationToken="dG9rZW4=")
    async with chatting(GEMINI, first, GEMINI.stream("two.")) as chat:
        await chat.send("Count")
    assert chat.messages[-1].content == "One, two."
    assert chat.bodies[1] == chat.bodies[0] | {"continuationToken": "dG9rZW4="}


async def test_a_turn_that_pauses_for_ever_is_cut_off():
    async with chatting(ANTHROPIC, *[ANTHROPIC.stream("On", stop="pause_turn")] * 21) as chat:
        assert text(await chat.send("Go")).endswith("token limit.]")


@pytest.mark.parametrize(
    ("api", "answer", "words"),
    [
        (GEMINI, [{"promptFeedback": {"blockReason": "OTHER"}}], ""),
        (RESPONSES, [named("response.refusal.delta", delta="No."), *RESPONSES.stream()], "No."),
        (CHAT, [{"choices": [{"delta": {"refusal": "No."}}]}, *CHAT.stream()], "No."),
    ],
    ids=["a blocked prompt", "responses", "chat"],
)
async def test_a_refusal_shows_its_words_and_has_its_code(api, answer, words):
    async with chatting(api, answer) as chat:
        events = await chat.send("Hi")
    assert (text(events), code(events)) == (words, "MODEL_REFUSED")


@pytest.mark.parametrize(
    "slip",
    [{"temperature": 1}, {"max_tokens": "5"}, {"messages": [{"role": "user", "content": [{}]}]}],
)
def test_the_check_against_the_vendors_types_finds_a_slip(slip):
    message = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    body = {"model": "m", "max_tokens": 5, "stream": True, "messages": [message]}
    check_anthropic(body)
    with pytest.raises(AssertionError):
        check_anthropic(body | slip)
