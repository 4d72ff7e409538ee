"""Writing a tool call's arguments as they come."""

from ..errors import ProtocolError
from ..journal.recorder import DeltaStream
from ..journal.speaker import Speaker
from .parts import ArgumentsWatcher
from .run import Run


class CallWriter:
    """A tool call whose arguments are still coming."""

    def __init__(
        self, run: Run, speaker: Speaker, stream: DeltaStream, watcher: ArgumentsWatcher | None
    ) -> None:
        self.id = stream.target
        self._run = run
        self._speaker = speaker
        self._stream = stream
        self._watcher = watcher

    async def write(self, fragment: str) -> None:
        if is_text(fragment):
            self._run.recorder.write(self._stream, fragment)
            if self._watcher is not None:
                await self._watcher(fragment)
        await self._run.pace()

    def sign(self, signature: str) -> None:
        """Attach an opaque value, which comes back as the call's `encrypted_value`."""
        self._speaker.sign_call(self.id, signature)


def is_text(delta: object) -> bool:
    """False for an empty string, which is not worth an event."""
    if not isinstance(delta, str):
        raise ProtocolError(f"A delta must be a string, not a {type(delta).__name__}.")
    return delta != ""
