"""LangGraph's tool loop with its SQLite checkpointer, behind its own AG-UI endpoint."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import MessagesState
from langgraph.prebuilt import tools_condition

from ..toolkit import TOOLS
from .graph import as_async, tool_loop

chat = ChatOpenAI(model="mock").bind_tools(TOOLS)


async def model(state: MessagesState) -> dict:
    return {"messages": [await chat.ainvoke(state["messages"])]}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncSqliteSaver.from_conn_string("checkpoints.sqlite3") as saver:
        graph = tool_loop(model, TOOLS, as_async(tools_condition)).compile(saver)
        for name in ("default", "toolkit"):
            agent = LangGraphAgent(name=name, graph=graph, emit_raw_events=False)
            add_langgraph_fastapi_endpoint(app, agent, f"/agent/{name}/run")
        yield


app = FastAPI(lifespan=lifespan)
