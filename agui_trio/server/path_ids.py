"""A thread's id as part of a path. It may hold any character, a slash too."""

from werkzeug.routing import PathConverter

_SLASH_IN_ID = "\udc2f"  # half a character, which no decoded path holds


class _AnyId(PathConverter):
    """Like a path, but it may also start with a slash or hold a line break."""

    regex = "(?s:.+?)"
    part_isolating = False

    def to_python(self, value: str) -> str:
        return value.replace(_SLASH_IN_ID, "/")


CONVERTERS = {"id": _AnyId}


def with_id_whole(path: str, undecoded: str) -> str:
    """For routing, so that the thread `a/state` is not taken for the state of the thread `a`."""
    last_step = undecoded.removesuffix("/").rpartition("/")[2]
    slashes = last_step.lower().count("%2f") if path.startswith("/threads/") else 0
    return _SLASH_IN_ID.join(path.rsplit("/", slashes)) if slashes else path
