"""What a Redis address says."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from ...errors import ConfigurationError
from ..backend import escape


class Address:
    """`str()` of it is safe to show: the address may hold a password, and this never does."""

    def __init__(self, text: str) -> None:
        try:
            url = urlsplit(text)
            # An unencoded "/", "?" or "#" in a password would pass part of it off as the host.
            if not url.hostname or "@" in url.path + url.query + url.fragment:
                raise ValueError
            self._location = f"{url.hostname}:{url.port or 6379}"
            int(url.path.strip("/") or 0)
        except ValueError:
            raise ConfigurationError(
                "A Redis address is redis://[USER:PASSWORD@]HOST[:PORT][/NUMBER], "
                "with special characters in the password percent-encoded."
            ) from None
        options = dict(parse_qsl(url.query))
        self.prefix = escape(options.pop("prefix", "agui"))
        self.needs_append_only = options.pop("appendonly", "yes").lower() != "no"
        self.allows_info = options.pop("info", "yes").lower() != "no"
        self.url = url._replace(query=urlencode(options)).geturl()

    def __str__(self) -> str:
        return f"Redis at {self._location}"
