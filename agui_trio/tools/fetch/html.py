"""A web page as the text that a reader would see, with its links."""

import re
from html.parser import HTMLParser

_UNSEEN = {"script", "style", "template", "svg"}
_BLOCK = re.compile(r"p|div|br|li|tr|d[dt]|h[1-6]|pre|title|section|article|header|footer|nav")


def page_text(html: str) -> str:
    reader = _PageParser()
    html = html.replace("<![", "<!-[")  # a comment to browsers, but this parser would raise
    html = re.sub(r"&#[0-9]{8,};?", "\ufffd", html)  # no character, and maybe too long for `int`
    # Closing takes quadratic time on unfinished tags, so a last tag flushes the text instead.
    reader.feed(html + "<p>")
    lines = (line.rstrip() for line in "".join(reader.parts).split("\n"))
    return "\n".join(filter(None, lines))


class _PageParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._unseen: str | None = None
        self._preformatted = False
        self._link: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _UNSEEN:
            self._unseen = self._unseen or tag
        elif tag == "a":
            self._link = dict(attrs).get("href")
        elif _BLOCK.fullmatch(tag):
            self._preformatted |= tag == "pre"
            self.parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = None
        elif tag == "a" and self._link:
            if not self._link.startswith("#"):
                self.handle_data(f" ({self._link})")
            self._link = None
        elif tag in ("td", "th"):
            self.handle_data(" | ")
        elif _BLOCK.fullmatch(tag):
            self._preformatted &= tag != "pre"
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._preformatted:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1][-1].isspace() else data
        if data and not self._unseen:
            self.parts.append(data)
