"""A thread as one line of JSON, and back. What comes back cannot be trusted."""

import json
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from ..actors.annotations import MAX_NAME_LENGTH, Metadata
from ..errors import AguiError
from ..journal.records import dump
from ..journal.recovery import abandonment
from ..protocol.json import describe
from ..protocol.request import MAX_ID_LENGTH
from ..stores import ThreadInfo
from .soundness import checked_journal
from .whole import WholeThread

_Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
_Count = Annotated[int, Field(ge=0, lt=2**53)]


class _Line(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")

    format: Literal["agui-trio thread 2"]
    user: str
    id: _Id
    agent_id: str
    name: str | None = Field(max_length=MAX_NAME_LENGTH)
    archived: bool
    created_at: AwareDatetime
    updated_at: AwareDatetime
    metadata: Metadata
    totals: dict[_Id, _Count]
    entries: list[bytes] = Field(min_length=1)
    attachments: dict[str, bytes]
    letters: dict[str, bytes]


def archive_line(thread: WholeThread) -> str:
    """In ASCII, so that it holds no control code either."""
    info = thread.info
    line = _Line(
        format="agui-trio thread 2",
        user=thread.owner,
        id=info.id,
        agent_id=info.agent_id,
        name=info.name,
        archived=info.archived,
        created_at=datetime.fromtimestamp(info.created_at, UTC),
        updated_at=datetime.fromtimestamp(info.updated_at, UTC),
        metadata=dict(info.metadata),
        totals=dict(thread.totals),
        entries=list(thread.entries),
        attachments=dict(thread.attachments),
        letters=dict(thread.letters),
    )
    return json.dumps(line.model_dump(mode="json", by_alias=True), separators=(",", ":"))


def threads_in_archive(lines: Iterable[str], user: str | None) -> Iterator[WholeThread]:
    """Raises `AguiError`, naming the line, for one that a server could not read.

    They become `user`'s, and start nothing: a run that had not ended is abandoned, and letters are
    left out.
    """
    for number, text in enumerate(lines, 1):
        try:
            if text.strip():
                yield _thread_in(_Line.model_validate_json(text), user)
        except ValidationError as error:
            reason = f"it is not a thread that was exported from a store ({describe(error)})"
            raise AguiError(f"Line {number}: {reason}.") from None
        except ValueError as error:
            raise AguiError(f"Line {number}: {error}.") from None


def _thread_in(line: _Line, user: str | None) -> WholeThread:
    if user is None and line.user:
        raise ValueError(f"it was a thread of {line.user!r}. Say with --user whose it is to be")
    journal = checked_journal(line.entries, line.attachments)
    created, updated = (min(t.timestamp(), time.time()) for t in (line.created_at, line.updated_at))
    entries = line.entries
    if journal.unfinished:
        entries = [*entries, b"[%b]" % dump(abandonment(journal, updated))]
    info = ThreadInfo(
        line.id, line.agent_id, line.name, line.archived, created, updated, line.metadata
    )
    return WholeThread(user or "", info, entries, line.attachments, {}, line.totals)
