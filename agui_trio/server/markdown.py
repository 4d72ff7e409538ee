"""Renders a model's Markdown for the playground: with no HTML of its own, and no images."""

from functools import cache
from typing import TYPE_CHECKING, Any

import trio
from pydantic import BaseModel, Field

from ..errors import RequestError
from ..protocol.json import validated
from .operation import Inquiry, Operation

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_core import StateCore

_MOST_CHARACTERS = 100_000
_MOST_TEXTS = 200


class _Texts(BaseModel):
    texts: list[str] = Field(max_length=_MOST_TEXTS, fail_fast=True)


def markdown_operation() -> Operation:
    one_thread = trio.CapacityLimiter(1)  # more would only take the interpreter from the runs

    async def markdown(call: Inquiry) -> dict[str, Any]:
        texts = validated(_Texts, call.body).texts
        if sum(map(len, texts)) > _MOST_CHARACTERS:
            raise RequestError(f"texts: must have at most {_MOST_CHARACTERS} characters in all")
        return {"html": await trio.to_thread.run_sync(_rendered, texts, limiter=one_thread)}

    return markdown


def _rendered(texts: list[str]) -> list[str]:
    return list(map(_parser().render, texts))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # not at start-up, which it would slow

    parser = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image")
    parser.core.ruler.push("align", _align_without_styles)
    return parser


def _align_without_styles(state: "StateCore") -> None:
    """The page's policy refuses the `style` attribute of a table's cells."""
    for token in state.tokens:
        if style := token.attrs.pop("style", None):
            token.attrs["align"] = str(style).removeprefix("text-align:")
