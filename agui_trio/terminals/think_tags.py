"""Reasoning that a server leaves at the start of the answer, between `<think>` tags."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Sorts an answer's first pieces into reasoning and text, wherever they split a tag."""

    def __init__(self) -> None:
        self.is_over = False
        """From here on everything is text."""
        self._held = ""
        self._inside = self._closed = self._has_thought = False

    def split(self, piece: str) -> tuple[str, str]:
        """The reasoning and the text that are now certain."""
        text, self._held, thought = self._held + piece, "", ""
        if not (self._inside or self._closed):
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._inside, text = True, start.removeprefix(_OPEN)
            elif _OPEN.startswith(start):
                self._held = text
                return "", ""
        if self._inside:
            thought, tag, text = text.partition(_CLOSE)
            if tag:
                self._inside, self._closed = False, True
            elif (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
                thought, self._held = thought[:at], thought[at:]
            thought = thought if self._has_thought else thought.lstrip()
            self._has_thought |= bool(thought)
        text = text.lstrip() if self._closed else text
        self.is_over = bool(text)
        return thought, text

    def rest(self) -> tuple[str, str]:
        """What had looked like the start of a tag when the text ended."""
        held, self._held = self._held, ""
        return (held, "") if self._inside else ("", held)
