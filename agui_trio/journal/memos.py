"""Values that a branch keeps beside its messages. Each kind has a type and keys of its own."""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from ..protocol.json import copy_json

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """A kind of value. Its `name` is part of the stored format."""

    def __init__(self, name: str, value_type: type[Value]) -> None:
        self.name = name
        self._adapter: TypeAdapter[Value] = TypeAdapter(value_type)

    def parse(self, stored: Any) -> Value:
        return self._adapter.validate_python(copy_json(stored))

    def dump(self, value: Value) -> Any:
        return self._adapter.dump_python(value, mode="json", by_alias=True)


NOTE = Memo[Any]("note", object)
"""The user's own values."""

CHILDREN = Memo("children", dict[str, str])
"""By a call's id, until it has its result: the ids of its sub-agents, by their names."""


class MemoView(Mapping[str, Value]):
    """One kind's values by key. Each read gives a copy, so nothing changes behind the log."""

    def __init__(self, kind: Memo[Value], stored: dict[str, Any]) -> None:
        self._kind = kind
        self._stored = stored

    def __getitem__(self, key: str) -> Value:
        return self._kind.parse(self._stored[key])

    def __contains__(self, key: object) -> bool:
        return key in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._stored))

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return repr(dict(self))
