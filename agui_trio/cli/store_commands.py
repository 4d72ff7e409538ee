"""The ``agui-trio threads`` commands that open a store itself: copy, export and import."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated

import trio
import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ..console import one_line
from ..errors import AguiError, ConfigurationError
from ..stores import Store, ThreadKey, open_store
from ..transfer import (
    PAGE_START,
    Arrival,
    WholeThread,
    archive_line,
    copy_store,
    keys_of,
    read_thread,
    readable_thread,
    threads_in_archive,
    write_thread,
)

_ADDRESSES = "sqlite:PATH, postgresql://... or redis://..."


def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help=f"A store: {_ADDRESSES}")],
    target: Annotated[str, typer.Argument(metavar="TO", help="Another store.")],
) -> None:
    """Copy every user's threads and usage to another store. It can be run again."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()

    async def run() -> dict[ThreadKey, Arrival]:
        async with _opened(source, must_exist=True) as old, _opened(target) as new:
            with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
                task = bar.add_task("Copying", total=None)
                return await copy_store(
                    old, new, lambda done, total: bar.update(task, completed=done, total=total)
                )

    _report("Copied", trio.run(run))


def import_threads(
    store: Annotated[str, typer.Argument(help=_ADDRESSES)],
    file: Annotated[Path, typer.Argument(help="What `threads export STORE` printed.")],
    user: Annotated[str | None, typer.Option(help="Whose threads they become.")] = None,
) -> None:
    """Add exported threads to a store. If any cannot be read, none is added."""

    async def run(threads: Sequence[WholeThread]) -> dict[ThreadKey, Arrival]:
        async with _opened(store) as opened:
            return {
                thread.key: await write_thread(opened, thread, may_extend=False)
                for thread in threads
            }

    try:
        with file.open(encoding="utf-8-sig") as lines:
            threads = list(threads_in_archive(lines, user))
    except UnicodeDecodeError:
        raise AguiError(f"{file}: save it as UTF-8 text. Nothing was imported.") from None
    except AguiError as error:
        raise AguiError(f"{file}: {error.message} Nothing was imported.") from None
    if not threads:
        raise AguiError(f"{file}: it holds no thread.")
    _report("Imported", trio.run(run, threads))


async def export_from_store(
    address: str, user: str, thread_ids: Sequence[str], *, readable: bool
) -> None:
    async with _opened(address, must_exist=True) as store:
        keys = [ThreadKey(user, name) for name in thread_ids] or await keys_of(store, user)
        whose = f"The user {user!r} has" if user else "Without --user, there is"
        for key in keys:
            if await store.info(key) is None:
                raise AguiError(f"{whose} no thread {key.thread_id!r}.")
        if not keys:
            raise AguiError(f"{whose} no thread.")
        if readable:
            print(PAGE_START)
        for key in keys:
            if thread := await read_thread(store, key):
                print(readable_thread(thread) if readable else archive_line(thread), flush=True)


def _opened(address: str, *, must_exist: bool = False) -> AbstractAsyncContextManager[Store]:
    scheme, _, path = address.partition(":")
    if scheme.lower() in ("memory", "http", "https", "ws", "wss"):
        raise ConfigurationError(f"Give the address of a store: {_ADDRESSES}")
    if must_exist and scheme.lower() == "sqlite" and not os.path.exists(os.path.expanduser(path)):
        raise ConfigurationError(f"There is no file {path}.")
    return open_store(address)


def _report(verb: str, arrivals: Mapping[ThreadKey, Arrival]) -> None:
    failures = {key: arrival for key, arrival in arrivals.items() if arrival.is_failure}
    for key, arrival in failures.items():
        owner = f" of {key.owner!r}" * bool(key.owner)
        print(one_line(f"Left out {key.thread_id!r}{owner}: {arrival.value}."))
    counts = Counter(arrivals.values())
    print(f"{verb}: {counts[Arrival.WRITTEN]}. There already: {counts[Arrival.THERE_ALREADY]}.")
    if failures:
        raise AguiError(f"{len(failures)} of {len(arrivals)} threads were left out.")
