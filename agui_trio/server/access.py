"""Who may call, and who they are."""

import hashlib
import ipaddress
from collections.abc import Awaitable, Callable, Collection, Mapping

from quart.wrappers import BaseRequestWebsocket

from ..actors import Caller
from ..actors.runtime import identity_of
from ..errors import RequestError
from ..loops import call_hook
from ..turn import Identity

Identify = Callable[[BaseRequestWebsocket], Awaitable[Identity | str | None]]
"""Gets Quart's request or websocket. Returns the caller, or `None` to refuse with 401."""


class Access:
    def __init__(
        self, identify: Identify | None, allowed_hosts: Collection[str], origins: Collection[str]
    ) -> None:
        self.identifies = identify is not None
        self._identify = identify
        self._allowed_hosts = {_host_name(host) for host in allowed_hosts}
        self._origins = origins

    async def admit(self, request: BaseRequestWebsocket) -> Caller:
        headers = {name.lower(): value for name, value in request.headers.items()}
        self._check_host(headers.get("host", ""))
        if self._identify is None:
            return Caller(None, headers)
        if not (user := await call_hook(self._identify, request)):
            raise RequestError("Valid credentials are needed.", status=401, code="UNAUTHORIZED")
        return Caller(identity_of(user), headers)

    def check_origin(self, caller: Caller) -> None:
        """For what a browser sends across origins with no preflight: forms and WebSockets."""
        origin = caller.headers.get("origin")
        if origin is None or origin in self._origins:
            return
        if origin.partition("://")[2].lower() != caller.headers.get("host", "").lower():
            raise RequestError(
                f"The origin {origin!r} is not allowed. Name it in AGUI_CORS_ORIGINS.",
                status=403,
                code="ORIGIN_NOT_ALLOWED",
            )

    def _check_host(self, host: str) -> None:
        """An open server answers only to its own names, or a web page could rebind one to it."""
        if (self.identifies and not self._allowed_hosts) or "*" in self._allowed_hosts:
            return
        name = _host_name(host)
        if name not in self._allowed_hosts and not _is_loopback(name):
            raise RequestError(
                f"The host {name!r} is not allowed. Name it in AGUI_ALLOWED_HOSTS "
                "(allowed_hosts in create_app).",
                status=403,
                code="HOST_NOT_ALLOWED",
            )


def _host_name(host: str) -> str:
    host = host.lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_loopback(name: str) -> bool:
    if name in ("localhost", "127.0.0.1"):
        return True
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.endswith(".localhost")


class ApiKeys:
    def __init__(self, users_by_key: Mapping[str, str]) -> None:
        # Looked up by digest, so the time that a lookup takes says nothing about a key.
        self._users = {_digest(key): user for key, user in users_by_key.items()}

    async def __call__(self, request: BaseRequestWebsocket) -> str | None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        return self._users.get(_digest(key.strip())) if scheme.lower() == "bearer" else None

    async def restore(self, user: str) -> str | None:
        """A user's runs go on only while the user still has a key."""
        return user if user in self._users.values() else None


def api_keys(users_by_key: Mapping[str, str]) -> Identify:
    """Identify callers by ``Authorization: Bearer KEY``."""
    return ApiKeys(users_by_key)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
