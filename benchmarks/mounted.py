"""The stock app, mounted in FastAPI as docs/asyncio.md shows."""

from contextlib import asynccontextmanager

from fastapi import FastAPI

from agui_trio.app import app as agui


@asynccontextmanager
async def lifespan(_):
    async with agui.running():
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/", agui)
