"""The way to a run's actor. Handles and other tasks only send to it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from ..errors import AguiError, LeaseLostError
from .ending import Ending
from .letters import Amendment

_CAPACITY = 64


@dataclass(eq=False, slots=True)
class Delivery:
    amendment: Amendment
    is_taken: bool = False
    error: AguiError | None = None
    settled: trio.Event = field(default_factory=trio.Event)

    def settle(self, error: AguiError | None = None) -> None:
        self.is_taken, self.error = True, error
        self.settled.set()


class Inbox:
    """Amendments wait their turn. An ending is a signal, which no queue or slow store delays."""

    def __init__(self) -> None:
        self.on_signal: Callable[[Ending], bool] | None = None
        self.has_mail = False
        """Another process may have left a letter in the store."""
        self._send, self._receive = trio.open_memory_channel[Delivery | None](_CAPACITY)

    def signal(self, ending: Ending) -> bool:
        """Stop the run, hand it over or fail it. Returns whether this is what ends it here."""
        return self.on_signal is not None and self.on_signal(ending)

    def lose_lease(self) -> None:
        self.signal(Ending(error=LeaseLostError()))

    def ring(self) -> None:
        self.has_mail = True
        self.wake()

    def wake(self) -> None:
        with suppress(trio.WouldBlock, trio.BrokenResourceError):  # it is awake, or gone
            self._send.send_nowait(None)

    async def deliver(self, amendment: Amendment) -> bool:
        """Returns once it is stored, or with false if the run ended without taking it."""
        delivery = Delivery(amendment)
        try:
            await self._send.send(delivery)
        except trio.BrokenResourceError:
            return False
        await delivery.settled.wait()
        if delivery.error:
            raise delivery.error
        return delivery.is_taken

    async def receive(self) -> Delivery | None:
        return await self._receive.receive()

    def close(self) -> None:
        self.on_signal = None
        with self._receive, suppress(trio.WouldBlock, trio.ClosedResourceError):
            while True:
                if delivery := self._receive.receive_nowait():
                    delivery.settled.set()
