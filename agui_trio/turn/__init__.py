"""What pipeline code sees of a run."""

from .contract import Profile
from .parts import Identity, Paused
from .run import Run
from .turn import Middleware, Pipeline, ToolChoice, ToolSpec, Turn, run_pipeline
from .voice import CallWriter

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
    "run_pipeline",
]
