"""What a Chat Completions server attaches to a message or a call goes back to it unchanged."""

import json

import pytest

from tests.support.model import chat_chunk, chat_end, chat_text

from .apis import ANTHROPIC, CHAT
from .chatting import add, chatting, contents

FUNCTION = {"name": "add", "arguments": '{"a": 1, "b": 2}'}


def call(**fields):
    return {"id": "x", "type": "function", "function": FUNCTION, **fields}


def calling(**fields):
    return chat_chunk(tool_calls=[call(index=0, **fields)])


async def sent_back(*chunks):
    """The assistant's message, which is the same in the run and from a client's copy."""
    async with chatting(
        CHAT, [*chunks, *chat_end()], chat_text("3"), tools=[add], check=False
    ) as a:
        await a.send("Sum")
    async with chatting(CHAT, chat_text("Yes"), check=False) as fresh:
        fresh.messages = list(a.messages)
        await fresh.send("Sure?")
    assert fresh.bodies[0]["messages"][1:3] == a.bodies[1]["messages"][1:3]
    return a.bodies[1]["messages"][1], a


async def test_reasoning_details_are_shown_and_go_back_as_whole_blocks():
    block = {"type": "reasoning.text", "format": "v1", "index": 0}
    first, second = ({"type": "reasoning.encrypted", "data": d, "index": 0} for d in ("QQ", "Qg"))
    fragments = [block | {"text": "no, ", "signature": None}, block | {"text": "no, "}]
    fragments += [block | {"text": "yes"}, block | {"signature": "c2ln"}, first, second]
    chunks = [chat_chunk(content="", reasoning_details=[fragment]) for fragment in fragments]
    message, chat = await sent_back(*chunks[:4], calling(), *chunks[4:])
    whole = block | {"text": "no, no, yes", "signature": "c2ln"}
    assert message["reasoning_details"] == [whole, first, second]
    assert contents(chat.messages, "reasoning") == ["no, no, yes"]


async def test_reasoning_that_comes_in_two_fields_is_shown_once():
    details = [{"type": "reasoning.summary", "summary": "Hm."}]
    message, chat = await sent_back(
        chat_chunk(reasoning="Hm.", reasoning_details=details), calling()
    )
    assert (message["reasoning"], message["reasoning_details"]) == ("Hm.", details)
    assert contents(chat.messages, "reasoning") == ["Hm."]


@pytest.mark.parametrize(
    "extras",
    [
        {"reasoning_content": ""},
        {"provider_specific_fields": {"thought_signatures": ["AAAA"], "more": {"n": 1}}},
        {"a_field_of_next_year": "AAAA"},
    ],
    ids=lambda extras: next(iter(extras)),
)
async def test_a_messages_extras_go_back_with_calls_or_with_text(extras):
    message, _ = await sent_back(chat_chunk(channel="analysis", **extras), calling())
    assert message == {"role": "assistant", "content": "", "tool_calls": [call()], **extras}
    answer = [chat_chunk(content="Hi", **extras), *chat_end()]
    async with chatting(CHAT, answer, chat_text("Ok"), check=False) as chat:
        await chat.send("Hi")
        await chat.send("More")
    assert chat.bodies[1]["messages"][1] == {"role": "assistant", "content": "Hi", **extras}


@pytest.mark.parametrize(
    "extras",
    [
        {"extra_content": {"google": {"thought_signature": "AAAA"}}},
        {"id": "call_1__thought__" + "A+/=" * 200, "provider_specific_fields": {"s": "AAAA"}},
    ],
    ids=["gemini", "litellm"],
)
async def test_a_calls_extras_and_its_long_id_go_back_and_to_no_other_api(extras):
    message, chat = await sent_back(calling(**extras))
    assert message["tool_calls"] == [call(**extras)]
    assert chat.bodies[1]["messages"][2]["tool_call_id"] == call(**extras)["id"]
    async with chatting(ANTHROPIC, ANTHROPIC.stream("Yes")) as other:
        other.messages = list(chat.messages)
        await other.send("Sure?")
    assert "AAAA" not in other.sent() and "__thought__" not in other.sent()


async def sent_for(envelope):
    signed = call(encryptedValue=f"openai-chat:{json.dumps(envelope)}")
    async with chatting(CHAT, chat_text("Ok"), check=False) as chat:
        chat.messages = [{"id": "m", "role": "assistant", "toolCalls": [signed]}]
        await chat.send("And?")
    return chat.bodies[0]["messages"][1]


async def test_a_signature_stored_by_version_0_1_still_goes_back():
    message = await sent_for({"thought_signature": "AAAA"})
    assert message["tool_calls"] == [call(extra_content={"google": {"thought_signature": "AAAA"}})]


async def test_a_client_cannot_set_the_apis_own_fields_or_name_a_file_through_extras():
    forged = {"role": "system", "audio": {"id": "a"}, "images": ["file:///x"], "function": {}}
    forged["blocks"] = [{"source": {"file_id": "file-1"}}]
    message = await sent_for(dict.fromkeys(("extras", "message_extras"), json.dumps(forged)))
    assert message == {"role": "assistant", "content": "", "tool_calls": [call()]}


async def test_extras_that_follow_in_a_piece_of_their_own_join_the_call():
    message, _ = await sent_back(calling(), chat_chunk(tool_calls=[{"index": 0, "late": "AAAA"}]))
    assert message["tool_calls"] == [call(late="AAAA")]
