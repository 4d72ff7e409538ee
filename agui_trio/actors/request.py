"""A request for a run, with what the server knows about its sender."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ag_ui.core import Message, RunAgentInput

from ..errors import RunError
from ..journal.joining import History, Joining, user_action
from ..journal.records import dump
from ..protocol import text_of
from ..stores import ThreadKey
from ..turn import Identity

_NAME_LENGTH = 80


@dataclass(frozen=True, slots=True)
class Caller:
    """All of a request that may be secret. None of it is stored but the identity's id."""

    identity: Identity | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """With names in lower case."""
    forwarded_props: Any = None


@dataclass(frozen=True)
class RunRequest:
    input: RunAgentInput
    agent_id: str = "default"
    identity: Identity | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    ephemeral: bool = False
    history: History = "partial"
    plain_caller: bool = False
    """The identity has nothing but its id, and needs no checking, so any process can rebuild it."""
    stops_by_leaving: bool = False
    """Its sender may have no way to stop a run but to close the request."""
    imports_history: bool = True
    """Whether it may bring a conversation of which the thread knows nothing."""

    @property
    def key(self) -> ThreadKey:
        return ThreadKey(owner_of(self.identity), self.input.thread_id)

    @property
    def caller(self) -> Caller:
        return Caller(self.identity, self.headers, self.input.forwarded_props)

    @cached_property
    def digest(self) -> str:
        return request_digest(self.input, self.agent_id)

    @property
    def thread_name(self) -> str | None:
        return thread_name(self.input.messages)

    def check_import(self, joining: Joining) -> None:
        if joining.is_import and not (self.imports_history or self.ephemeral):
            raise RunError("The thread was deleted.", code="THREAD_DELETED")


def request_digest(sent: RunAgentInput, agent_id: str) -> str:
    """The same for a request that is sent again, even with fresh credentials or context."""
    # Of the other messages that it repeats, a client can change nothing.
    said = [(m.id, m.content) if m.role == "user" else m.id for m in sent.messages[:-1]]
    content = [
        sent.run_id,
        agent_id,
        said,
        sent.messages[-1:],
        sent.state,
        sent.resume,
        user_action(sent),
    ]
    return hashlib.sha256(dump(content)).hexdigest()[:32]


def owner_of(identity: Identity | None) -> str:
    """Whose threads these are. With no identity, all callers share one owner."""
    return identity.id if identity else ""


def thread_name(messages: Iterable[Message]) -> str | None:
    """For a thread that these messages open."""
    texts = (text_of(message) for message in messages if message.role == "user")
    return " ".join(next(texts, "")[: 4 * _NAME_LENGTH].split())[:_NAME_LENGTH] or None


class RunLogger(logging.LoggerAdapter[logging.Logger]):
    """Adds the ids to the text too, quoted, since a client chose them."""

    def __init__(self, request: RunAgentInput) -> None:
        ids = {"thread_id": request.thread_id, "run_id": request.run_id}
        super().__init__(logging.getLogger("agui_trio"), ids)

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        ids = repr(self.extra).replace("%", "%%") if args else repr(self.extra)
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        super().log(level, f"{msg} {ids}", *args, **kwargs)
