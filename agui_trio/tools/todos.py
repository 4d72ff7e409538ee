"""A todo list that the model keeps and the page can show."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ..errors import ToolError
from ..turn import Turn
from .function import Tool

_MOST_TODOS = 100


class Todo(BaseModel, extra="forbid"):
    content: str = Field(min_length=1, max_length=1000)
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Todos(Tool):
    """`write_todos`, which keeps the list in the thread's shared state, under `key`."""

    def __init__(self, key: str = "todos") -> None:
        super().__init__(self.write_todos, repeatable=True)
        self._key = key

    async def write_todos(
        self, turn: Turn, todos: Annotated[list[Todo], Field(max_length=_MOST_TODOS)]
    ) -> str:
        """Plan work of several steps, and keep the plan current. The user sees it.

        Args:
            todos: The whole list, in order. It replaces the earlier one.
        """
        state = {} if turn.state is None else turn.state
        if not isinstance(state, dict):
            raise ToolError("The shared state is not an object, so it cannot hold a todo list.")
        await turn.set_state(state | {self._key: todos})
        done = sum(todo.status == "completed" for todo in todos)
        return f"Saved. {done} of {len(todos)} completed."
