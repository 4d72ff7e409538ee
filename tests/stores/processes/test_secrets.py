"""No header, claim or forwarded prop is stored, although a run goes on without its caller."""

import pytest
import trio

from tests.stores.helpers import eventually
from tests.stores.processes.browser import user
from tests.stores.processes.conftest import ERRANDS
from tests.stores.processes.crowd import ledger

KEY = "secret-key-that-is-long-enough"
HEADERS = {"Authorization": f"Bearer {KEY}", "X-Secret": "secret-header", "Cookie": "a=secret-pie"}
PROPS = {"forwardedProps": {"token": "secret-prop"}}
SERVERS = {
    "keys": {"AGUI_API_KEYS": f"ada:{KEY}"},
    "restoring": {"app": "tests.stores.processes.identified:restoring"},
    "waiting": {"app": "tests.stores.processes.identified:waiting"},
}


def assert_no_secret_in(folder):
    """SQLite's file and its WAL, or the file to which Redis appends every write."""
    files = [*folder.glob("threads.sqlite3*"), *folder.glob("redis/*/*.aof")]
    stored = b"".join(file.read_bytes() for file in files)
    assert b"live-run" in stored and b"queued-run" in stored
    assert b"secret-" not in stored


@pytest.mark.parametrize(
    "address, kind, comes_back, given",
    [
        ("sqlite", "keys", None, "nothing"),
        ("redis", "restoring", None, "claim"),
        ("redis", "waiting", "to connect", "header prop claim"),
        ("sqlite", "waiting", "to retry", "header prop claim"),
    ],
    indirect=["address"],
)
async def test_live_queued_and_continued_runs(start, tmp_path, kind, comes_back, given):
    killed, survivor = await start(2, **ERRANDS, **SERVERS[kind])
    for server in (killed, survivor):
        server.browser.headers.update(HEADERS)
    requests = [
        {"runId": run_id, "history": [user("linger")], **PROPS}
        for run_id in ("live-run", "queued-run")
    ]
    for request in requests:
        async with killed.browser.running("thread", **request):
            await eventually(lambda: ledger(tmp_path, "thread"))
    assert_no_secret_in(tmp_path)
    killed.kill()
    (tmp_path / "go").touch()

    browser = survivor.browser
    if comes_back:
        await trio.sleep(1.6)  # the lease, and two looks for runs without an owner
        assert ledger(tmp_path, "thread").total() == 1
    if comes_back == "to connect":
        await browser.connect("thread", **PROPS)
    elif comes_back == "to retry":
        for request in requests:
            assert (await browser.run("thread", **request)).ending == "RUN_FINISHED"
    await eventually(lambda: ledger(tmp_path, "thread").total() == 5)
    said = (await browser.connect("thread")).said
    assert [content for role, content in said if role == "tool"] == [given, given]
    assert_no_secret_in(tmp_path)
