"""A page for trying and debugging an agent."""

import secrets
from importlib.resources import files

from quart import Quart, Response, abort
from quart_trio.wrappers import TrioResponse

from .rejoin import script_response

_FOLDER = files("agui_trio.server") / "static" / "playground"
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types markdown"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def add_playground(app: Quart) -> None:
    """Serve it at the root, to all: the page holds no data, and it is what asks for the key."""
    sources = {file.name: file.read_text("utf-8") for file in _FOLDER.iterdir()}
    page, style = sources.pop("index.html"), sources.pop("style.css")

    @app.get("/")
    async def playground() -> Response:
        nonce = secrets.token_urlsafe()
        headers = _HEADERS | {"Content-Security-Policy": _POLICY.format(nonce=nonce)}
        text = page.format(style=style, nonce=nonce)
        return TrioResponse(text, headers=headers, mimetype="text/html")

    @app.get("/playground/<name>")
    async def playground_script(name: str) -> Response:
        return script_response(sources.get(name) or abort(404))
