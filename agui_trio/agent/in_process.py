"""Another framework's agent, in this process and on asyncio, as an agent of this runtime."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from typing import Any

from ag_ui.core import BaseEvent, EventType, RunAgentInput, RunErrorEvent, RunFinishedEvent

from ..errors import ConfigurationError, PeerProtocolError
from ..loops import on_trio, run_on_asyncio
from ..protocol import ChunkExpander, OrderChecker, decode, encode
from ..protocol.json import to_json
from ..turn import Profile, Turn
from .relay import Relay

Events = AsyncIterable[Any]


class RelayAgent:
    """Another framework's agent, run in this process.

    `function` takes a `RunAgentInput`, and gives that run's events as an async stream.

    If it has a parameter called `turn`, that gets the turn. `raw` keeps `RAW` events and each
    event's `rawEvent`.
    """

    def __init__(
        self,
        function: Callable[..., Events | Awaitable[Events]],
        *,
        description: str = "",
        raw: bool = False,
    ) -> None:
        if not callable(function):
            raise ConfigurationError(
                "RelayAgent takes a function from a RunAgentInput to its events, not a "
                f"{type(function).__name__}."
            )
        self.profile = Profile(description, acts_alone=True)
        self._function = function
        self._takes_turn = "turn" in inspect.signature(function).parameters
        self._raw = raw

    @on_trio
    async def __call__(self, turn: Turn) -> None:
        relay = Relay(turn, raw=self._raw)
        request = RunAgentInput.model_validate_json(to_json(relay.request()))  # its own copy
        arrivals = _Arrivals(relay, turn)
        await run_on_asyncio(partial(self._read, request, turn, arrivals))
        relay.finish(arrivals.ending)

    async def _read(self, request: RunAgentInput, turn: Turn, arrivals: "_Arrivals") -> None:
        given = self._function(request, **({"turn": turn} if self._takes_turn else {}))
        events = await given if inspect.isawaitable(given) else given
        home = turn.run.home
        try:
            async for event in events:
                if not isinstance(event, BaseEvent):
                    kind = type(event).__name__
                    raise ConfigurationError(f"RelayAgent needs ag_ui.core's events, not a {kind}.")
                if self._raw or event.type is not EventType.RAW:
                    data = encode(event)  # now, before the framework changes what it refers to
                    if not home.post(arrivals.take, data):
                        await home.run(partial(arrivals.take_and_wait, data))
        finally:
            if close := getattr(events, "aclose", None):
                await close()


class _Arrivals:
    """Checks the events as a remote agent's are checked."""

    def __init__(self, relay: Relay, turn: Turn) -> None:
        self.ending: RunFinishedEvent | RunErrorEvent | None = None
        self._relay = relay
        self._run = turn.run
        self._chunks = ChunkExpander(PeerProtocolError)
        self._order = OrderChecker(PeerProtocolError)

    def take(self, data: bytes) -> None:
        if self.ending is None and (decoded := decode(data)):
            for event in self._chunks.expand(decoded):
                self._order.check(event)
                self._relay.pass_on(event)
                if isinstance(event, RunFinishedEvent | RunErrorEvent):
                    self.ending = event

    async def take_and_wait(self, data: bytes) -> None:
        self.take(data)
        await self._run.pace()
