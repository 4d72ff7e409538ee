site_name: agui_trio
site_description: A Python runtime for AG-UI
use_directory_urls: false

# The site is laid out as the repository is, so that the same links work in both.
docs_dir: .
site_dir: build/site
exclude_docs: |
  /*
  !/README.md
  !/CHANGELOG.md
  !/docs/
  !/examples/
  /examples/copilotkit/
  __pycache__/

theme:
  font: false # the site fetches nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - README.md
  - Tutorial: docs/tutorial.md
  - Agents:
      - docs/agents.md
      - docs/terminals.md
      - docs/approvals.md
      - docs/state.md
      - docs/middleware.md
      - docs/subagents.md
      - docs/toolbox.md
      - docs/mcp.md
      - docs/remote-agents.md
  - Frontends and clients:
      - docs/copilotkit.md
      - docs/frontends.md
      - docs/a2ui.md
      - docs/suggestions.md
      - docs/dictation.md
      - docs/playground.md
      - docs/client.md
      - docs/cli.md
  - Serving:
      - docs/asyncio.md
      - docs/embedding.md
      - docs/threads.md
      - docs/recovery.md
      - docs/stores.md
      - docs/settings.md
      - docs/security.md
      - docs/deployment.md
      - docs/observability.md
  - Reference:
      - docs/glossary.md
      - docs/api.md
      - docs/http.md
      - docs/websocket.md
      - docs/formats.md
      - docs/architecture.md
      - docs/benchmarks.md
      - CHANGELOG.md
