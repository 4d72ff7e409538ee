"""What an `Agent` is sure to be able to do. What depends on its model or a toolset stays unsaid."""

from collections.abc import Collection
from typing import Any

from ag_ui.core import AgentCapabilities

from ..tools import Tool
from .output import OutputTool
from .subagent import SubAgent
from .tool_loop import ToolLoop


def capabilities_of(tools: Collection[Tool], loop: ToolLoop) -> AgentCapabilities:
    """No tool or sub-agent is named, since a layer may hide it from clients."""
    known: dict[str, Any] = {
        "tools": {"supported": True, "parallelCalls": True, "clientProvided": True},
        "execution": {"maxIterations": loop.max_steps},
        "humanInTheLoop": {"supported": True, "interrupts": True, "approveWithEdits": False},
    }
    if any(tool.approval for tool in tools):
        known["humanInTheLoop"]["approvals"] = True
    if any(isinstance(tool, SubAgent) for tool in tools):
        known["multiAgent"] = {"supported": True, "delegation": True}
    if any(isinstance(tool, OutputTool) for tool in tools):
        known["output"] = {"structuredOutput": True}
    return AgentCapabilities.model_validate(known)
