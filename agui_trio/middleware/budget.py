"""A limit on the tokens that each user may use in a period."""

import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from ..errors import ConfigurationError, RunError
from ..loops import call_hook
from ..turn import Identity, Pipeline, Turn

Allowance = Callable[[Identity | None], Awaitable[int | None] | int | None]
"""Gets the caller. Returns their number of tokens, or `None` for no limit."""


class Budget:
    """Refuses a model call once its user has used `tokens` in the last `per`, on any process.

    The call that passes the limit is not cut short. Without identity, all callers share a budget.
    """

    once_per_run = True

    def __init__(self, tokens: int | Allowance, *, per: timedelta = timedelta(days=1)) -> None:
        if not (callable(tokens) or (type(tokens) is int and tokens >= 0)):
            raise ConfigurationError("Budget: tokens must be a whole number, or a function.")
        if not (isinstance(per, timedelta) and per >= timedelta(hours=1)):
            raise ConfigurationError("Budget: per must be a timedelta of an hour or more.")
        self._tokens = tokens
        self._seconds = per.total_seconds()

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        tokens = self._tokens
        allowed = await call_hook(tokens, turn.identity) if callable(tokens) else tokens
        if allowed is None:
            return await call_next(turn)

        async def check(model_turn: Turn, call_model: Pipeline) -> None:
            # Not the model turn's run: a summary is made in one that has no store.
            usage = await turn.run.owner_usage(since=time.time() - self._seconds)
            if sum(entry.total_tokens or 0 for entry in usage) >= allowed:
                message = "You have used up your budget for now. Try again later."
                raise RunError(message, code="BUDGET_EXCEEDED")
            await call_model(model_turn)

        turn.model_middleware.insert(0, check)
        return await call_next(turn)
