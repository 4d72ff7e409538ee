"""Runs an agent's server calls together. Each is stored before it acts."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import outcome
import trio
from ag_ui.core import FunctionCall, Interrupt, ToolCall, ToolCallResultEvent

from ..errors import ProtocolError, ToolError
from ..journal.memos import Memo
from ..journal.records import CallPaused, LateResult, Progress
from ..loops.worker import OnLate
from ..protocol import new_id
from ..protocol.unanswered import CRASHED
from ..tools import Invocation, Tool, ToolHandler
from ..tools.approval import (
    APPROVAL_REASON,
    APPROVAL_SCHEMA,
    approval_question,
    blind_approval,
    require_yes,
)
from ..tools.results import Result, result_from, result_of, within_time_limit
from ..tools.widgets import WidgetTool
from ..turn import Paused, Turn
from .drawing import draw_widget
from .timing import timed

_STARTS_AT_ONCE = 32  # so that other runs get their turn while hundreds of calls begin
_QUESTIONS = Memo("approval_questions", str)
"""By a call's id, what its approval asked, if the tool worded that itself."""


class ToolBatch:
    def __init__(self, turn: Turn, max_result_characters: int) -> None:
        self._turn = turn
        self._recorder = turn.run.recorder
        self._max_result_characters = max_result_characters
        self._starting: trio.Semaphore | None = None
        self._pauses: dict[str, Sequence[Interrupt]] = {}

    async def run(self, calls: Mapping[str, Progress]) -> None:
        """Take each call on from where it stands. If any has to wait, the others finish first."""
        if len(calls) > _STARTS_AT_ONCE:
            self._starting = trio.Semaphore(_STARTS_AT_ONCE)
        try:
            async with trio.open_nursery() as nursery:
                for call_id, progress in calls.items():
                    nursery.start_soon(self._answer, call_id, progress)
        except ExceptionGroup as failures:  # the run's own, such as a limit that every call meets
            raise failures.exceptions[0] from failures.exceptions[0].__cause__
        if self._pauses:
            raise Paused([i for call_id in calls for i in self._pauses.get(call_id, ())])
        await self._turn.run.commit()

    async def _answer(self, call_id: str, progress: Progress) -> None:
        call = self._recorder.branch.history.call(call_id)
        tool = call and self._turn.tools.get(call.function.name)
        if call is None or (
            progress.in_flight and not (isinstance(tool, Tool) and tool.repeatable)
        ):
            return self._recorder.give_up_on(call_id, CRASHED)
        turn = self._turn.fork_for_call(call_id, progress.answers)
        interrupts: list[Interrupt] = []

        async def invoke() -> Any:
            try:
                return await self._invoke(call_id, call.function, progress, turn)
            except* Paused as pauses:
                interrupts.extend(_interrupts(pauses))
            return None

        with timed(turn, call_id) as span:
            name = call.function.name
            result = await result_of(name, invoke, turn.log, self._max_result_characters)
            if interrupts and not result.error_code:  # one task may fail while another pauses
                self._pauses[call_id], span.ending = interrupts, "paused"
                self._recorder.keep(CallPaused(call_id))
            else:
                self._report(call_id, result)
                if isinstance(tool, WidgetTool):
                    draw_widget(turn, tool, result, self._max_result_characters)
        return await turn.end_message()

    async def _invoke(
        self, call_id: str, function: FunctionCall, progress: Progress, turn: Turn
    ) -> Any:
        tool = turn.tools.get(function.name)
        if not isinstance(tool, Tool):
            raise ToolError(f"There is no tool called {function.name!r}.", code="UNKNOWN_TOOL")
        arguments = tool.parse(function.arguments)
        is_gated = await self._pass_approval(call_id, Invocation(tool, arguments, turn), progress)
        await turn.run.commit_call(call_id, approved=is_gated)
        if self._starting:
            async with self._starting:
                await trio.lowlevel.checkpoint()
        # A late result would pass none of the layers that may be there to keep it from someone.
        is_screened = bool(turn.tool_middleware or self._recorder.handlers)
        on_late = partial(self._report_late, call_id, tool.name, is_screened, turn.log)
        handler: ToolHandler = partial(_run_tool, on_late)
        for layer in reversed(turn.tool_middleware):
            handler = partial(_wrapped, layer, handler)
        return await handler(Invocation(tool, arguments, turn))

    async def _pass_approval(self, call_id: str, call: Invocation, progress: Progress) -> bool:
        """Whether the call needed one. Once asked, the answer decides, whatever changes since."""
        tool, turn = call.tool, call.turn
        question = turn.memo(_QUESTIONS).get(call_id, approval_question(tool.name))
        if not any(answer.interrupt.message == question for answer in progress.answers):
            if not await tool.needs_approval(call.arguments):
                return False
            if tool.question is None and self._hides_arguments(call_id):
                raise blind_approval(tool.name)
            if (worded := await tool.approval_question(call.arguments)) != question:
                turn.keep(_QUESTIONS, call_id, question := worded)
        expires_in = tool.approval_expires_in
        require_yes(
            await turn.ask(question, APPROVAL_SCHEMA, reason=APPROVAL_REASON, expires_in=expires_in)
        )
        return True

    def _hides_arguments(self, call_id: str) -> bool:
        branch = self._recorder.branch
        return _has_arguments(branch.history.call(call_id)) and not _has_arguments(
            branch.shown.call(call_id)
        )

    def _report(self, call_id: str, result: Result) -> None:
        """Not through the turn, so that a stop cannot lose the result of a call that finished."""
        try:
            self._send(call_id, result)
        except ProtocolError as error:
            self._send(call_id, Result(f"Error: {error.message}", error.code))

    def _send(self, call_id: str, result: Result) -> None:
        if self._recorder.branch.history.result(call_id) is None:
            self._recorder.emit(
                ToolCallResultEvent(
                    message_id=new_id(),
                    tool_call_id=call_id,
                    content=result.content,
                    metadata={"error": result.error_code} if result.error_code else None,
                    subagent_run_id=self._turn.subagent_run_id,
                )
            )

    def _report_late(
        self,
        call_id: str,
        name: str,
        is_screened: bool,
        log: logging.LoggerAdapter[logging.Logger],
        ended: outcome.Outcome[Any],
    ) -> None:
        if isinstance(ended, outcome.Error) and not isinstance(ended.error, Exception):
            return
        content, code = result_from(name, ended, log, self._max_result_characters)
        if is_screened:
            content = f"Error: The tool {name} failed." if code else f"The tool {name} finished."
        self._turn.run.report_late(LateResult(call_id, content, code))


def _has_arguments(call: ToolCall | None) -> bool:
    return call is not None and call.function.arguments.strip("{} \n") != ""


def _interrupts(raised: BaseException) -> list[Interrupt]:
    """A tool's tasks may pause together."""
    if isinstance(raised, BaseExceptionGroup):
        return [interrupt for inner in raised.exceptions for interrupt in _interrupts(inner)]
    return list(raised.interrupts) if isinstance(raised, Paused) else []


async def _wrapped(layer: Any, call_next: ToolHandler, invocation: Invocation) -> Any:
    return await layer(invocation, call_next)


async def _run_tool(on_late: OnLate, invocation: Invocation) -> Any:
    tool, turn = invocation.tool, invocation.turn
    return await within_time_limit(tool, partial(tool.run, invocation.arguments, turn, on_late))
