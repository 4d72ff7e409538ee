"""What every model API has in common: one streamed POST, retried until the first token."""

import os
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import aclosing
from functools import lru_cache
from typing import Any, ClassVar

import httpx
import orjson
import trio

from ..errors import ConfigurationError
from ..outbound import raw_headers, sender_for
from ..turn import Turn
from .attachments import SAFE_SOURCES, Source
from .attempts import Attempts
from .completion import Completion, Stop
from .failures import ModelError, cut_off, failure
from .prompt import Json, Prompt, merged, translated
from .reading import error_text, read_events, retry_after

_CONNECT_SECONDS = 10
_LONGEST_RETRY_WAIT_SECONDS = 60
_MOST_CONTINUATIONS = 20


class HttpTerminal(ABC):
    """`settings` have neutral names, and `options` are fields of the provider's request body.

    `timeout` is the longest silence, in seconds.
    """

    completion: ClassVar[type[Completion]]
    default_base_url: ClassVar[str]
    base_url_variable: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    api_version: ClassVar[str] = ""
    """Added to a base URL that names none."""

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        settings: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        attachment_sources: Collection[Source] = SAFE_SOURCES,
        timeout: float = 300,
        retries: int = 2,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        self.model = model
        self.provider = self.completion.dialect.provider
        self.base_url = self._checked_base_url(base_url)
        self.is_hosted = self.base_url.host == httpx.URL(self.default_base_url).host
        """Whether this is the vendor's own API, and not a server that speaks like it."""
        self.attachment_sources = attachment_sources
        fields, unknown = translated(settings or {}, self.setting_fields)
        if unknown:
            raise ConfigurationError(
                f"{type(self).__name__} has no setting {unknown[0]!r}. "
                f"It has: {', '.join(self.setting_fields)}."
            )
        self.options = merged(fields, options or {})
        keys = (api_key, *map(os.environ.get, self.key_variables))
        self._api_key = next(filter(None, keys), "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise ConfigurationError(f"{self.key_variables[0]} holds a character that no key has.")
        self._headers = httpx.Headers(
            {
                "accept": "text/event-stream",
                "accept-encoding": "identity",
                "content-type": "application/json",
                "user-agent": "agui-trio",
                **self.provider_headers(self._api_key),
            }
        )
        self._headers.update(raw_headers(headers or {}))
        self._key_is_missing = not (self._api_key or headers or http_client)
        self._timeouts = httpx.Timeout(timeout, connect=_CONNECT_SECONDS).as_dict()
        self._retries = max(0, retries)
        self._http_client = http_client
        self._unforceable: set[str] = set()

    @property
    @abstractmethod
    def setting_fields(self) -> Mapping[str, str]:
        """The body's field for each neutral setting that the API has."""

    @abstractmethod
    def provider_headers(self, api_key: str) -> Mapping[str, str]: ...

    @abstractmethod
    def request(self, prompt: Prompt) -> tuple[str, Json]:
        """The path below the base URL, and the body."""

    def amended(self, options: Json, complaint: str) -> Json | None:
        """Other options to try after a rejection, if its words suggest any."""
        return None

    async def __call__(self, turn: Turn) -> None:
        if self._key_is_missing and self.is_hosted:
            raise self._no_key()
        model = turn.options.get("model") or self.model
        attempts = Attempts(turn, model, self._options_for(turn), self._unforceable)
        while True:
            try:
                called = await self._complete(turn, attempts)
            except ModelError as error:
                if error.status and (options := self.amended(attempts.options, error.detail)):
                    attempts.options = options
                elif not attempts.after_rejection(error):
                    raise
            else:
                if not attempts.after_answer(called):
                    return
                await turn.end_message()

    def _checked_base_url(self, given: str | None) -> httpx.URL:
        text = given or os.environ.get(self.base_url_variable, "").strip() or self.default_base_url
        try:
            url = httpx.URL(text)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            name = "base_url" if given else self.base_url_variable
            raise ConfigurationError(f"{name} must be an address that starts with http(s)://.")
        path = url.path.rstrip("/")
        return url.copy_with(path=path if re.search(r"/v\d\w*$", path) else path + self.api_version)

    def _options_for(self, turn: Turn) -> Json:
        if not turn.options:
            return self.options
        fields, unknown = translated(turn.options.get("settings") or {}, self.setting_fields)
        if unknown:
            turn.log.warning("%s has no such settings, so ignores %r", type(self).__name__, unknown)
        own = {k: value for k, value in turn.options.items() if k not in ("settings", "model")}
        return merged(merged(self.options, fields), own)

    async def _complete(self, turn: Turn, attempts: Attempts) -> bool:
        """One completion, over as many responses as it takes. Returns whether it made a call."""
        prompt = attempts.prompt()
        path, body = self.request(prompt)
        url, content = _joined(self.base_url, path), _encoded(body)
        completion = self.completion(turn, prompt.model, prompt.answer_as)
        del prompt, body  # a stream lasts long, and these are copies of the whole conversation
        await self._stream_with_retries(completion, url, content)
        for _ in range(_MOST_CONTINUATIONS):
            if completion.stop is not Stop.PAUSED:
                break
            content = _encoded(completion.continued(orjson.loads(content)))
            try:
                await self._stream_with_retries(completion, url, content)
            except ModelError as error:
                error.status = None  # part of the answer is out, so it is too late to ask anew
                raise
        await completion.end()
        return completion.called

    async def _stream_with_retries(
        self, completion: Completion, url: httpx.URL, content: bytes
    ) -> None:
        turn, extensions = completion.turn, {"timeout": self._timeouts}
        request = httpx.Request(
            "POST", url, headers=self._headers, content=content, extensions=extensions
        )
        for attempt in range(self._retries + 1):
            completion.begin()
            try:
                return await self._stream(completion, request)
            except ModelError as error:
                backoff = min(8, 2**attempt / 2) * random.uniform(0.75, 1)
                wait = backoff if error.retry_after is None else error.retry_after
                hopeless = attempt == self._retries or wait > _LONGEST_RETRY_WAIT_SECONDS
                if hopeless or not error.retryable or turn.has_spoken:
                    raise
                turn.log.info("Trying the model again in %.1f s after %s", wait, error.code)
            finally:
                completion.report_usage()  # a failed or stopped response is billed too
            await trio.sleep(wait)
        return None

    async def _stream(self, completion: Completion, request: httpx.Request) -> None:
        send = await sender_for(completion.turn, self._http_client)
        response = None
        try:
            async with aclosing(await send(request)) as response:
                if response.status_code != 200:
                    raise await self._rejection(response, completion.model)
                await read_events(response, completion)
        except httpx.RequestError as error:
            if isinstance(error, httpx.ReadTimeout) and not completion.reason:
                raise ModelError("The model stopped sending.", "MODEL_TIMEOUT") from error
            if response is None:
                message = "The model cannot be reached. Check the base URL."
                raise ModelError(message, "MODEL_UNREACHABLE", retryable=True) from error
            if not completion.reason:
                raise cut_off() from error
        if not completion.reason and not completion.last_event_seen:
            raise cut_off()

    async def _rejection(self, response: httpx.Response, model: str) -> ModelError:
        text = await error_text(response)
        if len(self._api_key) > 8:  # some servers quote the key that they refuse
            text = text.replace(self._api_key, "[key]")
        error = failure(response.status_code, text, model, self.key_variables[0])
        if error.code == "MODEL_KEY_REFUSED" and self._key_is_missing:
            return self._no_key()
        error.status, error.retry_after = response.status_code, retry_after(response, text)
        return error

    def _no_key(self) -> ModelError:
        return ModelError(f"There is no API key. Set {self.key_variables[0]}.", "MODEL_KEY_MISSING")


@lru_cache(maxsize=256)
def _joined(base: httpx.URL, path: str) -> httpx.URL:
    """A query in the base URL stays, as some gateways need one."""
    path, _, query = path.partition("?")
    url = base.copy_with(path=base.path.rstrip("/") + path)
    return url.copy_merge_params(query) if query else url


def _encoded(body: Json) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError as error:
        message = "The instructions, tools or options hold a value that JSON cannot carry."
        raise ModelError(message) from error
