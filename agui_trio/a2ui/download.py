"""A catalog at a URL that the server is configured with, fetched in the background."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import httpx
import trio

from ..errors import AguiError
from ..outbound import Connections, checked_url, read_at_most
from .catalog import MAX_CATALOG_BYTES, Catalog

logger = logging.getLogger("agui_trio")

_FETCH_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 300
_PATIENCE_SECONDS = 2


@dataclass
class Download:
    """A catalog on its way. Nothing waits for it longer than a moment after start-up."""

    _catalog: Catalog | None = None
    _tried: trio.Event = field(default_factory=trio.Event)
    _patient_until: float = field(default_factory=lambda: trio.current_time() + _PATIENCE_SECONDS)

    async def catalog(self) -> Catalog | None:
        with trio.move_on_at(self._patient_until):
            await self._tried.wait()
        return self._catalog

    async def keep_trying(self, url: httpx.URL) -> None:
        pause = 1
        while self._catalog is None:
            try:
                with trio.fail_after(_FETCH_SECONDS):
                    self._catalog = Catalog.parse(await _fetch(url))
            except (httpx.HTTPError, trio.TooSlowError, ValueError, AguiError) as error:
                public = url.copy_with(userinfo=b"", query=None)
                message = "Could not load the A2UI catalog at %s (%r). Trying again in %d s."
                logger.warning(message, public, error, pause)
            self._tried.set()
            if self._catalog is None:
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def downloader(address: str) -> Callable[[], AbstractAsyncContextManager[Download]]:
    return partial(_open_download, checked_url(address, "The A2UI catalog's address"))


@asynccontextmanager
async def _open_download(url: httpx.URL) -> AsyncIterator[Download]:
    download = Download()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(download.keep_trying, url)
        yield download
        nursery.cancel_scope.cancel()


async def _fetch(url: httpx.URL) -> bytes:
    async with (
        httpx.AsyncClient(transport=Connections(), follow_redirects=True, timeout=None) as client,
        client.stream("GET", url) as response,
    ):
        if not response.is_success:
            raise ValueError(f"the answer has status {response.status_code}")
        return await read_at_most(response.aiter_bytes(), MAX_CATALOG_BYTES)
