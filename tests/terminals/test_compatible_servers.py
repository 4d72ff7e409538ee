"""The many ways in which servers bend OpenAI's Chat Completions API."""

import gzip
import json

import pytest

from tests.support.model import HANG, Answer, chat_chunk, chat_end, chat_text
from tests.support.streams import results, text

from .apis import CHAT
from .chatting import PAINT, add, calls, chatting, code, contents, rejection

ONE, TWO = '{"a": 1, "b": 2}', '{"a": 3, "b": 4}'


def piece(arguments=None, name=None, **fields):
    return chat_chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


TWO_CALLS = {
    "interleaved": [
        piece(ONE[:5], "add", index=0, id="x"),
        piece(TWO[:5], "add", index=1, id="y"),
        chat_chunk(reasoning="Meanwhile"),
        piece(ONE[5:], index=0),
        piece(TWO[5:], index=1),
    ],
    "no index": [piece(ONE[:5], "add", id="x"), piece(ONE[5:]), piece(TWO, "add", id="y")],
    "no index, interleaved by id": [
        piece(ONE[:5], "add", id="x"),
        piece(TWO, "add", id="y"),
        piece(ONE[5:], id="x"),
    ],
    "no index or id": [piece(ONE, "add"), piece(TWO[:5], "add"), piece(TWO[5:])],
    "one index, new ids": [
        piece(ONE, "add", index=0, id="x"),
        piece(TWO[:5], "add", index=0, id="y"),
        piece(TWO[5:], index=0),
    ],
    "one index, new ids, names late": [
        piece(ONE, "add", index=0, id="x"),
        piece("", index=0, id="y"),
        piece(TWO, "add", index=0),
    ],
    "one id for both": [piece(ONE, "add", index=0, id="x"), piece(TWO, "add", index=1, id="x")],
    "id and name in every piece": [
        piece(ONE[:5], "add", index=0, id="x"),
        piece(ONE[5:], "add", index=0, id="x"),
        piece(TWO, "add", index=1, id="y"),
    ],
    "a new id in every piece": [
        piece(ONE[:5], "add", index=0, id="x"),
        piece(ONE[5:], "", index=0, id="z"),
        piece(TWO, "add", index=1, id="y"),
    ],
    "the name comes late": [
        piece(ONE[:5], index=0, id="x"),
        piece(ONE[5:], "add", index=0),
        piece(TWO, "add", index=1, id="y"),
    ],
    "one index, no ids": [piece(ONE, "add", index=0), piece(TWO, "add", index=0)],
    "one index, one id": [piece(ONE, "add", index=0, id="x"), piece(TWO, "add", index=0, id="x")],
    "one index, one id, in pieces": [
        *(piece(text, name, index=0, id="x") for text, name in [("", "add"), (ONE, None)]),
        *(piece(text, name, index=0) for text, name in [("", "add"), (TWO[:1], ""), (TWO[1:], "")]),
    ],
    "the name in every piece, and an empty last one": [
        *(piece(text, "add", index=0) for text in (ONE[:5], ONE[5:], "")),
        *(piece(text, "add", index=1) for text in (TWO, "")),
    ],
    "a call summed up at its end": [
        *(piece(text, "add", index=0, id="x") for text in (ONE[:5], ONE[5:], ONE)),
        piece(TWO, "add", index=1, id="y"),
    ],
    "arguments as an object": [
        piece(json.loads(ONE), "add", index=0, id="x"),
        piece(json.loads(TWO), "add", index=1, id="y"),
    ],
}


@pytest.mark.parametrize("pieces", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_each_call_keeps_its_own_fragments(pieces):
    async with chatting(CHAT, [*pieces, *chat_end()], CHAT.stream("Ok"), tools=[add]) as chat:
        events = await chat.send("Sums")
    assert calls(events) == [("add", json.loads(ONE)), ("add", json.loads(TWO))]
    assert sorted(results(events)) == ["3", "7"]


async def test_a_call_that_never_gets_a_name_is_an_error():
    async with chatting(CHAT, [piece(ONE, index=0, id="x"), *chat_end()]) as chat:
        assert code(await chat.send("Sum")) == "MODEL_BAD_RESPONSE"


SSE = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "eos"}]}\r\n\r\n'
WHOLE = b'{\n"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]\n}'
GREETINGS = {
    "no [DONE]": [SSE],
    "no [DONE], left open": [SSE, HANG],
    "no finish reason": [chat_chunk(content="Hi"), b"data: [DONE]\n\n"],
    "gzip": Answer([gzip.compress(SSE)], headers={"content-encoding": "gzip"}),
    "another content type": Answer([SSE], headers={"content-type": "text/plain"}),
    "not streamed": Answer([WHOLE[:9], WHOLE[9:]], headers={"content-type": "application/json"}),
    "odd usage": [SSE, {"usage": {"prompt_tokens": -1, "completion_tokens": "many"}}],
}


@pytest.mark.parametrize("answer", GREETINGS.values(), ids=GREETINGS)
async def test_an_answer_in_an_odd_wrapping_is_read(answer, autojump_clock):
    async with chatting(CHAT, answer) as chat:
        events = await chat.send("Hi")
    assert (text(events), code(events)) == ("Hi", None)


async def test_fields_that_a_server_names_in_a_rejection_are_changed():
    answers = (
        rejection("'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        rejection("stream_options: extra inputs are not permitted", 422),
        CHAT.stream("Hi"),
    )
    async with chatting(CHAT, *answers, terminal={"settings": {"maxOutputTokens": 5}}) as chat:
        assert text(await chat.send("Hi")) == "Hi"
    assert chat.bodies[0]["max_tokens"] == chat.bodies[2]["max_completion_tokens"] == 5
    assert not {"max_tokens", "stream_options"} & set(chat.bodies[2])


async def test_a_piece_that_opens_an_inner_object_is_no_new_call():
    pieces = [piece(text, "paint", index=0) for text in ('{"a": ', '{"b": 1}', "}")]
    async with chatting(CHAT, [*pieces, *chat_end()]) as chat:
        assert calls(await chat.send("Go", tools=[PAINT])) == [("paint", {"a": {"b": 1}})]


@pytest.mark.parametrize(
    ("written", "thoughts", "answer"),
    [
        ("\n<think>\nIs 1 <2</b>?</think>\n\nYes.", ["Is 1 <2</b>?"], "Yes."),
        ("<think>\n\n</think>\n\nUse <think>.", [], "Use <think>."),
        (" <thin ice>", [], " <thin ice>"),
        ("<thi", [], "<thi"),
        ("A <think>b</think>", [], "A <think>b</think>"),
    ],
)
async def test_a_leading_think_block_is_reasoning_wherever_it_is_split(written, thoughts, answer):
    splits = [list(written), *([written[:at], written[at:]] for at in range(len(written)))]
    async with chatting(CHAT, *(chat_text(*pieces) for pieces in splits), chat_text("Ok")) as chat:
        for thread in range(len(splits)):
            chat.messages = []
            assert text(await chat.send("Hi", thread=str(thread))) == answer
            assert contents(chat.messages, "reasoning") == thoughts
        await chat.send("More", thread=str(thread))
    assert chat.bodies[-1]["messages"][1] == {"role": "assistant", "content": answer}


async def test_content_in_chunks_is_read_and_goes_back_in_chunks():
    def thinking(words):
        return {"type": "thinking", "thinking": [{"type": "text", "text": words}]}

    chunks = [thinking("Twelve")], [thinking("s."), {"type": "text", "text": "1"}], "44"
    async with chatting(CHAT, chat_text(*chunks), chat_text("Ok"), check=False) as chat:
        assert text(await chat.send("12 * 12?")) == "144"
        await chat.send("Sure?")
    assert contents(chat.messages, "reasoning") == ["Twelves."]
    sent = chat.bodies[1]["messages"][1]["content"]
    assert sent == [thinking("Twelves."), {"type": "text", "text": "144"}]


@pytest.mark.parametrize(
    "ending",
    [
        [chat_chunk("MAX_TOKENS")],
        [chat_chunk("length"), chat_chunk("stop")],
        [{"choices": [{"finish_reason": "stop", "native_finish_reason": "max_output_tokens"}]}],
    ],
    ids=["another word", "then stop", "only the native reason"],
)
async def test_the_token_limit_shows_however_a_gateway_words_it(ending):
    async with chatting(CHAT, [chat_chunk(content="Once"), *ending]) as chat:
        assert text(await chat.send("Story")).endswith("token limit.]")


def usage(read, written, total, **details):
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": total, **details}


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ({"usage": usage(60, 6, 100)}, (60, 40, 34, 100)),
        (
            {"usage": usage(9, 2, 20, completion_tokens_details={"reasoning_tokens": 9})},
            (9, 11, 9, 20),
        ),
        ({"usage": usage(9, 1, 50, prompt_tokens_details={"audio_tokens": 40})}, (49, 1, None, 50)),
        ({"usage": usage(9, 1, 10, prompt_tokens_details={"audio_tokens": 4})}, (9, 1, None, 10)),
        ({"x_groq": {"usage": usage(5, 2, 7)}}, (5, 2, None, 7)),
    ],
    ids=["unnamed reasoning", "reasoning apart", "audio apart", "audio within", "x_groq"],
)
async def test_usage_adds_up_to_the_providers_total(reported, expected):
    async with chatting(CHAT, [chat_chunk(content="Hi"), chat_chunk("stop") | reported]) as chat:
        (got,) = (await chat.send("Hi"))[-1].usage
    assert (got.input_tokens, got.output_tokens, got.reasoning_tokens, got.total_tokens) == expected
