"""The least that serves AG-UI: FastAPI, the OpenAI SDK and the official encoder. Stores nothing."""

import json
import uuid
from collections.abc import AsyncIterator

from ag_ui.core import (
    RunAgentInput,
    RunFinishedEvent,
    RunStartedEvent,
    TextMessageContentEvent,
    TextMessageEndEvent,
    TextMessageStartEvent,
    ToolCallArgsEvent,
    ToolCallEndEvent,
    ToolCallResultEvent,
    ToolCallStartEvent,
)
from ag_ui.encoder import EventEncoder
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI, omit
from pydantic import TypeAdapter

from ..toolkit import TOOLS

FUNCTIONS = {tool.__name__: tool for tool in TOOLS}
SPECS = [
    {"name": name, "description": tool.__doc__, "parameters": TypeAdapter(tool).json_schema()}
    for name, tool in FUNCTIONS.items()
]
OFFERS = {"default": omit, "toolkit": [{"type": "function", "function": spec} for spec in SPECS]}

app = FastAPI()
client = AsyncOpenAI()
encoder = EventEncoder()


@app.post("/agent/{name}/run")
async def run(name: str, request: RunAgentInput) -> StreamingResponse:
    return StreamingResponse(frames(request, OFFERS[name]), media_type=encoder.get_content_type())


async def frames(request: RunAgentInput, tools: list[dict]) -> AsyncIterator[str]:
    ids = {"thread_id": request.thread_id, "run_id": request.run_id}
    yield encoder.encode(RunStartedEvent(**ids))
    messages = [{"role": "system", "content": entry.value} for entry in request.context or ()]
    messages += [{"role": message.role, "content": message.content} for message in request.messages]
    while True:
        stream = await client.chat.completions.create(
            model="mock", messages=messages, tools=tools, stream=True
        )
        said, calls = None, []
        async for chunk in stream:
            if not chunk.choices:
                continue
            delta = chunk.choices[0].delta
            if delta.content:
                if said is None:
                    said = str(uuid.uuid4())
                    yield encoder.encode(TextMessageStartEvent(message_id=said, role="assistant"))
                yield encoder.encode(TextMessageContentEvent(message_id=said, delta=delta.content))
            for piece in delta.tool_calls or ():
                if piece.id:
                    name = piece.function.name
                    function = {"name": name, "arguments": ""}
                    calls.append({"id": piece.id, "type": "function", "function": function})
                    event = ToolCallStartEvent(tool_call_id=piece.id, tool_call_name=name)
                    yield encoder.encode(event)
                if text := piece.function.arguments:
                    call = calls[piece.index]
                    call["function"]["arguments"] += text
                    yield encoder.encode(ToolCallArgsEvent(tool_call_id=call["id"], delta=text))
        if said:
            yield encoder.encode(TextMessageEndEvent(message_id=said))
        if not calls:
            break
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            yield encoder.encode(ToolCallEndEvent(tool_call_id=call["id"]))
            function = call["function"]
            content = await FUNCTIONS[function["name"]](**json.loads(function["arguments"]))
            result = {"tool_call_id": call["id"], "content": content}
            messages.append({"role": "tool", **result})
            yield encoder.encode(ToolCallResultEvent(message_id=str(uuid.uuid4()), **result))
    yield encoder.encode(RunFinishedEvent(**ids))
