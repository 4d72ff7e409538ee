"""A conversation in a JSON Lines file, for scripts that carry on where they left off."""

import codecs
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import trio
from ag_ui.core import Message
from pydantic import BaseModel, ValidationError

from ..errors import RunError
from ..journal.format1 import memo_kind
from ..journal.memos import NOTE
from ..journal.records import Kept
from ..protocol import describe, encode, parse_json
from ..protocol.events import MESSAGE
from ..turn import Pipeline, Turn

_LAST_WRITE_SECONDS = 5


class SessionLog:
    """Each run starts from the messages in the file at `path`, and adds its own.

    The file is one conversation, whoever runs the agent. A server has threads instead.
    """

    once_per_run = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        if turn.ephemeral:
            return await call_next(turn)
        session = _LogFile(self.path, turn)
        await trio.to_thread.run_sync(session.load)
        unlogged = [message for message in turn.messages if message.id not in session.messages]
        turn.messages = [*session.messages.values(), *unlogged]
        recorder = turn.run.recorder
        for (kind, key), value in session.memos.items():
            if key not in recorder.branch.memos.get(kind, ()):
                recorder.keep(Kept(kind, key, value))

        async def save_first(step: Turn, call_model: Pipeline) -> None:
            if step.depth == turn.depth:
                await session.save()  # so that a kill loses one step at most
            await call_model(step)

        turn.model_middleware.append(save_first)
        try:
            return await call_next(turn)
        finally:
            with trio.CancelScope(shield=True, relative_deadline=_LAST_WRITE_SECONDS):
                await session.save()


class _MemoLine(BaseModel):
    notes: dict[str, Any]
    memos: dict[str, dict[str, Any]] | None = None

    def by_kind_and_key(self) -> dict[tuple[str, str], Any]:
        if self.memos is None:
            return {memo_kind(key, value): value for key, value in self.notes.items()}
        kinds = self.memos | {NOTE.name: self.notes}
        return {(kind, key): value for kind in kinds for key, value in kinds[kind].items()}


class _LogFile:
    """What the file holds. A line is an AG-UI message, or has `notes` and `memos`."""

    def __init__(self, path: Path, turn: Turn) -> None:
        self.messages: dict[str, Message] = {}
        self.memos: dict[tuple[str, str], Any] = {}
        self._path = path
        self._turn = turn
        self._missing_newline = b""

    def load(self) -> None:
        with self._failing_as("read"):
            data = self._path.read_bytes() if self._path.exists() else b""
        lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        torn = lines.pop() if lines and _is_torn(lines[-1]) else b""
        for number, line in enumerate(lines, 1):
            if line.strip():
                self._load_line(number, line)
        if torn:  # only now is it certain that this file is a session log
            self._turn.log.warning("Dropping the torn last line of %s", self._path)
            with self._failing_as("written"):
                os.truncate(self._path, len(data) - len(torn))
        if lines and not lines[-1].endswith((b"\n", b"\r")):
            self._missing_newline = b"\n"

    async def save(self) -> None:
        messages = {m.id: m for m in self._turn.history if m.id not in self.messages}
        memos = {
            (kind, key): value
            for kind, values in self._turn.run.recorder.branch.memos.items()
            for key, value in values.items()
            if self.memos.get((kind, key)) != value
        }
        lines = [encode(message) for message in messages.values()]
        if memos:
            kinds = defaultdict[str, dict[str, Any]](dict)
            for (kind, key), value in memos.items():
                kinds[kind][key] = value
            lines.append(orjson.dumps({"notes": kinds.pop(NOTE.name, {}), "memos": kinds}))
        if lines:
            await trio.to_thread.run_sync(self._append, lines)
            self.messages |= messages
            self.memos |= memos

    def _load_line(self, number: int, line: bytes) -> None:
        try:
            value = parse_json(line)
            if not isinstance(value, dict):
                raise self._error(f"has no JSON object on line {number}")
            if "notes" in value and value.keys() <= {"notes", "memos"}:
                self.memos |= _MemoLine.model_validate(value).by_kind_and_key()
            else:
                message = MESSAGE.validate_python({"id": f"line-{number}"} | value)
                self.messages[message.id] = message
        except ValidationError as error:
            raise self._error(f"has no AG-UI message on line {number}: {describe(error)}") from None
        except ValueError as error:
            problem = f"must be UTF-8 with one JSON object per line, but line {number} is not"
            raise self._error(f"{problem}: {getattr(error, 'msg', error)}") from None

    def _append(self, lines: Sequence[bytes]) -> None:
        with self._failing_as("written"):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file:
                file.write(self._missing_newline + b"\n".join(lines) + b"\n")
        self._missing_newline = b""

    @contextmanager
    def _failing_as(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._error(f"cannot be {verb}: {error.strerror}") from error

    def _error(self, problem: str) -> RunError:
        return RunError(f"The session log {self._path.name} {problem}.", code="SESSION_LOG")


def _is_torn(line: bytes) -> bool:
    """Whether this is the start of a line that was being written when its program died."""
    if line.endswith((b"\n", b"\r")) or not line.startswith(b"{"):
        return False
    try:
        parse_json(line)
    except ValueError:
        return True
    return False
