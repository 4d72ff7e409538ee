"""Gemini and Claude on Google's Vertex AI."""

from collections.abc import Mapping
from threading import Lock
from typing import Any, ClassVar

import httpx

from ...errors import ConfigurationError
from ...turn import Turn
from ..base import HttpTerminal
from ..failures import ModelError
from ..gemini import Gemini
from ..request import Json, ModelRequest, segment
from .account import checked_region, from_library, library, variable
from .claude import CloudClaude

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class _OnVertex(HttpTerminal):
    """`credentials` are google-auth's, by default the Application Default Credentials."""

    platform = "vertex"
    key_variables: ClassVar[
        tuple[str, ...]
    ] = ()  # a key for the Gemini API or for Anthropic is not for Vertex
    project_variables: ClassVar[tuple[str, ...]] = ("GOOGLE_CLOUD_PROJECT",)
    region_variables: ClassVar[tuple[str, ...]] = ("GOOGLE_CLOUD_LOCATION",)

    def __init__(
        self,
        model: str,
        *,
        project: str | None = None,
        region: str | None = None,
        credentials: Any = None,
        **arguments: Any,
    ) -> None:
        if arguments.get("api_key"):
            raise ConfigurationError("Vertex AI takes `credentials`, not an `api_key`.")
        self._auth = library("google.auth", "vertex")
        self._transport = library("google.auth.transport.requests", "vertex")
        self._credentials = credentials
        self._lock = Lock()
        self.project = project or variable(*self.project_variables)
        region = region or variable(*self.region_variables) or "global"
        self.region = checked_region(region, self.region_variables[0])
        host = _HOSTS.get(self.region, f"{self.region}-aiplatform.googleapis.com")
        self.default_base_url = f"https://{host}"
        super().__init__(model, **arguments)

    def provider_headers(self, api_key: str) -> Mapping[str, str]:
        return {}

    @property
    def key_name(self) -> str:
        return "the Google credentials and their roles in the project"

    async def __call__(self, turn: Turn) -> None:
        if not self.project:
            await from_library("Google Cloud", self._refresh)
        if not self.project:
            message = f"The credentials name no project. Set {self.project_variables[0]}."
            raise ModelError(message, "MODEL_KEY_MISSING")
        await super().__call__(turn)

    async def authorize(self, request: httpx.Request) -> None:
        if self.has_key:
            return
        if not (self._credentials and self._credentials.valid):
            await from_library("Google Cloud", self._refresh)
        request.headers["authorization"] = f"Bearer {self._credentials.token}"
        if billed := self._credentials.quota_project_id:
            request.headers["x-goog-user-project"] = billed

    def _published(self, publisher: str, model: str) -> str:
        place = f"/projects/{segment(self.project)}/locations/{self.region}"
        return f"{place}/publishers/{publisher}/models/{segment(model)}"

    def _refresh(self) -> None:
        with self._lock:
            found = getattr(self._credentials, "project_id", None)
            if not self._credentials:
                self._credentials, found = self._auth.default(scopes=_SCOPES)
            self.project = self.project or found or ""
            self._credentials = self._auth.credentials.with_scopes_if_required(
                self._credentials, _SCOPES
            )
            if not self._credentials.valid:
                self._credentials.refresh(self._transport.Request())


class VertexGemini(_OnVertex, Gemini):
    """Gemini on Google's Vertex AI."""

    base_url_variable = "GOOGLE_VERTEX_BASE_URL"
    version_path = "/v1beta1"

    def model_path(self, model: str) -> str:
        return self._published("google", model.removeprefix("models/"))


class VertexAnthropic(_OnVertex, CloudClaude):
    """Claude on Google's Vertex AI."""

    base_url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    project_variables = ("ANTHROPIC_VERTEX_PROJECT_ID", *_OnVertex.project_variables)
    region_variables = ("CLOUD_ML_REGION", *_OnVertex.region_variables)

    def path_and_body(self, request: ModelRequest) -> tuple[str, Json]:
        path = self._published("anthropic", request.model)
        return f"{path}:streamRawPredict", self.body_for(request)
