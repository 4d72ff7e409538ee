"""What a pipeline may put on the wire, and how it is spelled."""

import datetime
import math

import pytest
import trio
from ag_ui import core
from ag_ui.encoder import EventEncoder
from hypothesis import given
from hypothesis import strategies as st

from agui_trio import Agent, RunError, open_runtime
from agui_trio.errors import ProtocolError
from agui_trio.protocol import SSEDecoder, decode
from agui_trio.testing import Call, Scripted
from tests.support.streams import collect, reduced, text, types


async def frames_of(pipeline):
    async with open_runtime(pipeline) as runtime:
        run = await runtime.start("Hi")
        await run.wait()
        async with run.subscribe() as events:
            return (await events.receive()).frames


async def events_of(pipeline):
    async with open_runtime(pipeline) as runtime:
        return await collect((await runtime.start("Hi")).subscribe())


@given(st.text(min_size=1) | st.just("".join(map(chr, range(0x100))) + "\u2028\u2029😀"))
def test_frames_are_byte_identical_to_the_official_encoders(delta):
    async def pipeline(turn):
        await turn.think(delta)
        await turn.say(delta)
        await turn.call("tool", delta)

    stream = trio.run(frames_of, pipeline)
    events = [decode(data) for data, _ in SSEDecoder().feed(stream)]
    assert [event.delta for event in events if hasattr(event, "delta")] == [delta] * 3
    assert stream == b"".join(
        b"id: 1.%d\n" % number + EventEncoder().encode(event).encode()
        for number, event in enumerate(events, 1)
    )


async def test_every_event_type_passes_and_is_replayed_from_the_log():
    sent = [
        core.StepStartedEvent(step_name="s"),
        core.SubagentStartedEvent(subagent_run_id="a", name="helper"),
        core.SubagentFinishedEvent(subagent_run_id="a"),
        core.SubagentStartedEvent(subagent_run_id="b", name="helper"),
        core.SubagentErrorEvent(subagent_run_id="b", message="no"),
        core.ReasoningStartEvent(message_id="r"),
        core.ReasoningMessageChunkEvent(message_id="r", delta="hm"),
        core.ReasoningEncryptedValueEvent(subtype="message", entity_id="r", encrypted_value="x"),
        core.ReasoningEndEvent(message_id="r"),
        core.TextMessageChunkEvent(message_id="m", delta="hi"),
        core.ToolCallChunkEvent(tool_call_id="c", tool_call_name="t", delta="{}"),
        core.ToolCallResultEvent(message_id="res", tool_call_id="c", content="ok"),
        core.StateSnapshotEvent(snapshot={"kept": None}),
        core.StateDeltaEvent(delta=[{"op": "add", "path": "/n", "value": None}]),
        core.ActivitySnapshotEvent(message_id="act", activity_type="p", content={}),
        core.ActivityDeltaEvent(
            message_id="act", activity_type="p", patch=[{"op": "add", "path": "/a", "value": 1}]
        ),
        core.MessagesSnapshotEvent(messages=[core.AssistantMessage(id="m", content="hello")]),
        core.RawEvent(event={"a": 1}),
        core.CustomEvent(name="c", value=None),
        core.StepFinishedEvent(step_name="s"),
    ]

    async def pipeline(turn):
        for event in sent:
            await turn.emit(event)

    async with open_runtime(pipeline) as runtime:
        events = await collect((await runtime.start("Hi", thread_id="t")).subscribe())
        assert await runtime.threads().events("t") == events
        replayed = reduced(await collect(await runtime.connect("t")))
    unseen = {kind.value for kind in core.EventType} - {*types(events), *types(sent)}
    assert unseen == {"RUN_ERROR"}
    assert replayed.messages == reduced(events).messages
    assert replayed.state == {"kept": None, "n": None}


def deeply_nested():
    value = []
    for _ in range(150):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        (core.TextMessageContentEvent(message_id="m9", delta="x"), "TEXT_MESSAGE_CONTENT 'm9'"),
        (core.ToolCallEndEvent(tool_call_id="c9"), "TOOL_CALL_END 'c9'"),
        (core.StepFinishedEvent(step_name="s9"), "STEP_FINISHED 's9'"),
        (core.RunFinishedEvent(thread_id="t", run_id="r"), "RUN_FINISHED is sent by the runtime"),
        (core.StateDeltaEvent(delta=[{"op": "remove", "path": "/gone"}]), "STATE_DELTA.*/gone"),
        (core.TextMessageStartEvent.model_construct(message_id=7), "TEXT_MESSAGE_START 7"),
        (core.CustomEvent(name="odd", value=object()), "CUSTOM 'odd'"),
        (core.CustomEvent(name="half", value="\ud83d"), "CUSTOM 'half'"),
        (core.CustomEvent(name="deep", value=deeply_nested()), "CUSTOM 'deep'"),
        (core.CustomEvent(name="big", value="x" * (10 << 20)), "CUSTOM 'big' is over"),
        ({"type": "CUSTOM"}, "not a dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_illegal_event_is_named_and_never_sent(event, complaint):
    async def pipeline(turn):
        with pytest.raises(ProtocolError, match=complaint):
            await turn.emit(event)
        await turn.say("Fine.")

    events = await events_of(pipeline)
    assert (len(events), text(events), events[-1].type) == (5, "Fine.", "RUN_FINISHED")


async def test_awkward_values_in_state_become_json():
    async def pipeline(turn):
        await turn.set_state({"day": datetime.date(2030, 1, 2), "raw": b"\xff", "n": math.nan})

    assert (await Agent(pipeline).run("Hi")).state == {
        "day": "2030-01-02",
        "raw": "_w==",
        "n": None,
    }


async def test_state_that_cannot_be_json_is_an_error_and_the_thread_goes_on():
    async def pipeline(turn):
        await turn.set_state({"value": object() if turn.prompt == "bad" else 1})

    async with open_runtime(pipeline) as runtime:
        with pytest.raises(RunError, match="The state holds"):
            await (await runtime.start("bad", thread_id="t")).wait()
        assert (await (await runtime.start("good", thread_id="t")).wait()).state == {"value": 1}


async def test_an_emoji_cut_between_deltas_is_joined():
    async def pipeline(turn):
        for delta in ("a\ud83d", "\ude00b", "\ude00"):
            await turn.say(delta)

    assert text(await events_of(pipeline)) == "a😀b\ufffd"


async def test_late_fragments_and_empty_deltas_lose_nothing():
    async def pipeline(turn):
        await turn.say("")
        first = await turn.call("a", '{"x"', call_id="same")
        second = await turn.call("b", '{"y"', call_id="same")
        await turn.say("Text after calls")
        await turn.think("Then a thought")
        await first.write(":1}")
        await turn.say("More")
        await second.write(":2}")

    calls, thought, more = reduced(await events_of(pipeline)).messages
    assert [call.function.arguments for call in calls.tool_calls] == ['{"x":1}', '{"y":2}']
    assert len({call.id for call in calls.tool_calls}) == 2
    assert [m.content for m in (calls, thought, more)] == [
        "Text after calls",
        "Then a thought",
        "More",
    ]


async def test_a_subagent_cannot_replace_its_parents_messages():
    child = Agent(lambda turn: turn.emit(core.MessagesSnapshotEvent(messages=turn.history)))
    parent = Scripted(Call("helper", {"task": "Go"}), "Done.")
    events = await events_of(Agent(parent, tools=[child.as_tool("helper")]))
    assert [event.code for event in events if event.type == "SUBAGENT_ERROR"] == ["INVALID_EVENT"]
    assert "MESSAGES_SNAPSHOT" not in types(events)
