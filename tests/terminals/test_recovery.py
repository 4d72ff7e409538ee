"""No refusal of one part, and no empty answer, leaves a thread stuck or a user without a word."""

from itertools import pairwise

import pytest

from agui_trio import Agent, Turn
from agui_trio.terminals import Fallback
from agui_trio.testing import Scripted
from tests.support.model import fake_model
from tests.support.streams import results, text

from .apis import CHAT, GEMINI, RESPONSES, SIGNATURE, Call, Thought
from .chatting import PAINT, activities, add, calls, chatting, code, rejection
from .test_attachments import BYTES, IMAGE, part
from .test_requests import FORCING, IDEAS, SUGGEST, SUGGESTED

ADDING = Call("add", ('{"a": 1, "b": 2}',))
NO_RETRIES = {"retries": 0}


def refusing(suspect, refusal, answer):
    return lambda request: refusal if suspect in request.content.decode() else answer


@pytest.mark.parametrize(
    ("refusal", "refusals"),
    [
        (rejection("No endpoints found that support image input", 404), 1),
        (rejection("this model is missing data required for image input", 500), 1),
        (rejection("messages[0].content must be a string"), 2),
        (rejection("", 413), 1),
        ([{"error": {"code": 400, "message": "no images"}}], 1),
    ],
    ids=["404", "500", "unexplained", "too large", "in the stream"],
)
async def test_an_image_on_a_text_only_model_is_left_out_and_soon_not_tried(api, refusal, refusals):
    server = refusing(BYTES, refusal, api.stream("Text only"))
    async with chatting(api, server, terminal=NO_RETRIES) as chat:
        for content in ([IMAGE], "Two", "Three", "Four"):
            assert text(await chat.send(content)) == "Text only"
    assert len(chat.bodies) == 4 + refusals
    assert len(activities(chat.messages, "attachment-left-out")) == 1


async def test_a_failure_that_passes_by_itself_does_not_cost_the_thread_its_image(autojump_clock):
    answers = *[rejection("oops", 500)] * 3, CHAT.stream("One"), CHAT.stream("Two")
    async with chatting(CHAT, *answers) as chat:
        assert [text(await chat.send(content)) for content in ([IMAGE], "Again")] == ["One", "Two"]
    assert BYTES in chat.sent()


async def test_only_the_part_at_fault_is_left_out():
    pdf = part("document", "JVBERi0x", "application/pdf")
    server = refusing("JVBERi0x", rejection("Bad"), RESPONSES.stream(Thought("Hm"), "Seen"))
    async with chatting(RESPONSES, server) as chat:
        await chat.send("Hi")
        assert text(await chat.send([IMAGE, pdf])) == "Seen"
    assert BYTES in chat.sent() and SIGNATURE in chat.sent()


async def test_two_parts_at_fault_are_both_found():
    def server(request):
        refused = BYTES in request.content.decode() or request.body.get("tool_choice") != "none"
        return rejection("No endpoints found", 404) if refused else CHAT.stream(*IDEAS)

    async with chatting(CHAT, server, middleware=FORCING) as chat:
        assert calls(await chat.send([IMAGE], tools=[SUGGEST])) == SUGGESTED


async def test_when_nothing_helps_the_first_error_stands_and_nothing_is_given_up():
    refusals = [rejection("no such model", 404), *[rejection("other")] * 7]
    pdf = part("document", BYTES, "application/pdf")
    answer = CHAT.stream(Call("suggest", IDEAS))
    async with chatting(CHAT, *refusals, answer, middleware=FORCING) as chat:
        assert code(await chat.send([IMAGE, pdf], tools=[SUGGEST])) == "MODEL_NOT_FOUND"
        await chat.send("Again", tools=[SUGGEST])
    assert chat.sent().count(BYTES) == 2 and "suggest" in str(chat.bodies[-1]["tool_choice"])
    assert not activities(chat.messages, "attachment-left-out")


@pytest.mark.parametrize(
    ("refusal", "forced_again"),
    [
        (rejection("No endpoints found that support the provided 'tool_choice' value", 404), False),
        (rejection("Something unrelated"), True),
    ],
)
async def test_only_a_refusal_of_forcing_turns_it_off_for_other_threads(refusal, forced_again):
    second = CHAT.stream(Call("suggest", IDEAS)) if forced_again else CHAT.stream(*IDEAS)
    async with chatting(CHAT, refusal, CHAT.stream(*IDEAS), second, middleware=FORCING) as chat:
        for thread in "ab":
            chat.messages = []
            assert calls(await chat.send("Ideas?", tools=[SUGGEST], thread=thread)) == SUGGESTED
    assert (chat.bodies[2]["tool_choice"] != "none") == forced_again


@pytest.mark.parametrize("tool", ["stock", "paint"], ids=["a change of state", "no result"])
async def test_a_server_that_takes_no_user_message_after_a_result_gets_none(tool):
    async def stock(turn: Turn) -> str:
        await turn.set_state({"items": ["tea"]})
        return "stocked"

    def server(request):
        roles = [message["role"] for message in request.body["messages"]]
        if ("tool", "user") in pairwise(roles):
            return rejection("Unexpected role 'user' after role 'tool'")
        return CHAT.stream("Fine" if "tool" in roles else Call(tool))

    async with chatting(CHAT, server, tools=[stock]) as chat:
        for words in ("One", "Two", "Three"):
            assert code(await chat.send(words, tools=[PAINT])) is None
    assert len(chat.bodies) == (5 if tool == "stock" else 4)  # one of them was refused
    assert ("tea" in chat.sent()) == (tool == "stock")


@pytest.mark.parametrize(
    "steps", [(), ("\n ",), (Thought("Hm"),)], ids=["none", "blank", "thought"]
)
async def test_an_empty_answer_is_tried_again_then_elsewhere_then_named(autojump_clock, api, steps):
    nothing = api.stream(*steps)
    async with chatting(api, nothing, api.stream("Now"), nothing, nothing, nothing) as chat:
        events = await chat.send("One")
        assert (text(events), events[-1].usage[0].output_tokens) == ("Now", 24)
        assert code(await chat.send("Two")) == "MODEL_EMPTY"
    async with fake_model(nothing) as model:
        first = api.terminal("m", base_url=model.url, retries=0)
        assert (await Agent(Fallback(first, Scripted("Spare"))).run("Hi")).text == "Spare"


async def test_silence_is_a_fair_answer_to_results(api):
    async def stock(turn: Turn) -> str:
        await turn.set_state({"items": ["tea"]})
        return "stocked"

    async with chatting(api, api.stream(Call("stock")), api.stream(), tools=[stock]) as chat:
        assert code(await chat.send("Tea")) is None


BAD_CALL = {"error": {"type": "invalid_request_error", "code": "tool_use_failed"}}


@pytest.mark.parametrize(
    ("api", "fumble"),
    [
        (CHAT, [*CHAT.stream(Thought("Hm"), stop=None), BAD_CALL]),
        (CHAT, rejection("tool_use_failed")),
        (GEMINI, GEMINI.stream(stop="MALFORMED_FUNCTION_CALL")),
    ],
    ids=["in the stream", "as a 400", "gemini"],
)
async def test_a_call_that_the_provider_rejects_gets_another_try(autojump_clock, api, fumble):
    async with chatting(api, fumble, api.stream(Call("paint"))) as chat:
        assert calls(await chat.send("Paint", tools=[PAINT])) == [("paint", {})]


async def test_there_is_no_other_try_once_a_call_is_out():
    async with chatting(CHAT, [*CHAT.stream(ADDING, stop=None), BAD_CALL], tools=[add]) as chat:
        events = await chat.send("Sum")
    assert code(events) == "MODEL_REJECTED" and "3" not in results(events)
