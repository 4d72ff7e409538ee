"""Hands out the script with which a page rejoins its streams."""

from importlib.resources import files

from quart import Quart, Response
from quart_trio.wrappers import TrioResponse


def add_rejoin_script(app: Quart) -> None:
    script = (files("agui_trio.server") / "static" / "rejoin.js").read_bytes()
    headers = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}

    # Open to all: it holds no data, and a browser's `import` sends no key.
    @app.get("/rejoin.js")
    async def rejoin_script() -> Response:
        return TrioResponse(script, headers=headers, mimetype="text/javascript")
