"""A folder that paths cannot leave. Everything here blocks, so tools call it in a thread."""

import io
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

import re2
from pathspec import GitIgnoreSpec

from ..errors import ConfigurationError, ToolError

SECRET_FILES = tuple(
    """
    .git agui_trio.sqlite3*
    .env* *.env *.env~ *.env.bak ?.env? .dev.vars* !.env.example !.env.sample !.env.template
    .mcp.json* mcp.json* .claude.json* claude_desktop_config.json*
    .netrc* .npmrc* .pypirc* .pgpass* .my.cnf* .htpasswd* .git-credentials* .vault-token
    .aws .azure .gnupg .kube .ssh **/.docker/config.json* **/.config/gcloud **/.config/gh
    id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore
    credentials.json* .credentials.json* client_secret*.json service?account*.json
    secrets.json* secrets.toml* secrets.yaml* secrets.yml* .secrets* *.tfstate* *.tfvars
    """.split()  # noqa: SIM905
)
"""Keys and all users' threads. A write to `.git` can make the next git command run anything."""

_LONGEST_PATH = 4096
_GITIGNORE_BYTES = 64 * 1024


class Entry(NamedTuple):
    path: PurePath
    is_folder: bool

    def __str__(self) -> str:
        return f"{self.path}/" if self.is_folder else str(self.path)


def patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    """Globs as in `.gitignore`, or `ValueError`. With RE2, none can make matching slow."""
    try:
        return GitIgnoreSpec.from_lines(lines, backend="re2")
    except (re.error, re2.error) as error:
        raise ValueError(f"Invalid glob: {error}") from error


@contextmanager
def explained(path: str | PurePath) -> Iterator[None]:
    """Tells the model why the system refused, without the server's own paths."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error


class Folder:
    """`locate` checks a path from outside. The other methods take only what it returned."""

    def __init__(self, root: str | os.PathLike[str], exclude: Iterable[str] = SECRET_FILES) -> None:
        self.root = existing_folder(root)
        # In lower case, as some file systems ignore case.
        self._excluded = patterns(line.lower() for line in exclude)
        self._linked: set[PurePath] = set()
        """What an excluded link at the top, such as `.env`, stands for."""
        for link in filter(Path.is_symlink, self.root.glob("*")):
            real = Path(os.path.realpath(link))
            if self.root in real.parents and self._is_excluded(
                Entry(PurePath(link.name), os.path.isdir(real))
            ):
                self._linked.add(real.relative_to(self.root))

    def locate(self, path: str) -> PurePath:
        """Where `path` really leads, with links followed, relative to the root."""
        if "\0" in path or len(path) > _LONGEST_PATH:
            raise ToolError("That is not a valid path.")
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the folder you may use.", code="OUTSIDE_FOLDER")
        located = real.relative_to(self.root)
        asked = PurePath(os.path.relpath(self.root / path, self.root))
        if any(self._is_excluded(Entry(name, os.path.isdir(real))) for name in (asked, located)):
            raise ToolError(f"{path} is off limits.", code="EXCLUDED_PATH")
        return located

    @contextmanager
    def opened_folder(self, path: PurePath, *, create: bool = False) -> Iterator[int]:
        """A descriptor, reached without links: one made since `locate` cannot lead outside."""
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in path.parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                descriptor, parent = os.open(name, flags, dir_fd=descriptor), descriptor
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)

    def open(self, path: PurePath) -> io.BufferedReader:
        """A regular file, to read. A pipe or a device could block for ever."""
        name = path.name or "."
        with self.opened_folder(path.parent) as parent:
            mode = os.lstat(name, dir_fd=parent).st_mode
            if not stat.S_ISREG(mode):
                kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
                raise ToolError(f"{path} is {kind}.")
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            return open(os.open(name, flags, dir_fd=parent), "rb")

    def entries(self, path: PurePath) -> list[Entry]:
        """What is in a folder, by name. A link counts as a file, so that no walk follows it."""
        with self.opened_folder(path) as descriptor, os.scandir(descriptor) as found:
            entries = [Entry(path / e.name, e.is_dir(follow_symlinks=False)) for e in found]
        return sorted(entry for entry in entries if not self._is_excluded(entry))

    def walk(self, path: PurePath) -> Iterator[Entry]:
        """Everything below a folder, but for what `.gitignore` files name or cannot be listed."""
        rules = [rule for parent in (path, *path.parents) for rule in self._gitignore(parent)]
        if path.parts and _is_ignored(Entry(path, True), rules):
            rules = []  # it was asked for by name
        pending = [(entry, rules) for entry in reversed(self.entries(path))]
        while pending:
            entry, rules = pending.pop()
            if _is_ignored(entry, rules):
                continue
            yield entry
            if entry.is_folder:
                with suppress(OSError):
                    inner = self._gitignore(entry.path) + rules
                    pending += [(child, inner) for child in reversed(self.entries(entry.path))]

    def _gitignore(self, folder: PurePath) -> list[tuple[PurePath, GitIgnoreSpec]]:
        with suppress(OSError, ToolError, ValueError), self.open(folder / ".gitignore") as file:
            text = file.read(_GITIGNORE_BYTES).decode("utf-8-sig", "replace")
            return [(folder, _gitignore_patterns(text))]
        return []

    def _is_excluded(self, entry: Entry) -> bool:
        folders = (Entry(parent, True) for parent in entry.path.parents[:-1])
        return any(
            e.path in self._linked or self._excluded.match_file(printable(e).lower())
            for e in (entry, *folders)
        )


def existing_folder(path: str | os.PathLike[str]) -> Path:
    real = Path(path).expanduser().resolve()
    if not real.is_dir():
        raise ConfigurationError(f"{os.fspath(path)} is not a folder.")
    return real


def printable(path: Entry | PurePath) -> str:
    """A file's name need not be valid text."""
    return str(path).encode(errors="replace").decode()


@lru_cache(64)
def _gitignore_patterns(text: str) -> GitIgnoreSpec:
    """As in git, a line that makes no sense spoils no other."""
    valid = []
    for line in text.splitlines():
        with suppress(ValueError):
            patterns([line])
            valid.append(line)
    return patterns(valid)


def _is_ignored(entry: Entry, rules: list[tuple[PurePath, GitIgnoreSpec]]) -> bool:
    """The nearest `.gitignore` that has a say decides."""
    for folder, rule in rules:
        name = printable(Entry(entry.path.relative_to(folder), entry.is_folder))
        if (verdict := rule.check_file(name).include) is not None:
            return verdict
    return False
