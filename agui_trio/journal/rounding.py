"""A browser rounds integers above 2^53, and sends them back as if it had changed them."""

import re
from collections import defaultdict, deque
from decimal import Decimal
from typing import Any

import orjson

_LONG_NUMBER = re.compile(rb"[0-9]{16}")
_STRING_OR_LONG_INTEGER = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?<![.0-9])([0-9]{16,}+)(?![.e])')


def unrounded(sent: Any, held: Any) -> Any:
    """`sent` with the exact integers of `held` again. Those that round alike go by their order."""
    if sent is None or sent == held or not _LONG_NUMBER.search(exact := orjson.dumps(held)):
        return sent
    originals = defaultdict[bytes, deque[bytes]](deque)
    for digits in filter(None, _STRING_OR_LONG_INTEGER.findall(exact)):
        originals[b"%d" % int(Decimal(repr(float(digits))))].append(digits)

    def restore(found: re.Match[bytes]) -> bytes:
        return waiting.popleft() if (waiting := originals.get(found[0])) else found[0]

    return orjson.loads(_STRING_OR_LONG_INTEGER.sub(restore, orjson.dumps(sent)))
