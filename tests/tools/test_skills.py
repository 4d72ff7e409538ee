"""Skills: listed in the prompt, loaded on demand, and read only within their folders."""

import re

import pytest

from agui_trio.errors import ConfigurationError
from agui_trio.tools import Skills

from .helpers import driving

PDF = "---\nname: pdf\ndescription: Fill in forms, café style.\n---\n# Steps\n---\nUse the guide.\n"


def write_skill(folder, content=PDF, file="SKILL.md"):
    folder.mkdir(parents=True)
    (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


async def test_the_prompt_lists_skills_and_tools_load_the_rest(tmp_path):
    pdf = write_skill(tmp_path / "pdf")
    (pdf / "references").mkdir()
    (pdf / "references/guide.md").write_text("The guide.")
    write_skill(tmp_path / "z", "---\nname: no\ndescription: >\n  Two\n  lines.\n---\nBody")
    (tmp_path / "not-a-skill").mkdir()
    async with driving(Skills(tmp_path), instructions="Be brief.") as agent:
        assert await agent.text("load_skill", name="pdf") == (
            "# Steps\n---\nUse the guide.\n\nFiles for read_skill_file:\nreferences/guide.md"
        )
        own, listing = first = agent.turn.instructions
        assert own == "Be brief."
        assert listing.splitlines()[1:] == ["- no: Two lines.", "- pdf: Fill in forms, café style."]
        guide = await agent.text("read_skill_file", name="pdf", path="references/guide.md")
        assert guide == "The guide."
        assert "There is: no, pdf" in await agent.refusal("load_skill", name="../pdf")
        assert agent.turn.instructions == first


@pytest.mark.parametrize("path", ["../secret", "{root}/secret", "link", "../other/SKILL.md"])
async def test_reads_stay_inside_the_skill(tmp_path, path):
    (tmp_path / "secret").write_text("secret")
    (write_skill(tmp_path / "pdf") / "link").symlink_to(tmp_path / "secret")
    write_skill(tmp_path / "other", PDF.replace("pdf", "other"))
    async with driving(Skills(tmp_path)) as agent:
        outcome = await agent.call("read_skill_file", name="pdf", path=path.format(root=tmp_path))
    assert outcome.error == "OUTSIDE_FOLDER"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + PDF.replace("\n", "\r\n"),
        "\n\n" + PDF.replace("---\nname", "--- \n\nname").rstrip(),
        PDF.replace("name", "Name").replace(": ", ":\xa0"),
        PDF.replace("name: pdf", "license: MIT\nmetadata: {a: 1}"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, content):
    skill = Skills(write_skill(tmp_path / "pdf", content, "skill.md")).skills["pdf"]
    assert skill.description == "Fill in forms, café style."
    assert skill.body == "# Steps\n---\nUse the guide."


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("# Just text", "between two --- lines"),
        ("---\nname: pdf\n---\n", "`description` must be text"),
        ("---\ndescription: [a]\n---\n", "`description` must be text"),
        (PDF.replace("---\n#", "disable-model-invocation: true\n---\n#"), "disable-model"),
        (PDF.replace("Fill in", '"Fill in'), "line 4.*close quotes"),
        ("---\n- a\n---\n", "key: value"),
        ("---\nname: \x01\n---\n", "control character"),
        (PDF.encode("utf-16"), "Save it as UTF-8"),
        (PDF + "x" * (1 << 20), "at most 1 MiB"),
    ],
    ids=range(9),
)
def test_a_broken_skill_is_named_and_never_stops_the_rest(tmp_path, content, complaint, caplog):
    write_skill(tmp_path / "broken", content)
    with pytest.raises(ConfigurationError, match=f"No skill was found.*SKILL.md.*{complaint}"):
        Skills(tmp_path)
    write_skill(tmp_path / "pdf")
    assert Skills(tmp_path).skills["pdf"].file.parent.name == "pdf"
    assert re.search(f"broken/SKILL.md is left out.*{complaint}", caplog.text)


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("x" * 1068, "x" * 1068),
        ("Use when: a form\n  says: fill me # in", "Use when: a form says: fill me # in"),
        ("[beta] Fill in forms", "[beta] Fill in forms"),
    ],
    ids=range(3),
)
def test_what_other_clients_take_is_loaded(tmp_path, written, description):
    content = f"---\nname: 'pdf'\ndescription: {written}\nmetadata:\n  a: b\n---\nBody"
    assert Skills(write_skill(tmp_path / "pdf", content)).skills["pdf"].description == description


def test_skills_are_found_in_category_folders_but_not_in_skills_or_dependencies(tmp_path):
    folders = ["top", "top/examples/own", "a/b/deep", ".curated/hidden", "node_modules/stray"]
    for folder in folders:
        write_skill(tmp_path / folder, "---\ndescription: Any.\n---\n")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list(Skills(tmp_path).skills) == ["deep", "hidden", "top"]


def test_of_two_skills_with_one_name_the_first_counts(tmp_path, caplog):
    first, second = write_skill(tmp_path / "project"), write_skill(tmp_path / "home")
    assert Skills(first, second).skills["pdf"].file.parent == first
    assert "home/SKILL.md is left out" in caplog.text


def test_a_skill_may_be_linked_in(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/pdf").symlink_to(write_skill(tmp_path / "elsewhere"))
    assert list(Skills(tmp_path / "skills").skills) == ["pdf"]


async def test_without_folders_the_model_hears_of_no_skills():
    async with driving(Skills()) as agent:
        await agent.run()
    assert (agent.turn.instructions, agent.turn.tools) == ([], {})


def test_finding_no_skill_stops_start_up(tmp_path):
    with pytest.raises(ConfigurationError, match=r"holds no SKILL\.md"):
        Skills(tmp_path)
