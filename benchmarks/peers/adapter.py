"""Pydantic AI's AG-UI adapter, on bare Starlette."""

from pydantic_ai import Agent
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..toolkit import TOOLS

AGENTS = {"default": Agent("openai-chat:mock"), "toolkit": Agent("openai-chat:mock", tools=TOOLS)}


async def run(request: Request) -> Response:
    return await AGUIAdapter.dispatch_request(request, agent=AGENTS[request.path_params["name"]])


app = Starlette(routes=[Route("/agent/{name}/run", run, methods=["POST"])])
