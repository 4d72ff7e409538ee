"""The docs' Python samples run and call their tools, and the docs leave nothing out."""

import re
import subprocess
import sys
from importlib import import_module

import httpx
import pytest

from agui_trio import Limits
from agui_trio.settings import Settings
from tests.support.model import chat_call, chat_end, chat_text, fake_model
from tests.support.needs import ROOT
from tests.support.processes import clean_environment, hypercorn
from tests.support.streams import results, run


def samples_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*MANUAL, *ROOT.glob("examples/*/README.md")]
SAMPLES = [
    pytest.param(sample, id=f"{page.relative_to(ROOT)}-{number}")
    for page in PAGES
    if page.name != "tutorial.md"  # tests/browser/test_tutorial.py follows it
    for number, sample in enumerate(samples_in(page), 1)
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_runs_and_calls_its_tools(sample, tmp_path):
    (tmp_path / "sample.py").write_text(sample)
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.sample", "sample.py"],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr  # a tool's crash is only logged


async def test_the_readmes_agent_calls_its_tools(tmp_path):
    (sample,) = samples_in(ROOT / "README.md")
    (tmp_path / "mine.py").write_text(sample)
    calls = [
        chat_call(0, '{"city":"Oslo"}', "weather"),
        chat_call(1, '{"order":"A-1","amount":5}', "refund"),
    ]
    async with fake_model([*calls, *chat_end("tool_calls")], chat_text("Done.")) as model:
        with hypercorn("mine:app", cwd=tmp_path, OPENAI_BASE_URL=model.url) as server:
            async with httpx.AsyncClient(base_url=server.url, timeout=30) as http:
                paused = await run(http, "Go")
                (interrupt,) = paused[-1].outcome.interrupts
                yes = {"interruptId": interrupt.id, "status": "resolved"}
                resumed = await run(http, resume=[yes | {"payload": {"approved": True}}])
    assert (results(paused), results(resumed)) == (["sunny"], ["refunded"])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def test_links_to_files_lead_somewhere():
    """The site's build checks only links to pages and to their headings."""
    broken = [
        f"{page.name}: {target}"
        for page in [ROOT / "README.md", *PAGES]
        for target in re.findall(r"\]\((?!https?:|#)([\w./-]+)[)#]", prose(page))
        if not (page.parent / target).exists()
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"](docs/{page.name})" not in readme] == []


def test_every_setting_and_limit_is_described():
    names = [*(f"AGUI_{name.upper()}" for name in Settings.model_fields), *Limits.model_fields]
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in names if f"`{name}" not in page] == []


@pytest.mark.parametrize(
    "module", ["", ".a2ui", ".client", ".middleware", ".server", ".terminals", ".testing", ".tools"]
)
def test_the_api_reference_has_every_exported_name(module):
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.M)
    assert set(import_module(f"agui_trio{module}").__all__) - set(listed) == set()
