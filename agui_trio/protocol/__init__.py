"""AG-UI without I/O: the rules that server, store and client share."""

from .chunks import ChunkExpander
from .events import PROTOCOL_VERSION, TERMINAL_TYPES, decode, encode, new_id
from .json import describe, parse_json
from .order import OrderChecker
from .patch import PatchError, apply_patch, make_patch
from .reply import Reply, last_text, text_of
from .request import parse_run_input
from .sse import SSEDecoder, encode_frame
from .transcript import Transcript, calls_of

__all__ = [
    "PROTOCOL_VERSION",
    "TERMINAL_TYPES",
    "ChunkExpander",
    "OrderChecker",
    "PatchError",
    "Reply",
    "SSEDecoder",
    "Transcript",
    "apply_patch",
    "calls_of",
    "decode",
    "describe",
    "encode",
    "encode_frame",
    "last_text",
    "make_patch",
    "new_id",
    "parse_json",
    "parse_run_input",
    "text_of",
]
