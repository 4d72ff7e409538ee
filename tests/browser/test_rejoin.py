"""rejoin.js, under the official client in Node, against a server that fails on cue."""

import json

import pytest

from agui_trio.demo import demo_agent
from agui_trio.server import api_keys
from tests.support.needs import ROOT
from tests.support.official import official_client
from tests.support.serving import serving


def frame(kind, frame_id=None, **fields):
    data = f"data: {json.dumps({'type': kind, **fields})}\n\n"
    return f"id: {frame_id}\n{data}" if frame_id else data


def started(frame_id=None):
    return frame("RUN_STARTED", frame_id, threadId="t", runId="r")


def finished(frame_id=None):
    return frame("RUN_FINISHED", frame_id, threadId="t", runId="r")


def words(frame_id, delta):
    return frame("TEXT_MESSAGE_CONTENT", frame_id, messageId="m", delta=delta)


OPENING = started("1") + frame("TEXT_MESSAGE_START", "2", messageId="m") + words("3", "One ")
REST = words("4", "two.") + frame("TEXT_MESSAGE_END", "5", messageId="m") + finished("6")
UNSTORED = started() + frame("MESSAGES_SNAPSHOT", messages=[])
COME_BACK = frame("RUN_ERROR", message="Bye", code="SHUTTING_DOWN", metadata={"rejoin": True})
INPUT = {"threadId": "t", "runId": "r", "messages": []}
SUGGESTION = INPUT | {"forwardedProps": {"toolChoice": {"function": {"name": "copilotkitSuggest"}}}}


async def with_flaky_server(script, connections, options=None, **values):
    prelude = """
        const { flakyServer, rejoiningFetch } = await import("./flaky.mjs");
        const { url, requests } = await flakyServer(connections);
        const fetch = rejoiningFetch(`${url}/api/`, options);
    """
    values |= {"connections": connections, "options": options or {}}
    return await official_client(prelude + script, **values)


async def follow(*connections, operation="run", **options):
    """The events and texts that the official client ends up with, and each `Last-Event-ID`."""
    events, texts, requests = await with_flaky_server(
        """
        const address = `${url}/api/agent/default/${operation}`;
        const headers = { Authorization: "Bearer k" };
        const agent = new HttpAgent({ url: address, fetch, headers });
        return [await record(agent), agent.messages.map(({ content }) => content), requests];
        """,
        connections,
        options,
        operation=operation,
    )
    assert {(r["key"], r["body"]) for r in requests} == {("Bearer k", requests[0]["body"])}
    return events, texts, [request["lastEventId"] for request in requests]


def errors(events):
    return [event["code"] for event in events if event["type"] == "RUN_ERROR"]


@pytest.mark.parametrize(
    ("connections", "last_ids"),
    [
        pytest.param([[OPENING, "reset"], [REST]], [None, "3"], id="reset"),
        pytest.param([[OPENING], [REST]], [None, "3"], id="clean close"),
        pytest.param([[OPENING, REST[:30]], [REST[:9], REST[9:]]], [None, "3"], id="half a frame"),
        pytest.param([[OPENING, COME_BACK, "stall"], [REST]], [None, "3"], id="shutdown"),
        pytest.param([[OPENING], [502], [503], [504], [REST]], [None, *"3333"], id="proxy"),
        pytest.param([["reset"], [503], [], [OPENING, REST]], [None] * 4, id="no first answer"),
        pytest.param([[UNSTORED, "reset"], [OPENING, REST]], [None] * 2, id="before the first id"),
        pytest.param([[OPENING, REST, "reset"]], [None], id="reset after the ending"),
    ],
)
async def test_a_cut_stream_gives_the_whole_answer_and_no_error(connections, last_ids):
    events, texts, sent = await follow(*connections)
    assert (errors(events), texts, sent) == ([], ["One two."], last_ids)


async def test_silence_is_a_cut_but_a_comment_is_not_silence():
    waiting = [": keep-alive\n\n", {"wait": 200}] * 7
    connections = [OPENING, "stall"], ["stall"], [*waiting, REST]
    _, texts, sent = await follow(*connections, stallMs=1000)
    assert (texts, sent) == (["One two."], [None, "3", "3"])


@pytest.mark.parametrize(
    ("connections", "texts", "last_ids"),
    [
        pytest.param([[]], [], [None], id="unknown thread"),
        pytest.param([[UNSTORED, finished("0")]], [], [None], id="idle thread"),
        pytest.param(
            [[UNSTORED], [UNSTORED, finished("0"), "reset"], [OPENING, REST]],
            ["One two."],
            [None, None, "0"],
            id="cut in and after the replay",
        ),
    ],
)
async def test_a_connect_ends_when_the_server_ends_it(connections, texts, last_ids):
    events, *seen = await follow(*connections, operation="connect")
    assert (errors(events), seen) == ([], [texts, last_ids])


async def test_a_new_attempt_closes_all_that_was_open_and_shows_no_error():
    child = {"subagentRunId": "child"}
    delegating = frame("SUBAGENT_STARTED", name="helper", **child)
    in_flight = [
        frame("STEP_STARTED", stepName="work"),
        frame("SUBAGENT_STARTED", name="helper", subagentRunId="failed"),
        frame("SUBAGENT_ERROR", message="No", subagentRunId="failed"),
        delegating,
        frame("STEP_STARTED", stepName="work", **child),
        frame("STEP_FINISHED", stepName="work", **child),
        frame("REASONING_START", messageId="x", **child),
        frame("REASONING_MESSAGE_START", messageId="x", role="reasoning", **child),
        frame("TOOL_CALL_START", toolCallId="c", toolCallName="f", **child),
        frame("TOOL_CALL_ARGS", "9", toolCallId="c", delta='{"a', **child),
    ]
    continued = frame("RUN_ERROR", message="It goes on.", code="RUN_CONTINUED")
    withdrawn = frame("MESSAGES_SNAPSHOT", messages=[])
    again = OPENING.replace(started("1"), started("1") + withdrawn + delegating)
    events, texts, sent = await follow(
        [OPENING, *in_flight, "reset"],
        [continued, "reset"],
        [continued, again, frame("SUBAGENT_FINISHED", **child), REST],
    )
    assert (errors(events), "".join(texts), sent) == ([], "One two.", [None, "9", "9"])
    closing = events[3 + len(in_flight) :][:8]
    assert [event["type"] for event in closing] == [
        *("TOOL_CALL_END", "REASONING_MESSAGE_END", "REASONING_END", "SUBAGENT_FINISHED"),
        *("STEP_FINISHED", "TEXT_MESSAGE_END", "RUN_FINISHED", "RUN_STARTED"),
    ]
    assert closing[3]["outcome"] == {"type": "suspended"}


@pytest.mark.parametrize(
    ("connections", "code", "most_requests"),
    [
        pytest.param([[OPENING], [503]], "CONNECTION_LOST", 5, id="stays down"),
        pytest.param([["reset"]], "CONNECTION_LOST", 5, id="never up"),
        pytest.param([[UNSTORED, COME_BACK]], "CONNECTION_LOST", 5, id="gets no further"),
        pytest.param([[OPENING], [401]], "CONNECTION_LOST", 2, id="signed out"),
        pytest.param([[OPENING, frame("RUN_ERROR", message="", code="X")]], "X", 1, id="run fails"),
    ],
)
async def test_a_stream_that_cannot_go_on_ends_with_an_error(connections, code, most_requests):
    events, _, sent = await follow(*connections, patienceMs=500)
    assert errors(events) == [code]
    assert len(sent) <= most_requests


async def test_only_the_runtimes_runs_and_connects_are_repeated():
    repeated = [
        ("/api/agent/a%2Fb/run?history=exact", INPUT),
        ("/api/agent/default/connect", INPUT),
        ("/api", INPUT),
        ("/api/", {"method": "agent/run", "body": INPUT}),
        ("/api", {"method": "agent/connect", "body": INPUT}),
    ]
    left_alone = [
        ("/api/agent/default/suggest", INPUT),
        ("/api/agent/default/run", SUGGESTION),
        ("/api", {"method": "agent/run", "body": SUGGESTION}),
        ("/api/agent/default/run", INPUT | {"forwardedProps": {"__proxiedMCPRequest": {}}}),
        ("/api", {"method": "agent/stop", "body": {"runId": "r"}}),
        ("/api/agent/default/stop/run", INPUT),
        ("/api2/agent/default/run", INPUT),
        ("/agent/default/run", INPUT),
        ("/api", None),
    ]
    statuses, elsewhere = await with_flaky_server(
        """
        const post = async (to, body) =>
          (await fetch(new Request(to, { method: "POST", body: JSON.stringify(body) }))).status;
        const other = await flakyServer(connections);
        return [
          await Promise.all(asked.map(([path, body]) => post(url + path, body))),
          await post(`${other.url}/api`, asked[0][1]),
        ];
        """,
        [[503]],
        {"patienceMs": 0},
        asked=repeated + left_alone,
    )
    assert statuses == [200] * len(repeated) + [503] * len(left_alone)  # 200 carries the RUN_ERROR
    assert elsewhere == 503


async def test_the_caller_hears_when_an_outage_begins_and_ends():
    heard = await with_flaky_server(
        """
        const heard = [];
        const telling = rejoiningFetch(`${url}/api`, { onOutage: (isOut) => heard.push(isOut) });
        await (await telling(`${url}/api`, { method: "POST", body })).text();
        return heard;
        """,
        [[OPENING], [503], [REST]],
        body=json.dumps(INPUT),
    )
    assert heard == [False, True, True, False]


async def test_a_refusal_reaches_the_caller_as_it_is():
    answer = await with_flaky_server(
        """
        const response = await fetch(`${url}/api`, { method: "POST", body });
        return [response.status, await response.text(), requests.length];
        """,
        [[401, "Who?"]],
        body=json.dumps(INPUT),
    )
    assert answer == [401, "Who?", 1]


@pytest.mark.parametrize(
    ("connection", "leaving", "ending"),
    [
        pytest.param(["stall"], "abort", "AbortError", id="before the answer"),
        pytest.param([OPENING, "stall"], "abort", "AbortError", id="in the stream"),
        pytest.param([OPENING], "abort", "AbortError", id="between connections"),
        pytest.param([OPENING, "stall"], "cancel", "done", id="reader cancels"),
    ],
)
async def test_a_caller_that_leaves_ends_the_rejoining(connection, leaving, ending):
    ended, later_requests, all_closed = await with_flaky_server(
        """
        const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        const caller = new AbortController(), { signal } = caller;
        let reader;
        const reading = (async () => {
          const response = await fetch(`${url}/api`, { method: "POST", body, signal });
          reader = response.body.getReader();
          while (!(await reader.read()).done);
          return "done";
        })().catch((error) => error.name);
        do await sleep(50);
        while (!(connections[0][0] === "stall" ? requests.length : reader));
        leaving === "abort" ? caller.abort() : reader.cancel();
        const ended = await reading;
        await sleep(100);
        const before = requests.length;
        await sleep(500);
        return [ended, requests.length - before, requests.every(({ closed }) => closed)];
        """,
        [connection],
        body=json.dumps(INPUT),
        leaving=leaving,
    )
    assert (ended, later_requests, all_closed) == (ending, 0, True)


async def test_the_server_hands_the_script_to_anyone():
    async with serving(demo_agent, identify=api_keys({"key": "ada"})) as http:
        response = await http.get("/rejoin.js")
    assert response.headers["content-type"] == "text/javascript; charset=utf-8"
    assert response.content == (ROOT / "agui_trio/server/static/rejoin.js").read_bytes()
