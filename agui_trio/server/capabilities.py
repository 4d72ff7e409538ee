"""An agent's `capabilities` in `/info`: what any agent gets here, and what it says itself."""

import math
from typing import Any

from ..limits import Limits
from ..turn.contract import Profile


def capabilities(profile: Profile, limits: Limits) -> dict[str, dict[str, Any]]:
    known: dict[str, dict[str, Any]] = {
        "transport": {"streaming": True, "websocket": True, "resumable": True},
        "state": {"snapshots": True, "persistentState": True},
    }
    if math.isfinite(limits.run_seconds):
        known["execution"] = {"maxExecutionTime": round(limits.run_seconds * 1000)}
    for declared in profile.capabilities:
        for group, facts in declared.model_dump(by_alias=True, exclude_none=True).items():
            known[group] = known.get(group, {}) | facts
    return known
