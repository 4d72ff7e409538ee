"""Dictation: a recording in, its text out. The error codes are CopilotKit's."""

import base64
import logging
import os
from contextlib import aclosing, suppress
from typing import Any

import httpx
from pydantic import BaseModel, Field, ValidationError

from ..errors import ConfigurationError, RequestError
from ..outbound import below, checked_url, open_sender, raw_headers, timeouts
from ..protocol import describe
from .operation import Inquiry, Upload

logger = logging.getLogger("agui_trio")

_EXTENSIONS = {
    "audio/aac": "aac",
    "audio/flac": "flac",
    "audio/mp3": "mp3",
    "audio/mp4": "mp4",
    "audio/mpeg": "mp3",
    "audio/ogg": "ogg",
    "audio/wav": "wav",
    "audio/webm": "webm",
    "audio/x-m4a": "m4a",
    "audio/x-wav": "wav",
}


class _Encoded(BaseModel):
    audio: str
    mime_type: str = Field(alias="mimeType")


class _Transcription(BaseModel):
    text: str


async def transcribe(call: Inquiry) -> dict[str, Any]:
    transcriber = call.service.transcriber
    if transcriber is None:
        message = "Transcription is not set up. Set AGUI_TRANSCRIPTION_MODEL."
        raise RequestError(message, status=503, code="service_not_configured")
    audio, declared = _recording(call.body)
    media_type = declared.partition(";")[0].strip().lower()
    if media_type in ("", "application/octet-stream"):
        media_type = "audio/webm"  # what a browser's recorder makes when it does not say
    if media_type not in _EXTENSIONS:
        message = f"The audio's type must be one of {', '.join(_EXTENSIONS)}."
        raise RequestError(message, code="invalid_audio_format")
    if not audio:
        raise RequestError("The recording is empty.", code="audio_too_short")
    if not call.service.transcriptions.value:
        message = "Too many recordings are being transcribed."
        raise RequestError(message, status=429, code="rate_limited", retry_after=5)
    async with call.service.transcriptions:
        text = await transcriber(audio, media_type)
    return {"text": text, "size": len(audio), "type": media_type}


def _recording(body: Any) -> Upload:
    match body:
        case {"audio": Upload() as upload}:
            return upload
    try:
        encoded = _Encoded.model_validate(body)
        digits = encoded.audio.rpartition(",")[2]  # of a data URL too
        return Upload(base64.b64decode(digits, validate=True), encoded.mime_type)
    except ValueError as error:
        problem = describe(error) if isinstance(error, ValidationError) else "audio: not base64"
        raise RequestError(problem, code="invalid_request") from None


class OpenAITranscriber:
    """Posts to ``/audio/transcriptions`` at OpenAI, or at a server that is compatible with it."""

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        timeout: float = 120,
    ) -> None:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not (key or base_url):
            raise ConfigurationError("Transcription needs OPENAI_API_KEY or OPENAI_BASE_URL.")
        base = checked_url(base_url or "https://api.openai.com/v1", "OPENAI_BASE_URL")
        self._model = model
        self._url = below(base, "/audio/transcriptions")
        self._headers = raw_headers({"authorization": f"Bearer {key}"} if key else {})
        self._timeouts = timeouts(timeout)

    async def __call__(self, audio: bytes, media_type: str) -> str:
        request = httpx.Request(
            "POST",
            self._url,
            headers=self._headers,
            data={"model": self._model},
            # OpenAI goes by the extension, and CopilotKit's is .webm whatever was recorded.
            files={"file": (f"recording.{_EXTENSIONS[media_type]}", audio, media_type)},
            extensions=self._timeouts,
        )
        try:
            async with open_sender() as send, aclosing(await send(request)) as response:
                await response.aread()
        except httpx.RequestError as error:
            logger.warning("The transcription service could not be reached: %r", error)
            message = "The transcription service could not be reached."
            raise RequestError(message, status=502, code="network_error", retry_after=1) from None
        with suppress(ValidationError):
            if response.is_success:
                return _Transcription.model_validate_json(response.content).text
        status = response.status_code
        logger.warning("Transcription failed with %d: %r", status, response.content[:2000])
        raise _refusal(status)


def _refusal(status: int) -> RequestError:
    if status in (401, 403):
        message = "The transcription service refused the server's key."
        return RequestError(message, status=401, code="auth_failed")
    if status == 413:
        return RequestError("The recording is too long.", code="audio_too_long")
    if status == 429:
        message = "The transcription service's rate limit or quota is used up."
        return RequestError(message, status=429, code="rate_limited", retry_after=5)
    return RequestError(
        f"The transcription service failed ({status}). The log says why.",
        status=500,
        code="provider_error",
        retry_after=1 if status >= 500 else None,
    )
