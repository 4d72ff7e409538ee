"""The operations on threads, as CopilotKit's `useThreads` calls them."""

from datetime import UTC, datetime
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field

from ..actors import UserThreads
from ..actors.annotations import Changes, Verdict
from ..actors.user_threads import unknown_thread
from ..errors import RequestError
from ..limits import MIB
from ..protocol.json import parse_request, validated
from ..stores import ThreadInfo
from .operation import Inquiry

_EVENT_PAGE_BYTES = 4 * MIB


class _ListQuery(BaseModel):
    agent_id: str | None = Field(None, alias="agentId")
    include_archived: bool = Field(False, alias="includeArchived")
    limit: int = 50
    cursor: str | None = None
    search: str | None = None


class _UpdateBody(Changes):
    branch: str | None = None
    agent_id: str | None = Field(None, alias="agentId", exclude=True)
    """CopilotKit sends it, and it changes nothing."""


class _UsageQuery(BaseModel):
    since: AwareDatetime | None = None


class _MessagesQuery(BaseModel):
    branch: str | None = None
    limit: int | None = None
    cursor: str | None = None


class _RunsQuery(BaseModel):
    skip: int = 0


class _EventsQuery(BaseModel):
    run: str | None = None
    cursor: int = 0


class _ForAgent(BaseModel):
    agent_id: str | None = Field(None, alias="agentId")


class _StateEdit(_ForAgent):
    delta: list[Any]


async def list_threads(call: Inquiry) -> dict[str, Any]:
    query = validated(_ListQuery, _given(call))
    text = call.params.get("metadata") or "null"
    metadata = parse_request(text.encode(), "metadata filter", call.runtime.limits)
    page = await _own_threads(call).list(**dict(query), metadata=metadata)
    return {"threads": list(map(_described, page.threads)), "nextCursor": page.next_cursor}


async def clear(call: Inquiry) -> None:
    await _own_threads(call).clear()


async def info(call: Inquiry) -> dict[str, Any]:
    return _described(await _threads(call).info(call.param("threadId")))


async def update(call: Inquiry) -> dict[str, Any]:
    changes = validated(_UpdateBody, call.body).model_dump()
    return _described(await _threads(call).update(call.param("threadId"), **changes))


async def archive(call: Inquiry) -> dict[str, Any]:
    return _described(await _threads(call).update(call.param("threadId"), archived=True))


async def delete(call: Inquiry) -> None:
    if not await _threads(call).delete(call.param("threadId")):
        raise unknown_thread()


async def messages(call: Inquiry) -> dict[str, Any]:
    """With a `limit`, the newest come first, and each `nextCursor` leads to earlier ones."""
    query = validated(_MessagesQuery, _given(call))
    # One more than asked for shows whether there are earlier ones.
    limit = query.limit + 1 if query.limit and query.limit > 0 else query.limit
    found = await _threads(call).messages(
        call.param("threadId"), branch=query.branch, limit=limit, before=query.cursor
    )
    if query.limit is None:
        return {"messages": found}
    page = found[-query.limit :]
    return {"messages": page, "nextCursor": page[0].id if len(page) < len(found) else None}


async def post(call: Inquiry) -> dict[str, Any]:
    if not isinstance(call.body, dict):
        raise RequestError("body: must be a message, such as {role, content}")
    message = {name: value for name, value in call.body.items() if name != "agentId"}
    agent_id = validated(_ForAgent, call.body).agent_id
    return {
        "message": await _threads(call).post(call.param("threadId"), message, agent_id=agent_id)
    }


async def edit_state(call: Inquiry) -> None:
    edit = validated(_StateEdit, call.body)
    await _threads(call).edit_state(call.param("threadId"), edit.delta, agent_id=edit.agent_id)


async def rate(call: Inquiry) -> None:
    await _threads(call).rate(call.param("threadId"), **dict(validated(Verdict, call.body)))


async def ratings(call: Inquiry) -> dict[str, Any]:
    return {"ratings": await _threads(call).ratings(call.param("threadId"))}


async def thread_usage(call: Inquiry) -> dict[str, Any]:
    query = validated(_UsageQuery, _given(call))
    return {"usage": await _threads(call).usage(call.param("threadId"), since=query.since)}


async def user_usage(call: Inquiry) -> dict[str, Any]:
    query = validated(_UsageQuery, _given(call))
    return {"usage": await _own_threads(call).usage(since=query.since)}


async def branches(call: Inquiry) -> dict[str, Any]:
    return {"branches": await _threads(call).branches(call.param("threadId"))}


async def runs(call: Inquiry) -> dict[str, Any]:
    query = validated(_RunsQuery, _given(call))
    return {"runs": await _threads(call).runs(call.param("threadId"), skip=query.skip)}


async def events(call: Inquiry) -> bytes:
    query = validated(_EventsQuery, _given(call))
    page, after = await _threads(call).encoded_events(
        call.param("threadId"), run_id=query.run, after=query.cursor, size=_EVENT_PAGE_BYTES
    )
    more = b"" if after is None else b',"nextCursor":"%d"' % after
    return b'{"events":[%b]%b}' % (b",".join(page), more)


async def state(call: Inquiry) -> dict[str, Any]:
    branch = call.params.get("branch") or None
    return {"state": await _threads(call).state(call.param("threadId"), branch=branch)}


def _given(call: Inquiry) -> dict[str, str]:
    return {name: value for name, value in call.params.items() if value}


def _threads(call: Inquiry) -> UserThreads:
    return call.runtime.threads(call.caller.identity)


def _own_threads(call: Inquiry) -> UserThreads:
    """Without identity a thread's id is its only secret, so nobody may have them all."""
    if call.caller.identity is None:
        raise RequestError(
            "Listing and clearing threads, and a user's usage, need to know the user. "
            "Set AGUI_API_KEYS (identify in create_app).",
            status=403,
            code="IDENTITY_REQUIRED",
        )
    return _threads(call)


def _described(thread: ThreadInfo) -> dict[str, Any]:
    return {
        "id": thread.id,
        "agentId": thread.agent_id,
        "name": thread.name,
        "archived": thread.archived,
        "metadata": thread.metadata,
        "createdAt": _iso(thread.created_at),
        "updatedAt": _iso(thread.updated_at),
    }


def _iso(seconds: float) -> str:
    """Always the same width: the client sorts on these strings."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
