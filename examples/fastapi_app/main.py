"""A FastAPI app with its own sign-in and database, and an agent mounted in it. See README.md."""

import os
import secrets
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Request
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from starlette.middleware.sessions import SessionMiddleware

from agui_trio import Agent, Depends, Turn, create_app
from agui_trio.terminals import OpenAIChat

PASSWORD = os.environ["NOTES_PASSWORD"]  # in place of your own user accounts

engine = create_async_engine("sqlite+aiosqlite:///notes.sqlite3")
sessions = async_sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"

    id: Mapped[int] = mapped_column(primary_key=True)
    owner: Mapped[str]
    text: Mapped[str]


async def transaction() -> AsyncGenerator[AsyncSession]:
    """Commits when the tool returns, and rolls back if it fails or is stopped."""
    async with sessions.begin() as session:
        yield session


async def caller(turn: Turn) -> str:
    assert turn.identity is not None  # identify has admitted them
    return turn.identity.id


Database = Annotated[AsyncSession, Depends(transaction)]
Caller = Annotated[str, Depends(caller)]


async def add_note(text: str, database: Database, owner: Caller) -> str:
    """Keep a note for the user."""
    database.add(Note(owner=owner, text=text))
    return "Kept."


async def list_notes(database: Database, owner: Caller) -> list[str]:
    """The user's notes, oldest first."""
    query = select(Note.text).where(Note.owner == owner).order_by(Note.id)
    return list(await database.scalars(query))


async def identify(request: Any) -> str | None:
    """The host's middleware has checked the cookie, and left the session in the scope."""
    user: str | None = request.scope["session"].get("user")
    return user


async def restore_identity(user: str) -> str:
    """Lets a user's run go on after a deploy. Return None for one who has been removed."""
    return user


agent = Agent(OpenAIChat(os.environ.get("MODEL", "default")), tools=[add_note, list_notes])
agui = create_app(agent, identify=identify, restore_identity=restore_identity)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncGenerator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with agui.running():
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)
app.add_middleware(SessionMiddleware, secret_key=os.environ["SESSION_SECRET"])
app.mount("/agui", agui)


@app.post("/login", status_code=204)
async def login(
    request: Request, user: Annotated[str, Body(min_length=1)], password: Annotated[str, Body()]
) -> None:
    if not secrets.compare_digest(password.encode(), PASSWORD.encode()):
        raise HTTPException(401, "That is not the password.")
    request.session["user"] = user
