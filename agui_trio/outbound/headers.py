"""Headers that a user configures."""

import re
from collections.abc import Mapping

from ..errors import ConfigurationError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")


def raw_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    """Refuses what HTTP cannot carry, without quoting the value, which may be a key."""
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ConfigurationError(f"The header {name!r} holds a character that HTTP forbids.")
    return [(name.encode(), value.strip().encode("latin-1")) for name, value in headers.items()]
