"""The workspace as the model sees it. The methods' docstrings are written for the model."""

import os
from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager
from typing import Annotated

import trio
from pydantic import Field, PositiveInt

from ...errors import ToolError
from ...turn import Turn
from ..folder import SECRET_FILES, Folder
from ..function import Approval, Tool, Toolset
from ..pages import read_page
from .editor import Change, Editor
from .finding import list_entries, search
from .text import patched, rewritten

_Pattern = Annotated[str, Field(min_length=1, max_length=1000)]


class Workspace(Toolset):
    """Tools for the files below `root`, and for no others.

    `approval` applies to the tools that change files, and `read_only` leaves those out. Paths
    that match `exclude`, written as in `.gitignore`, can be neither seen nor changed.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        read_only: bool = False,
        approval: Approval = False,
        exclude: Iterable[str] = SECRET_FILES,
    ) -> None:
        self._folder = Folder(root, exclude)
        reading = (self.read_file, self.list_files, self.search_files)
        self._tools = [Tool(method, repeatable=True) for method in reading]
        if not read_only:
            changing = (self.write_file, self.patch_file, self.remove_file, self.undo_edit)
            self._tools += [Tool(method, approval=approval) for method in changing]

    async def tools(self, turn: Turn) -> Iterable[Tool]:
        return self._tools

    def read_file(
        self, path: str, start_line: PositiveInt = 1, line_count: PositiveInt | None = None
    ) -> str:
        """Read a text file in the workspace. A long one comes a page at a time.

        Args:
            path: Relative to the workspace, as all paths are.
        """
        return read_page(self._folder, path, start_line, line_count)

    def list_files(self, path: str = ".", glob: str | None = None) -> str:
        """List a folder in the workspace. Folders end in a slash.

        Args:
            glob: Look at every depth for names like this, such as `*.py` or `src/**/test_*`.
        """
        return list_entries(self._folder, path, glob)

    def search_files(self, pattern: _Pattern, path: str = ".", glob: str | None = None) -> str:
        """Find the lines that match a regular expression, in a file or below a folder.

        Args:
            pattern: In RE2 syntax: no lookaround or backreferences. `(?i)` ignores case.
            glob: Search only files with names like this, such as `*.py`.
        """
        return search(self._folder, pattern, path, glob)

    async def write_file(self, turn: Turn, path: str, content: str) -> str:
        """Create a file, and the folders it needs, or replace all of its content."""
        await self._edit(turn, path, lambda earlier: rewritten(earlier or b"", content))
        return f"Wrote {path}."

    async def patch_file(
        self,
        turn: Turn,
        path: str,
        old: Annotated[str, Field(min_length=1)],
        new: str,
        replace_all: bool = False,
    ) -> str:
        """Replace a piece of text in a file.

        Args:
            old: The exact text to replace. It must be there just once, unless `replace_all`.
        """

        def change(earlier: bytes | None) -> bytes:
            return patched(_existing(path, earlier), old, new, everywhere=replace_all)

        await self._edit(turn, path, change)
        return f"Patched {path}."

    async def remove_file(self, turn: Turn, path: str) -> str:
        """Remove one file."""

        def change(earlier: bytes | None) -> None:
            _existing(path, earlier)

        await self._edit(turn, path, change)
        return f"Removed {path}."

    async def undo_edit(self, turn: Turn, path: str | None = None) -> str:
        """Take back your last write, patch or removal in this conversation.

        Args:
            path: Take back the last one to this file instead.
        """
        editor = await turn.resource(self._open_editor)
        undone = await trio.to_thread.run_sync(editor.undo, _author(turn), path)
        return f"Undid the last edit to {undone}."

    async def _edit(self, turn: Turn, path: str, change: Change) -> None:
        editor = await turn.resource(self._open_editor)
        await trio.to_thread.run_sync(editor.edit, _author(turn), path, change)

    @asynccontextmanager
    async def _open_editor(self) -> AsyncIterator[Editor]:
        """One per runtime, since thread ids mean nothing outside theirs."""
        yield Editor(self._folder)


def _author(turn: Turn) -> Hashable:
    return turn.identity and turn.identity.id, turn.thread_id


def _existing(path: str, content: bytes | None) -> bytes:
    if content is None:
        raise ToolError(f"There is no file {path}.")
    return content
