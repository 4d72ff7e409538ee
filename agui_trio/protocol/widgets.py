"""MCP Apps as CopilotKit carries them: an activity draws a widget, and a run is its request."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, RootModel

from .json import validated

WIDGET_ACTIVITY = "mcp-apps"
_PROP = "__proxiedMCPRequest"


class _ToServer(BaseModel):
    server: str = Field(alias="serverHash")
    """The page repeats what the activity said, which is the server's name."""


class _PageAddress(BaseModel):
    uri: str


class _NamedCall(BaseModel):
    name: str
    arguments: dict[str, Any] | None = None


class PageRequest(_ToServer):
    method: Literal["resources/read"]
    params: _PageAddress


class CallRequest(_ToServer):
    method: Literal["tools/call"]
    params: _NamedCall


WidgetRequest = PageRequest | CallRequest
_Props = RootModel[dict[str, Annotated[WidgetRequest, Field(discriminator="method")]]]


def widget_request(forwarded_props: object) -> WidgetRequest | None:
    """Raises `RequestError` if there is one, and it is malformed."""
    if not (isinstance(forwarded_props, dict) and _PROP in forwarded_props):
        return None
    return validated(_Props, {_PROP: forwarded_props[_PROP]}).root[_PROP]


def text_result(text: str, *, is_error: bool = False) -> dict[str, Any]:
    """The answer to a call, in MCP's form. A failed read is told by `error`."""
    failure = {"isError": True, "error": text} if is_error else {}
    return {"content": [{"type": "text", "text": text}], **failure}
