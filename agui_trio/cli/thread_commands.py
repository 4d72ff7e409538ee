"""``agui-trio threads``: list, show, export and delete a runtime's threads."""

from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..client import BlockingClient, ThreadSummary
from ..console import ConsolePrinter, one_line
from ..errors import AguiError, RequestError
from .options import AsJson, Headers, Token, Url, headers_from, json_line

app = typer.Typer(help="List, show, export and delete threads.", no_args_is_help=True)


@app.command("list")
def list_threads(
    url: Url,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    archived: Annotated[bool, typer.Option("--archived", help="Archived ones too.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="At most so many.")] = None,
    token: Token = None,
    header: Headers = None,
    as_json: AsJson = False,
) -> None:
    """List your threads, last updated first."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        threads = client.threads.list(agent=agent, include_archived=archived, limit=limit)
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
def export(
    url: Url,
    thread_ids: Annotated[list[str] | None, typer.Argument(help="Default: all yours.")] = None,
    token: Token = None,
    header: Headers = None,
) -> None:
    """Print one line of JSON for each thread: its messages, state and every event."""
    with BlockingClient(url, headers=headers_from(token, header)) as client:
        try:
            summaries = {thread.id: thread for thread in client.threads.list(include_archived=True)}
        except RequestError as error:
            if not thread_ids or error.status != 403:  # an open server lists nothing
                raise
            summaries = {}
        for thread_id in thread_ids or summaries:
            print(json_line(_exported(client, thread_id, summaries.get(thread_id))), flush=True)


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


def _exported(client: BlockingClient, thread_id: str, summary: ThreadSummary | None) -> Any:
    if not (events := client.threads.events(thread_id)) and summary is None:
        raise AguiError(f"The thread {thread_id!r} does not exist.")
    return {
        **(summary.model_dump(by_alias=True) if summary else {"id": thread_id}),
        "messages": client.threads.messages(thread_id),
        "state": client.threads.state(thread_id),
        "events": events,
    }


def _table(threads: list[ThreadSummary]) -> Table:
    whole = (Column(title, no_wrap=True) for title in ("ID", "UPDATED", "AGENT"))
    table = Table(*whole, Column("NAME"), box=None, pad_edge=False)
    for thread in threads:
        name = f"{'(archived) ' if thread.archived else ''}{thread.name or ''}"
        cells = thread.id, f"{thread.updated_at.astimezone():%Y-%m-%d %H:%M}", thread.agent_id, name
        table.add_row(*(Text(one_line(cell)) for cell in cells))
    return table
