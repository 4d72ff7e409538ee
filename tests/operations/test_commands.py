"""The commands for threads, with their arguments as a user types them."""

import json
from functools import partial

import pytest
import trio
from typer.testing import CliRunner

from agui_trio import AguiError, create_app
from agui_trio.cli import app
from agui_trio.server import api_keys
from agui_trio.stores import open_store
from tests.operations.test_transfer import contents, fill, shop
from tests.support.serving import serving_app


async def threads(*arguments, **env):
    invoke = partial(CliRunner().invoke, env={"AGUI_TOKEN": "a", **env}, catch_exceptions=False)
    done = await trio.to_thread.run_sync(invoke, app, ["threads", *map(str, arguments)])
    assert done.exit_code == 0, done.output
    return done.output


@pytest.fixture
async def address(tmp_path):
    async with open_store(address := f"sqlite:{tmp_path}/old") as store:
        await fill(store)
    return address


async def test_a_store_is_copied_with_a_bar_and_copied_again(address, tmp_path):
    new = f"sqlite:{tmp_path}/new"
    output = await threads("copy", address, new, TTY_COMPATIBLE="1")
    assert "3/3" in output
    assert "Copied: 3. There already: 0." in output
    assert await threads("copy", address, new) == "Copied: 0. There already: 3.\n"
    async with open_store(address) as source, open_store(new) as target:
        assert await contents(target) == await contents(source)
    with pytest.raises(AguiError, match="There is no file"):
        await threads("copy", f"{address}-typo", new)


async def test_a_file_is_imported_whole_or_not_at_all(address, tmp_path):
    file, new = tmp_path / "ann.jsonl", f"sqlite:{tmp_path}/new"
    lines = await threads("export", address, "--user", "ann")
    for data, words in [
        (f"{lines}{{}}".encode(), "Line 3: .* Nothing was imported"),
        (lines.encode("utf-16"), "save it as UTF-8"),
        (b"\n", "holds no thread"),
    ]:
        file.write_bytes(data)
        with pytest.raises(AguiError, match=words):
            await threads("import", new, file, "--user", "ann")
    file.write_bytes(lines.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert await threads("import", new, file, "--user", "ann") == "Imported: 2. There already: 0.\n"
    assert await threads("export", new, "--user", "ann") == lines
    with pytest.raises(AguiError, match="1 of 2 threads were left out"):
        await threads("import", address, file, "--user", "")
    assert (await threads("export", new, "--user", "ann", "--html")).count("<h1>") == 2
    with pytest.raises(AguiError, match="The user 'eve' has no thread"):
        await threads("export", new, "--user", "eve")


async def test_threads_are_annotated_found_and_counted(address):
    served = create_app(shop([]), store=address, identify=api_keys({"a": "ann"}))
    async with serving_app(served) as url:
        changed = await threads("update", url, "paused", "--name", "Bill", "--metadata", '{"a":1}')
        assert json.loads(changed)["metadata"] == {"a": 1}
        for option in (["--search", "bil"], ["--metadata", '{"a": 1}']):
            assert await threads("list", url, "--archived", "--json", *option) == changed
        message = json.loads(await threads("export", url, "paused"))["messages"][0]["id"]
        await threads("rate", url, "paused", message, "--rating", "-1", "--comment", "No")
        assert json.loads(await threads("ratings", url, "paused"))["rating"] == -1
        assert (await threads("usage", url)).split()[5:] == ["p", "m", "29", "12", "41"]
        assert json.loads(await threads("usage", url, "paused", "--json"))["totalTokens"] == 10
        assert await threads("usage", url, "--since", "2999-01-01", "--json") == ""
        with pytest.raises(AguiError, match="--metadata: give a JSON object"):
            await threads("list", url, "--metadata", "a=1")
