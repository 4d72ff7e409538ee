"""Skills: folders of instructions that the model loads when a task calls for them."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import yaml
from pydantic import PositiveInt

from ..errors import ConfigurationError, ToolError
from ..limits import MIB
from ..turn import Turn
from .folder import Folder, existing_folder, explained, printable
from .function import Tool, Toolset
from .pages import read_page

logger = logging.getLogger("agui_trio")

_FILE_NAME = "skill.md"
_WITHOUT_SKILLS = {".git", ".venv", "__pycache__", "node_modules"}
_MOST_FOLDERS = 2000
_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_PLAIN_VALUE = re.compile(r"""^([\w-]+):[ \t]+(?![\s"'|>])""", re.MULTILINE)
_LONGEST = {"name": 64, "description": 1024}  # from the Agent Skills specification
_MOST_FILES_NAMED = 200
_INTRODUCTION = "You have these skills. When a task fits one, call load_skill first and follow it."


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    file: Path
    folder: Folder


class Skills(Toolset):
    """Tools with which the model loads instructions when it needs them.

    Each of `folders` is a skill, with a `SKILL.md`, or holds skills at any depth.

    They are read now, and bundled files on demand. A broken skill is logged and left out, as is
    the second of one name. Finding none in the given folders stops start-up.
    """

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        found: dict[str, Skill] = {}
        problems = []
        for folder in map(existing_folder, folders):
            if not (files := list(_skill_files(folder))):
                problems.append(f"{folder} holds no SKILL.md.")
            for file in files:
                try:
                    skill = _read_skill(file)
                except (OSError, ValueError) as error:
                    problems.append(f"{file} is left out: {error}.")
                else:
                    if (first := found.setdefault(skill.name, skill)) is not skill:
                        problems.append(f"{file} is left out: {first.file} has the same name.")
        if folders and not found:
            raise ConfigurationError(" ".join(["No skill was found.", *problems]))
        for problem in problems:
            logger.warning("Skills: %r", problem)
        self.skills = dict(sorted(found.items()))
        self._tools = [
            Tool(read, repeatable=True) for read in (self.load_skill, self.read_skill_file)
        ]

    async def tools(self, turn: Turn) -> Iterable[Tool]:
        if not self.skills:
            return ()
        lines = (f"- {skill.name}: {skill.description}" for skill in self.skills.values())
        turn.instructions.append("\n".join([_INTRODUCTION, *lines]))
        return self._tools

    def load_skill(self, name: str) -> str:
        """Get a skill's instructions, and the names of the files that come with it."""
        skill = self._skill(name)
        with explained(name):
            paths = (entry.path for entry in skill.folder.walk(PurePath()) if not entry.is_folder)
            bundled = (printable(path) for path in paths if str(path) != skill.file.name)
            files = list(islice(bundled, _MOST_FILES_NAMED + 1))
        if len(files) > _MOST_FILES_NAMED:
            files[-1] = "[There are more.]"
        listing = ["", "Files for read_skill_file:", *files] if files else []
        return "\n".join([skill.body, *listing])

    def read_skill_file(self, name: str, path: str, start_line: PositiveInt = 1) -> str:
        """Read a file that comes with a skill.

        Args:
            name: The skill's name.
            path: Relative to the skill's folder.
        """
        return read_page(self._skill(name).folder, path, start_line)

    def _skill(self, name: str) -> Skill:
        if name not in self.skills:
            raise ToolError(f"There is no skill {name!r}. There is: {', '.join(self.skills)}.")
        return self.skills[name]


def _skill_files(root: Path) -> Iterator[Path]:
    """The nearest first. What lies inside a skill is its own, even another `SKILL.md`."""
    pending, seen = deque([root]), set()
    while pending:
        if (real := (folder := pending.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        if len(seen) > _MOST_FOLDERS:
            logger.warning("Skills: only %d folders of %s were searched.", _MOST_FOLDERS, root)
            return
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            logger.warning("Skills: a folder is left out: %s", error)
            continue
        if file := next((entry for entry in entries if entry.name.lower() == _FILE_NAME), None):
            yield file
        else:
            pending += (e for e in entries if e.name not in _WITHOUT_SKILLS and os.path.isdir(e))


def _read_skill(file: Path) -> Skill:
    """Raises `ValueError` with the cause."""
    if not file.is_file() or file.stat().st_size > MIB:
        raise ValueError("it must be a regular file of at most 1 MiB")
    try:
        parts = _FRONT_MATTER.match(file.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8. Save it as UTF-8") from None
    if parts is None:
        raise ValueError("it must start with a name and a description between two --- lines")
    fields = _fields(parts[1].replace("\N{NO-BREAK SPACE}", " "))
    if _one_line(fields.get("disable-model-invocation")).lower() == "true":
        raise ValueError("it has `disable-model-invocation: true`")
    name = _one_line(fields.get("name")) or file.parent.name
    if not (description := _one_line(fields.get("description"))):
        raise ValueError("`description` must be text")
    for (key, longest), value in zip(_LONGEST.items(), (name, description), strict=True):
        if len(value) > longest:
            logger.warning("Skills: other clients may refuse the long `%s` of %r.", key, str(file))
    return Skill(name, description, parts[2].strip(), file, Folder(file.parent))


def _fields(front_matter: str) -> dict[str, Any]:
    """Strings only, so that `name: no` is a name."""
    try:
        fields = yaml.load(front_matter, yaml.BaseLoader)
    except yaml.YAMLError as error:
        fields = None
        # Other clients take `description: Use when: ...`, which is valid only as a block of text.
        with suppress(yaml.YAMLError):
            fields = yaml.load(_PLAIN_VALUE.sub(r"\1: >-\n ", front_matter), yaml.BaseLoader)
        if fields is None:
            raise ValueError(_yaml_problem(error)) from None
    if not isinstance(fields, dict):
        raise ValueError("the front matter must be lines of `key: value`")
    return {key.lower(): value for key, value in fields.items()}


def _yaml_problem(error: yaml.YAMLError) -> str:
    if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
        return "the front matter holds a control character"
    line = error.problem_mark.line + 1
    return f"line {line} is not valid YAML: {error.problem}. Indent with spaces, and close quotes"


def _one_line(value: object) -> str:
    return " ".join(value.split()) if isinstance(value, str) else ""
