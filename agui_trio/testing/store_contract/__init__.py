"""The tests that every thread store must pass."""

import pytest

from ...stores import Store
from .catalog import CatalogContract
from .copying import CopyingContract
from .extras import ExtrasContract
from .inbox import InboxContract
from .log import LogContract


class StoreContract(LogContract, ExtrasContract, InboxContract, CatalogContract, CopyingContract):
    """Subclass as `TestMyStore`, with a `store` fixture that gives an empty store.

    Some tests wait for `lease_seconds` to pass, so make that about a second. If processes can share
    your backend, also override `peer` with a second store opened on it. Needs pytest-trio, with
    `trio_mode = true`.
    """

    @pytest.fixture
    def peer(self, store: Store) -> Store:
        return store
