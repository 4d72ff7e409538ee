"""Values that a branch keeps beside its messages. Each kind has a type and keys of its own."""

from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """A kind of value. Its `name` is part of the stored format."""

    def __init__(self, name: str, value_type: type[Value]) -> None:
        self.name = name
        self._adapter = TypeAdapter(value_type)

    def parse(self, stored: Any) -> Value:
        return self._adapter.validate_python(stored)

    def dump(self, value: Value) -> Any:
        return self._adapter.dump_python(value, mode="json", exclude_defaults=True)
