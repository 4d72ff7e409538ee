"""Reading, finding and changing files, and only those below the root."""

import os
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agui_trio.errors import ConfigurationError
from agui_trio.limits import MIB
from agui_trio.stores import DEFAULT_STORE
from agui_trio.testing import Call
from agui_trio.tools import Workspace
from agui_trio.tools.workspace.text import patched

from .helpers import driving


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
async def agent(root):
    async with driving(Workspace(root)) as agent:
        yield agent


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def every_use_of(path):
    return [
        Call("read_file", {"path": path}),
        Call("search_files", {"pattern": ".", "path": path}),
        Call("list_files", {"path": path}),
        Call("write_file", {"path": path, "content": "changed"}),
        Call("patch_file", {"path": path, "old": "e", "new": "x", "replace_all": True}),
        Call("remove_file", {"path": path}),
        Call("undo_edit", {"path": path}),
    ]


async def test_a_file_is_written_read_patched_and_removed(agent, root):
    await agent.text("write_file", path="a/b.txt", content="one\ntwo é\n")
    await agent.text("patch_file", path="a/b.txt", old="one", new="1")
    assert await agent.text("read_file", path="a/b.txt") == "1\ntwo é\n"
    assert await agent.text("read_file", path=str(root / "a/../a/b.txt")) == "1\ntwo é\n"
    await agent.text("remove_file", path="a/b.txt")
    assert os.listdir(root / "a") == []


@pytest.mark.parametrize(
    "path",
    ["../root2/secret", "{outside}/secret", "link", "door/secret", "door/new", "dangling", ".."],
)
async def test_no_tool_leaves_the_root(agent, root, path):
    outside = root.with_name("root2")
    make(outside, {"secret": "secret"})
    (root / "link").symlink_to(outside / "secret")
    (root / "door").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new")
    outcomes = await agent.run(*every_use_of(path.format(outside=outside)))
    assert [outcome.error for outcome in outcomes] == ["OUTSIDE_FOLDER"] * 7
    assert await agent.text("search_files", pattern="secret") == "[No matches.]"
    assert await agent.text("list_files", glob="secret") == "[No files.]"
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"secret": "secret"}


async def test_a_link_made_after_the_check_is_not_followed(agent, root, monkeypatch):
    make(root.parent, {"outside/secret": "secret"})
    (root / "door").symlink_to(root.parent / "outside")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", os.path.abspath)  # as if it had not been a link yet
        outcomes = await agent.run(*every_use_of("door/secret"))
    assert all(outcome.error for outcome in outcomes)
    assert (root.parent / "outside/secret").read_text() == "secret"


async def test_a_link_within_the_root_is_edited_through_and_its_target_never_removed(agent, root):
    make(root, {"real": "one"})
    (root / "link").symlink_to("real")
    await agent.text("patch_file", path="link", old="one", new="two")
    assert "is a link" in await agent.refusal("remove_file", path="link")
    assert (root / "link").is_symlink() and (root / "real").read_text() == "two"


@pytest.mark.parametrize(
    "path",
    [
        ".env",
        "app/.ENV.local",
        ".git/hooks/pre-commit",
        "alias",
        f"{DEFAULT_STORE.removeprefix('sqlite:')}-wal",
    ],
)
async def test_keys_threads_and_the_repository_are_off_limits(agent, root, path):
    make(root, {".env": "KEY=1", ".git/config": "KEY=2", ".env.example": "KEY="})
    (root / "alias").symlink_to(".env")
    assert {outcome.error for outcome in await agent.run(*every_use_of(path))} == {"EXCLUDED_PATH"}
    assert await agent.text("search_files", pattern="KEY") == ".env.example:1: KEY="
    assert await agent.text("list_files") == ".env.example\nalias"


async def test_the_usual_secret_files_are_off_limits_and_their_neighbours_are_not(agent, root):
    secret = """.envrc .env~ #.env# .env-prod prod.env .mcp.json .cursor/mcp.json .netrc .npmrc
        .ssh/config .aws/credentials home/.docker/config.json id_ed25519 tls/server.KEY
        .streamlit/secrets.toml terraform.tfstate.backup service-account.json""".split()  # noqa: SIM905
    plain = [".env.sample", "config.json", "environment.yml", "keys.py", "secrets.py"]
    make(root, dict.fromkeys(secret + plain, "KEY"))
    outcomes = await agent.run(*(Call("read_file", {"path": path}) for path in secret))
    assert [outcome.error for outcome in outcomes] == ["EXCLUDED_PATH"] * len(secret)
    found = await agent.text("search_files", pattern="KEY")
    assert found.splitlines() == [f"{path}:1: KEY" for path in plain]


@pytest.mark.parametrize("path", [".env", "{root}/.env", "app/.env", "app/../.env", "conf/prod"])
async def test_a_secret_file_that_is_a_link_is_off_limits(root, path):
    make(root, {"conf/prod": "KEY=1", "app/settings": "other"})
    (root / ".env").symlink_to("conf/prod")
    (root / "app/.env").symlink_to("settings")
    async with driving(Workspace(root)) as agent:
        outcomes = await agent.run(*every_use_of(path.format(root=root)))
        assert {outcome.error for outcome in outcomes} == {"EXCLUDED_PATH"}
        assert await agent.text("search_files", pattern="KEY") == "[No matches.]"


@pytest.mark.parametrize(
    "path", ["pipe", "loop", "a\0b", "x" * 300, "x/" * 3000, "file/x"], ids=range(6)
)
async def test_special_files_and_odd_paths_get_a_reason(agent, root, path):
    make(root, {"file": "text"})
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    for outcome in await agent.run(*every_use_of(path)):
        assert outcome.error and "failed" not in outcome.content
        assert str(root) not in outcome.content
    assert await agent.text("search_files", pattern="t") == "file:1: text"


async def test_pages_join_into_the_whole_file(agent, root):
    text = "".join(f"line {number}\n" for number in range(1, 20_001))
    make(root, {"long": text})
    pages, start = [], 1
    while start:
        page = await agent.text("read_file", path="long", start_line=start)
        page, _, rest = page.partition("[There is more. Go on with start_line=")
        pages.append(page)
        start = rest and int(rest[:-2])
    assert len(pages) > 2 and "".join(pages) == text
    assert await agent.text("read_file", path="long", start_line=7, line_count=1) == (
        "line 7\n[There is more. Go on with start_line=8.]"
    )
    assert "only 20000 lines" in await agent.refusal("read_file", path="long", start_line=20_001)


async def test_a_huge_line_is_read_and_searched_in_little_memory(agent, root):
    make(root, {"huge": b"a" * (40 * MIB) + b"needle\nend\n", "binary": b"needle\0"})
    tracemalloc.start()
    try:
        assert "Line 1 is too long" in await agent.text("read_file", path="huge")
        assert await agent.text("read_file", path="huge", start_line=2) == "end\n"
        assert await agent.text("search_files", pattern="needle") == "huge:1: needle"
        assert "over 8 MiB" in await agent.refusal("patch_file", path="huge", old="end", new="")
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()
    assert "not UTF-8 text" in await agent.refusal("read_file", path="binary")


async def test_patterns_that_backtrack_are_harmless(agent, root):
    glob = "*a" * 20 + "b"
    make(root, {"a" * 200: "a" * 5000 + "!", ".gitignore": glob})
    assert await agent.text("search_files", pattern="^(a+)+$") == "[No matches.]"
    assert await agent.text("list_files", glob=glob) == "[No files.]"
    for pattern in ("(", "(?=a)", "((a{1000}){1000}){1000}"):
        assert "not valid RE2" in await agent.refusal("search_files", pattern=pattern)


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize("glob", ["!", "[z-a]", "\\", "#", " ", "[", "a\nb", "é[[:x:]]"])
async def test_an_odd_glob_is_no_crash_and_spoils_no_other_rule(agent, root, glob):
    make(root, {"kept": "", "ignored": "", ".gitignore": f"{glob}\nignored\n"})
    assert "failed" not in (await agent.call("list_files", glob=glob)).content
    assert await agent.text("list_files", glob="*ed") == "[No files.]"
    assert await agent.text("list_files", glob="k*") == "kept"


async def test_listing_and_search_follow_gitignore_files(agent, root):
    make(root, {".gitignore": "\ufeffbuild/\r\n*.log\r\n", "src/.gitignore": "!keep.log"})
    make(root, dict.fromkeys(["build/a.py", "src/a.py", "src/x.log", "src/keep.log"], "hit"))
    make(root, {os.fsdecode(b"\xff.py"): "hit"})
    assert await agent.text("list_files") == ".gitignore\nbuild/\nsrc/\n?.py"
    assert await agent.text("list_files", glob="*.py") == "src/a.py\n?.py"
    found = await agent.text("search_files", pattern="(?i)HIT", path="src")
    assert found == "src/a.py:1: hit\nsrc/keep.log:1: hit"
    assert await agent.text("search_files", pattern="hit", path="build") == "build/a.py:1: hit"


async def test_a_search_stops_at_a_page_and_says_so(agent, root):
    make(root, {"many": "hit\n" * 100_000})
    found = await agent.text("search_files", pattern="hit")
    assert len(found) < 51_000 and found.endswith("Ask for something narrower.]")


async def test_edits_keep_line_endings_mark_mode_and_foreign_bytes(agent, root):
    make(root, {"f": b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\nend\r\n"})
    (root / "f").chmod(0o750)
    assert await agent.text("read_file", path="f") == "one\ntwo\ncaf\ufffd\nend\n"
    await agent.text("patch_file", path="f", old="one\ntwo", new="1\n2\n3")
    assert (root / "f").read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n3\r\ncaf\xe9\nend\r\n"
    await agent.text("write_file", path="f", content="a\nb\n")
    assert (root / "f").read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n"
    await agent.text("remove_file", path="f")
    await agent.text("undo_edit")
    assert (root / "f").stat().st_mode & 0o777 == 0o750


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["a", "b", "\n", "\r\n"])), st.text("ab\n", min_size=1, max_size=3))
def test_a_patch_touches_nothing_but_the_match(pieces, old):
    text = "".join(pieces) + old
    expected = re.sub(old.replace("\n", "\r?\n"), "X", text)
    assert patched(text.encode(), old, "X", everywhere=True) == expected.encode()


async def test_an_unclear_or_oversized_edit_changes_nothing(agent, root):
    make(root, {"f": "aaa", "big": "a" * 100_000, "locked": "a", "wide": "a".encode("utf-16")})
    (root / "locked").chmod(0o444)
    assert "more than once" in await agent.refusal("patch_file", path="f", old="aa", new="b")
    assert "not in the file" in await agent.refusal("patch_file", path="f", old="b", new="c")
    assert "no file" in await agent.refusal("patch_file", path="g", old="b", new="c")
    assert "read-only" in await agent.refusal("write_file", path="locked", content="")
    assert "is a folder" in await agent.refusal("write_file", path=".", content="")
    assert "not UTF-8" in await agent.refusal("patch_file", path="wide", old="a", new="bc")
    swell = {"old": "a", "new": "b" * 100_000, "replace_all": True}
    assert "over 8 MiB" in await agent.refusal("patch_file", path="big", **swell)
    assert (root / "f").read_text() == "aaa"


async def test_a_failed_write_leaves_the_old_file_and_no_litter(agent, root, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    make(root, {"f": "old"})
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in await agent.refusal("write_file", path="f", content="new")
    assert {file.name: file.read_text() for file in root.iterdir()} == {"f": "old"}


async def test_parallel_patches_all_land(agent, root):
    make(root, {"f": "".join(f"<{n}>" for n in range(30))})
    edits = [{"path": "f", "old": f"<{n}>", "new": f"[{n}]"} for n in range(30)]
    await agent.run(*(Call("patch_file", edit) for edit in edits))
    assert (root / "f").read_text() == "".join(f"[{n}]" for n in range(30))


async def test_undo_walks_back_through_a_threads_own_edits(agent, root):
    for path, content in [("a", "1"), ("a", "2"), ("b", "3")]:
        await agent.text("write_file", path=path, content=content)
    for stranger in ({"thread": "other"}, {"user": "eve"}):
        (outcome,) = await agent.run(Call("undo_edit"), **stranger)
        assert "no edit to undo" in outcome.content
    await agent.text("undo_edit", path="a")
    assert (root / "a").read_text() == "1"
    assert await agent.text("undo_edit") == "Undid the last edit to b."
    await agent.text("undo_edit")
    assert os.listdir(root) == []


async def test_undo_refuses_to_lose_a_newer_change(agent, root):
    await agent.text("write_file", path="a", content="model")
    make(root, {"a": "human"})
    assert (await agent.call("undo_edit")).error == "CHANGED_SINCE"
    assert (root / "a").read_text() == "human"


@pytest.mark.parametrize(("size", "edits", "kept"), [(2, 52, 50), (7 * MIB, 6, 4)])
async def test_undo_history_is_bounded(agent, root, size, edits, kept):
    make(root, {"f": "<0>".ljust(size)})
    for n in range(edits):
        await agent.text("patch_file", path="f", old=f"<{n}>", new=f"<{n + 1}>")
    outcomes = await agent.run(*[Call("undo_edit")] * edits)
    assert sum(outcome.error is None for outcome in outcomes) == kept
    assert (root / "f").read_text().strip() == f"<{edits - kept}>"


async def test_changes_can_be_gated_or_left_out(root):
    async with driving(Workspace(root, read_only=True)) as agent:
        assert (await agent.call("write_file", path="a", content="")).error == "UNKNOWN_TOOL"
    async with driving(Workspace(root, approval=True)) as agent:
        await agent.run(Call("write_file", {"path": "a", "content": ""}))
        assert os.listdir(root) == []
        await agent.answer({"approved": True})
        assert await agent.text("list_files") == "a"
    with pytest.raises(ConfigurationError, match="is not a folder"):
        Workspace(root / "a")
