"""Settings from the environment and `.env`. A slip in them must never leave a server open."""

import difflib
import os
import re
import sys
from collections.abc import Mapping
from datetime import timedelta
from io import StringIO
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv.main import DotEnv
from dotenv.parser import parse_stream
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from .errors import ConfigurationError
from .limits import DEFAULT_LIMITS, Limits
from .protocol import parse_json
from .stores import DEFAULT_STORE

_ENV_FILE = Path(".env")
_PREFIX = "AGUI_"
_KEYS = "AGUI_API_KEYS"
_MENTIONS_US = re.compile(rb"ag.?ui|api_keys", re.IGNORECASE)
_SETS_KEYS = re.compile(rf"^[^#\n]*{_KEYS}\s*=", re.IGNORECASE | re.MULTILINE)
_UNEXPANDED = re.compile(r"\$\{.*\}|\$[A-Z][A-Z_]*")


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


CommaList = Annotated[list[str], BeforeValidator(_split)]


class Settings(BaseModel):
    """Each field is the variable `AGUI_FIELD`, and `AGUI_FIELD__NAME` is one entry of it."""

    model_config = ConfigDict(str_strip_whitespace=True)

    model: str | None = None
    instructions: str = ""
    agent: str | None = None
    agent_headers: dict[str, str] = Field({}, repr=False)
    forward_headers: CommaList = []
    transcription_model: str | None = None
    store: str = Field(DEFAULT_STORE, repr=False)
    retention_days: Annotated[float, Field(gt=0, le=100_000)] | None = None
    api_keys: dict[str, str] = Field({}, repr=False)
    """The user of each key."""
    allowed_hosts: CommaList = []
    cors_origins: CommaList = []
    public_url: str | None = None
    prefix: str = ""
    when_busy: Literal["queue", "steer", "refuse"] = "queue"
    playground: bool | None = None
    metrics: bool = False
    limits: Limits = DEFAULT_LIMITS

    @property
    def retention(self) -> timedelta | None:
        return None if self.retention_days is None else timedelta(days=self.retention_days)

    @field_validator("api_keys", mode="before")
    @classmethod
    def _users_by_key(cls, text: Any) -> dict[str, str]:
        entries = [entry.partition(":") for entry in _split(text)] if isinstance(text, str) else []
        pairs = [(key.strip(), user.strip()) for user, _, key in entries]
        if not (pairs and all(map(all, pairs))):
            raise ValueError("write it as user:key,user:key, or remove it to let anyone call")
        if any(_UNEXPANDED.fullmatch(key) for key, _ in pairs):
            raise ValueError("a key is a variable's name. In .env write ${NAME} to get its value")
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key appears twice")
        return dict(pairs)

    @field_validator("when_busy", mode="before")
    @classmethod
    def _lower_case(cls, word: Any) -> Any:
        return word.strip().lower() if isinstance(word, str) else word

    @field_validator("store")
    @classmethod
    def _file_name(cls, address: str) -> str:
        """In an ASCII locale, Python opens a name with accents only in this form."""
        is_odd = sys.getfilesystemencoding() == "ascii" and address.lower().startswith("sqlite:")
        return os.fsdecode(address.encode()) if is_odd else address

    @classmethod
    def load(cls, overrides: Mapping[str, Any] = {}, *, needs_keys: bool = True) -> Self:
        """Without `needs_keys`, callers are identified otherwise and the keys are not read."""
        variables = read_variables()
        if not needs_keys:
            variables = {name: value for name, value in variables.items() if "KEY" not in name}
        _refuse_misspelt(variables)
        try:
            return cls.model_validate({**_fields(variables), **overrides})
        except ValidationError as error:
            problem = error.errors()[0]
            name = "__".join(map(str, problem["loc"])).upper()
            cause = problem["msg"].removeprefix("Value error, ")
            raise ConfigurationError(f"{_PREFIX}{name}: {cause}") from None


def read_variables() -> dict[str, str]:
    """The environment over `.env`, with names in capitals. Nothing is exported."""
    text = _env_file()
    # A host program's own file is none of our business, whatever its syntax or encoding.
    is_ours = _MENTIONS_US.search(text.replace(b"\0", b""))
    both = *(_values_in(text) if is_ours else {}).items(), *os.environ.items()
    return {name.upper(): _as_utf8(value) for name, value in both}


def export_env_file() -> None:
    """Put `.env` into the environment, for the libraries that read it. What is set there stays."""
    taken = {name.upper() for name in os.environ}
    for name, value in _values_in(_env_file()).items():
        if name.upper() not in taken:
            os.environ[os.fsdecode(name.encode())] = os.fsdecode(value.encode())  # in any locale


def _as_utf8(value: str) -> str:
    """An ASCII locale gives the bytes of an accent as surrogates."""
    return value.encode(errors="surrogateescape").decode(errors="replace")


def _env_file() -> bytes:
    if not os.path.lexists(_ENV_FILE) or _ENV_FILE.is_dir():  # a virtual environment, say
        return b""
    try:
        return _ENV_FILE.read_bytes()
    except OSError as error:
        raise ConfigurationError(f".env: cannot be read: {error.strerror}") from None


def _values_in(data: bytes) -> dict[str, str]:
    """python-dotenv skips or misreads a line that is not `NAME=value`, and it may hold the keys."""
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigurationError(".env: save it as UTF-8 text")
    for name, _, (written, line), failed in parse_stream(StringIO(text)):
        if failed or (name and not re.fullmatch(r"[\w.-]+", name)) or _hides_keys(name, written):
            line += written.removesuffix(written.lstrip()).count("\n")
            raise ConfigurationError(f".env: write line {line} as NAME=value, closing any quote")
    values = DotEnv(None, StringIO(text), override=False).dict()
    return {k: v or "" for k, v in values.items() if v is not None or k.upper() == _KEYS}


def _hides_keys(name: str | None, written: str) -> bool:
    """Whether a missing line break or quote has made the keys part of another value."""
    return bool(_SETS_KEYS.search(written)) and _KEYS not in (name or "").upper()


def _refuse_misspelt(variables: Mapping[str, str]) -> None:
    """Other names may start with `AGUI_` too: the client's, a program's own, or Kubernetes'."""
    known = {_PREFIX + field.upper() for field in Settings.model_fields}
    limits = {f"{_PREFIX}LIMITS__{field.upper()}" for field in Limits.model_fields}
    unset = (known | limits) - variables.keys()
    for name in variables:
        if name.partition("__")[0] in known:
            continue
        letters = re.sub("[^A-Z]", "", name)
        meant = difflib.get_close_matches(name, unset, n=1, cutoff=0.9)
        if letters.startswith("AGUILIMIT") or name.replace(_PREFIX, "AGUI_LIMITS__") in limits:
            meant = difflib.get_close_matches(name, limits, n=1, cutoff=0)
        elif re.fullmatch("AGUI.*(KEYS|APIKEY)|AGUIKEY", letters) and _KEYS in unset:
            meant = [_KEYS]
        if meant:
            raise ConfigurationError(f"{name}: there is no such setting. Did you mean {meant[0]}?")


def _fields(variables: Mapping[str, str]) -> dict[str, Any]:
    """An empty variable counts as unset, except for the keys: someone meant to give them."""
    fields: dict[str, Any] = {}
    for name, value in sorted(variables.items()):  # a whole comes before its entries
        if not name.startswith(_PREFIX) or not (value.strip() or name == _KEYS):
            continue
        field, _, entry = name.removeprefix(_PREFIX).lower().partition("__")
        if field not in ("limits", "agent_headers"):
            fields[field] = {entry: value} if entry else value
        elif entry:
            fields.setdefault(field, {})[entry] = value
        else:
            fields[field] = _json_object(name, value)
    return fields


def _json_object(name: str, text: str) -> dict[str, Any]:
    try:
        if isinstance(value := parse_json(text.encode()), dict):
            return value
    except ValueError:
        pass
    raise ConfigurationError(f"{name}: must be a JSON object")
