"""A request is read the same whatever its thread was sent before."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agui_trio.errors import RequestError
from agui_trio.limits import DEFAULT_LIMITS
from agui_trio.protocol import parse_run_input
from agui_trio.server.resent import ResentMessages
from tests.support.streams import body, user

CONTENTS = ["a", "b", [{"type": "binary", "mimeType": "image/png", "data": "AA=="}], 5]
CHANGES = st.tuples(st.integers(0, 30), st.sampled_from(CONTENTS), st.booleans())


def outcome(parse, request):
    try:
        return parse(copy.deepcopy(request), DEFAULT_LIMITS)
    except RequestError as refusal:
        return refusal.message


@given(st.lists(CHANGES, min_size=3, max_size=8))
def test_edits_cuts_and_faults_in_a_resent_thread_are_all_seen(changes):
    resent, messages = ResentMessages(), [user("a", id=str(number)) for number in range(25)]
    for place, content, cuts in changes:
        changed = [*messages[:place], {"id": str(place), "role": "user", "content": content}]
        request = body(*changed, *([] if cuts else messages[place + 1 :]))
        parsed = outcome(lambda *given: resent.parse("ann", *given), request)
        assert parsed == outcome(parse_run_input, request)
        messages = messages if isinstance(parsed, str) else request["messages"]


@pytest.mark.parametrize(("owner", "is_shared"), [("ann", True), ("bob", False)])
def test_only_the_same_user_gets_the_messages_of_an_earlier_request(owner, is_shared):
    resent, request = ResentMessages(), body(*(user("a") for _ in range(25)))
    *_, earlier, last = (
        resent.parse(name, copy.deepcopy(request), DEFAULT_LIMITS) for name in ("ann", "ann", owner)
    )
    assert (last.messages[0] is earlier.messages[0]) == is_shared
