"""Layers of a turn. Each is an ``async (turn, call_next) -> None``."""

from typing import TYPE_CHECKING

from ..agent import SubAgent, ToolLoop
from ..lazy import lazy_exports
from .budget import Budget
from .compaction import Compaction
from .forwarded_props import ForwardedSettings
from .handlers import HideTools, Intercept, Observe
from .session_log import SessionLog
from .shared_state import Prediction, SharedState
from .telemetry import Telemetry

if TYPE_CHECKING:
    from ..terminals import Fallback

__all__ = [
    "Budget",
    "Compaction",
    "Fallback",
    "ForwardedSettings",
    "HideTools",
    "Intercept",
    "Observe",
    "Prediction",
    "SessionLog",
    "SharedState",
    "SubAgent",
    "Telemetry",
    "ToolLoop",
]

__getattr__ = lazy_exports(__name__, Fallback="..terminals")
