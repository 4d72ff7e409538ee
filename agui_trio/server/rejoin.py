"""Hands out the script with which a page rejoins its streams."""

from importlib.resources import files

from quart import Quart, Response
from quart_trio.wrappers import TrioResponse

_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}


def add_rejoin_script(app: Quart) -> None:
    script = (files("agui_trio.server") / "static" / "rejoin.js").read_text("utf-8")

    # Open to all: it holds no data, and a browser's `import` sends no key.
    @app.get("/rejoin.js")
    async def rejoin_script() -> Response:
        return script_response(script)


def script_response(source: str) -> Response:
    return TrioResponse(source, headers=_HEADERS, mimetype="text/javascript")
