"""A stream's order, across the seams where a runtime cuts a run off and goes on with it."""

from collections.abc import Iterator

from ag_ui.core import Event, RunErrorEvent, RunFinishedEvent, SubagentErrorEvent
from ag_ui.core import EventType as T

from ..errors import PeerProtocolError, RunError
from ..protocol import TERMINAL_TYPES, OrderChecker

Terminal = RunFinishedEvent | RunErrorEvent

_BOUNDARIES = TERMINAL_TYPES | {T.RUN_STARTED, T.SUBAGENT_STARTED}


class Seams:
    """A run that is rejoined, or that goes on in another attempt, is handed on as one run."""

    def __init__(self, *, can_repeat: bool) -> None:
        self.order = OrderChecker(PeerProtocolError)
        self.ending: Terminal | None = None
        """The event that ended the last run, unless another has started since."""
        self.cut: RunError | None = None
        """Why the server ended the stream, if the run goes on."""
        self.can_repeat = can_repeat
        """Whether the request is safe to send again, which it is not to just any server."""
        self._goes_on = False
        self._left_open: dict[str, SubagentErrorEvent] = {}

    def joined(self, event: Event) -> Iterator[Event] | tuple[Event]:
        """What the reader's user gets for this event. Raises if it is out of order."""
        if event.type in _BOUNDARIES:
            return self._at_boundary(event)
        self.order.check(event)
        return (event,)

    def _at_boundary(self, event: Event) -> Iterator[Event]:
        marks, is_expected = event.metadata or {}, self._goes_on or self.can_repeat
        if event.type is T.RUN_ERROR and marks.get("rejoin") is True:
            self.cut = RunError(event.message, code=event.code)
        elif event.type is T.RUN_ERROR and event.code == "RUN_CONTINUED":
            self._goes_on = True
        elif event.type is T.RUN_STARTED and self.order.running and is_expected:
            for closing in self.order.closing_events():
                if isinstance(closing, SubagentErrorEvent):  # it may start again
                    self._left_open[closing.subagent_run_id] = closing
                else:
                    yield closing
            self.order, self._goes_on = OrderChecker(PeerProtocolError), False
            self.order.check(event)
        elif event.type is T.SUBAGENT_STARTED:
            self.order.check(event)
            if not self._left_open.pop(event.subagent_run_id, None):
                yield event
        else:
            self.order.check(event)
            self.can_repeat |= marks.get("queued") is True
            self.ending = event if isinstance(event, Terminal) else None
            yield from self._left_open.values()
            self._left_open = {}
            yield event
