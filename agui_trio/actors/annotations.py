"""What a user may attach to a thread or a message, and the bounds on it."""

from typing import Annotated, Any, Self

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import PydanticCustomError

from ..protocol.json import as_json, validated

MAX_NAME_LENGTH = 500
MAX_METADATA_BYTES = 16 * 1024
MAX_COMMENT_LENGTH = 4000


def _not_blank(name: str) -> str:
    if not name.strip():
        raise PydanticCustomError("blank", "must not be blank")
    return name


def _small(metadata: dict[str, Any]) -> dict[str, Any]:
    if len(orjson.dumps(metadata)) > MAX_METADATA_BYTES:
        raise PydanticCustomError("too_large", "must be at most 16 KiB of JSON")
    return metadata


Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH), AfterValidator(_not_blank)]
Metadata = Annotated[dict[str, Any], AfterValidator(_small)]


class _Given(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Raises `RequestError`, naming the field."""
        return validated(cls, {name: as_json(name, value) for name, value in fields.items()})


class Changes(_Given):
    name: Name | None = None
    archived: bool | None = None
    metadata: Metadata | None = None


class Filters(_Given):
    search: str | None = Field(None, max_length=MAX_NAME_LENGTH)
    metadata: Metadata | None = None


class Verdict(_Given):
    message_id: str = Field(alias="messageId")
    rating: int | None = Field(None, ge=-100, le=100)
    comment: str | None = Field(None, max_length=MAX_COMMENT_LENGTH)
