"""Samples into verdicts, Markdown tables and a chart."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from .bench import Row, Target
from .servers import COMMANDS, MOUNTED, OURS

Samples = dict[str, list[float]]
"""Of one row, by case."""

_PUBLISHED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- /results -->)", re.DOTALL)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Sequence[float] | None) -> str:
    if not values:
        return ""
    extremes = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return f"**{number(median(values))}**{extremes}"


def verdict(row: Row, target: Target, samples: Samples) -> tuple[str, str, str]:
    """The result, the target, and whether it is met: blank unless all that it needs was run."""
    medians = {case: median(values) for case, values in samples.items()}
    others = [str(case) for case in target.against]
    suffix = "x" if others and target.by == "ratio" else f" {row.unit}"
    sign = {">=": "≥", "<=": "≤"}[target.relation]
    goal = "" if target.bound is None else f"{sign} {number(target.bound)}{suffix}"
    if not medians.keys() >= {str(target.case), *others}:
        return "", goal, ""
    value = medians[str(target.case)]
    subject = "" if target.case == OURS else f"{target.case}: "
    result = f"{subject}{number(value)}{suffix}"
    if others:
        best = (max if row.more_is_better else min)(others, key=medians.__getitem__)
        value = value / medians[best] if target.by == "ratio" else value - medians[best]
        result = f"{subject}{number(value)}{suffix} vs {best}"
    if target.bound is None:
        return result, "", ""
    met = value >= target.bound if target.relation == ">=" else value <= target.bound
    return result, goal, "yes" if met else "**no**"


def _table(heads: list[str], rows: list[tuple[Row, list[str]]], results: dict[str, Samples]) -> str:
    lines = [["Work", *heads, "Result", "Target", "Met"], ["---"] * (len(heads) + 4)]
    for row, cells in rows:
        lead = [f"{row.title} ({row.unit})", *cells]
        verdicts = [verdict(row, target, results[row.name]) for target in row.targets]
        for judged in verdicts or [("", "", "")]:
            lines.append([*lead, *judged])
            lead = [""] * len(lead)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def peer_table(rows: Sequence[Row], results: dict[str, Samples]) -> str:
    cells = [(row, [spread(results[row.name].get(name)) for name in COMMANDS]) for row in rows]
    return _table(list(COMMANDS), cells, results)


def own_table(rows: Sequence[Row], results: dict[str, Samples]) -> str:
    def figures(row: Row) -> str:
        return "; ".join(f"{case}: {spread(values)}" for case, values in results[row.name].items())

    return _table(["Figures"], [(row, [figures(row)]) for row in rows], results)


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node = subprocess.getoutput("node --version")
    packages = ("hypercorn", "trio", "pydantic-ai-slim", "fastapi", "openai", "uvicorn", "uvloop")
    return (
        f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores, Linux, "
        f"Python {platform.python_version()}, Node {node}, "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}.\n"
    )


def draw(rows: Sequence[Row], results: dict[str, Samples], path: Path) -> None:
    """A panel for each row: bars at the medians, whiskers from the least to the most."""
    lines = -(-len(rows) // 3)
    figure = Figure(figsize=(12, 2.1 * lines), layout="constrained")
    for place, row in enumerate(rows, 1):
        axes = figure.add_subplot(lines, 3, place)
        for name, values in results[row.name].items():
            middle = median(values)
            whisker = [[middle - min(values)], [max(values) - middle]]
            colour = "#2563eb" if name in (OURS, MOUNTED) else "#b6bcc6"
            bar = axes.barh(name, middle, xerr=whisker, color=colour, ecolor="#374151")
            axes.bar_label(bar, [number(middle)], padding=4)
        better = "more" if row.more_is_better else "less"
        axes.set_title(f"{row.title}\n{row.unit}, {better} is better", loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.margins(x=0.25)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def without_targets(markdown: str) -> str:
    """The tables without their last two columns."""
    return re.sub(r"(?m)(?<=\|)(?:[^|\n]*\|){2}$", "", markdown)


def publish(markdown: str, page: Path) -> None:
    """Replace what stands between the page's result markers."""
    page.write_text(_PUBLISHED.sub(lambda _: markdown, page.read_text()))
