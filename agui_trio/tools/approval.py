"""What an approval asks, and what counts as a yes, on the server and in the client alike."""

from collections.abc import Mapping
from typing import Any

from ..errors import ConfigurationError, ToolError

APPROVAL_REASON = "tool_call"
APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}


def approval_question(tool_name: str) -> str:
    return f"Allow {tool_name}?"


def blind_approval(tool_name: str) -> ConfigurationError:
    return ConfigurationError(
        f"The tool {tool_name} needs approval, but its arguments are hidden, so the user would "
        "approve blind. Give it question=, a function that words the question from the arguments."
    )


def require_yes(answer: Any) -> None:
    if not (isinstance(answer, Mapping) and answer.get("approved") is True):
        raise ToolError("The user declined this call, so it did not run.", code="DECLINED")
