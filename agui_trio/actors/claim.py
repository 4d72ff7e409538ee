"""This process's hold on one thread: the lease, the journal that it may add to, and the letters."""

from typing import Self

from ..errors import RequestError, ThreadBusyError
from ..journal.attachments import Attachments, unpack
from ..journal.journal import Journal
from ..journal.recorder import Recorder
from ..journal.records import Refused
from ..limits import Limits
from ..stores import Extras, Lease, ThreadKey
from .inbox import Inbox
from .journals import Journals, Loaded
from .letters import Amendment, Letter, Queued, Stop, amend, parse_letter

RETRY_SECONDS = 1.0


class Claim:
    def __init__(self, journals: Journals, lease: Lease, inbox: Inbox, loaded: Loaded) -> None:
        self.key = lease.key
        self.inbox = inbox
        self.letters: dict[str, Letter] = {}
        self.is_held = True
        self._journals = journals
        self._lease = lease
        self._loaded = loaded
        self._taken: set[str] = set()
        self._is_stored_unfinished = False

    @classmethod
    async def take(
        cls,
        journals: Journals,
        key: ThreadKey,
        purpose: str,
        agent_id: str,
        name: str | None = None,
    ) -> Self | None:
        """`None` if the thread is held already. Call it shielded, and release what it returns.

        `purpose` is a run's or a letter's id. Without one the thread does not count as updated.
        """
        inbox, earlier = Inbox(), journals.cached(key)
        lease = Lease(key, purpose, inbox.ring, inbox.lose_lease)
        try:
            log = await journals.store.claim(lease, agent_id=agent_id, name=name, after=earlier.end)
        except ThreadBusyError:
            return None
        claim = cls(journals, lease, inbox, earlier)
        try:
            claim._loaded, _ = await journals.caught_up(key, earlier, log)
            claim._is_stored_unfinished = claim.journal.unfinished is not None
            if log.letters:
                await claim.read_mail()
        except BaseException:
            await claim.release(due_in=journals.store.lease_seconds)
            raise
        return claim

    @property
    def journal(self) -> Journal:
        return self._loaded.journal

    @property
    def is_clear(self) -> bool:
        """Nothing came before that has yet to be dealt with."""
        return not (self.letters or self.journal.unfinished)

    @property
    def queue(self) -> dict[str, Queued]:
        return {id_: letter for id_, letter in self.letters.items() if isinstance(letter, Queued)}

    def is_stopped(self, run_id: str) -> bool:
        return any(isinstance(one, Stop) and run_id in one.runs for one in self.letters.values())

    async def read_mail(self) -> None:
        self.inbox.has_mail = False
        stored = await self._journals.store.letters(self.key)
        self.letters = {
            letter_id: self.letters.get(letter_id) or parse_letter(data)
            for letter_id, data in stored.items()
            if letter_id not in self._taken
        }

    def take_letter(self, letter_id: str) -> None:
        """It leaves the store's inbox with the next entry."""
        if self.letters.pop(letter_id, None):
            self._taken.add(letter_id)

    @property
    def amendments(self) -> dict[str, Amendment]:
        return {id_: one for id_, one in self.letters.items() if isinstance(one, Amendment)}

    def take_amendments(self, recorder: Recorder, limits: Limits) -> None:
        for letter_id, amendment in self.amendments.items():
            try:
                amend(recorder, amendment, limits)
            except RequestError as refusal:
                recorder.add(Refused(letter_id, refusal.message))
            self.take_letter(letter_id)

    def take_spent_letters(self) -> None:
        """Stops whose runs have all ended, and requests that have been run."""
        for request in self.queue.keys() & self.journal.tree.requests.keys():
            self.take_letter(request)
        live = {queued.input.run_id for queued in self.queue.values()}
        live.update(run.start.id for run in [self.journal.unfinished] if run)
        for letter_id, letter in list(self.letters.items()):
            if isinstance(letter, Stop) and live.isdisjoint(letter.runs):
                self.take_letter(letter_id)

    async def store(
        self,
        recorder: Recorder,
        *,
        release: bool = False,
        sync: bool = False,
        counts: dict[str, int] | None = None,
    ) -> None:
        """Append what has been recorded, and take out the letters that it accounts for."""
        if release and self.letters:
            self.take_spent_letters()
        entry, taken = recorder.take_entry(), self._taken
        if entry is None and not taken:
            return await self.release() if release else None
        entry, self._taken = entry or b"[]", set()
        self._is_stored_unfinished |= self.journal.unfinished is not None
        attachments, recorder.attachments.unstored = recorder.attachments.unstored, {}
        self._loaded.grown += len(entry)
        checkpoint = self._loaded.next_checkpoint() if release else None
        extras = Extras(taken, attachments, counts or {}, checkpoint)
        await self._journals.store.append(
            self._lease, entry, release=release, sync=sync or bool(taken), extras=extras
        )
        if release:
            self.is_held = False
            self._loaded.end = self._lease.end
            self._journals.keep(self.key, self._loaded)
        return None

    async def fetch_attachments(self, attachments: Attachments, limits: Limits) -> None:
        """Have at hand those that the model is to see."""
        if self.journal.tree.attachments:
            messages = self.journal.branch.history.messages
            for name in set(attachments.wanted(messages, limits.attachment_bytes)):
                if name not in attachments.at_hand and (
                    stored := await self._journals.store.attachment(self.key, name)
                ):
                    attachments.at_hand[name] = unpack(stored)[1]

    async def release(self, due_in: float | None = None) -> None:
        """If it is still held. A run that has no ending is left for some process to pick up."""
        if self.is_held:
            self.is_held = False
            if due_in is None and self._is_stored_unfinished:
                due_in = RETRY_SECONDS
            await self._journals.store.release(self._lease, due_in=due_in)
