"""``agui-trio threads``: manage threads through a running server."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import trio
import typer
from ag_ui.core import TokenUsage
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..client import BlockingClient, ThreadSummary
from ..console import ConsolePrinter, one_line
from ..errors import AguiError, ConfigurationError, RequestError
from ..protocol import parse_json
from .options import AsJson, Headers, Token, Url, headers_from, json_line
from .store_commands import copy, export_from_store, import_threads

app = typer.Typer(help="Find, read, change, move and delete threads.", no_args_is_help=True)


@app.command("list")
def list_threads(
    url: Url,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    archived: Annotated[bool, typer.Option("--archived", help="Archived ones too.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="At most so many.")] = None,
    search: Annotated[str | None, typer.Option(help="Text that the name contains.")] = None,
    metadata: Annotated[str | None, typer.Option(help="A JSON object of values to have.")] = None,
    token: Token = None,
    header: Headers = None,
    as_json: AsJson = False,
) -> None:
    """List your threads, last updated first."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        threads = client.threads.list(
            agent=agent,
            include_archived=archived,
            limit=limit,
            search=search,
            metadata=_json_object(metadata or "{}"),
        )
    if not as_json:
        return Console().print(_table(threads))
    for thread in threads:
        print(json_line(thread))
    return None


@app.command()
def show(
    url: Url, thread_id: str, token: Token = None, header: Headers = None, as_json: AsJson = False
) -> None:
    """Print a thread's messages."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        if not (messages := client.threads.messages(thread_id)):
            raise AguiError(f"The thread {thread_id!r} does not exist, or has no messages.")
    if not as_json:
        return ConsolePrinter(summary_length=None).show(messages)
    for message in messages:
        print(json_line(message))
    return None


@app.command()
def update(
    url: Url,
    thread_id: str,
    name: str | None = None,
    metadata: Annotated[str | None, typer.Option(help="A JSON object, to replace it all.")] = None,
    archived: Annotated[bool | None, typer.Option("--archive/--unarchive")] = None,
    token: Token = None,
    header: Headers = None,
) -> None:
    """Change a thread's name, metadata or archiving, and print them as JSON."""
    fields = None if metadata is None else _json_object(metadata)
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        changed = client.threads.update(thread_id, name=name, archived=archived, metadata=fields)
        print(json_line(changed))


@app.command()
def rate(
    url: Url,
    thread_id: str,
    message_id: str,
    rating: Annotated[int | None, typer.Option(help="Such as 1 or -1, or 1 to 5.")] = None,
    comment: str | None = None,
    token: Token = None,
    header: Headers = None,
) -> None:
    """Rate a message. With neither option, remove its rating."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        client.threads.rate(thread_id, message_id, rating, comment=comment)


@app.command()
def ratings(url: Url, thread_id: str, token: Token = None, header: Headers = None) -> None:
    """Print one line of JSON for each rated message."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        client.threads.info(thread_id)
        for rating in client.threads.ratings(thread_id):
            print(json_line(rating))


@app.command()
def usage(
    url: Url,
    thread_id: Annotated[str | None, typer.Argument(help="Default: all your usage.")] = None,
    since: Annotated[datetime | None, typer.Option(help="From this local time's hour.")] = None,
    token: Token = None,
    header: Headers = None,
    as_json: AsJson = False,
) -> None:
    """Print the tokens used, by model."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        if thread_id is not None:
            client.threads.info(thread_id)
        entries = client.threads.usage(thread_id, since=since)
    if not as_json:
        return Console().print(_usage_table(entries))
    for entry in entries:
        print(json_line(entry))
    return None


@app.command()
def export(
    source: Annotated[str, typer.Argument(help="A server's URL, or a store's address.")],
    thread_ids: Annotated[list[str] | None, typer.Argument(help="Default: all the user's.")] = None,
    user: Annotated[str | None, typer.Option(help="From a store: whose threads.")] = None,
    html: Annotated[bool, typer.Option("--html", help="From a store: a page to read.")] = False,
    token: Token = None,
    header: Headers = None,
) -> None:
    """Print a line of JSON for each thread. From a store it is whole, and can be imported."""
    if source.lower().startswith(("sqlite:", "postgres", "redis")):
        return trio.run(
            partial(export_from_store, source, user or "", thread_ids or (), readable=html)
        )
    if user or html:
        raise ConfigurationError("--user and --html need a store's address in place of the URL.")
    with BlockingClient(source, headers=headers_from(token, header)) as client:
        for thread_id in thread_ids or [t.id for t in client.threads.list(include_archived=True)]:
            print(json_line(_exported(client, thread_id)), flush=True)
    return None


app.command("import")(import_threads)
app.command()(copy)


@app.command()
def delete(url: Url, thread_ids: list[str], token: Token = None, header: Headers = None) -> None:
    """Delete threads for good, stopping any live run."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        for thread_id in thread_ids:
            try:
                client.threads.delete(thread_id)
            except RequestError as error:
                raise AguiError(f"{thread_id}: {error.message}") from None
            print(f"Deleted {one_line(thread_id)}")


def _exported(client: BlockingClient, thread_id: str) -> dict[str, Any]:
    threads = client.threads
    try:
        summary = threads.info(thread_id).model_dump(by_alias=True)
    except RequestError as error:
        if error.code == "UNKNOWN_THREAD":
            raise AguiError(f"The thread {thread_id!r} does not exist.") from None
        raise
    parts = ("messages", "state", "ratings", "usage", "events")
    return {**summary, **{part: getattr(threads, part)(thread_id) for part in parts}}


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := parse_json(text.encode()), dict):
            return value
    raise ConfigurationError("""--metadata: give a JSON object, such as '{"project": "shop"}'""")


def _usage_table(entries: list[TokenUsage]) -> Table:
    numbers = (Column(title, justify="right") for title in ("INPUT", "OUTPUT", "TOTAL"))
    table = Table("PROVIDER", "MODEL", *numbers, box=None, pad_edge=False)
    for entry in entries:
        labels = (Text(one_line(label or "-")) for label in (entry.provider, entry.model))
        counts = entry.input_tokens, entry.output_tokens, entry.total_tokens
        table.add_row(*labels, *(f"{count or 0:,}" for count in counts))
    return table


def _table(threads: list[ThreadSummary]) -> Table:
    whole = (Column(title, no_wrap=True) for title in ("ID", "UPDATED", "AGENT"))
    table = Table(*whole, Column("NAME"), box=None, pad_edge=False)
    for thread in threads:
        name = f"{'(archived) ' if thread.archived else ''}{thread.name or ''}"
        cells = thread.id, f"{thread.updated_at.astimezone():%Y-%m-%d %H:%M}", thread.agent_id, name
        table.add_row(*(Text(one_line(cell)) for cell in cells))
    return table
