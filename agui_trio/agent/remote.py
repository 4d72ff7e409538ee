"""Another AG-UI endpoint as an agent of this runtime."""

from collections.abc import Collection, Mapping
from contextlib import aclosing
from urllib.parse import quote

import httpx
import trio
from ag_ui.core import RunErrorEvent

from ..client import TransportError
from ..client.reader import Reader
from ..client.sse import HttpTransport
from ..client.transport import Endpoint
from ..errors import AguiError, ConfigurationError, RequestError, RunError
from ..loops import on_trio
from ..outbound import open_sender, raw_headers, sender_for
from ..turn import Profile, Turn
from .relay import Relay

_STOP_SECONDS = 0.8  # the runtime gives a cancelled pipeline one second
_NOT_ABOUT_THE_BODY = (401, 403, 429, 502, 503, 504)


class RemoteAgent:
    """Relays runs to `url`. The endpoint gains this runtime's threads, connect, stop and identity.

    Of the caller's headers only `forward_headers` are passed on, and `headers` win over them.
    `user_header` names a header that carries the caller's id. `timeout` is the longest silence.
    `raw` keeps `RAW` events and each event's `rawEvent`.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        forward_headers: Collection[str] = (),
        user_header: str | None = None,
        description: str = "",
        timeout: float | None = 300,
        http_client: httpx.AsyncClient | None = None,
        raw: bool = False,
    ) -> None:
        self._endpoint = Endpoint.parse(url)
        if self._endpoint.is_websocket:
            raise ConfigurationError("A remote agent's URL must start with http:// or https://.")
        if isinstance(forward_headers, str):
            raise ConfigurationError("forward_headers is a list of names, not a string.")
        raw_headers(headers or {})  # a wrong one should stop start-up, not each run
        self.profile = Profile(description, () if http_client else (open_sender,), acts_alone=True)
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}
        self._user_header = user_header and user_header.lower()
        self._forwarded = {name.lower() for name in forward_headers} - {self._user_header}
        self._timeout = timeout
        self._http_client = http_client
        self._raw = raw

    @on_trio
    async def __call__(self, turn: Turn) -> None:
        send = await sender_for(turn, self._http_client)
        transport = HttpTransport(self._endpoint, send, self._headers_for(turn), self._timeout)
        relay = Relay(turn, raw=self._raw)
        # A remote runtime would otherwise join the messages to the branch that it saw last.
        query = {"history": "exact"} if len(turn.run.recorder.journal.tree.tips) > 1 else {}
        body = relay.request(for_older_langgraph=True)
        reader = Reader(transport, "agent/run", body, query=query)
        try:
            async with aclosing(reader.batches()) as batches:
                async for batch in batches:
                    for event in batch:
                        relay.pass_on(event)
                        await turn.run.pace()
        except AguiError as error:
            if isinstance(error, RequestError) and error.status not in _NOT_ABOUT_THE_BODY:
                relay.owe(relay.answers)  # older ones might be refused for ever
            if not isinstance(reader.ending, RunErrorEvent):
                raise _for_clients(error) from error.__cause__ or error
        finally:
            # A plain endpoint stops when the connection closes, but a runtime has to be told.
            if reader.ending is None:
                await _stop(reader, turn)
        relay.finish(reader.ending)

    def _headers_for(self, turn: Turn) -> dict[str, str]:
        headers = {name: value for name, value in turn.headers.items() if name in self._forwarded}
        if self._user_header and turn.identity:
            headers[self._user_header] = quote(turn.identity.id, safe="@:|+")
        return headers | self._headers


def _for_clients(error: AguiError) -> AguiError:
    """The remote's address, and the body of its refusal, are for the log alone."""
    if isinstance(error, RequestError):
        told = RunError(f"The remote agent answered HTTP {error.status}.", code="REMOTE_FAILED")
    elif isinstance(error, TransportError):
        told = RunError("The remote agent could not be reached.", code="REMOTE_UNAVAILABLE")
    elif error.__cause__ and error.code == "INCOMPLETE_STREAM":
        told = RunError("The remote agent's stream ended before its run did.", code=error.code)
    else:
        return error
    return told


async def _stop(reader: Reader, turn: Turn) -> None:
    with trio.move_on_after(_STOP_SECONDS, shield=True):
        try:
            await reader.ask_to_stop()
        except AguiError as error:
            turn.log.info("The remote agent did not take the stop: %r", error.message)
