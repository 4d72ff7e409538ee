"""The crossing between trio and code on other threads."""

from .home import Home, at_home
from .worker import call_in_thread

__all__ = ["Home", "at_home", "call_in_thread"]
