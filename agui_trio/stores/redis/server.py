"""A Redis server or cluster: reaching it, checking that it is fit, and running scripts on it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from typing import Any, NamedTuple

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.client import PubSub
from redis.retry import Retry

from ...errors import ConfigurationError
from ..backend import FORMAT_VERSION, REPLY_SECONDS, check_format
from .address import Address

# After one of these, connecting again may help: it finds the new primary of a failover, say.
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.TryAgainError,
    exceptions.AskError,
)


class Script:
    """A full Redis refuses a script whole, unless it is marked to run `when_full`."""

    def __init__(self, *names: str, when_full: bool) -> None:
        sources = [files(__package__).joinpath(name).read_text() for name in names]
        self.text = "\n".join(["#!lua flags=allow-oom" if when_full else "#!lua", *sources])
        self.digest = hashlib.sha1(self.text.encode(), usedforsecurity=False).hexdigest()


ScriptCall = tuple[Script, Sequence[str], Sequence[str | bytes | int]]


class Link(NamedTuple):
    client: Any
    primaries: list[Any]
    subscription: PubSub


class Server:
    def __init__(self, address: Address) -> None:
        self.prefix = address.prefix
        self.format_key = f"{self.prefix}:format"
        self.is_cluster = False
        self._address = address
        self._link: Link | None = None
        self._connections = ExitStack()

    def close(self) -> None:
        self._link = None
        with suppress(*_PASSING):
            self._connections.close()

    @contextmanager
    def link(self) -> Iterator[Link]:
        """Connects if need be. Turns the failures that may pass into `ConnectionError`."""
        try:
            self._link = self._link or self._connect()
            yield self._link
        except _PASSING as error:
            self.close()
            raise ConnectionError(" ".join(str(error).split())) from None
        finally:
            if self._link is None:
                self.close()

    def call(self, calls: Sequence[ScriptCall]) -> list[Any]:
        """Each call's reply, or the error with which Redis refused it."""
        with self.link() as link:
            replies = self._pipeline(link, calls)
            for index, call in enumerate(calls):
                if isinstance(replies[index], exceptions.NoScriptError):
                    link.client.script_load(call[0].text)
                    [replies[index]] = self._pipeline(link, [call])
                if isinstance(replies[index], _PASSING):
                    raise replies[index]
            return replies

    def _pipeline(self, link: Link, calls: Sequence[ScriptCall]) -> list[Any]:
        pipeline = link.client.pipeline(transaction=False)
        for script, keys, arguments in calls:
            pipeline.execute_command("EVALSHA", script.digest, len(keys), *keys, *arguments)
        return list(pipeline.execute(raise_on_error=False))

    def _connect(self) -> Link:
        client = first = self._client(redis.Redis)
        hello = first.execute_command("HELLO", 2)
        facts = dict(zip(hello[::2], hello[1::2], strict=True))
        version = facts[b"version"].decode()
        if int(version.split(".")[0]) < 7:
            raise ConfigurationError(f"{self._address} is version {version}; 7 is needed.")
        self.is_cluster = facts[b"mode"] == b"cluster"
        primaries = [first]
        if self.is_cluster:
            client = self._client(redis.RedisCluster, require_full_coverage=False)
            nodes = sorted(client.get_primaries(), key=lambda node: node.name)
            primaries = [client.get_redis_connection(node) for node in nodes]
        if self._address.allows_info:
            for primary in primaries:
                self._check_settings(primary)
        self._check_format(client)
        subscription = self._connections.enter_context(first.pubsub())
        subscription.subscribe(f"{self.prefix}:news")
        subscription.get_message(timeout=REPLY_SECONDS)  # raises if it was refused
        return Link(client, primaries, subscription)

    def _client(self, kind: Any, **options: Any) -> Any:
        client = kind.from_url(
            self._address.url,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=REPLY_SECONDS,
            socket_connect_timeout=REPLY_SECONDS,
            **options,
        )
        self._connections.callback(client.close)
        return client

    def _check_settings(self, node: Any) -> None:
        try:
            info = node.info()
        except exceptions.ResponseError:
            raise ConfigurationError(
                f"{self._address} refuses INFO, which shows whether it keeps its data. Allow it "
                "(+info), or check appendonly and maxmemory-policy and add ?info=no to the address."
            ) from None
        if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
            raise ConfigurationError(
                f"{self._address} would drop parts of threads when full. "
                "Set maxmemory-policy to noeviction."
            )
        if self._address.needs_append_only and not info.get("aof_enabled"):
            raise ConfigurationError(
                f"{self._address} would lose threads when it restarts. Set appendonly to yes, "
                "or add ?appendonly=no to the address if that is meant."
            )

    def _check_format(self, client: Any) -> None:
        found = client.get(self.format_key)
        if found is None:
            client.set(self.format_key, FORMAT_VERSION, nx=True)
        elif found.isdigit():
            check_format(int(found), self._address)
        else:
            raise ConfigurationError(
                f"{self._address} holds another program's key {self.format_key}. "
                "Add ?prefix=NAME to the address."
            )
