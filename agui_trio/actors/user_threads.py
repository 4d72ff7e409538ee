"""One user's threads: list, read, add to, rate, rename, archive, delete."""

import base64
import builtins
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from ag_ui.core import ContentPart, Event, Message, StateDeltaEvent, TokenUsage

from ..errors import RequestError, StoreError
from ..journal.attachments import name_of, unpack
from ..journal.branch import Branch
from ..journal.journal import Journal
from ..journal.records import Posted, Rated
from ..journal.summaries import (
    BranchSummary,
    Rating,
    RunSummary,
    branch_summaries,
    ratings,
    run_summaries,
)
from ..loops import Homed
from ..protocol import calls_of, new_id, parse_run_input
from ..protocol.events import EVENT
from ..protocol.json import as_json, copy_json, validated
from ..protocol.request import check_id
from ..stores import ThreadInfo, ThreadKey, ThreadPage
from .annotations import Changes, Filters, Verdict
from .dispatcher import Dispatcher
from .letters import EditState
from .readers import Readers
from .usage import usage_of

MAX_PAGE = 200


class UserThreads(Homed):
    """One user's threads, as `Runtime.threads` gives them.

    Another user's thread is not found here, exactly like one that does not exist.
    """

    def __init__(self, dispatcher: Dispatcher, readers: Readers, owner: str) -> None:
        self._dispatcher = dispatcher
        self._feeds = readers.feeds
        self._supervisor = readers.supervisor
        self._journals = readers.supervisor.journals
        self._store = self._journals.store
        self._owner = owner

    # Reading

    async def messages(
        self,
        thread_id: str,
        *,
        branch: str | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> builtins.list[Message]:
        """A branch's messages, oldest first: the last `limit` of those `before` the one named."""
        messages = (await self._branch(thread_id, branch)).shown.messages
        if before is not None:
            ids = [message.id for message in messages]
            if before not in ids:
                raise RequestError("cursor: this branch has no such message")
            messages = messages[: ids.index(before)]
        return messages if limit is None else messages[-_checked_limit(limit) :]

    async def state(self, thread_id: str, *, branch: str | None = None) -> Any:
        """A copy of a branch's shared state, by default the current branch's."""
        return copy_json((await self._branch(thread_id, branch)).shown.state)

    async def branches(self, thread_id: str) -> builtins.list[BranchSummary]:
        """Oldest first."""
        return branch_summaries((await self._journal(thread_id)).tree)

    async def runs(self, thread_id: str, *, skip: int = 0) -> builtins.list[RunSummary]:
        """Those of every branch, oldest first, without the first `skip`."""
        if skip < 0:
            raise RequestError("skip: must not be negative")
        return run_summaries((await self._journal(thread_id)).tree, skip)

    async def events(self, thread_id: str, *, run_id: str | None = None) -> builtins.list[Event]:
        """All that the thread's runs sent, on every branch, or all that one of them did."""
        encoded, _ = await self.encoded_events(thread_id, run_id=run_id)
        return list(map(EVENT.validate_json, encoded))

    async def encoded_events(
        self, thread_id: str, *, run_id: str | None = None, after: int = 0, size: float = math.inf
    ) -> tuple[builtins.list[bytes], int | None]:
        """A page of `events` as JSON, and the `after` of the next page if there is one."""
        run = None if run_id is None else (await self._journal(thread_id)).tree.run_named(run_id)
        if run_id is not None and run is None:
            raise RequestError("This thread has no such run.", status=404, code="UNKNOWN_RUN")
        return await self._feeds.events(self._key(thread_id), run, after, size)

    async def attachment(self, link: str) -> tuple[str, bytes] | None:
        """A large attachment's media type and data, by the URL that its message has for it."""
        name = name_of(link)
        thread_id = name and await self._store.thread_with(self._owner, name)
        stored = name and thread_id and await self._store.attachment(self._key(thread_id), name)
        if not isinstance(stored, bytes):
            return None
        media_type, value = unpack(stored)
        return media_type, base64.b64decode(value + "==")

    async def ratings(self, thread_id: str) -> builtins.list[Rating]:
        """Those of every branch, oldest first."""
        return ratings((await self._journal(thread_id)).tree)

    async def usage(
        self, thread_id: str | None = None, *, since: datetime | None = None
    ) -> builtins.list[TokenUsage]:
        """By provider and model: one thread's, or else all that the user has used.

        The user's is kept by the hour, and with `since` begins with that time's hour.
        """
        if thread_id is not None and since is not None:
            raise RequestError("since: a thread's usage is not kept by time")
        thread_id = None if thread_id is None else self._key(thread_id).thread_id
        start = max(0, since.timestamp()) if since else None
        return usage_of(await self._store.totals(self._owner, thread_id=thread_id, since=start))

    async def info(self, thread_id: str) -> ThreadInfo:
        """What the list says of one thread."""
        if (info := await self._store.info(self._key(thread_id))) is None:
            raise unknown_thread()
        return info

    async def list(
        self,
        *,
        agent_id: str | None = None,
        include_archived: bool = False,
        limit: int = 50,
        cursor: str | None = None,
        search: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadPage:
        """Last updated first. A page holds at most `MAX_PAGE` threads.

        A thread's name must contain `search`, in any letter case, and its metadata must have each
        of `metadata`'s keys with an equal value.
        """
        filters = Filters.of(search=search, metadata=metadata)
        return await self._store.list_threads(
            self._owner,
            agent_id=agent_id,
            include_archived=include_archived,
            limit=min(_checked_limit(limit), MAX_PAGE),
            cursor=cursor,
            search=filters.search,
            metadata=filters.metadata,
        )

    # Changing

    async def post(
        self,
        thread_id: str,
        message: str | Sequence[ContentPart] | Message | Mapping[str, Any],
        *,
        role: str = "assistant",
        agent_id: str | None = None,
    ) -> Message:
        """Add a message to the current branch without calling a model, during a run too.

        It is content, said in that `role`, or a whole message. One whose id the thread holds is not
        added again. `agent_id` is whom a new thread is listed under.
        """
        given = as_json("message", message)
        fields = given if isinstance(given, dict) else {"content": given}
        whole = {"id": new_id(), "role": role} | fields
        body = {"threadId": thread_id, "runId": "-", "messages": [whole]}
        (posted,) = parse_run_input(body, self._supervisor.limits).messages
        if posted.role == "tool" or calls_of(posted) or posted.subagent_run_id:
            raise RequestError("message: tool calls, results and sub-agents' belong to a run")
        if not posted.content:
            raise RequestError("message: content is required")
        await self._dispatcher.deliver(
            self._key(thread_id), Posted([posted]), self._agent(agent_id)
        )
        return posted

    async def edit_state(
        self, thread_id: str, delta: Sequence[Mapping[str, Any]], *, agent_id: str | None = None
    ) -> None:
        """Apply a JSON Patch to the current branch's state, during a run too."""
        operations = as_json("delta", delta)
        self._supervisor.limits.check_count("delta", len(operations) if operations else 0)
        validated(StateDeltaEvent, {"delta": operations})
        await self._dispatcher.deliver(
            self._key(thread_id), EditState(operations), self._agent(agent_id)
        )

    async def rate(
        self, thread_id: str, message_id: str, rating: int | None, *, comment: str | None = None
    ) -> None:
        """Replace a message's rating and comment, during a run too. With neither, it has none."""
        given = Verdict.of(messageId=message_id, rating=rating, comment=comment)
        await self.info(thread_id)
        rated = Rated(given.message_id, time.time(), given.rating, given.comment or None)
        await self._dispatcher.deliver(self._key(thread_id), rated, "")

    async def update(
        self,
        thread_id: str,
        *,
        name: str | None = None,
        archived: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
        branch: str | None = None,
    ) -> ThreadInfo:
        """Rename or (un)archive it, replace its metadata, or make a branch the current one."""
        changes = Changes.of(name=name, archived=archived, metadata=metadata)
        key = self._key(thread_id)
        if branch is not None:
            await self._dispatcher.switch(key, _number(await self._journal(thread_id), branch))
        info = await self._store.update(key, **dict(changes))
        if info is None:
            raise unknown_thread()
        return info

    async def delete(self, thread_id: str) -> bool:
        """Stop its live run and remove its data. Returns whether there was such a thread."""
        key = self._key(thread_id)
        if key in self._supervisor.live or (await self._store.read(key)).live_run_id is not None:
            with suppress(StoreError):  # a full store cannot take the ending, and needs the room
                await self._dispatcher.stop(key)
        existed = await self._store.delete(key)
        self._journals.forget(key)
        return existed

    async def clear(self) -> None:
        """Delete every thread, archived ones too."""
        while threads := (await self.list(include_archived=True, limit=MAX_PAGE)).threads:
            for thread in threads:
                await self.delete(thread.id)

    def _key(self, thread_id: str) -> ThreadKey:
        return ThreadKey(self._owner, check_id("threadId", thread_id))

    def _agent(self, agent_id: str | None) -> str:
        agents = self._supervisor.agents
        usual = "default" if "default" in agents else next(iter(agents))
        return check_id("agentId", agent_id) if agent_id else usual

    async def _journal(self, thread_id: str) -> Journal:
        return (await self._journals.read(self._key(thread_id)))[0]

    async def _branch(self, thread_id: str, branch: str | None) -> Branch:
        journal = await self._journal(thread_id)
        tree = journal.tree
        if branch is not None and (number := _number(journal, branch)) != tree.branch:
            end = tree.end_of(tree.tips[number])
            journal = await self._journals.as_of(self._key(thread_id), end)
        return journal.branch


def unknown_thread() -> RequestError:
    return RequestError("There is no such thread.", status=404, code="UNKNOWN_THREAD")


def _number(journal: Journal, branch: str) -> int:
    for number in journal.tree.tips:
        if str(number) == branch:
            return number
    raise RequestError("This thread has no such branch.", status=404, code="UNKNOWN_BRANCH")


def _checked_limit(limit: int) -> int:
    if limit < 1:
        raise RequestError("limit: must be at least 1")
    return limit
