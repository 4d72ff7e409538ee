"""The parts of a request that a user configures. No error quotes one, as it may hold a key."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import httpx

from ..errors import ConfigurationError

_CONNECT_SECONDS = 10
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")


def checked_url(address: str, name: str, schemes: Sequence[str] = ("http", "https")) -> httpx.URL:
    """`name` is what the user knows the address as, such as its variable."""
    try:
        url = httpx.URL(address.strip())
        if url.scheme not in schemes or not url.host:
            starts = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ConfigurationError(f"{name} must start with {starts} and a host.")
        if 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ConfigurationError(f"{name} is not a valid URL. Check its host and port.")


def below(base: httpx.URL, path: str) -> httpx.URL:
    """A path, which may have a query, below `base`. Its query stays, as some gateways need one."""
    path, _, query = path.partition("?")
    url = base.copy_with(path=base.raw_path.decode().partition("?")[0].rstrip("/") + path)
    return url.copy_merge_params(query) if query else url


def raw_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ConfigurationError(f"The header {name!r} holds a character that HTTP forbids.")
    return [(name.encode(), value.strip().encode("latin-1")) for name, value in headers.items()]


def timeouts(silence: float | None) -> dict[str, Any]:
    """A request's `extensions`, given the longest silence in seconds."""
    return {"timeout": httpx.Timeout(silence, connect=_CONNECT_SECONDS).as_dict()}
