"""For your own tests: a scripted terminal, overrides, and the contract for a store."""

from typing import TYPE_CHECKING

from ..lazy import lazy_exports
from .overrides import override
from .scripted import Call, Scripted, Think

if TYPE_CHECKING:
    from .store_contract import StoreContract

__all__ = ["Call", "Scripted", "StoreContract", "Think", "override"]


__getattr__ = lazy_exports(__name__, StoreContract=".store_contract")  # it needs pytest
