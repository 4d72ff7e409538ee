"""A page for trying and debugging an agent."""

import base64
import hashlib
from importlib.resources import files

from quart import Quart, Response
from quart_trio.wrappers import TrioResponse


def add_playground(app: Quart) -> None:
    """Serve it at the root. It is one document, so it works under any prefix or proxy path."""
    style = _read("playground.css")
    script = "".join(map(_read, ["rejoin.js", "thread.js", "playground.js"]))
    page = _read("playground.html").format(style=style, script=script)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-cache",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }

    # Open to all: the page holds no data, and it is what asks for the key.
    @app.get("/")
    async def playground() -> Response:
        return TrioResponse(page, headers=headers, mimetype="text/html")


def _read(name: str) -> str:
    return (files("agui_trio.server") / "static" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
