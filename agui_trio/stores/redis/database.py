"""The backend: which jobs of the script each request takes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import orjson
from redis.exceptions import RedisError, ResponseError

from ...errors import ConfigurationError
from ...limits import MIB
from ..backend import (
    FORMAT_VERSION,
    Acquire,
    Backend,
    Head,
    Listing,
    PartKind,
    Piece,
    Read,
    Send,
    Write,
    is_urgent,
    pack,
)
from ..base import PIECE_BYTES, ThreadKey
from .address import Address
from .due import DueIndex
from .server import Script, Server

_GROWING = Script("thread.lua", "jobs.lua", when_full=False)
_OTHER = Script("thread.lua", "jobs.lua", when_full=True)

_STEP = 250
_OVERFLOW_BYTES = 33 * MIB  # Redis drops a subscriber that is 32 MiB behind


class Order(NamedTuple):
    """A job for the script."""

    key: ThreadKey
    job: object
    script: Script = _OTHER


def _order(action: str, key: ThreadKey, script: Script = _OTHER, **arguments: object) -> Order:
    return Order(key, {"action": action, "key": key, **arguments}, script)


class JobReply(NamedTuple):
    outcome: Any
    values: list[bytes]
    """The bytes that the outcome refers to by number."""


class RedisBackend(Backend):
    def __init__(self, address: str, lease_length: int) -> None:
        self._address = Address(address)
        self._server = Server(self._address)
        self._due = DueIndex(self._server)
        self._lease_length = lease_length
        try:
            self._upgrade()
        except Exception as error:
            self._server.close()
            if isinstance(error, ConnectionError | RedisError | TypeError | ValueError):
                raise ConfigurationError(f"Cannot use {self}: {error}") from None
            raise

    def __str__(self) -> str:
        return str(self._address)

    def close(self) -> None:
        try:
            if self._due.unsent:
                self._due.exchange()
        finally:
            self._server.close()

    def write(self, writes: Sequence[Write]) -> list[Any]:
        early = {
            ":".join([*write.key, write.token if isinstance(write, Acquire) else write.nonce])
            for write in writes
            if isinstance(write, Acquire | Send)
        }
        if early:
            self._due.note(dict.fromkeys(early, self._lease_length))
            self._due.exchange()
        orders = [Order(w.key, w, _OTHER if is_urgent(w) else _GROWING) for w in writes]
        return [
            Head(*outcome) if isinstance(outcome, list) else outcome
            for outcome, _ in self._run(orders, reminded=early)
        ]

    def read(self, reads: Sequence[Read]) -> list[Piece | Exception]:
        if self._server.is_cluster:  # each owner's reply could be a whole piece
            reads = list(takewhile(lambda read: read.key.owner == reads[0].key.owner, reads))
        replies = self._run([Order(read.key, read) for read in reads])
        return [_piece(*reply) for reply in takewhile(lambda reply: reply.outcome, replies)]

    def heads(
        self, keys: Sequence[ThreadKey], awaited: Collection[ThreadKey]
    ) -> dict[ThreadKey, Head]:
        replies = self._run([_order("head", key, watch=key in awaited) for key in keys])
        found = zip(keys, replies, strict=True)
        return {key: Head(*head) for key, (head, _) in found if isinstance(head, list)}

    def news(self, awaited: Collection[ThreadKey]) -> set[ThreadKey]:
        changed: set[ThreadKey] = set()
        with self._server.link() as link:
            while len(changed) < 1000 and (message := link.subscription.get_message()):
                if message["type"] == "message":
                    owner, _, thread_id = message["data"].decode(errors="replace").partition(":")
                    changed.add(ThreadKey(owner, thread_id))
        return changed

    def renew(self, tokens: Mapping[str, ThreadKey]) -> None:
        self._run([_order("renew", key, token=token) for token, key in tokens.items()])

    def tend(self) -> None:
        self.news(())  # or it would pile up while nobody asks. A survey follows.
        if self._due.unsent:
            self._due.exchange()

    def unattended(self, limit: int) -> list[ThreadKey]:
        found: list[ThreadKey] = []
        for _ in range(10):  # what is left of a heap of stale reminders can wait for the next call
            count = min(limit - len(found), _STEP)
            reminders = [text.split(":", 2) for text in self._due.exchange(len(found), count)]
            orders = [_order("check", ThreadKey(o, t), reason=why) for o, t, why in reminders]
            for order, (is_due, _) in zip(orders, self._run(orders), strict=True):
                if is_due is True:
                    found.append(order.key)
            if len(reminders) < count or len(found) == limit:
                break
        return list(dict.fromkeys(found))

    def part(self, key: ThreadKey, kind: PartKind, name: str) -> bytes | None:
        number, values = self._ask(_order("part", key, name=f"{kind}:{name}"))
        return values[number] if number else None

    def thread_with(self, owner: str, digest: str) -> str | None:
        found = self._ask(_order("thread_with", ThreadKey(owner, ""), name=digest)).outcome
        return found[0] if found else None

    def attachments(self, key: ThreadKey) -> list[str]:
        parts = (name.partition(":") for name in self._ask(_order("parts", key)).outcome)
        return [name for kind, _, name in parts if kind == "attachment"]

    def thread_totals(self, key: ThreadKey) -> dict[str, int]:
        return _sums(self._ask(_order("thread_totals", key)))

    def owner_totals(self, owner: str, first_hour: int) -> dict[str, int]:
        sums = self._ask(_order("owner_totals", ThreadKey(owner, ""), hour=first_hour)).outcome
        return {name: int(total) for name, total in sums.items()}

    def hourly_totals(self, owner: str) -> list[tuple[int, str, int]]:
        sums = _sums(self._ask(_order("hourly_totals", ThreadKey(owner, ""))))
        fields = (field.split(":") for field in sums)
        return [(int(hour), name, sums[f"{hour}:{name}"]) for hour, name in fields]

    def add_totals(self, owner: str, hour: int, counts: Mapping[str, int], nonce: str) -> None:
        key = ThreadKey(owner, "")
        self._ask(_order("add_totals", key, _GROWING, hour=hour, counts=counts, nonce=nonce))

    def scan_totals(self, place: Any) -> tuple[list[str], Any]:
        keys, place = self._scan("totals", place)
        return [key.owner for key in keys], place

    def listing(self, key: ThreadKey) -> Listing | None:
        row = self._ask(_order("listing", key)).outcome
        return _listing(*row) if row else None

    def restore(self, key: ThreadKey, listing: Listing, totals: Mapping[str, int]) -> None:
        self._ask(_order("restore", key, _GROWING, totals=totals, **listing._asdict()))

    def page(
        self, owner: str, agent_id: str | None, archived: bool, below: tuple[int, str], count: int
    ) -> list[Listing]:
        filters: dict[str, Any] = {"agent_id": agent_id, "archived": int(archived)}
        order = _order("page", ThreadKey(owner, ""), below=below, count=count, **filters)
        return [_listing(*row) for row in self._ask(order).outcome]

    def update(
        self, key: ThreadKey, name: str | None, archived: bool | None, metadata: str | None
    ) -> Listing | None:
        shelf = None if archived is None else int(archived)
        script = _OTHER if metadata is None else _GROWING
        order = _order("update", key, script, name=name, archived=shelf, metadata=metadata)
        row = self._ask(order).outcome
        return _listing(*row) if row else None

    def scan(self, place: Any, before: int) -> tuple[list[ThreadKey], Any]:
        return self._scan("log:", place)

    def remove(self, keys: Sequence[ThreadKey], before: int | None) -> int:
        replies = self._run([_order("remove", key, before=before) for key in keys])
        return sum(_checked(reply).outcome for reply in replies)

    def _upgrade(self) -> None:
        """From format 1. Any job upgrades the thread it touches, so this only has to touch all."""
        unfinished = f"{self._server.prefix}:upgrading"
        with self._server.link() as (client, primaries, _):
            if int(client.get(self._server.format_key)) < FORMAT_VERSION:
                client.set(unfinished, 1)
                client.set(self._server.format_key, FORMAT_VERSION)
            if not client.exists(unfinished):
                return
            # A process of format 1 looks at the format only when it connects, and it connects
            # again when it loses its subscription to this channel.
            channel = f"{self._server.prefix}:changes"
            if any(node.pubsub_numsub(channel)[0][1] for node in primaries):
                primaries[0].publish(channel, bytes(_OVERFLOW_BYTES))
            place = None
            while True:
                keys, place = self._scan("thread:", place)
                self._run([_order("check", key) for key in keys])
                if place is None:
                    break
            client.delete(unfinished)

    def _scan(self, kind: str, place: tuple[int, int] | None) -> tuple[list[ThreadKey], Any]:
        node, cursor = place or (0, 0)
        start, middle = f"{self._server.prefix}:{{owner:", f"}}:{kind}"
        with self._server.link() as link:
            cursor, names = link.primaries[node].scan(cursor, f"{start}*{middle}*", count=1000)
            node += cursor == 0
            place = (node, cursor) if node < len(link.primaries) else None
        return [ThreadKey(*n.decode().removeprefix(start).split(middle)) for n in names], place

    def _ask(self, order: Order) -> JobReply:
        return _checked(self._run([order])[0])

    def _run(self, orders: Sequence[Order], reminded: Collection[str] = ()) -> list[JobReply]:
        """A job that fails has an exception as its outcome."""
        groups = defaultdict[tuple[Script, str], list[int]](list)
        for index, order in enumerate(orders):
            groups[order.script, order.key.owner if self._server.is_cluster else ""].append(index)
        calls = []
        for (script, _), indexes in groups.items():
            keys = [name for index in indexes for name in self._keys(orders[index].key)]
            jobs = pack([orders[index].job for index in indexes])
            calls.append(
                (script, keys, (self._server.prefix, self._lease_length, PIECE_BYTES, *jobs))
            )
        replies: dict[int, JobReply] = {}
        is_pressing = False
        for indexes, values in zip(groups.values(), self._server.call(calls), strict=True):
            if isinstance(values, Exception):
                replies |= dict.fromkeys(indexes, JobReply(values, []))
                continue
            outcomes, reminders = orjson.loads(values[0])
            for index, (succeeded, outcome) in zip(indexes, outcomes, strict=True):
                replies[index] = JobReply(outcome if succeeded else ResponseError(outcome), values)
            self._due.note(reminders)
            is_pressing |= any(d is not False and r not in reminded for r, d in reminders.items())
        if is_pressing:
            self._due.exchange()
        return [replies[index] for index in range(len(orders))]

    def _keys(self, key: ThreadKey) -> list[str]:
        # The braces put all that one script touches for an owner in one cluster slot.
        home = f"{self._server.prefix}:{{owner:{key.owner}}}"
        own = [f"{home}:{kind}:{key.thread_id}" for kind in ("thread", "log", "parts")]
        return [*own, f"{home}:list"]


def _checked(reply: JobReply) -> JobReply:
    if isinstance(reply.outcome, Exception):
        raise reply.outcome
    return reply


def _sums(reply: JobReply) -> dict[str, int]:
    fields = list(reply.outcome)
    return dict(zip(fields[::2], map(int, fields[1::2]), strict=True))


def _piece(outcome: Any, values: list[bytes]) -> Piece | Exception:
    if isinstance(outcome, Exception):
        return outcome
    head, start, checkpoint, first, stop = outcome
    return Piece(Head(*head), start, values[checkpoint] if checkpoint else None, values[first:stop])


def _listing(updated_at: str, *rest: Any) -> Listing:
    row = Listing(int(updated_at), *rest)
    return row._replace(created_at=int(row.created_at))
