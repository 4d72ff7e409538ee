"""OpenAI's two APIs on Azure. A model's name is that of its deployment."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

import httpx

from ...errors import ConfigurationError
from ..base import HttpTerminal
from ..openai_chat import OpenAIChat
from ..openai_responses import OpenAI
from ..request import Json, ModelRequest, segment
from .account import from_library, library, variable

_SCOPE = "https://cognitiveservices.azure.com/.default"
_RENEWAL_SECONDS = 300


class _OnAzure(HttpTerminal):
    """Without a key it asks `credentials`, by default azure-identity's `DefaultAzureCredential`.

    With an `api_version` it speaks that dated API, and otherwise the current one.
    """

    platform = "azure"
    base_url_variable = "AZURE_OPENAI_ENDPOINT"
    key_variables = ("AZURE_OPENAI_API_KEY",)

    def __init__(
        self,
        model: str,
        *,
        api_version: str | None = None,
        credentials: Any = None,
        **arguments: Any,
    ) -> None:
        self.default_base_url = arguments.get("base_url") or variable(self.base_url_variable)
        if not self.default_base_url:
            raise ConfigurationError(f"Set {self.base_url_variable} to the resource's address.")
        self._credentials = credentials
        self._given_token = "" if arguments.get("api_key") else variable("AZURE_OPENAI_AD_TOKEN")
        super().__init__(model, **arguments)
        root = self.base_url.path.removesuffix("/v1").removesuffix("/openai").rstrip("/")
        self.base_url = self.base_url.copy_with(path=f"{root}/openai")
        self._dated = api_version or variable("OPENAI_API_VERSION")
        self._token: Any = None
        if not (self.has_key or credentials):
            self._credentials = library("azure.identity", "azure").DefaultAzureCredential()

    def provider_headers(self, api_key: str) -> Mapping[str, str]:
        if self._credentials:
            return {}
        if self._given_token:
            return {"authorization": f"Bearer {self._given_token}"}
        return {"api-key": api_key} if api_key else {}

    @property
    def key_name(self) -> str:
        return "the Azure identity's roles" if self._credentials else super().key_name

    async def authorize(self, request: httpx.Request) -> None:
        if not self._credentials:
            return
        # Some credentials keep no token, and would run a program for each request.
        if not self._token or self._token.expires_on - time.time() < _RENEWAL_SECONDS:
            self._token = await from_library("Azure", partial(self._credentials.get_token, _SCOPE))
        request.headers["authorization"] = f"Bearer {self._token.token}"

    def _located(self, path: str, when_dated: str = "") -> str:
        if not self._dated:
            return f"/v1{path}"
        return f"{when_dated}{path}?{urlencode({'api-version': self._dated})}"


class Azure(_OnAzure, OpenAI):
    """A deployment of Azure OpenAI, through the Responses API."""

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        path, body = super().path_and_body(request)
        return self._located(path), body


class AzureChat(_OnAzure, OpenAIChat):
    """A deployment of Azure OpenAI, through Chat Completions."""

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        path, body = super().path_and_body(request)
        return self._located(path, f"/deployments/{segment(request.model)}"), body
