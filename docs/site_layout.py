"""A hook for MkDocs. The site is laid out as the repository is, so that links work in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    "README.md",
    "CHANGELOG.md",
    "docs/*.md",
    "docs/**/*.png",
    "examples/*.py",
    "examples/*/*.py",
    "examples/*/README.md",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [str(path.relative_to(ROOT)) for pattern in PUBLISHED for path in ROOT.glob(pattern)]
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*of_theme, *ours])
