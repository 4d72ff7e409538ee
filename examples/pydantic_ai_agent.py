"""A Pydantic AI agent with durable threads, reload and Stop: uvicorn examples.pydantic_ai_agent:app

It needs `pip install . uvicorn 'pydantic-ai-slim[ag-ui,openai]'`. OPENAI_BASE_URL names any
OpenAI-compatible server, and MODEL one of its models.
"""

import os

from ag_ui.core import RunAgentInput, StateSnapshotEvent
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, RunContext, ToolReturn
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.ui import StateDeps
from pydantic_ai.ui.ag_ui import AGUIAdapter

from agui_trio import RelayAgent, create_app


class Booking(BaseModel):
    guests: int = 0


concierge = Agent(
    OpenAIChatModel(os.environ.get("MODEL", "default")),
    deps_type=StateDeps[Booking],
    output_type=[str, DeferredToolRequests],
)


@concierge.tool(requires_approval=True)
async def book_table(context: RunContext[StateDeps[Booking]], guests: int) -> ToolReturn:
    """Book a table for tonight."""
    context.deps.state.guests = guests
    return ToolReturn("Booked.", metadata=[StateSnapshotEvent(snapshot=context.deps.state)])


def events(request: RunAgentInput):
    return AGUIAdapter(concierge, request).run_stream(deps=StateDeps(Booking()))


app = create_app(RelayAgent(events))
