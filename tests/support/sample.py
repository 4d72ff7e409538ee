"""Runs a sample from the docs, and fails if it makes a tool of its own that is never called."""

import runpy
import sys

from agui_trio import Tool

uncalled = set()
make, run = Tool.__init__, Tool.run


def make_and_note(tool, function, **options):
    make(tool, function, **options)
    if getattr(function, "__module__", None) == "__main__":
        uncalled.add(tool.name)


async def note_and_run(tool, *arguments, **options):
    uncalled.discard(tool.name)
    return await run(tool, *arguments, **options)


Tool.__init__, Tool.run = make_and_note, note_and_run
runpy.run_path(sys.argv[1], run_name="__main__")
sys.exit(f"The sample never calls {', '.join(uncalled)}." if uncalled else 0)
