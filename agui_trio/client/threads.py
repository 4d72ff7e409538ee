"""The threads that a runtime keeps for the caller."""

import builtins
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import urlencode

import orjson
from ag_ui.core import ContentPart, Event, Message, TokenUsage
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from ..errors import PeerProtocolError
from ..journal.summaries import BranchSummary, Rating, RunSummary
from ..loops import Homed
from ..protocol import decode, describe
from ..protocol.json import as_json
from .transport import Request, Transport, segment

_PAGE = 200


class _Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


Body = TypeVar("Body", bound=_Body)


class ThreadSummary(_Body):
    """What a runtime's list says of one thread."""

    id: str
    agent_id: str
    name: str | None = None
    archived: bool = False
    metadata: dict[str, Any] = {}
    created_at: datetime
    updated_at: datetime


class _ThreadList(_Body):
    threads: list[ThreadSummary]
    next_cursor: str | None = None


class _Messages(_Body):
    messages: list[Message]


class _Events(_Body):
    events: list[Any]
    next_cursor: str | None = None


class _State(_Body):
    state: Any


class _Branches(_Body):
    branches: list[BranchSummary]


class _Runs(_Body):
    runs: list[RunSummary]


class _Ratings(_Body):
    ratings: list[Rating]


class _UsageList(_Body):
    usage: list[TokenUsage]


class _PostedMessage(_Body):
    message: Message


class Threads(Homed):
    """`client.threads`. Each call acts on the server's copy of a thread."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        agent: str | None = None,
        include_archived: bool = False,
        limit: int | None = None,
        search: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[ThreadSummary]:
        """Last updated first: all of them, or the first `limit`.

        A thread's name must contain `search`, and its metadata must have all of `metadata`.
        """
        query = {"limit": str(min(limit or _PAGE, _PAGE))}
        if agent:
            query["agentId"] = agent
        if include_archived:
            query["includeArchived"] = "true"
        if search:
            query["search"] = search
        if metadata:
            query["metadata"] = orjson.dumps(as_json("metadata", metadata)).decode()
        threads: list[ThreadSummary] = []
        while True:
            page = await self._get(_ThreadList, f"?{urlencode(query)}")
            threads += page.threads
            if not page.next_cursor or (limit is not None and len(threads) >= limit):
                return threads[:limit]
            query["cursor"] = page.next_cursor

    async def info(self, thread_id: str) -> ThreadSummary:
        """What the list says of one thread."""
        return await self._get(ThreadSummary, f"/{segment(thread_id)}")

    async def messages(
        self,
        thread_id: str,
        *,
        branch: str | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> builtins.list[Message]:
        """A branch's messages, oldest first: the last `limit` of those `before` the one named."""
        query = _query(branch=branch, limit=limit, cursor=before)
        return (await self._get(_Messages, f"/{segment(thread_id)}/messages{query}")).messages

    async def state(self, thread_id: str, *, branch: str | None = None) -> Any:
        """A branch's shared state, by default the current branch's."""
        path = f"/{segment(thread_id)}/state{_query(branch=branch)}"
        return (await self._get(_State, path)).state

    async def branches(self, thread_id: str) -> builtins.list[BranchSummary]:
        """The thread's branches, oldest first."""
        return (await self._get(_Branches, f"/{segment(thread_id)}/branches")).branches

    async def runs(self, thread_id: str, *, skip: int = 0) -> builtins.list[RunSummary]:
        """The runs of every branch, oldest first, without the first `skip`."""
        return (await self._get(_Runs, f"/{segment(thread_id)}/runs?skip={skip}")).runs

    async def switch(self, thread_id: str, branch: str) -> None:
        """Make that branch the current one."""
        await self._fetch("PATCH", f"/{segment(thread_id)}", {"branch": branch})

    async def post(
        self,
        thread_id: str,
        message: str | Sequence[ContentPart] | Message | Mapping[str, Any],
        *,
        role: str = "assistant",
    ) -> Message:
        """Add a message without calling a model: content, said in that `role`, or a whole one."""
        body = {"role": role, "content": message} if isinstance(message, Sequence) else message
        answer = await self._fetch("POST", f"/{segment(thread_id)}/messages", body)
        return _read(_PostedMessage, answer).message

    async def edit_state(self, thread_id: str, delta: Sequence[Mapping[str, Any]]) -> None:
        """Apply a JSON Patch to the stored state, during a run too."""
        await self._fetch("PATCH", f"/{segment(thread_id)}/state", {"delta": delta})

    async def events(self, thread_id: str, *, run_id: str | None = None) -> builtins.list[Event]:
        """All that the thread's runs sent, on every branch, or all that one of them did."""
        values, cursor = list[Any](), None
        while True:
            path = f"/{segment(thread_id)}/events{_query(run=run_id, cursor=cursor)}"
            page = await self._get(_Events, path)
            values += page.events
            if not (cursor := page.next_cursor):
                return [event for value in values if (event := decode(orjson.dumps(value)))]

    async def rate(
        self, thread_id: str, message_id: str, rating: int | None, *, comment: str | None = None
    ) -> None:
        """Replace a message's rating and comment, during a run too. With neither, it has none."""
        body = {"messageId": message_id, "rating": rating, "comment": comment}
        await self._fetch("POST", f"/{segment(thread_id)}/ratings", body)

    async def ratings(self, thread_id: str) -> builtins.list[Rating]:
        """The rated messages of every branch."""
        return (await self._get(_Ratings, f"/{segment(thread_id)}/ratings")).ratings

    async def usage(
        self, thread_id: str | None = None, *, since: datetime | None = None
    ) -> builtins.list[TokenUsage]:
        """By provider and model: one thread's, or else all of yours, from the hour of `since`."""
        path = "/usage" if thread_id is None else f"/threads/{segment(thread_id)}/usage"
        query = _query(since=since and since.astimezone().isoformat())
        return _read(_UsageList, await self._request("GET", path + query)).usage

    async def update(
        self,
        thread_id: str,
        *,
        name: str | None = None,
        archived: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadSummary:
        """Replace what is given."""
        changes = {"name": name, "archived": archived, "metadata": metadata}
        return _read(ThreadSummary, await self._fetch("PATCH", f"/{segment(thread_id)}", changes))

    async def rename(self, thread_id: str, name: str) -> None:
        """Give the thread another name."""
        await self._fetch("PATCH", f"/{segment(thread_id)}", {"name": name})

    async def archive(self, thread_id: str, archived: bool = True) -> None:
        """Leave the thread out of the list, or with `archived=False` bring it back."""
        await self._fetch("PATCH", f"/{segment(thread_id)}", {"archived": archived})

    async def delete(self, thread_id: str) -> None:
        """Stop the thread's live run and remove its data."""
        await self._fetch("DELETE", f"/{segment(thread_id)}")

    async def clear(self) -> None:
        """Delete every thread, archived ones too."""
        await self._fetch("POST", "/clear")

    async def _get(self, model: type[Body], path: str) -> Body:
        return _read(model, await self._fetch("GET", path))

    async def _fetch(self, verb: str, path: str, body: Any = None) -> Any:
        return await self._request(verb, f"/threads{path}", body)

    async def _request(self, verb: str, path: str, body: Any = None) -> Any:
        params = {"httpMethod": verb, "path": path}
        return await self._transport.fetch(Request("resource/request", params, body))


def _read(model: type[Body], value: Any) -> Body:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise PeerProtocolError(f"The server's answer is invalid: {describe(error)}") from None


def _query(**values: object) -> str:
    given = urlencode({name: value for name, value in values.items() if value is not None})
    return given and f"?{given}"
