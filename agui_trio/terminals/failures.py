"""How a model call fails. Each cause has one code, whichever provider reported it."""

import re
from typing import Any

from ..errors import RunError

DETAIL_LENGTH = 8192

# Providers report these causes under several statuses, so only their words tell them apart.
_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key")
_NO_MODEL = re.compile(r"model_not_found")
_NO_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance")
_CONTEXT_FULL = re.compile(
    r"context[_ ](length|size|window|limit)|(prompt|input) (is )?too long|input token count"
    r"|maximum prompt length|model token limit|range of input length"
    r"|too.many.(prompt|input).tokens|reduce the length of the messages",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"ResponsibleAIPolicyViolation|['\"]content_filter['\"]")
_BAD_CALL = re.compile(r"tool_use_failed")

_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
    "validationException": 400,
    "modelTimeoutException": 408,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
}


class ModelError(RunError):
    """The model failed. The provider's own words are the `detail`, which only the log gets."""

    def __init__(
        self,
        message: str,
        code: str = "MODEL_ERROR",
        *,
        detail: object = "",
        retryable: bool = False,
        fumbled: bool = False,
    ) -> None:
        super().__init__(message, code=code)
        self.detail = str(detail)[:DETAIL_LENGTH]
        self.retryable = retryable
        self.fumbled = fumbled
        """The request was fine, but the model made nothing usable of it this time."""
        self.retry_after: float | None = None
        self.status: int | None = None
        """Set if the request was turned away before any output."""
        if self.detail:
            self.__cause__ = Exception(repr(self.detail))


def failure(status: int, detail: str, model: str, key_name: str = "the key") -> ModelError:
    """The error for an HTTP status and its body."""
    if _BAD_CALL.search(detail):  # first, as the detail quotes what the model wrote
        message = "The model wrote a tool call that its provider rejected."
        return ModelError(message, "MODEL_REJECTED", detail=detail, fumbled=True)
    if _FILTERED.search(detail):
        return refusal(detail)
    retryable = False
    if status in (401, 403) or _BAD_KEY.search(detail):
        code, message = "MODEL_KEY_REFUSED", f"The model's provider refused. Check {key_name}."
    elif status == 404 or 300 <= status < 400 or _NO_MODEL.search(detail):
        code = "MODEL_NOT_FOUND"
        message = f"The provider has no model {model!r}. Check the name and the base URL."
    elif status == 402 or _NO_CREDIT.search(detail):
        code, message = "MODEL_RATE_LIMITED", "The account's credit for the model is used up."
    elif status == 429:
        code, message = "MODEL_RATE_LIMITED", "The model's rate limit is reached. Try again later."
        retryable = True
    elif _CONTEXT_FULL.search(detail):
        code, message = "MODEL_CONTEXT_FULL", "The conversation is too long for the model."
    elif status in (408, 409) or status >= 500:
        code, message = "MODEL_UNAVAILABLE", "The model's provider is failing. Try again."
        retryable = True
    else:
        code = "MODEL_REJECTED"
        message = f"The model's provider rejected the request ({status}). The log says why."
    error = ModelError(message, code, detail=detail, retryable=retryable)
    error.status = status
    return error


def failure_in_stream(error: Any, model: str) -> ModelError:
    """The error for an error object that came after a 200."""
    fields = error if isinstance(error, dict) else {}
    code, kind = str(fields.get("code")), str(fields.get("type"))
    if re.fullmatch(r"[45]\d\d", code):
        status = int(code)
    elif "policy" in code:
        return refusal(error)
    elif "image" in code:
        status = 400
    else:
        status = _STATUS_BY_NAME.get(code) or _STATUS_BY_NAME.get(kind, 500)
    return failure(status, str(error), model)


def refusal(detail: object) -> ModelError:
    message = "The model declined to answer, or its provider's filter stopped it."
    return ModelError(message, "MODEL_REFUSED", detail=detail)


def bad_response(detail: object) -> ModelError:
    message = "The model's answer is not what its API describes. Check the base URL."
    return ModelError(message, "MODEL_BAD_RESPONSE", detail=detail)


def empty() -> ModelError:
    return ModelError("The model gave an empty answer.", "MODEL_EMPTY", fumbled=True)


def cut_off() -> ModelError:
    return ModelError("The model's stream was cut short.", "MODEL_CUT_OFF", retryable=True)
