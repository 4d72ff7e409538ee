import json
import logging
import subprocess
import sys

import pytest
import trio
import trio.testing
from ag_ui.core import TokenUsage
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from agui_trio import Agent, RunError, Tool, open_runtime
from agui_trio.middleware import Compaction, Fallback, Telemetry
from agui_trio.terminals import OpenAIChat
from agui_trio.testing import Call, Scripted
from tests.pipeline.helpers import calling, for_ever
from tests.support.model import Answer, chat_call, chat_end, chat_text, fake_model


class Collector:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)

    def layer(self, **options):
        return Telemetry(tracer_provider=self.tracers, meter_provider=self._meters, **options)

    def spans(self, prefix=""):
        spans = sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)
        return [span for span in spans if span.name.startswith(prefix)]

    def tree(self, parent=None):
        return [
            (span.name, inner) if (inner := self.tree(span.context.span_id)) else span.name
            for span in self.spans()
            if (span.parent and span.parent.span_id) == parent
        ]

    def points(self, name):
        (resource,) = self._reader.get_metrics_data().resource_metrics
        (metric,) = (m for m in resource.scope_metrics[0].metrics if m.name == name)
        return metric.data.data_points


@pytest.fixture
def otel():
    return Collector()


async def look(query: str) -> str:
    return "secret result"


def usage(prompt, completion):
    return {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": completion}}


async def run_with_a_tool(layer):
    calls = [chat_call(0, '{"query":"secret query"}', "look", "c1"), usage(10, 3)]
    answer = [usage(20, 5), *chat_text("secret answer")]
    async with fake_model([*calls, *chat_end("tool_calls")], answer) as model:
        terminal = OpenAIChat("m1", base_url=model.url)
        agent = Agent(terminal, instructions="secret rules", tools=[look], middleware=[layer])
        async with open_runtime({"shop": agent}) as runtime:
            return await (await runtime.start("secret question", thread_id="t1")).wait()


async def test_spans_and_metrics_follow_the_conventions_and_hold_no_content(otel):
    reply = await run_with_a_tool(otel.layer())

    assert otel.tree() == [("invoke_agent shop", ["chat m1", "execute_tool look", "chat m1"])]
    chat = dict(otel.spans("chat")[0].attributes)
    assert chat.pop("agui.run.id")
    assert chat == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m1",
        "gen_ai.conversation.id": "t1",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 3,
    }
    assert otel.spans("execute_tool")[0].attributes["gen_ai.tool.call.id"] == "c1"
    assert "secret" not in "".join(span.to_json() for span in otel.spans())
    points = []
    for name, field, value in [
        ("client.inference.usage.input_tokens", "value", 30),
        ("client.inference.usage.output_tokens", "value", 8),
        ("client.inference.operation.input_tokens", "max", 20),
        ("client.inference.operation.output_tokens", "min", 3),
        ("client.inference.duration", "count", 2),
        ("execute_tool.duration", "count", 1),
        ("invoke_agent.duration", "count", 1),
    ]:
        points += otel.points(f"gen_ai.{name}")
        assert getattr(points[-1], field) == value
    assert points[0].attributes["gen_ai.token.modality"] == "unknown"
    assert not any("t1" in point.attributes.values() for point in points)
    assert reply.usage[0].input_tokens == 30


@pytest.mark.parametrize(
    ("provider", "known"),
    [
        ("azure", "AZURE_AI_OPENAI"),
        ("bedrock (estimated)", "AWS_BEDROCK"),
        ("vertex", "GCP_VERTEX_AI"),
        ("google (estimated)", "GCP_GEMINI"),
    ],
)
async def test_a_provider_has_its_conventional_name_in_an_estimate_too(otel, provider, known):
    async def terminal(turn):
        turn.usage.append(TokenUsage(provider=provider, cache_write_input_tokens=4))

    await Agent(terminal, middleware=[otel.layer()]).run("Hi")
    chat = otel.spans("chat")[0].attributes
    assert chat["gen_ai.provider.name"] == gen_ai_attributes.GenAiProviderNameValues[known].value
    assert chat["gen_ai.usage.cache_write.input_tokens"] == 4
    assert chat.get("agui.usage.estimated", False) == ("estimated" in provider)


async def test_content_is_captured_on_request_under_the_conventions_names(otel):
    await run_with_a_tool(otel.layer(capture_content=True))

    captured = otel.spans("chat")[1].attributes
    assert [m["role"] for m in json.loads(captured["gen_ai.input.messages"])] == [
        *("user", "assistant", "tool")
    ]
    assert json.loads(captured["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "secret answer"}]}
    ]
    tool = otel.spans("execute_tool")[0].attributes
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"query": "secret query"}
    names = {name for span in otel.spans() for name in span.attributes} - {"agui.run.id"}
    assert names <= {v for k, v in vars(gen_ai_attributes).items() if k.startswith("GEN_AI")}


@pytest.mark.parametrize("child_is_traced_too", [False, True])
async def test_parallel_sub_agents_nest_under_their_calls_with_their_own_usage(
    otel, child_is_traced_too, autojump_clock
):
    async def worker(turn):
        turn.usage.append(TokenUsage(output_tokens=int(turn.prompt)))
        await trio.sleep(1)

    child = Agent(worker, middleware=[otel.layer()] * child_is_traced_too)
    outer = Scripted([Call("helper", {"task": "1"}), Call("helper", {"task": "2"})], "Done.")
    with otel.tracers.get_tracer("app").start_as_current_span("request"):
        await Agent(outer, tools=[child.as_tool("helper", "")], middleware=[otel.layer()]).run("Go")

    call = ("execute_tool helper", [("invoke_agent helper", ["chat"])])
    assert otel.tree() == [("request", [("invoke_agent default", ["chat", call, call, "chat"])])]
    tokens = [span.attributes.get("gen_ai.usage.output_tokens", 0) for span in otel.spans("chat")]
    assert sorted(tokens) == [0, 0, 1, 2]


async def test_a_failure_is_recorded_by_its_code_or_type_and_never_its_text(otel):
    async def look() -> None:
        raise KeyError("secret")

    terminal = Scripted(Call("look"), RunError("secret", code="DOWN"))
    with pytest.raises(RunError):
        await Agent(terminal, tools=[look], middleware=[otel.layer()]).run("Go")
    assert [(s.attributes.get("error.type"), s.status.is_ok) for s in otel.spans()] == [
        *(("DOWN", False), (None, True), ("KeyError", False), ("DOWN", False))
    ]
    assert "secret" not in "".join(span.to_json() for span in otel.spans())


async def test_a_pause_and_a_stop_are_outcomes_and_not_errors(otel):
    tools = [Tool(look, approval=True)]
    await Agent(calling("look", query="a"), tools=tools, middleware=[otel.layer()]).run("Go")
    hanging = Agent(for_ever, middleware=[otel.layer()])
    async with open_runtime(hanging) as runtime:
        handle = await runtime.start("Go")
        await trio.testing.wait_all_tasks_blocked()
        await handle.stop()
    runs = otel.spans("invoke_agent")
    assert [span.attributes["agui.outcome"] for span in runs] == ["paused", "cancelled"]
    assert all(span.status.is_ok for span in otel.spans())


async def test_a_fallbacks_span_names_the_model_that_answered(otel):
    async with fake_model(Answer([], 503), [usage(1, 1), *chat_text("Hi")]) as model:
        first, second = (OpenAIChat(name, base_url=model.url, retries=0) for name in ("a", "b"))
        await Agent(Fallback(first, second), middleware=[otel.layer()]).run("Go")
    (span,) = otel.spans("chat")
    assert (span.name, span.attributes["gen_ai.request.model"]) == ("chat b", "b")


@pytest.mark.parametrize("own_summariser", [False, True])
async def test_a_summary_is_a_model_call_of_its_own(otel, own_summariser):
    terminal = Scripted("One.", "Two.", "Three.")
    compaction = Compaction(900, summariser=Scripted("Digest") if own_summariser else None)
    async with open_runtime(Agent(terminal, middleware=[otel.layer(), compaction])) as runtime:
        for prompt in ("a" * 1600, "b" * 2000):
            await (await runtime.start(prompt, thread_id="t")).wait()
    assert otel.tree()[1] == ("invoke_agent default", ["chat", "chat"])
    assert {span.attributes["gen_ai.conversation.id"] for span in otel.spans()} == {"t"}


def test_nothing_of_opentelemetry_is_imported_until_it_is_turned_on():
    program = (
        "import sys, trio, agui_trio.middleware as m, agui_trio as a\n"
        "trio.run(a.Agent(lambda turn: turn.say('Hi')).run, 'Go')\n"
        "print('opentelemetry' in sys.modules)\n"
        "sys.modules['opentelemetry'] = None\n"
        "m.Telemetry()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "False\n"
    assert "pip install '.[otel]'" in done.stderr


async def test_log_records_carry_the_ids_and_an_id_cannot_forge_a_line(caplog):
    async def terminal(turn):
        turn.log.info("At %d%%", 5)

    with caplog.at_level(logging.INFO, "agui_trio"):
        async with open_runtime(Agent(terminal)) as runtime:
            await (await runtime.start("Go", thread_id="t\n%s")).wait()
    (record,) = (record for record in caplog.records if "At 5%" in record.getMessage())
    assert (record.thread_id, len(record.run_id)) == ("t\n%s", 36)
    assert "\n" not in record.getMessage()
