"""Server-sent events: bytes to frames and back."""

import codecs
from collections.abc import Sequence

from ..errors import PeerProtocolError
from ..limits import MIB

KEEP_ALIVE = b": keep-alive\n\n"


def encode_frame(data: bytes, frame_id: bytes | None = None) -> bytes:
    """`data` is compact JSON, so it holds no line break."""
    if frame_id is None:
        return b"data: %b\n\n" % data
    return b"id: %b\ndata: %b\n\n" % (frame_id, data)


def encode_frames(events: Sequence[bytes], last_id: tuple[int, int] | None) -> bytes:
    """The ids count up to `last_id`, as ``NODE.COUNT``. An event before count zero has none."""
    node, last = last_id or (0, -1)
    unnumbered = max(0, len(events) - last - 1)
    numbered = enumerate(events[unnumbered:], last + 1 - len(events) + unnumbered)
    frame = b"id: %d.%%d\ndata: %%b\n\n" % node
    return b"".join([*map(encode_frame, events[:unnumbered]), *map(frame.__mod__, numbered)])


class SSEDecoder:
    """Takes a stream cut at any byte. Lines end in CR, LF or CRLF, and in nothing else."""

    def __init__(self, max_frame_bytes: int = 64 * MIB) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._unfinished_line = bytearray()
        self._data: list[bytes] = []
        self._data_bytes = 0
        self._last_id = b""
        self._ended_in_cr = False
        self._at_start = True

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The data of each frame that `chunk` completes, with the last id seen by then."""
        frames = []
        data = self._data
        for line in self._finished_lines(chunk):
            if not line:
                if data:
                    frames.append((b"\n".join(data), self._last_id))
                    data.clear()
                    self._data_bytes = 0
                continue
            name, _, value = line.partition(b":")
            if name == b"data":
                data.append(value.removeprefix(b" "))
                self._data_bytes += len(line)
            elif name == b"id":
                self._last_id = value.removeprefix(b" ")
        if self._data_bytes + len(self._unfinished_line) > self._max_frame_bytes:
            raise PeerProtocolError(f"An SSE frame is over {self._max_frame_bytes} bytes.")
        return frames

    def _finished_lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._ended_in_cr and chunk.startswith(b"\n"):
            del lines[0]
        self._ended_in_cr = chunk.endswith(b"\r")
        unfinished = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        self._unfinished_line += unfinished
        if lines and self._at_start:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            self._at_start = False
        return lines
