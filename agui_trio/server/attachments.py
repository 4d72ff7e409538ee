"""Links to large attachments. A link is the proof of its holder: an `<img>` sends no key."""

import base64
import binascii
import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from quart import Quart, Response
from quart.wrappers import BaseRequestWebsocket
from quart_trio.wrappers import TrioResponse

from ..actors import Runtime
from ..errors import RequestError
from ..journal.attachments import REFERENCE
from ..turn import Identity

_REFERENCE = b'"value":"%b' % REFERENCE.encode()  # inside a JSON string the quotes would be escaped
_SHOWN_INLINE = re.compile(r"image/(png|jpeg|gif|webp|avif|bmp)|(audio|video)/[a-z0-9.-]+")
_NOBODY = "-"
_HEADERS = {
    "Cache-Control": "private, max-age=3600",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Links:
    """Turns the references in what one request is answered into links that its sender can load."""

    def __init__(
        self, request: BaseRequestWebsocket, identity: Identity | None, public_url: str | None
    ) -> None:
        self._request = request
        self._identity = identity
        self._public_url = public_url

    def __call__(self, json: bytes) -> bytes:
        if _REFERENCE not in json:
            return json
        user = self._identity.id.encode(errors="surrogatepass") if self._identity else b""
        owner = base64.urlsafe_b64encode(user).decode().rstrip("=") or _NOBODY
        base = quote((self._public_url or self._own_url()).rstrip("/"), safe="/:[]%")
        return json.replace(_REFERENCE, f'"value":"{base}/attachments/{owner}/'.encode())

    def _own_url(self) -> str:
        """A false header here misleads nobody but its sender."""
        request = self._request

        def forwarded(name: str) -> str:
            return request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()

        scheme = forwarded("proto") or request.scheme
        asked = unquote((request.scope.get("raw_path") or b"").decode("latin-1")).rstrip("/")
        mount = asked.removesuffix(request.path.rstrip("/"))
        host = forwarded("host") or request.headers.get("host", "")
        is_secure = scheme in ("https", "wss")
        return (
            f"{'https' if is_secure else 'http'}://{host}{forwarded('prefix').rstrip('/')}{mount}"
        )


def add_attachments(app: Quart, runtime: Callable[[], Runtime]) -> None:
    @app.get("/attachments/<owner>/<name>")
    async def attachment(owner: str, name: str) -> Response:
        try:
            user = base64.urlsafe_b64decode(f"{owner}==") if owner != _NOBODY else b""
            threads = runtime().threads(user.decode(errors="surrogatepass") or None)
            found = await threads.attachment(REFERENCE + name)
        except (binascii.Error, ValueError):
            found = None
        if found is None:
            raise RequestError(
                "There is no such attachment.", status=404, code="UNKNOWN_ATTACHMENT"
            )
        media_type, data = found
        if _SHOWN_INLINE.fullmatch(media_type := media_type.partition(";")[0].lower()):
            return TrioResponse(data, headers=_HEADERS, content_type=media_type)
        headers = _HEADERS | {"Content-Disposition": "attachment"}
        return TrioResponse(data, headers=headers, content_type="application/octet-stream")
