"""RFC 6902 patches over JSON values that are never changed in place."""

import copy
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import jsonpatch
import jsonpointer
import orjson

from ..limits import MAX_STATE_BYTES

Operation = dict[str, Any]

_Change = tuple[str | int, Any, Any]
"""A key or index, and its old and new value. An index counts the changes before it as made."""

_ABSENT: Any = object()
_SLACK_BYTES = 512
_SMALLEST_OPERATION_BYTES = 27
_MOST_CHANGES = 2000  # that one patch looks into: each takes time to find, to check and to apply
_FEW_CHANGES = 16  # a container may always have this many
_LONGEST_STEP = 1024
# The browser's patch library refuses paths through the first two; Python's, a last step of "-".
_UNPATCHABLE_KEYS = ("__proto__", "constructor", "-")


class PatchError(ValueError):
    """A patch does not apply to the document."""


def same_json(left: Any, right: Any) -> bool:
    """Equality in which ``true`` is not ``1``."""
    return left is right or bool(left == right and _canonical(left) == _canonical(right))


def _canonical(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def make_patch(old: Any, new: Any) -> list[Operation]:
    """Only add, remove and replace, each as deep in the document as it can be.

    A container is replaced whole if its changes would take clearly more room than it does, or if
    they run into the thousands.
    """
    return [] if same_json(old, new) else _Comparison().operations(old, new, "")


class _Comparison:
    def __init__(self) -> None:
        self._changes_left = _MOST_CHANGES

    def operations(self, old: Any, new: Any, path: str) -> list[Operation]:
        if old is _ABSENT:
            return [{"op": "add", "path": path, "value": new}]
        if new is _ABSENT:
            return [{"op": "remove", "path": path}]
        replacement = [{"op": "replace", "path": path, "value": new}]
        if type(old) is not type(new) or type(new) not in (list, dict):
            return replacement
        room = len(orjson.dumps(replacement)) + _SLACK_BYTES
        most = min(room // _SMALLEST_OPERATION_BYTES, max(self._changes_left, _FEW_CHANGES))
        changes = (_changed_items if type(new) is list else _changed_fields)(old, new, most + 1)
        self._changes_left -= len(changes)
        if len(changes) > most or any(key in _UNPATCHABLE_KEYS for key, _, _ in changes):
            return replacement
        operations: list[Operation] = []
        for key, before, after in changes:
            more = self.operations(before, after, f"{path}/{jsonpointer.escape(str(key))}")
            if (room := room - len(orjson.dumps(more))) < 0:
                return replacement
            operations += more
        return operations


def _changed_fields(old: dict[str, Any], new: dict[str, Any], first: int) -> list[_Change]:
    pairs = ((key, old.get(key, _ABSENT), new.get(key, _ABSENT)) for key in old | new)
    return list(islice((pair for pair in pairs if not same_json(pair[1], pair[2])), first))


def _changed_items(old: list[Any], new: list[Any], first: int) -> list[_Change]:
    """The `first` few changes, by whichever way of pairing the items needs fewer."""
    start = _same_items(old, 0, new, 0)
    old, new = old[start:], new[start:]
    end = _same_items(old[::-1], 0, new[::-1], 0)
    old, new = old[: len(old) - end], new[: len(new) - end]
    changes = list(islice(_paired(old, new, start, reach=0), first))
    if (count := len(changes)) > 1:
        return min(changes, list(islice(_paired(old, new, start, reach=count), count)), key=len)
    return changes


def _same_items(old: list[Any], old_start: int, new: list[Any], new_start: int) -> int:
    """How many are the same from these places on. Slices are compared, as that runs in C."""
    count, step = 0, 1
    while step:
        before = old[old_start + count : old_start + count + step]
        after = new[new_start + count : new_start + count + step]
        if len(before) == step and same_json(before, after):
            count, step = count + step, min(2 * step, _LONGEST_STEP)
        else:
            step //= 2
    return count


def _paired(old: list[Any], new: list[Any], start: int, reach: int) -> Iterator[_Change]:
    """Follows insertions and removals of up to `reach` items. `difflib` can take quadratic time."""
    before, after = _Remaining(old, reach), _Remaining(new, reach)
    while True:
        same = _same_items(old, before.taken, new, after.taken)
        before.taken += same
        after.taken += same
        if not (before or after):
            return
        index = start + after.taken
        until_needed, until_available = after.distance_to(before), before.distance_to(after)
        if before and after and until_needed == until_available:
            yield index, before.take(), after.take()
        elif before and until_needed >= until_available:
            yield index, before.take(), _ABSENT
        else:
            yield index, _ABSENT, after.take()


class _Remaining:
    """The items of a list that have yet to be paired."""

    def __init__(self, items: list[Any], reach: int) -> None:
        self.taken = 0
        self._items = items
        self._reach = reach
        self._seen = 0
        # By hash: it only guides the pairing, and what is paired is still compared.
        self._places: defaultdict[int, list[int]] = defaultdict(list)

    def __bool__(self) -> bool:
        return self.taken < len(self._items)

    def distance_to(self, other: "_Remaining") -> float:
        """How far ahead in this list the other's next item comes, if it is within reach."""
        if not (other and self._reach):
            return math.inf
        first, self._seen = max(self._seen, self.taken), self.taken + self._reach + 1
        for place, text in enumerate(map(_canonical, self._items[first : self._seen]), first):
            self._places[hash(text)].append(place)
        places = self._places.get(hash(_canonical(other._items[other.taken])), [])
        nearest = bisect_left(places, self.taken)
        return places[nearest] - self.taken if nearest < len(places) else math.inf

    def take(self) -> Any:
        self.taken += 1
        return self._items[self.taken - 1]


def apply_patch(document: Any, operations: Iterable[Operation]) -> Any:
    """The patched document, which shares its untouched parts with the old one."""
    copies: dict[int, Any] = {}
    room = MAX_STATE_BYTES  # each copy can double the document, so a few could fill the memory
    for operation in operations:
        try:
            if operation["op"] == "copy":
                value = orjson.dumps(jsonpointer.resolve_pointer(document, operation["from"]))
                if (room := room - len(value)) < 0:
                    raise ValueError("it copies too much")
                addition = {"op": "add", "path": operation["path"], "value": orjson.loads(value)}
                document = _applied(document, addition, copies)
            else:
                document = _applied(document, operation, copies)
        except (
            jsonpatch.JsonPatchException,
            jsonpointer.JsonPointerException,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            step = f"{operation.get('op')} at {operation.get('path')!r}"
            raise PatchError(f"the operation {step} does not apply") from error
    return document


def _applied(document: Any, operation: Operation, copies: dict[int, Any]) -> Any:
    path = jsonpointer.JsonPointer(operation["path"]).parts
    if operation["op"] in ("add", "replace") and not path:
        return operation["value"]
    if operation["op"] == "move":  # as its two halves, since the first can shift the second's path
        source = jsonpointer.JsonPointer(operation["from"])
        if path[: len(source.parts)] == source.parts != path:
            raise ValueError("a value cannot move into itself")
        addition = {"op": "add", "path": operation["path"], "value": source.resolve(document)}
        if source.parts:
            document = _applied(document, {"op": "remove", "path": operation["from"]}, copies)
        return _applied(document, addition, copies)
    document = _unshared(document, path[:-1], copies)
    if operation["op"] not in ("add", "replace"):
        return jsonpatch.apply_patch(document, [operation], in_place=True)
    # jsonpatch checks the path and makes the place, but would copy all of the value into it.
    jsonpatch.apply_patch(document, [operation | {"value": None}], in_place=True)
    parent, key = jsonpointer.JsonPointer(operation["path"]).to_last(document)
    parent[-1 if key == "-" and type(parent) is list else key] = operation["value"]
    return document


def _unshared(value: Any, path: list[str], copies: dict[int, Any]) -> Any:
    """`value` with the containers along `path` copied, each once per patch."""
    if id(value) not in copies:
        value = copy.copy(value)
        copies[id(value)] = value
    if path:
        with suppress(LookupError, TypeError, ValueError):  # jsonpatch reports a wrong path
            key: Any = int(path[0]) if type(value) is list else path[0]
            value[key] = _unshared(value[key], path[1:], copies)
    return value
