"""Twenty tools that every Python server offers in the same words."""

from collections.abc import Awaitable, Callable


def _tool(number: int) -> Callable[..., Awaitable[str]]:
    async def look_up(task: str, limit: int = 10, exact: bool = False) -> str:
        return f"{len(task)} characters"

    look_up.__name__ = f"look_up_{number}"
    look_up.__doc__ = f"Look a task up in register {number}, and say how long it is."
    return look_up


TOOLS = [_tool(number) for number in range(20)]
