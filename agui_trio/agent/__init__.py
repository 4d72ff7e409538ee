"""What every agent is made of: the tool loop, the model's view, sub-agents and relays."""

from .agent import Agent
from .subagent import SubAgent
from .tool_loop import ToolLoop

__all__ = ["Agent", "SubAgent", "ToolLoop"]
