"""A model server on loopback that gives scripted answers, byte for byte."""

import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import h11
import trio

from agui_trio.errors import unwrapped

HANG = object()
"""In an answer: send nothing more, until the client leaves."""
CUT = object()
"""In an answer: close the connection in the middle of the body."""


@dataclass
class Answer:
    """Each item is bytes, a JSON value to send as a frame, a `trio.Event` to await, HANG or CUT."""

    items: list
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content)


def chat_chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def chat_call(index, arguments, name=None, id=None):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chat_chunk(
        tool_calls=[{"index": index, "function": function} | ({"id": id} if id else {})]
    )


def chat_end(reason="stop"):
    return [chat_chunk(reason), b"data: [DONE]\n\n"]


def chat_text(*tokens):
    return [*(chat_chunk(content=token) for token in tokens), *chat_end()]


class FakeModel:
    def __init__(self, answers):
        self.answers = list(answers)
        self.is_rule = any(map(callable, self.answers))
        self.requests = []
        self.connections = 0
        self.left = trio.Event()
        """Set when a client closes its connection during HANG."""
        self.url = None

    async def handle(self, stream):
        self.connections += 1
        connection = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while request := await self._read(connection, stream):
                self.requests.append(request)
                answer = self.answers[0](request) if self.is_rule else self.answers.pop(0)
                if not await self._write(connection, stream, answer):
                    return
                connection.start_next_cycle()

    async def _read(self, connection, stream):
        content = bytearray()
        while True:
            match connection.next_event():
                case h11.NEED_DATA:
                    connection.receive_data(await stream.receive_some())
                case h11.Request() as head:
                    headers = {name.decode(): value.decode() for name, value in head.headers}
                case h11.Data(data=data):
                    content += data
                case h11.EndOfMessage():
                    return Request(head.target.decode(), headers, bytes(content))
                case _:
                    return None

    async def _write(self, connection, stream, answer):
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        headers = {"content-type": "text/event-stream", **answer.headers}
        head = h11.Response(status_code=answer.status, headers=list(headers.items()))
        await stream.send_all(connection.send(head))
        for item in answer.items:
            if item is HANG:
                with suppress(trio.BrokenResourceError):
                    await stream.receive_some()
                self.left.set()
            if item is HANG or item is CUT:
                return False
            if isinstance(item, trio.Event):
                await item.wait()
                continue
            data = item if isinstance(item, bytes) else f"data: {json.dumps(item)}\n\n".encode()
            await stream.send_all(connection.send(h11.Data(data=data)))
        await stream.send_all(connection.send(h11.EndOfMessage()))
        return True


@asynccontextmanager
async def fake_model(*answers):
    """One answer per request: an `Answer`, or just its items. Or one function that makes them."""
    model = FakeModel(answers)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            (listener,) = await nursery.start(
                partial(trio.serve_tcp, model.handle, 0, host="127.0.0.1")
            )
            model.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
            yield model
            nursery.cancel_scope.cancel()
