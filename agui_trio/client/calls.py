"""What an agent asks of its client: calls to local tools, and answers to interrupts."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, Self

import trio
from ag_ui.core import Interrupt, ResumeEntry, ToolCall, ToolMessage

from ..errors import ToolError, unwrapped
from ..loops import call_in_thread
from ..protocol import new_id
from ..protocol.unanswered import NO_RESULT, STOPPED, missing_result
from ..tools import Tool
from ..tools.approval import APPROVAL_REASON, require_yes
from ..tools.function import parse_arguments
from ..tools.results import Result, result_of, within_time_limit

logger = logging.getLogger("agui_trio")

_STOPPED = Result(missing_result(STOPPED, started=True), NO_RESULT)


class _Cancel(Enum):
    CANCEL = "cancel"


CANCEL = _Cancel.CANCEL
"""In place of an answer, cancels the interrupt."""

InterruptHandler = Callable[[Interrupt], Any]
"""Returns the answer, or `CANCEL`. It may be async; if it is not, it runs in a thread."""


class ArgumentsError(ToolError):
    """A call's arguments are not a JSON object. `tool_call_id` names the call."""

    code = "BAD_ARGUMENTS"

    def __init__(self, tool_call_id: str, problem: str) -> None:
        super().__init__(f"Tool call {tool_call_id!r}: {problem}")
        self.tool_call_id = tool_call_id


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call whose arguments are complete."""

    id: str
    name: str
    raw_arguments: str

    @classmethod
    def of(cls, call: ToolCall) -> Self:
        return cls(call.id, call.function.name, call.function.arguments)

    @property
    def arguments(self) -> dict[str, Any]:
        """Raises `ArgumentsError` unless they are a JSON object. None at all count as ``{}``."""
        try:
            return parse_arguments(self.raw_arguments)
        except ToolError as error:
            raise ArgumentsError(self.id, error.message) from None


def resume_entry(interrupt_id: str, answer: Any) -> ResumeEntry:
    if answer is CANCEL:
        return ResumeEntry(interrupt_id=interrupt_id, status="cancelled")
    return ResumeEntry(interrupt_id=interrupt_id, status="resolved", payload=answer)


def result_message(call_id: str, result: Result) -> ToolMessage:
    error = str(result.content) if result.error_code else None
    return ToolMessage(id=new_id(), tool_call_id=call_id, content=result.content, error=error)


class Responder:
    def __init__(self, tools: Mapping[str, Tool], handler: InterruptHandler | None) -> None:
        self.tools = tools
        self.handler = handler
        self._asking = trio.Lock()  # a person takes one question at a time

    async def ask(self, interrupt: Interrupt) -> Any:
        assert self.handler is not None
        async with self._asking:
            return await call_in_thread(partial(self.handler, interrupt))

    async def run(self, calls: Sequence[Call], keep: Callable[[ToolMessage], None]) -> None:
        """Run the calls together. Each gets a result, in their order, even if this is cancelled."""
        results: dict[str, Result] = {}

        async def answer(call: Call) -> None:
            results[call.id] = await result_of(call.name, partial(self._invoke, call), logger)

        try:
            with unwrapped():
                async with trio.open_nursery() as nursery:
                    for call in calls:
                        nursery.start_soon(answer, call)
        finally:
            for call in calls:
                keep(result_message(call.id, results.get(call.id, _STOPPED)))

    async def _invoke(self, call: Call) -> Any:
        tool = self.tools[call.name]
        try:
            arguments = tool.parse(call.raw_arguments)
        except ToolError as error:
            problem = ArgumentsError(call.id, error.message)
            logger.warning("The tool %r did not run: %r", call.name, problem.message)
            raise problem from None
        if await tool.needs_approval(arguments):
            await self._require_approval(call, await tool.approval_question(arguments))
        return await within_time_limit(tool, partial(tool.run, arguments))

    async def _require_approval(self, call: Call, wording: str) -> None:
        if self.handler is None:
            logger.warning("The tool %r needs approval: give the client on_interrupt", call.name)
            raise ToolError("Nobody could approve this call, so it did not run.", code="DECLINED")
        question = Interrupt(
            id=new_id(),
            reason=APPROVAL_REASON,
            message=wording,
            tool_call_id=call.id,
            metadata={"name": call.name, "arguments": call.arguments},
        )
        require_yes(await self.ask(question))
