"""Which operation a path, or a single-URL envelope, stands for."""

from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from pydantic import BaseModel
from werkzeug.routing import Map, Rule

from ..errors import RequestError
from ..protocol.json import check_width, validated
from . import run_operations as runs
from . import thread_operations as threads
from .operation import Inquiry, Operation
from .path_ids import CONVERTERS, with_id_whole
from .transcribe import transcribe


class Route(NamedTuple):
    method: str
    rule: str
    operation: Operation
    envelope_method: str | None = None


ROUTES = [
    Route("GET", "/info", runs.info, "info"),
    Route("POST", "/agent/<agentId>/run", runs.run, "agent/run"),
    Route("POST", "/agent/<agentId>/connect", runs.connect, "agent/connect"),
    Route("POST", "/agent/<agentId>/stop/<id:threadId>", runs.stop, "agent/stop"),
    Route("POST", "/agent/<agentId>/suggest", runs.suggest, "agent/suggest"),
    Route("POST", "/transcribe", transcribe, "transcribe"),
    Route("GET", "/threads", threads.list_threads),
    Route("POST", "/threads/clear", threads.clear),
    Route("GET", "/usage", threads.user_usage),
    Route("GET", "/threads/<id:threadId>", threads.info),
    Route("PATCH", "/threads/<id:threadId>", threads.update),
    Route("DELETE", "/threads/<id:threadId>", threads.delete),
    Route("POST", "/threads/<id:threadId>/archive", threads.archive),
    Route("GET", "/threads/<id:threadId>/messages", threads.messages),
    Route("POST", "/threads/<id:threadId>/messages", threads.post),
    Route("PATCH", "/threads/<id:threadId>/state", threads.edit_state),
    Route("GET", "/threads/<id:threadId>/ratings", threads.ratings),
    Route("POST", "/threads/<id:threadId>/ratings", threads.rate),
    Route("GET", "/threads/<id:threadId>/usage", threads.thread_usage),
    Route("GET", "/threads/<id:threadId>/branches", threads.branches),
    Route("GET", "/threads/<id:threadId>/runs", threads.runs),
    Route("GET", "/threads/<id:threadId>/events", threads.events),
    Route("GET", "/threads/<id:threadId>/state", threads.state),
]

_BY_ENVELOPE_METHOD = {r.envelope_method: r.operation for r in ROUTES if r.envelope_method}
_RESOURCES = Map(
    [
        Rule(r.rule, methods=[r.method], endpoint=r.operation)
        for r in ROUTES
        if not r.envelope_method
    ],
    merge_slashes=False,
    converters=CONVERTERS,
).bind("")


class _Envelope(BaseModel):
    method: str
    params: dict[str, str] | None = None
    body: Any = None


def open_envelope(call: Inquiry) -> tuple[Operation, Inquiry]:
    """The operation that the body's ``{method, params, body}`` names, and its call."""
    if isinstance(call.body, dict):
        check_width("params", call.body.get("params"))
    envelope = validated(_Envelope, call.body)
    call = replace(call, params={**call.params, **(envelope.params or {})}, body=envelope.body)
    if envelope.method == "resource/request":
        path, _, query = call.param("path").partition("?")
        path = with_id_whole(unquote(path), path)
        operation, in_path = _RESOURCES.match(path, call.param("httpMethod"))
        return operation, replace(call, params={**dict(parse_qsl(query)), **in_path})
    if envelope.method not in _BY_ENVELOPE_METHOD:
        known = ", ".join([*_BY_ENVELOPE_METHOD, "resource/request"])
        raise RequestError(f"method: must be one of {known}")
    return _BY_ENVELOPE_METHOD[envelope.method], call


async def at_root(call: Inquiry) -> Any:
    """The root takes an envelope, or the bare run that `HttpAgent` posts."""
    if isinstance(call.body, dict) and "method" in call.body and "messages" not in call.body:
        operation, call = open_envelope(call)
        return await operation(call)
    return await runs.run(call, bare=True)
