"""Measure this project against its peers, and on its own. See docs/benchmarks.md."""

import argparse
import asyncio
import gc
import json
import os
import shutil
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop
from rich.console import Console
from rich.markdown import Markdown

from . import database, operations, own_rows, peer_rows, report, speedups, stalls
from .bench import Bench, Row
from .load import BenchmarkError
from .model import open_model
from .servers import COMMANDS, CORES, NODE, ROOT, install_node_peers, prepare_process

GROUPS = {
    "peers": peer_rows.ROWS,
    "own": [*own_rows.ROWS, *operations.ROWS, *stalls.ROWS, *database.ROWS, *speedups.ROWS],
}
ROWS = {row.name: row for rows in GROUPS.values() for row in rows}
CHART = "benchmarks.png"
SAMPLE_TIME_LIMIT = 300


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"all by default; any of: {', '.join([*GROUPS, *ROWS])}")
    add("--servers", nargs="+", choices=list(COMMANDS), default=list(COMMANDS))
    add("--repeats", type=int, default=3, help="samples behind each median (default: 3)")
    add("--profile", action="store_true", help="sample our server with py-spy while it is measured")
    add("--out", type=Path, default=ROOT / "build" / "benchmarks", help="the folder for results")
    add("--update", action="store_true", help="keep the rows that an earlier run left there")
    add("--publish", action="store_true", help="also put the results into docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.rows) - {*GROUPS, *ROWS}:
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


async def sample(bench: Bench, row: Row, options: argparse.Namespace) -> dict:
    """Cases take turns, so that a change in the machine's speed touches them all alike."""
    samples: report.Samples = {}
    bench.warnings.clear()
    cases = [case for case in row.cases if case in options.servers or case not in COMMANDS]
    for case in cases * options.repeats * row.effort:
        bench.label = f"{row.name}-{case}"
        began = time.monotonic()
        async with asyncio.timeout(SAMPLE_TIME_LIMIT):
            value = await row.measure(bench, case)
        samples.setdefault(str(case), []).append(value)
        took = time.monotonic() - began
        print(f"  {case}: {report.number(value)} {row.unit}  [{took:.0f} s]", flush=True)
    return {"samples": samples, "warnings": sorted(bench.warnings)}


async def measure(rows: list[Row], options: argparse.Namespace, results: dict) -> list[str]:
    """Fill in `results`, saving after each row. Returns the failures."""
    failures = []
    async with open_model() as model, AsyncExitStack() as stack:
        bench = Bench(model, stack, profiles=options.out if options.profile else None)
        for place, row in enumerate(rows, 1):
            print(f"[{place}/{len(rows)}] {row.name}: {row.title}", flush=True)
            results.pop(row.name, None)
            try:
                results[row.name] = await sample(bench, row, options)
            except (BenchmarkError, OSError) as error:
                failures.append(f"{bench.label} failed: {str(error) or 'it took too long'}")
                print(failures[-1], flush=True)
            (options.out / "results.json").write_text(json.dumps(results, indent=1))
    return failures


def write_report(results: dict, options: argparse.Namespace) -> None:
    samples = {name: result["samples"] for name, result in results.items()}
    peers, own = ([row for row in rows if samples.get(row.name)] for rows in GROUPS.values())
    parts = [report.peer_table(peers, samples), report.own_table(own, samples), report.machine()]
    parts += [f"Warning, {text}.\n" for result in results.values() for text in result["warnings"]]
    Console(width=None if sys.stdout.isatty() else 180).print(Markdown("\n".join(parts)))
    if peers:
        report.draw(peers, samples, options.out / CHART)
        parts.insert(0, f"![The first table as bar charts]({CHART})\n")
    markdown = "\n".join(filter(None, parts))
    (options.out / "results.md").write_text(markdown)
    if options.publish:
        report.publish(report.without_targets(markdown), ROOT / "docs" / "benchmarks.md")
        if peers:
            shutil.copy(options.out / CHART, ROOT / "docs")
    print(f"Results are in {options.out}")


def main() -> None:
    options = parse()
    rows = [row for name in options.rows or GROUPS for row in GROUPS.get(name) or [ROWS[name]]]
    # Servers that stay up for other rows would take a share of the libraries' pages.
    rows.sort(key=lambda row: "memory" not in row.name)
    if any(row.name == "client" or (NODE in row.cases and NODE in options.servers) for row in rows):
        install_node_peers()
    options.out.mkdir(parents=True, exist_ok=True)
    saved = options.out / "results.json"
    results = json.loads(saved.read_text()) if options.update and saved.exists() else {}
    if len(CORES) < 2:
        print("Warning: the servers have to share the only core with the load.")
    os.sched_setaffinity(0, CORES[-1:])
    prepare_process()
    gc.freeze()  # a pause to scan the imported modules would count as the server's lateness
    failures = uvloop.run(measure(rows, options, results))
    write_report(results, options)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
