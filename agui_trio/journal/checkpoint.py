"""A journal between two runs, as one value. With it a reader need not go through the whole log."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import orjson
from ag_ui.core import Interrupt, Message
from pydantic import TypeAdapter, ValidationError

from ..protocol import Transcript
from .branch import Work
from .journal import Journal
from .records import dump
from .timeline import Span
from .tree import Node, RunEntry, Tree


@dataclass(slots=True)
class _Checkpoint:
    tree: Tree
    history: list[Message]
    shown: list[Message | str] | None
    """If it differs from the history, whose messages it gives by their ids."""
    state: Any
    interrupts: Sequence[Interrupt]
    memos: dict[str, dict[str, Any]]
    work: Work
    paused_by: str
    offer: Any
    first_state: Any
    state_changed_at: int
    refusals: dict[str, str]


def checkpoint_of(journal: Journal) -> bytes:
    branch, history = journal.branch, journal.branch.history
    known = history.known
    shown = [m.id if known.get(m.id) is m and m.id in history else m for m in branch.shown.messages]
    checkpoint = _Checkpoint(
        journal.tree,
        history.messages,
        None if branch.shown is history else shown,
        history.state,
        history.interrupts,
        branch.memos,
        branch.work,
        branch.paused_by,
        journal.offer,
        journal.first_state,
        journal.state_changed_at,
        journal.refusals,
    )
    return _shape() + dump(checkpoint)


def journal_from(checkpoint: bytes) -> Journal | None:
    """`None` if another version of this code wrote it. The log has all that it holds."""
    if not checkpoint.startswith(_shape()):
        return None
    try:
        stored = orjson.loads(memoryview(checkpoint)[len(_shape()) :])
        kept = _checkpoints().validate_python(stored, by_name=False)
    except (ValueError, ValidationError):
        return None
    journal = Journal()
    branch = journal.branch
    branch.shown = branch.history = Transcript(kept.history, kept.state)
    if kept.shown is not None:
        known = branch.history.known
        branch.shown = Transcript(
            (known[m] if isinstance(m, str) else m for m in kept.shown), kept.state
        )
    for view in branch.views():
        view.interrupts = kept.interrupts
    branch.memos, branch.work, branch.paused_by = kept.memos, kept.work, kept.paused_by
    journal.tree, journal.offer, journal.first_state = kept.tree, kept.offer, kept.first_state
    journal.state_changed_at, journal.refusals = kept.state_changed_at, kept.refusals
    return journal


@cache
def _checkpoints() -> TypeAdapter[_Checkpoint]:
    return TypeAdapter(_Checkpoint)


@cache
def _shape() -> bytes:
    """Changes by itself when a field comes or goes, which an older checkpoint would lack."""
    names = [one.name for kind in (_Checkpoint, Tree, Work) for one in fields(kind)]
    names += [*Node._fields, *RunEntry._fields, *Span._fields]
    return hashlib.sha256(dump(names)).hexdigest()[:16].encode()
