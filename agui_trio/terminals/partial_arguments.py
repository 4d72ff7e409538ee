"""Gemini's `partialArgs`, each a JSON path and a value, as JSON text that only grows."""

import json
import re

from .request import Json

_Key = str | int
_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")


class PartialArguments:
    """Raises `ValueError` if a value comes for a place that the text has already passed."""

    def __init__(self) -> None:
        self._path: list[_Key] = []
        self._filled: list[set[_Key]] = []
        """For each container on the path, the places that it has so far."""
        self._in_string = False

    def add(self, argument: Json) -> str:
        path, text = _steps(argument["jsonPath"]), argument.get("stringValue")
        if text is not None:
            opening = "" if self._in_string and path == self._path else self._move_to(path) + '"'
            self._in_string = True
            return opening + _quoted(text)[1:-1]
        if "numberValue" in argument or "boolValue" in argument or "nullValue" in argument:
            value = argument.get("numberValue", argument.get("boolValue"))
            return self._move_to(path) + json.dumps(value)
        return ""

    def end(self) -> str:
        return self._close(0) if self._path else "{}"

    def _move_to(self, path: list[_Key]) -> str:
        shared = 0
        while shared < min(len(path), len(self._path)) - 1 and path[shared] == self._path[shared]:
            shared += 1
        text = self._close(shared + 1)
        for depth, step in enumerate(path[shared:], shared):
            if depth < len(self._filled):
                text += ","
                is_other_kind = type(step) is not type(self._path[depth])
            else:
                text += "[" if isinstance(step, int) else "{"
                is_other_kind = False
                self._filled.append(set())
            filled = self._filled[depth]
            if is_other_kind or step in filled or (isinstance(step, int) and step != len(filled)):
                raise ValueError(f"the argument at {path} is out of order")
            filled.add(step)
            text += "" if isinstance(step, int) else f"{_quoted(step)}:"
        self._path = path
        return text

    def _close(self, containers_left_open: int) -> str:
        text, self._in_string = '"' * self._in_string, False
        del self._filled[containers_left_open:]
        closed = reversed(self._path[containers_left_open:])
        return text + "".join("]" if isinstance(step, int) else "}" for step in closed)


def _steps(path: str) -> list[_Key]:
    found = list(_STEP.finditer(path))
    if not found or "$" + "".join(step[0] for step in found) != path:
        raise ValueError(f"{path!r} is no JSON path")
    return [
        int(s[2]) if s[2] else s[1] or re.sub(r"\\(.)", r"\1", s[3] or s[4] or "") for s in found
    ]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
