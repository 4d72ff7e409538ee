"""What the memory store keeps of one thread."""

import uuid
from collections import Counter
from dataclasses import dataclass, field

from ..base import (
    PIECE_BYTES,
    Cursor,
    Extras,
    Lease,
    Log,
    ThreadInfo,
)


@dataclass(eq=False, slots=True)
class KeptThread:
    info: ThreadInfo
    epoch: str = field(default_factory=lambda: uuid.uuid4().hex)
    entries: list[bytes] = field(default_factory=list)
    letters: dict[str, bytes] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)
    totals: Counter[str] = field(default_factory=Counter)
    checkpoint: bytes = b""
    checkpoint_at: int = 0
    size: int = 0
    rank: int = 0
    lease: Lease | None = None

    def log(self, after: Cursor, *, skip: bool = True) -> Log:
        known = after.epoch == self.epoch and after.length <= len(self.entries)
        start, checkpoint = after.length if known else 0, None
        if skip and self.checkpoint_at > start:
            start, checkpoint = self.checkpoint_at, self.checkpoint
        stop, size = start, 0
        while stop < len(self.entries) and size < PIECE_BYTES:
            size += len(self.entries[stop])
            stop += 1
        return Log(
            Cursor(self.epoch, len(self.entries)),
            self.entries[start:stop],
            self.lease.run_id if self.lease else None,
            tuple(self.letters),
            start,
            checkpoint,
        )

    def growth(self, extras: Extras) -> int:
        """By how many bytes these would change its size."""
        added = [data for name, data in extras.attachments.items() if name not in self.attachments]
        removed = [self.letters.get(letter_id, b"") for letter_id in {*extras.taken}]
        if extras.checkpoint is not None:
            added.append(extras.checkpoint)
            removed.append(self.checkpoint)
        return sum(map(len, added)) - sum(map(len, removed))

    def add(self, entry: bytes, extras: Extras) -> None:
        self.entries.append(entry)
        for letter_id in extras.taken:
            self.letters.pop(letter_id, None)
        for digest, data in extras.attachments.items():
            self.attachments.setdefault(digest, data)
        if extras.checkpoint is not None:
            self.checkpoint, self.checkpoint_at = extras.checkpoint, len(self.entries)
