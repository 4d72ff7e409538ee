"""A LangGraph agent with durable threads, reload and Stop: uvicorn examples.langgraph_agent:app

It needs `pip install . uvicorn ag-ui-langgraph langchain-openai`. OPENAI_BASE_URL names any
OpenAI-compatible server, and MODEL one of its models.
"""

import os
from typing import Annotated

from ag_ui_langgraph import LangGraphAgent
from langchain.agents import AgentState, create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from agui_trio import RelayAgent, create_app


class Booking(AgentState):
    guests: int


@tool
async def book_table(guests: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Book a table for tonight, once the user has agreed."""
    answer = interrupt(f"Book a table for {guests}?")
    if answer != {"approved": True}:
        return Command(update={"messages": [ToolMessage("Declined.", tool_call_id=call_id)]})
    booked = ToolMessage("Booked.", tool_call_id=call_id)
    return Command(update={"guests": guests, "messages": [booked]})


graph = create_agent(
    ChatOpenAI(model=os.environ.get("MODEL", "default")),
    tools=[book_table],
    state_schema=Booking,
    checkpointer=InMemorySaver(),  # a pause outlives a restart only with a durable one
)
concierge = LangGraphAgent(name="concierge", graph=graph)

# A LangGraphAgent keeps its run's data on itself, so each run gets a clone.
app = create_app(RelayAgent(lambda request: concierge.clone().run(request)))
