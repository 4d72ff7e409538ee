"""What stands in for the result of a call that has none."""

NO_RESULT = "NO_RESULT"
"""The error code of such a result."""

STOPPED = "the user stopped the run"
FAILED = "the run failed"
ENDED = "the run ended"
CRASHED = "the server went away"

MAY_HAVE_TAKEN_EFFECT = "It may have taken effect."


def missing_result(cause: str, *, started: bool | None) -> str:
    """`started` is `None` if nobody knows, as for a call that was the client's to run."""
    verdict = {True: f" {MAY_HAVE_TAKEN_EFFECT}", False: " It did not run.", None: ""}[started]
    return f"Error: {cause} before this call had a result.{verdict}"
