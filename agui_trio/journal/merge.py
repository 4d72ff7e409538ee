"""Joins a client's copy of the state with the thread's, given what both started from."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Any

import orjson

from ..protocol.patch import apply_patch, make_patch, same_json

_ABSENT: Any = object()

Items = dict[Hashable, Any]


def nearest(candidates: Iterable[Any], sent: Any) -> Any:
    """The state that `sent` was most likely made from. Of equals, the first."""
    states = list(candidates)
    if len(states) == 1:
        return states[0]
    # A run may have had thousands of states. What `sent` shares with them needs no comparing.
    sent = apply_patch(states[0], make_patch(states[0], sent))
    if any(same_json(state, sent) for state in states):
        return sent

    def distance(state: Any) -> int:
        start = {} if state is None else state
        operations = (*make_patch(start, sent), *make_patch(sent, start))
        return sum(len(orjson.dumps(op["value"])) for op in operations if "value" in op)

    return min(states, key=distance)


def merged(base: Any, held: Any, sent: Any) -> Any:
    """`held`, with the changes that led from `base` to `sent`. In a conflict the client wins."""
    if _same(sent, base) or _same(sent, held):
        return held
    if _same(held, base):
        return sent
    if type(held) is dict and type(sent) is dict:
        return _merged_items(base if type(base) is dict else {}, held, sent)
    if type(held) is list and type(sent) is list:
        return _merged_lists(base if type(base) is list else [], held, sent)
    return sent


def _same(left: Any, right: Any) -> bool:
    return left is right or (_ABSENT not in (left, right) and same_json(left, right))


def _merged_items(base: Items, held: Items, sent: Items) -> Items:
    values = (
        (key, merged(base.get(key, _ABSENT), held.get(key, _ABSENT), sent.get(key, _ABSENT)))
        for key in held | sent
    )
    return {key: value for key, value in values if value is not _ABSENT}


def _merged_lists(base: list[Any], held: list[Any], sent: list[Any]) -> list[Any]:
    if len(base) == len(held) == len(sent) and _are_numbers(chain(base, held, sent)):
        return list(map(merged, base, held, sent))  # such as coordinates: the place is the meaning
    old = _named(base)
    ours, theirs = _traced(old, _named(held)), _traced(old, _named(sent))
    items = _merged_items(old, ours, theirs)
    has_reordered = [n for n in theirs if n in old] != [n for n in old if n in theirs]
    order = _interleaved(theirs, ours, old) if has_reordered else _interleaved(ours, theirs, old)
    return [items[name] for name in order if name in items]


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _named(items: list[Any]) -> Items:
    """An item is known by its `id` or else by its value, and by how many like it came before."""
    seen = Counter[str]()
    named: Items = {}
    for item in items:
        mark = {"id": item["id"]} if type(item) is dict and "id" in item else item
        name = orjson.dumps(mark, option=orjson.OPT_SORT_KEYS).decode()
        named[name, seen[name]] = item
        seen[name] += 1
    return named


def _traced(old: Items, new: Items) -> Items:
    """`new`, in which an item that was edited where it stood has its old name again."""
    missing = _by_gap(old, new)
    renamed = {
        name: former
        for gap, names in _by_gap(new, old).items()
        for former, name in zip(missing[gap], names, strict=False)
        if _is_edit(old[former], new[name])
    }
    return {renamed.get(name, name): item for name, item in new.items()}


def _by_gap(items: Items, others: Items) -> defaultdict[Hashable, list[Hashable]]:
    """The names that `others` lacks, by the last name before them that it has."""
    gaps = defaultdict[Hashable, list[Hashable]](list)
    last: Hashable = None
    for name in items:
        if name in others:
            last = name
        else:
            gaps[last].append(name)
    return gaps


def _is_edit(before: Any, after: Any) -> bool:
    """Whether it is the same thing changed. Taking two things for one would lose one of them."""
    if type(before) is dict and type(after) is dict:
        kept = [value for key, value in before.items() if _same(value, after.get(key, _ABSENT))]
        return "id" not in before and any(type(value) is not bool for value in kept)
    return type(before) is list and type(after) is list


def _interleaved(leading: Items, other: Items, old: Items) -> list[Hashable]:
    """`leading`'s order. What only `other` has comes where it stood, after what `leading` added."""
    extra = _by_gap(other, leading)
    order: list[Hashable] = []
    waiting = extra[None]
    for name in leading:
        if name in old or name in other:
            order += waiting
            waiting = extra[name]
        order.append(name)
    return order + waiting
