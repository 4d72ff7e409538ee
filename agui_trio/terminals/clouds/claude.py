"""Claude as Bedrock and Vertex serve it: the model is in the path, and the version in the body."""

from collections.abc import Collection
from typing import Any

from ..anthropic import VERSION, Anthropic
from ..attachments import INLINE, Source
from ..request import Json, ModelRequest


class CloudClaude(Anthropic):
    """These clouds fetch no links, so by default only inline attachments are passed on."""

    def __init__(
        self, model: str, *, attachment_sources: Collection[Source] = INLINE, **arguments: Any
    ) -> None:
        super().__init__(model, attachment_sources=attachment_sources, **arguments)

    def body_for(self, request: ModelRequest) -> Json:
        _, body = super().path_and_body(request)
        del body["model"]
        if marker := body.pop("cache_control", None):  # a block's marker works on every platform
            body["messages"][-1]["content"][-1]["cache_control"] = marker
        return {"anthropic_version": VERSION} | body
