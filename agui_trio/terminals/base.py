"""What every model API has in common: one streamed POST, retried until the first token."""

import json
import os
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing
from functools import lru_cache, partial
from typing import Any, ClassVar

import httpx
import trio
from cachetools import TTLCache

from ..errors import ConfigurationError
from ..outbound import CertificateError, below, checked_url, raw_headers, sender_for, timeouts
from ..protocol import SSEDecoder
from ..turn import Turn
from .attachments import INLINE, SAFE_SOURCES, Source
from .attempts import Attempts
from .completion import Completion, Finish
from .failures import ModelError, cut_off, failure
from .left_out import usable, with_attachments
from .reading import Decoder, error_text, read_events, retry_after
from .request import Json, ModelRequest, encoded, merged, translated

_LONGEST_RETRY_WAIT_SECONDS = 60
_MOST_CONTINUATIONS = 20
_UNFORCEABLE_SECONDS = 600
_MOST_MODELS = 256
_SECRET_HEADERS = (
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "x-amz-security-token",
)

_joined = lru_cache(maxsize=_MOST_MODELS)(below)


class HttpTerminal(ABC):
    """What all the model terminals share, their arguments included.

    `settings` have neutral names, and `options` are fields of the provider's request body.
    `timeout` is the longest silence, in seconds.
    """

    completion: ClassVar[type[Completion]]
    default_base_url: str
    base_url_variable: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    version_path: ClassVar[str] = ""
    """Added to a base URL that names none."""
    platform: ClassVar[str] = ""
    """The cloud that serves the API, if its maker does not."""
    decoder: Callable[[], Decoder] = SSEDecoder

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        settings: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        attachment_sources: Collection[Source] | None = None,
        timeout: float = 300,
        retries: int = 2,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        self.model = model
        self.provider = self.platform or self.completion.dialect.provider
        self.base_url = self._checked_base_url(base_url)
        default = checked_url(self.default_base_url, "base_url")
        self.is_hosted = self.base_url.host == default.host
        """Whether this is the vendor's own API, and not a server that speaks like it."""
        # A server of one's own would fetch a client's link from inside one's network.
        safe = SAFE_SOURCES if self.is_hosted else INLINE
        self.attachment_sources = safe if attachment_sources is None else attachment_sources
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
            }
        )
        self._headers.update(raw_headers(self.provider_headers(self._api_key)))
        self._headers.update(raw_headers(headers or {}))
        self.has_key = any(name in self._headers for name in _SECRET_HEADERS)
        self._key_is_missing = not (self.has_key or headers or http_client or self.platform)
        self._extensions = timeouts(timeout)
        self._retries = max(0, retries)
        self._http_client = http_client
        self._unforceable: TTLCache[str, bool] = TTLCache(_MOST_MODELS, _UNFORCEABLE_SECONDS)

    @property
    def key_name(self) -> str:
        """What to check when the provider refuses."""
        return self.key_variables[0]

    @property
    @abstractmethod
    def setting_fields(self) -> Mapping[str, str]:
        """The body's field for each neutral setting that the API has."""

    @abstractmethod
    def provider_headers(self, api_key: str) -> Mapping[str, str]: ...

    @abstractmethod
    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        """The path below the base URL, and the body."""

    def amended(self, options: Json, complaint: str) -> Json | None:
        """Other options to try after a rejection, if its words suggest any."""
        return None

    async def authorize(self, request: httpx.Request) -> None:
        """Add credentials that change over time, just before each request is sent."""
        if self._key_is_missing and self.is_hosted:
            raise self._no_key()

    async def __call__(self, turn: Turn) -> None:
        model = turn.options.get("model") or self.model
        admit = partial(usable, dialect=self.completion.dialect, sources=self.attachment_sources)
        messages = [with_attachments(message, admit) for message in turn.messages]
        attempts = Attempts(turn, messages, model, self._options_for(turn), self._unforceable)
        while True:
            try:
                called = await self._complete_with_retries(turn, attempts)
            except ModelError as error:
                if error.status and (options := self.amended(attempts.options, error.detail)):
                    attempts.options = options
                else:
                    attempts.after_failure(error)
            else:
                if not await attempts.after_answer(called):
                    return
                await turn.end_message()

    def _checked_base_url(self, given: str | None) -> httpx.URL:
        text = given or os.environ.get(self.base_url_variable, "").strip() or self.default_base_url
        url = checked_url(text, "base_url" if given else self.base_url_variable)
        names_a_version = re.search(r"/v\d\w*/*$", url.path)
        return below(url, "" if names_a_version else self.version_path)

    def _options_for(self, turn: Turn) -> Json:
        if not turn.options:
            return self.options
        fields, unknown = translated(turn.options.get("settings") or {}, self.setting_fields)
        if unknown:
            turn.log.warning("%s has no such settings, so ignores %r", type(self).__name__, unknown)
        own = {k: value for k, value in turn.options.items() if k not in ("settings", "model")}
        return merged(merged(self.options, fields), own)

    async def _complete_with_retries(self, turn: Turn, attempts: Attempts) -> bool:
        """Returns whether the model made a call."""
        request = attempts.request()
        path, body = self.path_and_body(request)
        url, content = _joined(self.base_url, path), encoded(body)
        new_completion = partial(self.completion, turn, request.model, request.answer_as)
        del request, body  # a stream lasts long, and these are copies of the whole conversation
        attempt = 0
        while True:
            completion = new_completion()
            completion.provider = self.provider
            try:
                await self._complete(completion, url, content)
                return completion.called
            except ModelError as error:
                if completion.has_output:  # it is too late to ask anew
                    error.status, error.retryable = None, False
                    error.fumbled = error.fumbled and not completion.has_acted
                if error.fumbled:
                    await turn.end_message()
                backoff = min(8, 2**attempt / 2) * random.uniform(0.75, 1)
                wait = backoff if error.retry_after is None else error.retry_after
                hopeless = attempt == self._retries or wait > _LONGEST_RETRY_WAIT_SECONDS
                as_before = attempts.first_rejection and attempts.first_rejection.code == error.code
                if hopeless or not (error.fumbled or (error.retryable and not as_before)):
                    raise
                turn.log.info("Trying the model again in %.1f s after %s", wait, error.code)
            await trio.sleep(wait)
            attempt += 1

    async def _complete(self, completion: Completion, url: httpx.URL, content: bytes) -> None:
        """One completion, over as many responses as it takes."""
        await self._respond(completion, url, content)
        for _ in range(_MOST_CONTINUATIONS):
            if completion.stop is not Finish.PAUSED:
                break
            content = encoded(completion.continued(json.loads(content)))
            completion.begin()
            await self._respond(completion, url, content)
        await completion.end()

    async def _respond(self, completion: Completion, url: httpx.URL, content: bytes) -> None:
        request = httpx.Request(
            "POST", url, headers=self._headers, content=content, extensions=self._extensions
        )
        await self.authorize(request)
        try:
            await self._stream(completion, request)
        except trio.Cancelled:
            completion.report_usage(stopped=True)
            raise
        finally:
            completion.report_usage()

    async def _stream(self, completion: Completion, request: httpx.Request) -> None:
        send = await sender_for(completion.turn, self._http_client)
        response = None
        try:
            async with aclosing(await send(request)) as response:
                if response.status_code != 200:
                    raise await self._rejection(request, response, completion.model)
                await read_events(response, self.decoder(), completion)
        except httpx.RequestError as error:
            if isinstance(error, httpx.ReadTimeout) and not completion.reason:
                raise ModelError("The model stopped sending.", "MODEL_TIMEOUT") from error
            if isinstance(error, CertificateError):
                raise ModelError(
                    f"The model cannot be reached. {error}", "MODEL_UNREACHABLE"
                ) from error
            if response is None:
                message = "The model cannot be reached. Check the base URL."
                raise ModelError(message, "MODEL_UNREACHABLE", retryable=True) from error
            if not completion.reason:
                raise cut_off() from error
        if not completion.reason and not completion.last_event_seen:
            raise cut_off()

    async def _rejection(
        self, request: httpx.Request, response: httpx.Response, model: str
    ) -> ModelError:
        text = await error_text(response)
        for name in _SECRET_HEADERS:  # some servers quote the key that they refuse
            if len(secret := request.headers.get(name, "").removeprefix("Bearer ")) > 8:
                text = text.replace(secret, "[key]")
        error = failure(response.status_code, text, model, self.key_name)
        if error.code == "MODEL_KEY_REFUSED" and self._key_is_missing:
            return self._no_key()
        error.retry_after = retry_after(response, text)
        return error

    def _no_key(self) -> ModelError:
        return ModelError(f"There is no API key. Set {self.key_variables[0]}.", "MODEL_KEY_MISSING")
