"""Talks to a server as a browser would, and keeps the frames that it saw."""

import json
import uuid
from contextlib import asynccontextmanager

import httpx

from agui_trio.protocol import OrderChecker, SSEDecoder, Transcript, decode


def counted(limit):
    return "".join(f"{number} " for number in range(limit))


def user(text):
    return {"id": uuid.uuid4().hex, "role": "user", "content": text}


class Stream:
    """Checks the order of events as they arrive."""

    def __init__(self, response, checked=True):
        self.events, self.ids = [], []
        self.transcript = Transcript()
        self._chunks = response.aiter_bytes()
        self._decoder = SSEDecoder()
        self._checker = OrderChecker() if checked else None

    @property
    def text(self):
        return "".join(e["delta"] for e in self.events if e["type"] == "TEXT_MESSAGE_CONTENT")

    @property
    def ending(self):
        """The code of the last event if it is an error, else its outcome or type."""
        last = self.events[-1]
        return last.get("code") or last.get("outcome", last)["type"]

    @property
    def said(self):
        return [(message.role, message.content) for message in self.transcript.messages]

    async def until(self, text):
        while text not in self.text:
            self._take(await anext(self._chunks))

    async def to_the_end(self):
        async for chunk in self._chunks:
            self._take(chunk)
        assert not (self._checker and self._checker.running), "the stream has no ending"
        return self

    def _take(self, chunk):
        for data, frame_id in self._decoder.feed(chunk):
            self.events.append(json.loads(data))
            self.ids.append(frame_id)
            if self._checker:
                self._checker.check(event := decode(data))
                self.transcript.apply(event)


class Browser(httpx.AsyncClient):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=30, trust_env=False, verify=False)

    @asynccontextmanager
    async def _open(self, route, thread, last_event_id=None, **body):
        body = {"threadId": thread, "runId": uuid.uuid4().hex, "protocolVersion": "1.0"} | body
        headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
        url = f"/agent/default/{route}"
        async with self.stream("POST", url, json=body, headers=headers) as response:
            response.raise_for_status()
            yield Stream(response, checked=last_event_id is None)

    def running(self, thread, prompt=None, *, history=(), **body):
        messages = [*history, *([user(prompt)] if prompt else [])]
        return self._open("run", thread, messages=messages, **body)

    def connected(self, thread, last_event_id=None, **body):
        return self._open("connect", thread, last_event_id, messages=[], **body)

    async def run(self, *arguments, **options):
        async with self.running(*arguments, **options) as stream:
            return await stream.to_the_end()

    async def connect(self, *arguments, **body):
        async with self.connected(*arguments, **body) as stream:
            return await stream.to_the_end()

    async def stop(self, thread, **body):
        response = await self.post(f"/agent/default/stop/{thread}", json=body)
        return response.raise_for_status().json()["stopped"]
