"""What pipeline code sees of a run."""

from .calls import CallWriter
from .contract import Profile
from .parts import Identity, Paused, ToolChoice, ToolSpec
from .run import Run
from .turn import Middleware, Pipeline, Turn

__all__ = [
    "CallWriter",
    "Identity",
    "Middleware",
    "Paused",
    "Pipeline",
    "Profile",
    "Run",
    "ToolChoice",
    "ToolSpec",
    "Turn",
]
