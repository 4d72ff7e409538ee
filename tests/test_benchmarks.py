"""The benchmark harness runs, and its checks catch a server that cheats. Nothing here is timed."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the harness needs Linux", allow_module_level=True)

import json
import subprocess

import uvloop

from benchmarks import dialects, live, model, peer_rows, report
from benchmarks.load import BenchmarkError, Load
from benchmarks.script import Script
from benchmarks.servers import ROOT

A, B, C = b"~00000", b"~00001", b"~00002"
AGUI = dialects.agui("")
ROWS = {row.name: row for row in peer_rows.ROWS}


def ask_for_three_tokens(monkeypatch, deltas, closing=AGUI.closing):
    """From an endpoint that sends `deltas` instead, in chunks that cut across the frames."""
    frames = [AGUI.token.replace(dialects.SLOT.encode(), delta) for delta in deltas]
    body = b"".join([AGUI.opening, *frames, closing])
    chunks = [model.chunk(body[at : at + 7]) for at in range(0, len(body), 7)]
    monkeypatch.setattr(model, "reply", lambda *_: [model.HEAD, *chunks, model.LAST_CHUNK])

    async def ask():
        async with model.open_model() as endpoint:
            stream = await Load(endpoint.port).start(Script(3, rate=900))
            await stream.ended.wait()
            stream.transport.close()
            return await stream.checked()

    return uvloop.run(ask())


@pytest.mark.parametrize("deltas", [[A, B, C], [A + B, C]])
def test_the_load_accepts_every_token_in_order_however_grouped(monkeypatch, deltas):
    assert len(list(ask_for_three_tokens(monkeypatch, deltas).token_times())) == 3


@pytest.mark.parametrize(
    ("deltas", "place"),
    [([A, C], 1), ([A, B], 2), ([], 0), ([A, A, B, C], 1), ([A, B, C, C], 3), ([A, C, B], 1)],
)
def test_the_load_catches_a_lost_repeated_or_reordered_token(monkeypatch, deltas, place):
    with pytest.raises(BenchmarkError, match=f"token {place} was lost, repeated or out of order"):
        ask_for_three_tokens(monkeypatch, deltas)


@pytest.mark.parametrize("closing", [b"", dialects.data(type="RUN_ERROR", message="No.")])
def test_the_load_catches_a_run_that_does_not_finish(monkeypatch, closing):
    with pytest.raises(BenchmarkError, match="did not finish"):
        ask_for_three_tokens(monkeypatch, [A, B, C], closing)


@pytest.mark.parametrize("capacity", [0, 1, 7, 30, 80, 333, 2000])
@pytest.mark.parametrize("step", [live.PRECISION, 2])
def test_the_search_comes_close_to_the_capacity_and_never_exceeds_it(capacity, step):
    async def passes(streams):
        return streams <= capacity

    assert capacity / live.PRECISION <= uvloop.run(live.search(passes, 80, step)) <= capacity


def test_a_median_is_judged_against_the_best_peer():
    def judge(name, samples):
        return report.verdict(ROWS[name], ROWS[name].targets[0], samples)

    samples = {"agui-trio": [1, 40, 900], "copilotkit": [10], "pydantic-ai": [2], "fastapi": [5]}
    assert judge("burst", samples) == ("4x vs copilotkit", "≥ 15x", "**no**")
    assert judge("short", samples) == ("4x vs copilotkit", "≥ 2x", "yes")
    assert judge("delay", samples) == ("38 ms vs pydantic-ai", "≤ 2 ms", "**no**")
    del samples["copilotkit"]
    assert judge("burst", samples) == ("", "≥ 15x", "")


def test_publishing_replaces_only_the_results(tmp_path):
    page = tmp_path / "page.md"
    page.write_text((ROOT / "docs" / "benchmarks.md").read_text())
    report.publish("old figures\n", page)
    report.publish("new figures\n", page)
    before, after = page.read_text().split("new figures\n")
    assert "old figures" not in before + after
    assert before.startswith("# Benchmarks") and "## Method" in after


def test_the_published_tables_have_results_and_no_targets():
    samples = {name: [2 if name == "agui-trio" else 1] for name in peer_rows.ALL}
    head, _, first, *_ = report.without_targets(
        report.peer_table([ROWS["short"]], {"short": samples})
    ).splitlines()
    assert head.endswith("| Result |") and first.endswith("| 2x vs copilotkit |")


def test_the_command_measures_and_reports(tmp_path):
    rows = ["short", "embedded", "--servers", "agui-trio", "fastapi", "--repeats", "1"]
    command = [sys.executable, "-m", "benchmarks", *rows, "--out", str(tmp_path)]
    subprocess.run(command, cwd=ROOT, check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["short"]["samples"].keys() == {"agui-trio", "fastapi"}
    assert "| Ten-token runs (per CPU second) | **" in (tmp_path / "results.md").read_text()
    assert (tmp_path / "benchmarks.png").read_bytes().startswith(b"\x89PNG")
