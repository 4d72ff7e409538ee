"""A tool with which the model puts a question to the user."""

from typing import Any

from ..turn import Turn
from .function import Tool


async def _ask(turn: Turn, question: str, choices: list[str] | None = None) -> Any:
    """Ask the user something that you need to know to go on, and wait for the answer.

    Args:
        question: One clear question.
        choices: The answers to pick from. Leave it out to let the user write freely.
    """
    allowed = {"enum": list(dict.fromkeys(choices))} if choices else {}
    return await turn.ask(question, {"type": "string", **allowed})


ask_user = Tool(_ask, name="ask_user", repeatable=True)
"""A tool with which the model asks the user a question, and waits for the answer."""
