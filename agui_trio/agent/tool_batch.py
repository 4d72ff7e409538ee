"""Runs one completion's server calls together, and pauses and resumes those that must wait."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import trio
from ag_ui.core import FunctionCall, Interrupt, ToolCall, ToolCallResultEvent
from pydantic import BaseModel

from ..errors import ProtocolError, ToolError
from ..journal.resume import Answer
from ..protocol import new_id
from ..tools import Invocation, Tool, ToolHandler
from ..tools.approval import APPROVAL_REASON, APPROVAL_SCHEMA, approval_question, require_yes
from ..tools.results import Result, result_of, within_time_limit
from ..turn import Paused, Turn


class _PausedCall(BaseModel):
    """Kept in the notes, out of the client's reach. A resume runs this, not the history."""

    call: ToolCall
    waiting_for: list[str]
    answers: list[Answer]


class ToolBatch:
    def __init__(self, turn: Turn, max_result_characters: int) -> None:
        self._turn = turn
        self._max_result_characters = max_result_characters
        self._note_key = f"paused_calls:{turn.subagent_run_id or ''}"
        self._pauses: dict[str, Sequence[Interrupt]] = {}

    async def run(self, calls: Sequence[ToolCall]) -> None:
        """If any call has to wait, the others finish first, then the run pauses."""
        await self._run([(call, []) for call in calls])

    async def resume(self) -> None:
        """Carry on with the calls whose interrupts this run answers."""
        calls = []
        for paused in map(_PausedCall.model_validate, self._turn.notes.get(self._note_key, ())):
            answers = [self._turn.answers[i] for i in paused.waiting_for if i in self._turn.answers]
            if answers:
                own = [a for a in answers if a.interrupt.tool_call_id == paused.call.id]
                calls.append((paused.call, paused.answers + own))
        if calls:  # taken once: an outer layer that tries again must not run them again
            self._turn.note(self._note_key, [])
            await self._run(calls)

    async def _run(self, calls: Sequence[tuple[ToolCall, list[Answer]]]) -> None:
        try:
            async with trio.open_nursery() as nursery:
                for call, answers in calls:
                    nursery.start_soon(self._answer, call, answers)
        except ExceptionGroup as failures:  # the run's own, such as a limit that every call meets
            raise failures.exceptions[0] from failures.exceptions[0].__cause__
        paused = [
            _PausedCall(
                call=call, waiting_for=[i.id for i in self._pauses[call.id]], answers=answers
            )
            for call, answers in calls
            if call.id in self._pauses
        ]
        if paused:
            self._turn.note(self._note_key, [call.model_dump(mode="json") for call in paused])
            raise Paused([i for waiting in paused for i in self._pauses[waiting.call.id]])

    async def _answer(self, call: ToolCall, answers: list[Answer]) -> None:
        turn = self._turn.fork()
        turn.call_id, turn.replies = call.id, list(answers)
        interrupts: list[Interrupt] = []

        async def invoke() -> Any:
            try:
                return await _invoke(call.function, turn)
            except* Paused as pauses:
                interrupts.extend(_interrupts(pauses))
            return None

        result = await result_of(call.function.name, invoke, turn.log, self._max_result_characters)
        if interrupts and not result.error_code:  # one of its tasks may fail while another pauses
            self._pauses[call.id] = interrupts
        else:
            await self._report(call.id, result)
        await turn.end_message()

    async def _report(self, call_id: str, result: Result) -> None:
        # Sent at once, so that a stop cannot lose the result of a call that has finished.
        try:
            await self._send(call_id, result)
        except ProtocolError as error:
            await self._send(call_id, Result(f"Error: {error.message}", error.code))

    async def _send(self, call_id: str, result: Result) -> None:
        await self._turn.emit(
            ToolCallResultEvent(
                message_id=new_id(),
                tool_call_id=call_id,
                content=result.content,
                metadata={"error": result.error_code} if result.error_code else None,
            )
        )


def _interrupts(raised: BaseException) -> list[Interrupt]:
    """A tool's tasks may pause together."""
    if isinstance(raised, BaseExceptionGroup):
        return [interrupt for inner in raised.exceptions for interrupt in _interrupts(inner)]
    return list(raised.interrupts) if isinstance(raised, Paused) else []


async def _invoke(function: FunctionCall, turn: Turn) -> Any:
    tool = turn.tools.get(function.name)
    if not isinstance(tool, Tool):
        raise ToolError(f"There is no tool called {function.name!r}.", code="UNKNOWN_TOOL")
    arguments = tool.parse(function.arguments)
    # Once asked, the answer decides, even if the test on the arguments would now pass.
    question = approval_question(tool.name)
    was_asked = any(reply.interrupt.message == question for reply in turn.replies)
    if was_asked or tool.needs_approval(arguments):
        answer = await turn.ask(
            question, APPROVAL_SCHEMA, reason=APPROVAL_REASON, expires_in=tool.approval_expires_in
        )
        require_yes(answer)
    handler: ToolHandler = _run_tool
    for layer in reversed(turn.tool_middleware):
        handler = partial(_wrapped, layer, handler)
    return await handler(Invocation(tool, arguments, turn))


async def _wrapped(layer: Any, call_next: ToolHandler, invocation: Invocation) -> Any:
    return await layer(invocation, call_next)


async def _run_tool(invocation: Invocation) -> Any:
    tool = invocation.tool
    return await within_time_limit(tool, partial(tool.run, invocation.arguments, invocation.turn))
