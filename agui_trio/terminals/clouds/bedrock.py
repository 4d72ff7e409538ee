"""Claude on Amazon Bedrock."""

import binascii
from collections.abc import Iterator, Mapping
from functools import partial
from threading import Lock
from typing import Any

import httpx
import orjson

from ...errors import ConfigurationError
from ..request import Json, ModelRequest, segment
from .account import checked_region, from_library, library, variable
from .claude import CloudClaude

_SIGNED_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token")


class _AwsFrames:
    """AWS's binary framing, around the events that Anthropic's own API sends."""

    def __init__(self) -> None:
        self._framing = library("botocore.eventstream", "bedrock")
        self._buffer = self._framing.EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, None]]:
        self._buffer.add_data(chunk)
        try:
            for frame in self._buffer:
                headers = frame.headers
                if headers.get(":message-type") != "event":
                    kind = headers.get(":exception-type") or headers.get(":error-code")
                    words = headers.get(":error-message") or frame.payload.decode()
                    yield orjson.dumps({"error": {"type": kind, "message": words}}), None
                elif headers.get(":event-type") == "chunk":
                    yield binascii.a2b_base64(orjson.loads(frame.payload)["bytes"]), None
        except self._framing.ParserError as error:
            raise ValueError(error) from error


class Bedrock(CloudClaude):
    """Claude on Amazon Bedrock.

    Without an API key it signs with `credentials`, by default those that botocore finds.
    """

    platform = "bedrock"
    base_url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    version_path = ""
    decoder = _AwsFrames

    def __init__(
        self, model: str, *, region: str | None = None, credentials: Any = None, **arguments: Any
    ) -> None:
        self._session = library("botocore.session", "bedrock").get_session()
        try:
            region = region or variable("AWS_REGION") or self._session.get_config_variable("region")
        except library("botocore.exceptions", "bedrock").BotoCoreError as error:
            raise ConfigurationError(f"The AWS configuration cannot be read: {error}") from error
        self.region = checked_region(region or "", "AWS_REGION")
        self.default_base_url = f"https://bedrock-runtime.{self.region}.amazonaws.com"
        self._credentials = credentials
        self._lock = Lock()
        super().__init__(model, **arguments)
        betas = self._headers.pop("anthropic-beta", "").replace(",", " ").split()
        if betas:
            self.options["anthropic_beta"] = [*self.options.get("anthropic_beta", ()), *betas]

    def provider_headers(self, api_key: str) -> Mapping[str, str]:
        key = {"authorization": f"Bearer {api_key}"} if api_key and not self._credentials else {}
        return {"accept": "application/json"} | key

    @property
    def key_name(self) -> str:
        return super().key_name if self.has_key else "the AWS credentials and their model access"

    async def authorize(self, request: httpx.Request) -> None:
        if not self.has_key:
            request.headers.update(await from_library("AWS", partial(self._signature, request)))

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        body = self.body_for(request)
        del body["stream"]
        return f"/model/{segment(request.model)}/invoke-with-response-stream", body

    def _signature(self, request: httpx.Request) -> dict[str, str]:
        with self._lock:  # a session is not for several threads
            credentials = self._credentials or self._session.get_credentials()
        unsigned = library("botocore.awsrequest", "bedrock").AWSRequest(
            request.method, str(request.url), dict(request.headers), request.content
        )
        frozen = credentials and credentials.get_frozen_credentials()
        signer = library("botocore.auth", "bedrock").SigV4Auth(frozen, "bedrock", self.region)
        signer.add_auth(unsigned)
        return {name: value for name in _SIGNED_HEADERS if (value := unsigned.headers.get(name))}
