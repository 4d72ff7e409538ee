"""Event handlers: they decide what clients get of a run, while the model sees all of it."""

import logging
from collections.abc import Callable, Sequence

from ag_ui.core import Event
from ag_ui.core import EventType as T
from pydantic import BaseModel

from ..errors import ProtocolError
from ..protocol.events import DeltaEvent, label

Handler = Callable[[Event], Event | list[Event] | None]
"""Gets each event on its way to clients. Returns what they get: it, others, or `None`."""


def handled(handlers: Sequence[Handler], event: Event) -> list[Event] | None:
    """What clients get in place of `event`, or `None` if the handlers left it as it was."""
    # A copy, so that a handler which changes its event in place changes only what clients get.
    events = [event.model_copy(deep=not isinstance(event, DeltaEvent))]
    for handler in reversed(handlers):
        events = [shown for given in events for shown in _as_list(handler(given))]
    if len(events) == 1 and vars(events[0]) == vars(event):
        return None
    if event.type is T.STATE_SNAPSHOT or event.type is T.STATE_DELTA:
        raise ProtocolError(
            f"A handler changed {label(event)}, but clients send the state back, so it cannot "
            "have two versions. Keep private data in the turn's notes."
        )
    return events


def inform(handlers: Sequence[Handler], event: Event) -> None:
    """Show handlers an ending, which nothing can change, not even a crash."""
    for handler in reversed(handlers):
        try:
            handler(event.model_copy(deep=True))
        except Exception:
            logging.getLogger("agui_trio").exception("An event handler failed")


class SubagentHandler:
    """A handler that a subagent added. It gets that subagent's events, and its descendants'."""

    def __init__(self, handler: Handler, subagent_run_id: str) -> None:
        self.subagent_run_id = subagent_run_id
        self._handler = handler
        self._family = {subagent_run_id}

    def __call__(self, event: Event) -> Event | list[Event] | None:
        if event.type is T.SUBAGENT_STARTED and event.parent_subagent_run_id in self._family:
            self._family.add(event.subagent_run_id)
        return self._handler(event) if vars(event).get("subagent_run_id") in self._family else event


def _as_list(returned: Event | list[Event] | None) -> list[Event]:
    events = [] if returned is None else returned if isinstance(returned, list) else [returned]
    for event in events:
        if not isinstance(event, BaseModel):
            raise ProtocolError(f"A handler returned a {type(event).__name__}, not an event.")
    return events
