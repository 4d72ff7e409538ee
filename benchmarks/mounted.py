"""The stock app, mounted in FastAPI as docs/asyncio.md shows."""

import gc
from contextlib import asynccontextmanager

from fastapi import FastAPI

from agui_trio.app import app as agui


@asynccontextmanager
async def lifespan(_):
    async with agui.running():
        gc.freeze()
        gc.set_threshold(20_000)
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/", agui)
