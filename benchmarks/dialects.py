"""The streams of each model API, in the shapes that the vendors send."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import orjson

SLOT = "@TOKEN@"


class Shape(NamedTuple):
    """The frames around a text, and the frame of one token, which goes in `SLOT`."""

    opening: bytes
    token: bytes
    closing: bytes


def data(**fields: Any) -> bytes:
    return b"data: %s\n\n" % orjson.dumps(fields)


def event(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\n".encode() + data(type=kind, **fields)


def _chat_frame(**fields: Any) -> bytes:
    return data(
        id="chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
        object="chat.completion.chunk",
        created=1741570283,
        model="mock",
        service_tier="default",
        system_fingerprint="fp_fc9f1d7035",
        **fields,
    )


def _chat_delta(finish: str | None = None, **delta: Any) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return _chat_frame(choices=[choice], usage=None)


def _chat_ending(reason: str) -> bytes:
    usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
    return _chat_delta(reason) + _chat_frame(choices=[], usage=usage) + b"data: [DONE]\n\n"


def chat(text: str) -> Shape:
    opening = _chat_delta(role="assistant", content="", refusal=None)
    return Shape(opening, _chat_delta(content=SLOT), _chat_ending("stop"))


def chat_calls(tool: str, calls: int, step: int) -> Iterator[Shape]:
    def piece(index: int, function: dict[str, str], **fields: str) -> bytes:
        return _chat_delta(tool_calls=[{"index": index, **fields, "function": function}])

    for index in range(calls):
        name = {"name": tool, "arguments": ""}
        yield Shape(
            piece(index, name, id=f"call_{step}_{index}", type="function")
            + piece(index, {"arguments": '{"task":"'}),
            piece(index, {"arguments": SLOT}),
            piece(index, {"arguments": '"}'})
            + (_chat_ending("tool_calls") if index == calls - 1 else b""),
        )


def responses(text: str) -> Shape:
    item_id = "msg_67c9fdcf37fc8190ba82116e33fb28c507b8b0ad4e5eb654"
    place = {"item_id": item_id, "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": item_id, "type": "message", "role": "assistant"}
    whole = {**item, "status": "completed", "content": [part]}
    response = {"id": "resp_1", "object": "response", "created_at": 1741290958, "model": "mock"}
    usage = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    completed = {**response, "status": "completed", "output": [whole], "usage": usage}
    return Shape(
        event("response.created", response={**response, "status": "in_progress", "output": []})
        + event("response.output_item.added", output_index=0, item={**item, "content": []})
        + event("response.content_part.added", **place, part={**part, "text": ""}),
        event("response.output_text.delta", sequence_number=3, **place, delta=SLOT, logprobs=[]),
        event("response.output_text.done", **place, text=text)
        + event("response.content_part.done", **place, part=part)
        + event("response.output_item.done", output_index=0, item=whole)
        + event("response.completed", response=completed),
    )


def anthropic(text: str) -> Shape:
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock"}
    usage = {"input_tokens": 20, "output_tokens": 1}
    return Shape(
        event("message_start", message={**message, "content": [], "usage": usage})
        + event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        + event("ping"),
        event("content_block_delta", index=0, delta={"type": "text_delta", "text": SLOT}),
        event("content_block_stop", index=0)
        + event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 10})
        + event("message_stop"),
    )


def gemini(text: str) -> Shape:
    def frame(text: str, **fields: str) -> bytes:
        content = {"parts": [{"text": text}], "role": "model"}
        return data(
            candidates=[{"content": content, **fields, "index": 0}],
            usageMetadata={"promptTokenCount": 20, "totalTokenCount": 30},
            modelVersion="mock",
            responseId="mAitaLmkHPPlz7IPvtfUqQ4",
        ).replace(b"\n", b"\r\n")

    return Shape(b"", frame(SLOT), frame("", finishReason="STOP"))


def agui(text: str) -> Shape:
    """Not a model but a whole agent, for clients to read and for `RemoteAgent` to front."""
    run = {"threadId": "thread", "runId": "run"}
    message = {"messageId": "5f0c1e0e-6c4b-4d0b-9a55-2b8f6f1c7a10"}
    return Shape(
        data(type="RUN_STARTED", **run)
        + data(type="TEXT_MESSAGE_START", **message, role="assistant"),
        data(type="TEXT_MESSAGE_CONTENT", **message, delta=SLOT),
        data(type="TEXT_MESSAGE_END", **message) + data(type="RUN_FINISHED", **run),
    )


Dialect = Callable[[str], Shape]

BY_PATH: dict[bytes, Dialect] = {
    b"/chat/completions": chat,
    b"/responses": responses,
    b"/messages": anthropic,
    b":streamGenerateContent": gemini,
    b"/run": agui,
}
