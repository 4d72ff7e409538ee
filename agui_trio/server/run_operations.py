"""The operations on agents: info, run, suggest, connect, stop."""

import time
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Literal

from ag_ui.core import RunErrorEvent
from pydantic import BaseModel, ConfigDict, Field

from ..actors import RunRequest, Subscription
from ..actors.handle import ActorHandle
from ..actors.request import owner_of
from ..agent.tool_choice import forced_tool_name
from ..errors import RunError
from ..loops.rest import rest_if_heavy
from ..protocol import encode
from ..protocol.json import validated
from ..protocol.widgets import widget_request
from ..turn.contract import profile_of
from .capabilities import capabilities
from .operation import Inquiry, Streamed
from .widgets import widget_answer

_VERSION = version("agui-trio")


class _ConnectBody(BaseModel):
    thread_id: str = Field(alias="threadId")
    forwarded_props: Any = Field(None, alias="forwardedProps")


class _Query(BaseModel):
    history: Literal["partial", "exact"] = "partial"
    follow: bool = False


class _StopBody(BaseModel):
    # A misspelt runId must not become a stop of whatever is running.
    model_config = ConfigDict(extra="forbid")

    run_id: str | None = Field(None, alias="runId")
    thread_id: str | None = Field(None, alias="threadId")
    """TanStack AI sends it. The one in the path counts."""


async def info(call: Inquiry) -> dict[str, Any]:
    threads = {
        "list": call.service.access.identifies,
        "inspect": True,
        "mutations": True,
        "realtimeMetadata": False,
    }
    profiles = {name: profile_of(agent) for name, agent in call.runtime.agents.items()}
    a2ui = {name: profile.a2ui for name, profile in profiles.items()}
    return {
        "version": _VERSION,
        "mode": "sse",
        "agents": {
            agent_id: {
                "name": agent_id,
                "description": profile.description,
                "capabilities": capabilities(profile, call.runtime.limits),
            }
            for agent_id, profile in profiles.items()
        },
        "threadEndpoints": threads,
        "singleRoute": {"resourceOperations": True, "threadEndpoints": threads},
        "suggestions": True,
        "audioFileTranscriptionEnabled": call.service.transcriber is not None,
        "a2uiEnabled": "on" in a2ui.values(),
        "a2ui": {
            "enabled": "on" in a2ui.values(),
            "agents": [agent_id for agent_id, mode in a2ui.items() if mode != "off"],
        },
        "openGenerativeUIEnabled": False,
        "telemetryDisabled": True,
    }


async def run(call: Inquiry, *, ephemeral: bool = False, bare: bool = False) -> Streamed:
    if call.last_event_id is not None:  # a client that retries a request must not run it twice
        return await connect(call)
    agent_id = call.runtime.resolve_agent(call.params.get("agentId"))
    began = time.perf_counter()
    owner = owner_of(call.caller.identity)
    sent = call.service.resent.parse(owner, call.body, call.runtime.limits)
    await rest_if_heavy(began)
    # In single-URL mode CopilotKit asks for suggestions in an ordinary run.
    ephemeral = ephemeral or forced_tool_name(sent.forwarded_props) == "copilotkitSuggest"
    is_widget = widget_request(sent.forwarded_props) is not None
    props = sent.forwarded_props if isinstance(sent.forwarded_props, dict) else {}
    request = RunRequest(
        sent,
        agent_id,
        call.caller.identity,
        call.caller.headers,
        ephemeral=ephemeral or is_widget,
        history=_query(call).history,
        stops_by_leaving=bare and not (ephemeral or is_widget),
        # Taken out, or a remote agent would apply it to its own copy of the thread.
        imports_history=props.pop("importHistory", True) is not False,
    )
    try:
        handle = await call.runtime.submit(request)
    except RunError as refusal:  # clients expect these as an event, under status 200
        event = RunErrorEvent(message=refusal.message, code=refusal.code)
        return Streamed(Subscription.of([encode(event)]))
    if is_widget:
        return Streamed(await widget_answer(handle))
    if ephemeral and isinstance(handle, ActorHandle):
        return Streamed(handle.subscribe(), on_close=handle.stop_nowait)
    return Streamed(handle.subscribe())


async def suggest(call: Inquiry) -> Streamed:
    """A run that stores nothing, holds no thread and ends when its caller leaves."""
    return await run(call, ephemeral=True)


async def connect(call: Inquiry) -> Streamed:
    call.runtime.resolve_agent(call.params.get("agentId"))
    body = validated(_ConnectBody, call.body)
    return Streamed(
        await call.runtime.connect(
            body.thread_id,
            user=replace(call.caller, forwarded_props=body.forwarded_props),
            last_event_id=call.last_event_id,
            follow=_query(call).follow,
        )
    )


async def stop(call: Inquiry) -> dict[str, Any]:
    call.runtime.resolve_agent(call.params.get("agentId"))
    run_id = validated(_StopBody, {} if call.body is None else call.body).run_id
    if await call.runtime.stop(call.param("threadId"), run_id=run_id, user=call.caller.identity):
        return {"stopped": True}
    return {"stopped": False, "message": "That run is not live."}


def _query(call: Inquiry) -> _Query:
    return validated(_Query, dict(call.params))
