"""OpenTelemetry spans and metrics, under the GenAI semantic conventions."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ag_ui.core import Message, TokenUsage

from ..agent.subagent import SubAgent
from ..errors import AguiError, missing_extra, sole_exception
from ..protocol import calls_of, text_of
from ..protocol.json import to_json
from ..protocol.tokens import ESTIMATED
from ..tools import Invocation, ToolHandler
from ..turn import Paused, Pipeline, Turn

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

# The histogram buckets that the conventions advise for model calls.
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
_TOKEN_BUCKETS = [4**power for power in range(14)]

_DURATIONS = {
    "chat": "gen_ai.client.inference.duration",
    "execute_tool": "gen_ai.execute_tool.duration",
    "invoke_agent": "gen_ai.invoke_agent.duration",
}
_COUNTS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
    "cached_input_tokens": "cache_read.input_tokens",
    "cache_write_input_tokens": "cache_write.input_tokens",
}
"""How the names of attributes and of counters end, by the field of `TokenUsage`."""
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
}

Labels = dict[str, str]
"""Attributes with few values, which go on metrics as well as on the span."""


class Telemetry:
    """Traces and measures a run, with its model calls, tool calls and sub-agents.

    The providers are the global ones unless given. Only with `capture_content` do spans hold
    messages, arguments and results.
    """

    once_per_run = True

    def __init__(
        self,
        *,
        capture_content: bool = False,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
    ) -> None:
        try:
            from opentelemetry import metrics, trace
        except ImportError as error:
            raise missing_extra("Telemetry", "otel") from error
        self._capture_content = capture_content
        self._trace = trace
        self._tracer = trace.get_tracer("agui_trio", tracer_provider=tracer_provider)
        meter = metrics.get_meter("agui_trio", meter_provider=meter_provider)
        self._durations = {
            operation: meter.create_histogram(
                name, "s", explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS
            )
            for operation, name in _DURATIONS.items()
        }
        self._counters = {
            field: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for field, name in _COUNTS.items()
        }
        self._sizes = {
            field: meter.create_histogram(
                f"gen_ai.client.inference.operation.{field}",
                "{token}",
                explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
            )
            for field in ("input_tokens", "output_tokens")
        }

    async def __call__(self, turn: Turn, call_next: Pipeline) -> None:
        owners = (getattr(layer, "__self__", None) for layer in turn.model_middleware)
        if any(isinstance(owner, Telemetry) for owner in owners):  # a parent's covers this agent
            return await call_next(turn)
        turn.model_middleware.append(self._model_call)
        turn.tool_middleware.insert(0, self._tool_call)
        with self._invocation(turn.agent_id, turn):
            return await call_next(turn)

    async def _model_call(self, turn: Turn, call_next: Pipeline) -> None:
        labels = _model_labels(turn.terminal)
        # Parallel sub-agents share the run's list, so this call's usage is collected apart.
        shared, turn.usage = turn.usage, []
        earlier = len(turn.history) if self._capture_content else 0
        with self._operation("chat", labels, turn) as span:
            try:
                await call_next(turn)
            finally:
                own, turn.usage = turn.usage, shared
                shared += own
                labels |= _model_labels(turn.terminal)  # a fallback may have taken over
                self._report_usage(own, labels, span)
                span.update_name(_span_name(labels))
                if self._capture_content:
                    instructions = [_text_part(text) for text in turn.instructions]
                    _capture(span, "system_instructions", instructions)
                    _capture(span, "input.messages", _described(turn.messages))
                    _capture(span, "output.messages", _described(turn.history[earlier:]))

    async def _tool_call(self, invocation: Invocation, call_next: ToolHandler) -> Any:
        tool, turn = invocation.tool, invocation.turn
        with self._operation("execute_tool", {"gen_ai.tool.name": tool.name}, turn) as span:
            span.set_attributes(
                {"gen_ai.tool.type": "function", "gen_ai.tool.call.id": turn.call_id or ""}
            )
            if self._capture_content:
                _capture(span, "tool.call.arguments", invocation.arguments)
            if isinstance(tool, SubAgent):
                with self._invocation(tool.name, turn):
                    result = await call_next(invocation)
            else:
                result = await call_next(invocation)
            if self._capture_content:
                _capture(span, "tool.call.result", result)
            return result

    @contextmanager
    def _invocation(self, name: str, turn: Turn) -> Iterator[None]:
        with self._operation("invoke_agent", {"gen_ai.agent.name": name}, turn):
            yield

    @contextmanager
    def _operation(self, operation: str, labels: Labels, turn: Turn) -> Iterator["Span"]:
        labels["gen_ai.operation.name"] = operation
        kinds = self._trace.SpanKind
        started = time.perf_counter()
        # An exception's text may quote a message, so only its code or type is recorded.
        with self._tracer.start_as_current_span(
            _span_name(labels),
            kind=kinds.CLIENT if operation == "chat" else kinds.INTERNAL,
            attributes=labels | {"gen_ai.conversation.id": turn.thread_id},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as raised:
                error = sole_exception(raised)
                if isinstance(error, Exception):
                    labels["error.type"] = (
                        error.code if isinstance(error, AguiError) else type(error).__name__
                    )
                    span.set_status(self._trace.StatusCode.ERROR)
                else:
                    outcome = "paused" if isinstance(error, Paused) else "cancelled"
                    span.set_attribute("agui.outcome", outcome)
                raise
            finally:
                span.set_attributes(labels | {"agui.run.id": turn.run_id})
                self._durations[operation].record(time.perf_counter() - started, labels)

    def _report_usage(self, usage: Sequence[TokenUsage], labels: Labels, span: "Span") -> None:
        totals = Counter[str]()
        for entry in usage:
            labels |= _model_labels(entry)
            if (entry.provider or "").endswith(ESTIMATED):
                span.set_attribute("agui.usage.estimated", True)
            for field, counter in self._counters.items():
                if (count := getattr(entry, field)) is not None:
                    totals[field] += count
                if count:
                    counter.add(count, labels | {"gen_ai.token.modality": "unknown"})
        for field, total in totals.items():
            span.set_attribute(f"gen_ai.usage.{_COUNTS[field]}", total)
            if field in self._sizes:
                self._sizes[field].record(total, labels)


def _span_name(labels: Labels) -> str:
    names = ("operation.name", "agent.name", "tool.name", "request.model")
    return " ".join(filter(None, (labels.get(f"gen_ai.{name}") for name in names)))


def _model_labels(source: Pipeline | TokenUsage | None) -> Labels:
    provider, model = getattr(source, "provider", None), getattr(source, "model", None)
    provider = provider.removesuffix(ESTIMATED) if isinstance(provider, str) else None
    labels = {
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider or "", provider),
        "gen_ai.request.model": model,
    }
    return {name: value for name, value in labels.items() if isinstance(value, str)}


def _capture(span: "Span", name: str, value: Any) -> None:
    with suppress(ValueError):  # a result that JSON cannot carry is reported as the tool's error
        span.set_attribute(f"gen_ai.{name}", to_json(value).decode())


def _text_part(text: str, kind: str = "text") -> dict[str, Any]:
    return {"type": kind, "content": text}


def _described(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [
        {"role": "assistant" if m.role == "reasoning" else m.role, "parts": list(_parts(m))}
        for m in messages
    ]


def _parts(message: Message) -> Iterator[dict[str, Any]]:
    text = text_of(message)
    if message.role == "tool":
        yield {"type": "tool_call_response", "id": message.tool_call_id, "response": text}
    elif text:
        yield _text_part(text, "reasoning" if message.role == "reasoning" else "text")
    for call in calls_of(message):
        yield {"type": "tool_call", "id": call.id, **dict(call.function)}
