"""The ``agui-trio`` command."""

import sys

import typer

from ..console import one_line
from ..errors import AguiError, sole_exception
from . import thread_commands
from .chat import chat
from .serve import serve

app = typer.Typer(
    help="Serve AG-UI agents, talk to them, and manage their threads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve)
app.command()(chat)
app.add_typer(thread_commands.app, name="threads")


def main() -> None:
    try:
        app(prog_name="agui-trio")
    except Exception as raised:
        error = sole_exception(raised)
        if not isinstance(error, AguiError | OSError):
            raise
        sys.exit(f"agui-trio: {one_line(str(error))}")
