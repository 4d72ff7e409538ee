"""A docstring, shared out between a tool's description and those of its parameters."""

import re
from collections.abc import Collection

import docstring_parser

_EMPTY_HEADING = re.compile(
    r"^(Args|Arguments|Parameters|Params)(:|\n-+)[ \t]*$\n*(?=^\S|\Z)", re.MULTILINE
)


def split_docstring(text: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """The note on each parameter, after all the rest. The parser alone would drop some of that."""
    notes: dict[str, str] = {}
    for entry in docstring_parser.parse(text).params:
        name, note = entry.arg_name, entry.description
        if name in parameters and name not in notes and note:
            notes[name] = note
            # `name: note`, `name (type): note`, `:param type name: note` or NumPy's two lines.
            label = rf"^[ \t]*([:@]param [^:\n]*)?\b{name}( \(.*?\):| : .*\n|:)\s*"
            words = r"\s+".join(map(re.escape, note.split()))
            text = re.sub(rf"{label}{words}[ \t]*$\n?", "", text, count=1, flags=re.MULTILINE)
    return _EMPTY_HEADING.sub("", text).strip(), notes
