"""The tool choice that a client asks for in `forwardedProps`."""

from ..errors import RunError
from ..protocol import calls_of
from ..tools import Tool
from ..turn import ToolChoice, Turn


def forced_tool_name(forwarded_props: object) -> str | None:
    """The tool that `toolChoice` names, in OpenAI's shape or the AI SDK's."""
    match forwarded_props:
        case {"toolChoice": {"function": {"name": str(name)}} | {"toolName": str(name)}}:
            return name
    return None


def requested_tool_choice(turn: Turn) -> ToolChoice:
    """A client may turn tools off or force one of its own, but never force one of the server's."""
    choice = turn.forwarded_props.get("toolChoice")
    if choice is None or choice == "auto" or turn.subagent_run_id is not None:
        return "auto"
    if choice == "none":
        return "none"
    tool = turn.tools.get(forced_tool_name(turn.forwarded_props) or "")
    if tool is None or isinstance(tool, Tool):
        raise invalid_prop(
            "toolChoice", 'must be "auto", "none" or one of the request\'s own tools'
        )
    # Browsers repeat their props with each result, which would force the call again for ever.
    return "auto" if _is_follow_up(turn) else tool


def _is_follow_up(turn: Turn) -> bool:
    for message in reversed(turn.history):
        if message.role in ("user", "assistant"):
            return bool(calls_of(message))
    return False


def invalid_prop(name: str, problem: str) -> RunError:
    return RunError(f"forwardedProps.{name}: {problem}", code="INVALID_FORWARDED_PROPS")
