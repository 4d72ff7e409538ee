"""Whether a log that came from elsewhere can be served."""

import hashlib
from collections.abc import Mapping, Sequence

from ..journal.attachments import DIGEST_LENGTH, unpack
from ..journal.checkpoint import checkpoint_of
from ..journal.journal import Journal
from ..journal.records import Deltas, Opening, Record
from ..journal.replay import replay
from ..journal.summaries import branch_summaries, ratings, run_summaries
from ..protocol.events import EVENT, DeltaEvent


def checked_journal(entries: Sequence[bytes], attachments: Mapping[str, bytes]) -> Journal:
    """Read it in each way that a server does. Raises `ValueError`."""
    journal, place = Journal(), ""
    try:
        for number, entry in enumerate(entries, 1):
            place = f"entry {number} of its log"
            for record in journal.load([entry]):
                _check(record, journal)
        place = "its log"
        _ = journal.tree.nodes[0], checkpoint_of(journal)
        for summarise in (branch_summaries, run_summaries, ratings):
            summarise(journal.tree)
        shown = journal.branch.shown
        for event in replay("-", shown.messages, shown.state, shown.interrupts):
            EVENT.validate_json(event)
    except Exception as error:  # a record that no recorder wrote may break any assumption
        raise ValueError(f"{place} cannot be read ({type(error).__name__})") from error
    for name in {*attachments, *(kept.name for kept in journal.tree.attachments.values())}:
        digest = hashlib.sha256(unpack(attachments.get(name, b""))[1].encode()).hexdigest()
        if name[:DIGEST_LENGTH] != digest[:DIGEST_LENGTH]:
            raise ValueError(f"the attachment {name[:DIGEST_LENGTH]!r} is missing or damaged")
    return journal


def _check(record: Record, journal: Journal) -> None:
    tree = journal.tree
    node = tree.nodes[-1]  # so the first record must open one
    if isinstance(record, Opening):
        is_on_a_branch = node.branch > 0 and tree.node(node.branch).branch == node.branch
        if not (0 <= node.parent < node.number and is_on_a_branch):
            raise ValueError("The nodes are no tree.")
    if isinstance(record, Deltas):  # which the journal takes on trust
        sent = journal.sent(Deltas(record.event, record.parts[:1]))
        if not all(isinstance(EVENT.validate_json(event), DeltaEvent) for event in sent):
            raise ValueError("These are no deltas.")
